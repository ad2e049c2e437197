#pragma once

#include <csignal>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "common/os/memory_sampler.h"
#include "common/os/process.h"
#include "common/os/system_info.h"
#include "raylet/event_loop/event_loop.h"
#include "raylet/jobs/executable_store.h"
#include "raylet/output/output_sink.h"
#include "raylet/workers/client_registrar.h"
#include "raylet/workers/cpu_time_alarm.h"
#include "raylet/workers/fork_server_pool.h"
#include "raylet/workers/memory_monitor.h"
#include "raylet/workers/process_reaper.h"
#include "raylet/workers/worker_pool.h"

namespace tenure {

// Spawns and reaps worker processes, forwards their output, and reports the cause of each death.
// When a worker dies, its process group and all its other descendants are killed.
class WorkerProcessManager final : public WorkerLauncher, public MemoryProbe {
 public:
  // With `hide_gpus`, a worker whose key names no GPUs gets an empty CUDA_VISIBLE_DEVICES.
  WorkerProcessManager(EventLoop& loop, IpcServer& ipc_server, ClientRegistrar& client_registrar,
                       ExecutableStore& executable_store, OutputSink& output_sink,
                       ProcessReaper& process_reaper, bool hide_gpus);
  // Kills the remaining workers and their process groups, and reaps the workers.
  ~WorkerProcessManager();

  absl::StatusOr<ProcessId> LaunchWorker(const WorkerPoolKey& key,
                                         const wire::JobSpec* spec) override;
  void KillWorker(ProcessId worker, const wire::DeathInfo& cause) override;
  void SetExitCause(ProcessId worker, const wire::DeathInfo& cause) override;
  [[nodiscard]] std::uint32_t GetPid(ProcessId worker) const override;
  void PrintWarning(ProcessId worker, JobId job, const std::string& text) override;
  void OnJobEnded(JobId job) override { fork_servers_.KillServersOfJob(job); }

  std::optional<MemoryUsage> ReadNodeMemory() override;
  std::map<ProcessId, std::uint64_t> ReadWorkerMemory() override;
  void WatchWorkerCpuTime(Duration cpu_time, std::function<void()> callback) override;

  // Call it for each SIGCHLD.
  void ReapChildren();
  // Call it for each CpuTimeAlarm::kSignal.
  void OnCpuTimeAlarm();
  // Kills `process` if it is a worker.
  void OnConnectionError(ProcessId process, const std::string& reason);
  // Runs `done` once no job has a worker. No more deaths are reported, so that peers attribute
  // them to the node's shutdown.
  void WaitForShutdown(std::function<void()> done);

 private:
  struct Worker {
    ProcessId id;
    pid_t pid = 0;          // zero until a fork server reports it
    std::uint64_t tag = 0;  // see ProcessReaper
    JobId job;
    std::map<OutputStream, std::unique_ptr<FdWatcher>> pipes;
    std::string stderr_tail;
    wire::DeathInfo kill_cause;  // reported if it dies of SIGKILL
    wire::DeathInfo exit_cause;  // reported if it exits
    std::unique_ptr<Timer> exit_grace_timer;
    std::unique_ptr<CpuTimeAlarm> cpu_time_alarm;
  };

  absl::StatusOr<Command> MakeCommand(const WorkerPoolKey& key, const wire::JobSpec* spec) const;
  void AttachProcess(Worker& worker, pid_t pid);
  void OnForkResult(std::uint64_t tag, const absl::StatusOr<pid_t>& pid);
  // Returns the number of bytes read: 0 if the pipe is empty or closed.
  std::size_t ReadOutput(Worker& worker, OutputStream stream);
  void DrainOutput(Worker& worker);
  void OnWorkerExit(Worker& worker, const siginfo_t& exit);
  wire::DeathInfo GetDeathCause(const Worker& worker, const siginfo_t& exit);
  void KillOrphans();
  void FinishShutdownIfDone();

  EventLoop& loop_;
  IpcServer& ipc_server_;
  ClientRegistrar& client_registrar_;
  ExecutableStore& executable_store_;
  OutputSink& output_sink_;
  ProcessReaper& process_reaper_;
  const bool hide_gpus_;
  std::map<ProcessId, Worker> workers_;
  std::map<pid_t, ProcessId> workers_by_pid_;
  std::set<ProcessId> paused_workers_;  // back-pressure from `output_sink_`
  const SystemInfo system_info_;
  std::uint64_t attributed_oom_kill_count_;
  MemorySampler memory_sampler_{system_info_};
  std::optional<Time> memory_limits_read_time_;
  std::function<void()> on_cpu_time_used_;
  Timer orphan_timer_;
  std::function<void()> on_shutdown_;
  std::map<std::uint64_t, ProcessId> forking_workers_by_tag_;
  ForkServerPool fork_servers_;
};

}  // namespace tenure
