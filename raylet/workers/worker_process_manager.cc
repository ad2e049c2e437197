#include "raylet/workers/worker_process_manager.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <sysexits.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "common/discovery/node_discovery.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "common/types/worker_environment.h"
#include "common/util/logging.h"
#include "proto/worker.pb.h"

namespace tenure {
namespace {

constexpr std::size_t kMaxStderrTailBytes = 4096;
constexpr int kMaxStderrTailLines = 20;
// The maximum pipe capacity. It stops a dead worker's surviving child from prolonging the drain.
constexpr std::size_t kMaxDrainBytes = std::size_t{1} << 20;
// A process that closes its socket is nearly always exiting, and its own status should be reported.
constexpr Duration kExitGracePeriod = std::chrono::milliseconds(40);
// Batches the scans of /proc, and keeps them off the path that reports a death.
constexpr Duration kOrphanScanDelay = std::chrono::milliseconds(100);
// A container's memory limit can be changed while it runs.
constexpr Duration kMemoryLimitsRefreshInterval = std::chrono::seconds(1);

struct PipeEnds {
  Fd read_end;
  Fd write_end;
};

absl::StatusOr<PipeEnds> MakePipe() {
  std::array<int, 2> fds{};
  if (pipe2(fds.data(), O_CLOEXEC) != 0) return SystemError("cannot create a pipe");
  fcntl(fds[0], F_SETFL, O_NONBLOCK);
  return PipeEnds{Fd(fds[0]), Fd(fds[1])};
}

std::string GetLastLines(const std::string& text) {
  const std::size_t end = text.find_last_not_of('\n') + 1;
  std::size_t start = end;
  for (int lines = 0; start > 0; --start) {
    if (text[start - 1] == '\n' && ++lines == kMaxStderrTailLines) break;
  }
  return text.substr(start, end - start);
}

// Makes the kernel's OOM killer select a worker, whose task can be retried, instead of the raylet,
// which appears large because it maps the store.
void SetOomScoreAdj(pid_t pid) {
  const Fd score(open(absl::StrCat("/proc/", pid, "/oom_score_adj").c_str(), O_WRONLY | O_CLOEXEC));
  WriteAll(score.get(), "1000").IgnoreError();
}

bool IsExiting(pid_t pid) {
  constexpr std::uint64_t kExiting = 4;  // the kernel's PF_EXITING
  return (ReadProcStatField(pid, ProcStatField::kFlags).value_or(0) & kExiting) != 0;
}

// OpenBLAS, MKL and BLIS fall back to OMP_NUM_THREADS, but prefer their own variables. So the
// user's OMP_NUM_THREADS disables all of these defaults.
void SetThreadCountVariables(std::uint32_t thread_count, std::vector<std::string>& environment) {
  const auto is_set = [&](const std::string& name) {
    return std::getenv(name.c_str()) != nullptr ||
           std::ranges::any_of(environment, [&](const std::string& assignment) {
             return assignment.starts_with(name + "=");
           });
  };
  if (is_set("OMP_NUM_THREADS")) return;
  for (const char* name : kThreadCountVariables) {
    if (!is_set(name)) environment.push_back(absl::StrCat(name, "=", thread_count));
  }
}

bool RunsCppTasksOfInterpreter(const WorkerPoolKey& key, const wire::JobSpec& spec) {
  return !spec.interpreter_variable().empty() && key.environment.contains(kCppWorkerVariable);
}

// Returns an exited child without reaping it, so that its PID still identifies its process group.
std::optional<siginfo_t> PeekExitedChild() {
  siginfo_t exit{};
  if (waitid(P_ALL, 0, &exit, WEXITED | WNOHANG | WNOWAIT) != 0 || exit.si_pid == 0) return {};
  return exit;
}

}  // namespace

WorkerProcessManager::WorkerProcessManager(EventLoop& loop, IpcServer& ipc_server,
                                           ClientRegistrar& client_registrar,
                                           ExecutableStore& executable_store,
                                           OutputSink& output_sink, ProcessReaper& process_reaper,
                                           bool hide_gpus)
    : loop_(loop),
      ipc_server_(ipc_server),
      client_registrar_(client_registrar),
      executable_store_(executable_store),
      output_sink_(output_sink),
      process_reaper_(process_reaper),
      hide_gpus_(hide_gpus),
      attributed_oom_kill_count_(system_info_.GetOomKillCount()),
      orphan_timer_(ipc_server.endpoint().timers(), [this] { KillOrphans(); }),
      fork_servers_(loop, ipc_server, process_reaper,
                    [this](std::uint64_t tag, const auto& pid) { OnForkResult(tag, pid); }) {
  output_sink.SetWritableCallback([this] {
    for (const ProcessId id : std::exchange(paused_workers_, {})) {
      for (const auto& [stream, pipe] : workers_.at(id).pipes) pipe->Resume();
    }
  });
}

WorkerProcessManager::~WorkerProcessManager() {
  output_sink_.SetWritableCallback(nullptr);
  for (const auto& [id, worker] : workers_) KillWorker(id, {});
  for (auto& [id, worker] : workers_) {
    if (worker.pid == 0) continue;
    process_reaper_.SetProcessGroupLive(worker.pid, false);
    waitpid(worker.pid, nullptr, 0);
    DrainOutput(worker);
  }
}

absl::StatusOr<Command> WorkerProcessManager::MakeCommand(const WorkerPoolKey& key,
                                                          const wire::JobSpec* spec) const {
  if (spec == nullptr) {
    return Command{.executable = GetExecutableDirectory() / "tenure-keeper",
                   .arguments = {"tenure-keeper"}};
  }
  TENURE_ASSIGN_OR_RETURN(command,
                          executable_store_.MakeWorkerCommand(key.job, *spec, key.environment));
  if (RunsCppTasksOfInterpreter(key, *spec)) {
    command.executable = GetExecutableDirectory() / "tenure-worker";
    command.arguments = {"tenure-worker"};
  }
  const std::string gpus = key.gpus.value_or("");
  // Env may override the variable only for a worker that has reserved no GPU.
  const bool is_overridden = gpus.empty() && key.environment.contains("CUDA_VISIBLE_DEVICES");
  if ((key.gpus || hide_gpus_) && !is_overridden) {
    command.environment.push_back("CUDA_VISIBLE_DEVICES=" + gpus);
  }
  if (!gpus.empty()) command.environment.push_back(absl::StrCat(kWorkerGpusVariable, "=", gpus));
  if (!key.environment.empty()) {
    std::string& names = command.environment.emplace_back(kWorkerEnvironmentNamesVariable);
    for (const auto& [name, value] : key.environment) absl::StrAppend(&names, "=", name);
  }
  SetThreadCountVariables(key.thread_count, command.environment);
  // The raylet's raised limit would break select(), and loops that close every descriptor.
  if (spec->max_open_files() != 0) command.soft_limits[RLIMIT_NOFILE] = spec->max_open_files();
  return std::move(command);
}

absl::StatusOr<ProcessId> WorkerProcessManager::LaunchWorker(const WorkerPoolKey& key,
                                                             const wire::JobSpec* spec) {
  TENURE_ASSIGN_OR_RETURN(command, MakeCommand(key, spec));
  TENURE_ASSIGN_OR_RETURN(sockets, MakeSocketPair());
  std::map<OutputStream, PipeEnds> pipes;
  for (const auto& [stream, target_fd] : {std::pair(OutputStream::kStdout, STDOUT_FILENO),
                                          std::pair(OutputStream::kStderr, STDERR_FILENO)}) {
    if (stream == OutputStream::kStdout && !output_sink_.CapturesStdout()) continue;
    TENURE_ASSIGN_OR_RETURN(pipe, MakePipe());
    command.descriptors[target_fd] = pipe.write_end.get();
    pipes[stream] = std::move(pipe);
  }
  command.environment.push_back(
      absl::StrCat(kWorkerSocketVariable, "=", command.descriptors.size()));
  command.descriptors.push_back(sockets.child_end.get());
  const std::uint64_t tag = process_reaper_.AllocateTag();
  command.soft_limits[ProcessReaper::kTagResource] = tag;
  command.detach = Command::DetachMode::kProcessGroup;
  command.kill_on_parent_thread_exit = true;

  const bool is_forked = spec != nullptr && spec->has_fork_server() &&
                         !RunsCppTasksOfInterpreter(key, *spec) &&
                         fork_servers_.RequestFork(key, tag, command);
  TENURE_ASSIGN_OR_RETURN(pid, is_forked ? absl::StatusOr<pid_t>(0) : SpawnProcess(command));
  absl::StatusOr<ProcessId> id =
      client_registrar_.RegisterClient(std::move(sockets.parent_end), pid, key.job);
  if (!id.ok()) {
    if (!is_forked) kill(pid, SIGKILL);
    return id;
  }
  Worker& worker = workers_[*id] = {.id = *id, .tag = tag, .job = key.job};
  if (is_forked) {
    forking_workers_by_tag_[tag] = *id;
  } else {
    AttachProcess(worker, pid);
  }
  for (auto& [stream, pipe] : pipes) {
    worker.pipes[stream] = std::make_unique<FdWatcher>(
        loop_, std::move(pipe.read_end), [this, &worker, pipe_stream = stream] {
          ipc_server_.Run([&] { ReadOutput(worker, pipe_stream); });
        });
  }
  return id;
}

void WorkerProcessManager::AttachProcess(Worker& worker, pid_t pid) {
  worker.pid = pid;
  workers_by_pid_[pid] = worker.id;
  process_reaper_.SetProcessGroupLive(pid, true);
  if (worker.job) SetOomScoreAdj(pid);
  output_sink_.Open(worker.id, static_cast<std::uint32_t>(pid));
}

void WorkerProcessManager::OnForkResult(std::uint64_t tag, const absl::StatusOr<pid_t>& pid) {
  const auto forking = forking_workers_by_tag_.extract(tag);
  if (!forking) {  // its registration failed
    if (pid.ok()) kill(*pid, SIGKILL);
    return;
  }
  Worker& worker = workers_.at(forking.mapped());
  if (!pid.ok()) {
    siginfo_t exit{};
    exit.si_code = CLD_EXITED;
    exit.si_status = EX_TEMPFAIL;  // the pool retries with backoff
    worker.stderr_tail = std::string(pid.status().message());
    return OnWorkerExit(worker, exit);
  }
  client_registrar_.SetClientPid(worker.id, *pid);
  AttachProcess(worker, *pid);
  if (worker.kill_cause.reason() != wire::DeathInfo::UNKNOWN) KillWorker(worker.id, {});
}

void WorkerProcessManager::KillWorker(ProcessId worker, const wire::DeathInfo& cause) {
  const auto it = workers_.find(worker);
  if (it == workers_.end()) return;
  if (it->second.kill_cause.reason() == wire::DeathInfo::UNKNOWN) it->second.kill_cause = cause;
  if (it->second.pid == 0) return fork_servers_.KillServerOfRequest(it->second.tag);
  killpg(it->second.pid, SIGKILL);
  kill(it->second.pid, SIGKILL);  // it may have left its group
}

void WorkerProcessManager::SetExitCause(ProcessId worker, const wire::DeathInfo& cause) {
  if (const auto it = workers_.find(worker); it != workers_.end()) it->second.exit_cause = cause;
}

std::uint32_t WorkerProcessManager::GetPid(ProcessId worker) const {
  const auto found = workers_.find(worker);
  return found != workers_.end() ? static_cast<std::uint32_t>(found->second.pid) : 0;
}

void WorkerProcessManager::PrintWarning(ProcessId worker, JobId job, const std::string& text) {
  // During shutdown, the pool's timers still fire for workers whose deaths were not reported.
  if (on_shutdown_ && !workers_.contains(worker)) return;
  LOG(WARNING) << text;
  output_sink_.Write(worker, job, OutputStream::kStderr, absl::StrCat("tenure: ", text, "\n"));
}

std::optional<MemoryUsage> WorkerProcessManager::ReadNodeMemory() {
  const Time now = ipc_server_.endpoint().Now();
  if (!memory_limits_read_time_ || now - *memory_limits_read_time_ > kMemoryLimitsRefreshInterval) {
    memory_sampler_.RefreshLimits();
    memory_limits_read_time_ = now;
  }
  return memory_sampler_.ReadUsage();
}

std::map<ProcessId, std::uint64_t> WorkerProcessManager::ReadWorkerMemory() {
  std::map<std::uint64_t, std::uint64_t> descendant_bytes_by_tag;
  for (const auto& [pid, tag] : process_reaper_.ListTaggedProcesses()) {
    if (!workers_by_pid_.contains(pid)) descendant_bytes_by_tag[tag] += ReadPrivateMemoryBytes(pid);
  }
  std::map<ProcessId, std::uint64_t> bytes;
  for (const auto& [id, worker] : workers_) {
    bytes[id] = ReadPrivateMemoryBytes(worker.pid) + descendant_bytes_by_tag[worker.tag];
  }
  return bytes;
}

void WorkerProcessManager::WatchWorkerCpuTime(Duration cpu_time, std::function<void()> callback) {
  on_cpu_time_used_ = std::move(callback);
  for (auto& [id, worker] : workers_) {
    if (!worker.job || worker.pid == 0) continue;
    if (!worker.cpu_time_alarm) worker.cpu_time_alarm = std::make_unique<CpuTimeAlarm>(worker.pid);
    worker.cpu_time_alarm->FireAfter(cpu_time);
  }
}

void WorkerProcessManager::OnCpuTimeAlarm() {
  if (on_cpu_time_used_) ipc_server_.Run(std::exchange(on_cpu_time_used_, nullptr));
}

void WorkerProcessManager::KillOrphans() {
  std::set<std::uint64_t> live_tags = fork_servers_.ListServerTags();
  for (const auto& [id, worker] : workers_) live_tags.insert(worker.tag);
  for (const auto& [pid, tag] : process_reaper_.ListTaggedProcesses()) {
    if (!live_tags.contains(tag)) kill(pid, SIGKILL);
  }
}

void WorkerProcessManager::WaitForShutdown(std::function<void()> done) {
  on_shutdown_ = std::move(done);
  FinishShutdownIfDone();
}

void WorkerProcessManager::FinishShutdownIfDone() {
  const auto has_job = [](const auto& entry) { return static_cast<bool>(entry.second.job); };
  if (std::ranges::none_of(workers_, has_job)) on_shutdown_();
}

void WorkerProcessManager::OnConnectionError(ProcessId process, const std::string& reason) {
  const auto it = workers_.find(process);
  if (it == workers_.end()) return;
  it->second.exit_grace_timer =
      std::make_unique<Timer>(ipc_server_.endpoint().timers(), [=, this, pid = it->second.pid] {
        // A process that is already dying keeps its own cause, such as an OOM kill.
        KillWorker(process, IsExiting(pid)
                                ? wire::DeathInfo()
                                : MakeDeathInfo(wire::DeathInfo::CONNECTION_LOST, reason));
      });
  it->second.exit_grace_timer->FireWithin(kExitGracePeriod);
}

std::size_t WorkerProcessManager::ReadOutput(Worker& worker, OutputStream stream) {
  const auto pipe = worker.pipes.find(stream);
  if (pipe == worker.pipes.end()) return 0;
  std::array<char, std::size_t{64} << 10> buffer;
  const ssize_t size = read(pipe->second->fd(), buffer.data(), buffer.size());
  if (size <= 0) {
    if (size == 0 || errno != EAGAIN) worker.pipes.erase(pipe);
    return 0;
  }
  const std::string_view text(buffer.data(), static_cast<std::size_t>(size));
  if (stream == OutputStream::kStderr) {
    std::string& tail = worker.stderr_tail;
    tail.append(text.substr(text.size() - std::min(text.size(), kMaxStderrTailBytes)));
    tail.erase(0, tail.size() - std::min(tail.size(), kMaxStderrTailBytes));
  }
  if (!output_sink_.Write(worker.id, worker.job, stream, text)) {
    pipe->second->Pause();
    paused_workers_.insert(worker.id);
  }
  return text.size();
}

void WorkerProcessManager::DrainOutput(Worker& worker) {
  for (const OutputStream stream : {OutputStream::kStdout, OutputStream::kStderr}) {
    for (std::size_t total = 0, bytes_read = 1; bytes_read > 0 && total < kMaxDrainBytes;
         total += bytes_read) {
      bytes_read = ReadOutput(worker, stream);
    }
  }
  output_sink_.Close(worker.id);
  paused_workers_.erase(worker.id);
}

void WorkerProcessManager::ReapChildren() {
  while (const std::optional<siginfo_t> exit = PeekExitedChild()) {
    const pid_t pid = exit->si_pid;
    if (!workers_by_pid_.contains(pid)) ipc_server_.Run([&] { fork_servers_.OnChildExit(*exit); });
    const auto known = workers_by_pid_.extract(pid);
    if (known) {
      killpg(pid, SIGKILL);
      process_reaper_.SetProcessGroupLive(pid, false);
    }
    waitpid(pid, nullptr, 0);
    if (pid == process_reaper_.pid()) process_reaper_.OnReaped();
    ipc_server_.Run([&] {
      // Also after an orphan, which may have forked between the last scan and its kill.
      orphan_timer_.FireWithin(kOrphanScanDelay);
      if (known) OnWorkerExit(workers_.at(known.mapped()), *exit);
    });
  }
}

void WorkerProcessManager::OnWorkerExit(Worker& worker, const siginfo_t& exit) {
  DrainOutput(worker);
  const ProcessId id = worker.id;
  wire::DeathInfo death = GetDeathCause(worker, exit);
  death.set_last_output(GetLastLines(worker.stderr_tail));
  const bool is_expected =
      death.reason() == worker.kill_cause.reason() || death.reason() == worker.exit_cause.reason();
  LOG_IF(WARNING, !is_expected && exit.si_status != 0)
      << "worker " << Hex(id) << " (pid " << worker.pid << ") " << FormatDeathCause(death);
  workers_.erase(id);
  if (on_shutdown_) return FinishShutdownIfDone();
  if (IsOutOfMemory(death)) KillOrphans();  // their memory is needed now
  ipc_server_.ReportDeath(id, death);
}

wire::DeathInfo WorkerProcessManager::GetDeathCause(const Worker& worker, const siginfo_t& exit) {
  if (exit.si_code == CLD_EXITED) {
    if (worker.exit_cause.reason() != wire::DeathInfo::UNKNOWN) return worker.exit_cause;
    wire::DeathInfo death = MakeDeathInfo(wire::DeathInfo::EXITED);
    death.set_exit_status(static_cast<std::uint32_t>(exit.si_status));
    return death;
  }
  if (exit.si_status == SIGKILL) {
    if (worker.kill_cause.reason() != wire::DeathInfo::UNKNOWN) return worker.kill_cause;
    // A worker that is told to stop during a task kills itself if it cannot flush in time.
    if (worker.exit_cause.reason() != wire::DeathInfo::UNKNOWN) return worker.exit_cause;
    // The kernel counts its OOM kills but does not identify them, so each explains one SIGKILL.
    if (system_info_.GetOomKillCount() > attributed_oom_kill_count_) {
      ++attributed_oom_kill_count_;
      return MakeDeathInfo(wire::DeathInfo::KERNEL_OOM_KILL);
    }
  }
  wire::DeathInfo death = MakeDeathInfo(wire::DeathInfo::SIGNALED);
  death.set_signal(static_cast<std::uint32_t>(exit.si_status));
  return death;
}

}  // namespace tenure
