#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/types/death_info.h"
#include "common/types/node_selector.h"
#include "common/util/backoff.h"
#include "common/util/status_macros.h"
#include "raylet/jobs/job_manager.h"

namespace tenure {

// The properties that are fixed when a worker starts. Workers with equal keys are interchangeable.
struct WorkerPoolKey {
  JobId job;                        // null for the keeper
  std::optional<std::string> gpus;  // its CUDA_VISIBLE_DEVICES, if the node has GPUs
  std::uint32_t thread_count = 1;   // its OMP_NUM_THREADS: the whole CPUs of its lease, at least 1
  bool is_async = false;            // it runs only async tasks, which outlast their leases
  StringMap environment;            // over the job's
  std::uint32_t max_calls = 0;      // it exits after this many tasks; zero for no limit

  // A program can create any number of such keys, so their idle workers are limited together.
  [[nodiscard]] bool IsDedicated() const { return !environment.empty() || max_calls != 0; }

  auto operator<=>(const WorkerPoolKey&) const = default;
};

// Starts and kills worker processes. Each one's exit is reported through Endpoint::OnDown.
class WorkerLauncher {
 public:
  // `spec` is null for the keeper. ResourceExhausted and Unavailable are retryable errors.
  virtual absl::StatusOr<ProcessId> LaunchWorker(const WorkerPoolKey& key,
                                                 const wire::JobSpec* spec) = 0;
  // Sends SIGKILL, and reports the death as `cause`.
  virtual void KillWorker(ProcessId worker, const wire::DeathInfo& cause) = 0;
  // Reports the death as `cause` if the worker, which was told to stop, exits by itself.
  virtual void SetExitCause(ProcessId /*worker*/, const wire::DeathInfo& /*cause*/) {}
  // Returns zero if `worker` is dead.
  [[nodiscard]] virtual std::uint32_t GetPid(ProcessId /*worker*/) const { return 0; }
  // Prints one line about `worker`, which may be dead, on the standard error of the job's driver.
  virtual void PrintWarning(ProcessId /*worker*/, JobId /*job*/, const std::string& /*text*/) {}
  // No more workers of `job` will be launched.
  virtual void OnJobEnded(JobId /*job*/) {}

 protected:
  ~WorkerLauncher() = default;
};

// Limits for each WorkerPoolKey. The timeouts are in RuntimeConfig.
struct WorkerPoolOptions {
  std::size_t max_concurrent_starts = 4;
  // Idle workers that are exempt from the idle timeout. It is divided by the key's `thread_count`,
  // and does not apply to workers with GPUs or with a dedicated key.
  std::size_t max_idle_workers = 1;
};

// The workers of one node. Starts them on demand, caches idle ones, and bounds the time that each
// takes to start and to exit.
class WorkerPool {
 public:
  // kLingering: it holds no resources, and exits when no other process needs its objects.
  enum class State : std::uint8_t { kStarting, kIdle, kInUse, kRetiring, kLingering, kKilled };
  using PopWorkerRequestId = StrongId<struct PopWorkerRequestTag>;
  // An error's message consists of complete sentences for the user.
  using PopWorkerCallback = std::function<void(const absl::StatusOr<ProcessId>&)>;

  struct WorkerInfo {
    // It has no lease, but has had async tasks in progress within `worker_idle_delay`.
    [[nodiscard]] bool MayHaveSuspendedTasks() const {
      return key.is_async && state == State::kIdle && activity != wire::WorkerActivity::IDLE;
    }
    [[nodiscard]] bool IsIdle() const { return state == State::kIdle && !MayHaveSuspendedTasks(); }

    WorkerPoolKey key;
    State state = State::kStarting;
    Time state_change_time;
    wire::WorkerActivity::State activity = wire::WorkerActivity::IDLE;
    bool hosts_actor = false;
    bool blocked = false;          // in Get or Wait
    std::uint32_t call_count = 0;  // toward its key's `max_calls`
  };

  WorkerPool(Endpoint& endpoint, JobManager& job_manager, WorkerLauncher& launcher,
             const WorkerPoolOptions& options);

  // Runs `callback` later with a ready worker. `require_unused` requests one that has run no task,
  // for an actor. A retryable start failure is retried with backoff until `worker_start_timeout`.
  PopWorkerRequestId PopWorker(const WorkerPoolKey& key, bool require_unused,
                               PopWorkerCallback callback);
  void CancelPopWorker(PopWorkerRequestId request);

  // These three end a worker's lease. They ignore a dead worker.
  // `call_count` is the worker's total so far. A worker that has reached `max_calls` is retired.
  void PushWorker(ProcessId worker, std::uint32_t call_count = 0);
  // `abandoned` means that the lease holder died, so a running task is not allowed to finish.
  void RetireWorker(ProcessId worker, bool abandoned);
  void KillWorker(ProcessId worker, const wire::DeathInfo& cause);

  void SetWorkerBlocked(ProcessId worker, bool blocked);
  // Kills `victim`. If it has `peers`, the other large running tasks, requests with its key are
  // then served only while fewer tasks run than survived, so that the retries do not cause the same
  // memory shortage. That ends when no request waits.
  void KillWorkerForMemory(ProcessId victim, const wire::DeathInfo& cause,
                           std::set<ProcessId> peers);
  // Prints "Worker ID `text`" on the standard error of the driver of `worker`, which must be live.
  void PrintWorkerWarning(ProcessId worker, const std::string& text);
  // Prints `text` on the standard error of the driver of `job`.
  void PrintJobWarning(JobId job, const std::string& text);
  // Tells the workers of all jobs to exit. No request is served afterwards.
  void ShutdownAllWorkers();

  // `handler` runs when a worker sends ExitReply or dies, so it may run twice for one worker.
  void SetWorkerReleasedCallback(std::function<void(ProcessId)> handler) {
    on_worker_released_ = std::move(handler);
  }
  // `handler` runs when HasActiveWorkers becomes true.
  void SetActiveCallback(std::function<void()> handler) { on_active_ = std::move(handler); }

  // Whether any worker is running tasks, or did so recently.
  [[nodiscard]] bool HasActiveWorkers() const { return active_worker_count_ != 0; }
  // Returns null if `worker` is dead.
  [[nodiscard]] const WorkerInfo* FindWorker(ProcessId worker) const;
  [[nodiscard]] std::map<State, std::size_t> CountWorkersByState() const;
  [[nodiscard]] std::size_t CountWorkersWithSuspendedTasks() const;
  // Returns the workers that have become ready and have not been killed.
  [[nodiscard]] std::vector<ProcessId> ListRegisteredWorkers() const;

 private:
  struct Worker : WorkerInfo {
    bool used = false;
    bool shutting_down = false;  // it was sent ShutdownWorker
    bool exiting = false;        // it has sent WorkerExiting
    std::string actor_call_site;
    std::unique_ptr<Timer> kill_timer;
    wire::DeathInfo kill_timer_cause;
  };
  struct PopWorkerRequest {
    bool require_unused = false;
    PopWorkerCallback callback;
  };
  // The state of consecutive retryable start failures.
  struct StartRetry {
    Time first_failure_time;
    Backoff backoff;
    std::unique_ptr<Timer> timer;  // no worker starts while it is armed
  };
  struct MemoryThrottle {
    std::size_t max_running_count = 0;
    std::set<ProcessId> peers;     // they count as running tasks, whatever their keys
    std::unique_ptr<Timer> timer;  // in case the running tasks are polling for a throttled task
  };
  struct WorkerGroup {
    std::map<PopWorkerRequestId, PopWorkerRequest> requests;
    std::vector<ProcessId> idle;  // least recently used first
    std::size_t starting_count = 0;
    std::size_t killed_start_count = 0;  // consecutive
    bool preparing = false;
    std::optional<StartRetry> start_retry;
  };

  // worker_pool.cc: starting and assigning workers.
  bool OnWorkerReady(ProcessId id, const wire::WorkerReady& ready);
  void OnWorkerDeath(ProcessId id, const wire::DeathInfo& death);
  void OnStartFailure(const WorkerPoolKey& key, const wire::DeathInfo& death);
  // Returns false if starts have failed for `worker_start_timeout`.
  bool ScheduleStartRetry(const WorkerPoolKey& key);
  void SetState(ProcessId id, Worker& worker, State state);
  void SetActivity(Worker& worker, wire::WorkerActivity::State activity);
  // Limits the tasks with `key` to those that are running now.
  void StartMemoryThrottle(const WorkerPoolKey& key, std::set<ProcessId> peers);
  [[nodiscard]] std::size_t CountRunningTasks(const WorkerPoolKey& key,
                                              const std::set<ProcessId>& peers) const;
  [[nodiscard]] bool IsPaused(const WorkerPoolKey& key) const;
  void ScheduleDispatch(const WorkerPoolKey& key);
  void DispatchRequests(const WorkerPoolKey& key);
  bool AssignIdleWorker(WorkerGroup& group);
  void StartWorkers(const WorkerPoolKey& key, WorkerGroup& group);
  void FailRequests(const WorkerPoolKey& key, const std::string& reason);

  // worker_pool_exit.cc: stopping workers.
  void RetireIdleWorkers();
  // Retires the least recently used idle workers with dedicated keys, beyond their common limit.
  void RetireExcessDedicatedWorkers();
  void ShutdownWorker(ProcessId id, Worker& worker);
  bool OnWorkerExiting(ProcessId id, const wire::WorkerExiting& message);
  bool OnExitReply(ProcessId id);
  // Does not postpone a timer that is already armed.
  static void ArmKillTimer(Worker& worker, wire::DeathInfo::Reason reason, Duration timeout);
  void OnKillTimer(ProcessId id);

  Endpoint& endpoint_;
  JobManager& job_manager_;
  WorkerLauncher& launcher_;
  const WorkerPoolOptions options_;
  std::function<void(ProcessId)> on_worker_released_;
  std::function<void()> on_active_;
  std::map<ProcessId, Worker> workers_;
  std::size_t active_worker_count_ = 0;
  std::map<WorkerPoolKey, WorkerGroup> groups_;
  std::map<WorkerPoolKey, MemoryThrottle> memory_throttles_;
  std::map<PopWorkerRequestId, WorkerPoolKey> request_keys_;
  std::set<WorkerPoolKey> keys_to_dispatch_;
  PopWorkerRequestId last_request_id_;
  bool shutting_down_ = false;
  DeferredTask dispatch_task_;
  Timer idle_timer_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
