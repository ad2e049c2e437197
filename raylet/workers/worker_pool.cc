#include "raylet/workers/worker_pool.h"

#include <absl/strings/str_cat.h>
#include <sysexits.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/config/runtime_config.h"
#include "common/util/logging.h"
#include "proto/lease.pb.h"

namespace tenure {
namespace {

// A worker that was killed while starting says nothing about the program, so it is started again.
constexpr std::size_t kMaxKilledStarts = 20;

}  // namespace

WorkerPool::WorkerPool(Endpoint& endpoint, JobManager& job_manager, WorkerLauncher& launcher,
                       const WorkerPoolOptions& options)
    : endpoint_(endpoint),
      job_manager_(job_manager),
      launcher_(launcher),
      options_(options),
      dispatch_task_(endpoint,
                     [this] {
                       while (!keys_to_dispatch_.empty()) {
                         DispatchRequests(WorkerPoolKey(*keys_to_dispatch_.begin()));
                       }
                     }),
      idle_timer_(endpoint.timers(), [this] { RetireIdleWorkers(); }) {
  handlers_.push_back(endpoint.On<wire::WorkerReady>(
      [this](ProcessId from, const auto& ready) { return OnWorkerReady(from, ready); }));
  handlers_.push_back(endpoint.On<wire::WorkerActivity>(
      [this](ProcessId from, const wire::WorkerActivity& message) {
        const auto it = workers_.find(from);
        if (it == workers_.end()) return false;
        SetActivity(it->second, message.state());
        return true;
      }));
  handlers_.push_back(
      endpoint.On<wire::WorkerExiting>([this](ProcessId from, const wire::WorkerExiting& message) {
        return OnWorkerExiting(from, message);
      }));
  handlers_.push_back(
      endpoint.On<wire::ExitReply>([this](ProcessId from, auto&) { return OnExitReply(from); }));
  handlers_.push_back(endpoint.OnDown(
      [this](ProcessId id, const wire::DeathInfo& death) { OnWorkerDeath(id, death); }));
  job_manager.OnEnded([this](JobId job) {
    for (auto& [id, worker] : workers_) {
      if (worker.key.job == job) ShutdownWorker(id, worker);
    }
    launcher_.OnJobEnded(job);
  });
}

WorkerPool::PopWorkerRequestId WorkerPool::PopWorker(const WorkerPoolKey& key, bool require_unused,
                                                     PopWorkerCallback callback) {
  const PopWorkerRequestId request = last_request_id_.Next();
  request_keys_[request] = key;
  groups_[key].requests[request] = {require_unused, std::move(callback)};
  ScheduleDispatch(key);
  return request;
}

void WorkerPool::CancelPopWorker(PopWorkerRequestId request) {
  const auto cancelled = request_keys_.extract(request);
  if (!cancelled) return;
  groups_.at(cancelled.mapped()).requests.erase(request);
  ScheduleDispatch(cancelled.mapped());
}

void WorkerPool::PushWorker(ProcessId worker, std::uint32_t call_count) {
  const auto it = workers_.find(worker);
  if (it == workers_.end() || it->second.state != State::kInUse) return;
  Worker& state = it->second;
  state.call_count = std::max(state.call_count, call_count);
  if (state.key.max_calls != 0 && state.call_count >= state.key.max_calls) {
    RetireWorker(worker, /*abandoned=*/false);
  } else {
    SetState(worker, state, State::kIdle);
  }
}

void WorkerPool::SetWorkerBlocked(ProcessId worker, bool blocked) {
  const auto it = workers_.find(worker);
  if (it == workers_.end()) return;
  it->second.blocked = blocked;
  for (const auto& [key, throttle] : memory_throttles_) ScheduleDispatch(key);
}

const WorkerPool::WorkerInfo* WorkerPool::FindWorker(ProcessId worker) const {
  const auto it = workers_.find(worker);
  return it != workers_.end() ? &it->second : nullptr;
}

std::map<WorkerPool::State, std::size_t> WorkerPool::CountWorkersByState() const {
  std::map<State, std::size_t> counts;
  for (const auto& [id, worker] : workers_) ++counts[worker.state];
  return counts;
}

std::size_t WorkerPool::CountWorkersWithSuspendedTasks() const {
  return static_cast<std::size_t>(std::ranges::count_if(
      workers_, [](const auto& entry) { return entry.second.MayHaveSuspendedTasks(); }));
}

// Every state change goes through this function, which keeps `groups_` consistent with `workers_`.
void WorkerPool::SetState(ProcessId id, Worker& worker, State state) {
  const State previous_state = std::exchange(worker.state, state);
  if (previous_state == state) return;
  DCHECK(state > previous_state || (previous_state == State::kInUse && state == State::kIdle));
  worker.state_change_time = endpoint_.Now();
  if (previous_state == State::kStarting || state == State::kKilled) worker.kill_timer->Disarm();
  if (previous_state == State::kStarting) --groups_.at(worker.key).starting_count;
  if (previous_state == State::kIdle) std::erase(groups_.at(worker.key).idle, id);
  if (state == State::kIdle) {
    groups_[worker.key].idle.push_back(id);
    idle_timer_.FireWithin(endpoint_.config().idle_worker_timeout);
  }
  for (auto& [key, throttle] : memory_throttles_) {
    if (throttle.peers.erase(id) != 0) ScheduleDispatch(key);
  }
  ScheduleDispatch(worker.key);
}

std::vector<ProcessId> WorkerPool::ListRegisteredWorkers() const {
  std::vector<ProcessId> result;
  for (const auto& [id, worker] : workers_) {
    if (worker.state != State::kStarting && worker.state != State::kKilled) result.push_back(id);
  }
  return result;
}

void WorkerPool::SetActivity(Worker& worker, wire::WorkerActivity::State activity) {
  const bool was_active = std::exchange(worker.activity, activity) != wire::WorkerActivity::IDLE;
  const bool is_active = activity != wire::WorkerActivity::IDLE;
  if (is_active == was_active) return;
  if (is_active) {
    ++active_worker_count_;
    if (active_worker_count_ == 1 && on_active_) on_active_();
  } else {
    --active_worker_count_;
    if (worker.key.is_async) idle_timer_.FireWithin({});  // it may have been passed over
  }
}

void WorkerPool::StartMemoryThrottle(const WorkerPoolKey& key, std::set<ProcessId> peers) {
  const std::size_t running_count = CountRunningTasks(key, peers);
  if (running_count == 0) return;
  const Duration timeout = endpoint_.config().memory_throttle_timeout;
  MemoryThrottle& throttle = memory_throttles_[key];
  throttle.max_running_count = running_count;
  throttle.peers = std::move(peers);
  throttle.timer = std::make_unique<Timer>(endpoint_.timers(), [this, key, timeout] {
    MemoryThrottle& expired = memory_throttles_.at(key);
    expired.max_running_count *= 2;
    expired.timer->FireWithin(timeout);
    ScheduleDispatch(key);
  });
  throttle.timer->FireWithin(timeout);
}

std::size_t WorkerPool::CountRunningTasks(const WorkerPoolKey& key,
                                          const std::set<ProcessId>& peers) const {
  return static_cast<std::size_t>(std::ranges::count_if(workers_, [&](const auto& entry) {
    const Worker& worker = entry.second;
    return worker.state == State::kInUse && !worker.hosts_actor && !worker.blocked &&
           (worker.key == key || peers.contains(entry.first));
  }));
}

bool WorkerPool::IsPaused(const WorkerPoolKey& key) const {
  if (shutting_down_) return true;
  const auto throttle = memory_throttles_.find(key);
  return throttle != memory_throttles_.end() &&
         CountRunningTasks(key, throttle->second.peers) >= throttle->second.max_running_count;
}

bool WorkerPool::OnWorkerReady(ProcessId id, const wire::WorkerReady& ready) {
  const auto it = workers_.find(id);
  if (it == workers_.end()) return false;
  Worker& worker = it->second;
  if (worker.state != State::kStarting) return worker.state == State::kKilled;
  WorkerGroup& group = groups_.at(worker.key);
  group.killed_start_count = 0;
  group.start_retry.reset();
  const absl::Status binaries = job_manager_.CheckWorkerBinaries(worker.key.job, ready);
  if (!binaries.ok()) {
    // Not retryable: the next worker would load the same file.
    FailRequests(worker.key, absl::StrCat(binaries.message(), "."));
    wire::DeathInfo cause;
    cause.set_reason(wire::DeathInfo::KILL_REQUESTED);
    KillWorker(id, cause);
    return true;
  }
  SetState(id, worker, State::kIdle);
  return true;
}

void WorkerPool::OnWorkerDeath(ProcessId id, const wire::DeathInfo& death) {
  const auto it = workers_.find(id);
  if (it == workers_.end()) return;
  const WorkerPoolKey key = it->second.key;
  const bool was_starting = it->second.state == State::kStarting;
  // No ObjectRef carries the error of a destructor or an exit handler.
  if (it->second.exiting && death.signal() != 0 && death.signal() != SIGKILL) {
    PrintWorkerWarning(id, FormatDeathCause(death) + " in a destructor or an exit handler.");
  }
  // The kernel killed it before the memory monitor could.
  const bool is_kernel_kill = it->second.state == State::kInUse && IsOutOfMemory(death);
  SetActivity(it->second, wire::WorkerActivity::IDLE);
  SetState(id, it->second, State::kKilled);
  workers_.erase(it);
  const auto throttle = memory_throttles_.find(key);
  // Without a large peer, the running tasks may be small ones that never end.
  if (is_kernel_kill && throttle != memory_throttles_.end() && !throttle->second.peers.empty()) {
    StartMemoryThrottle(key, throttle->second.peers);
  }
  if (was_starting) OnStartFailure(key, death);
  if (on_worker_released_) on_worker_released_(id);
  job_manager_.RemoveEndBlocker(key.job);
}

void WorkerPool::OnStartFailure(const WorkerPoolKey& key, const wire::DeathInfo& death) {
  WorkerGroup& group = groups_.at(key);
  const bool killed_externally = death.signal() == SIGKILL || death.signal() == SIGTERM;
  if (killed_externally && ++group.killed_start_count < kMaxKilledStarts) return;
  group.killed_start_count = 0;
  // The worker could not create its threads.
  const bool is_temporary = death.exit_status() == EX_TEMPFAIL;
  if (is_temporary && ScheduleStartRetry(key)) return;

  std::string reason = "its process " + FormatDeathCause(death);
  const wire::JobSpec* spec = job_manager_.FindJobSpec(key.job);
  const bool is_interpreter = spec != nullptr && !spec->interpreter_variable().empty();
  if (key.job && !is_temporary && !is_interpreter) {
    reason +=
        " without serving tasks. A worker is the program started again with the same arguments and "
        "no standard input, so it must reach tenure::Init or tenure::RunWorker, and its shared "
        "libraries must be on the node";
  }
  if (death.last_output().empty()) return FailRequests(key, reason + ".");
  FailRequests(key, reason + ". Its last output:\n" + death.last_output());
}

bool WorkerPool::ScheduleStartRetry(const WorkerPoolKey& key) {
  const RuntimeConfig& config = endpoint_.config();
  std::optional<StartRetry>& retry = groups_.at(key).start_retry;
  if (!retry) {
    retry = StartRetry{
        endpoint_.Now(), Backoff(config.min_retry_backoff, config.max_retry_backoff),
        std::make_unique<Timer>(endpoint_.timers(), [this, key] { ScheduleDispatch(key); })};
  }
  if (endpoint_.Now() - retry->first_failure_time >= config.worker_start_timeout) {
    retry.reset();
    return false;
  }
  if (!retry->timer->armed()) retry->timer->FireWithin(retry->backoff.NextDelay());
  // Idle workers hold the PIDs, descriptors and memory that a start needs.
  for (const auto& [id, worker] : workers_) {
    if (worker.IsIdle()) RetireWorker(id, /*abandoned=*/false);
  }
  return true;
}

void WorkerPool::ScheduleDispatch(const WorkerPoolKey& key) {
  keys_to_dispatch_.insert(key);
  dispatch_task_.Schedule();
}

void WorkerPool::DispatchRequests(const WorkerPoolKey& key) {
  WorkerGroup& group = groups_[key];
  while (!IsPaused(key) && AssignIdleWorker(group)) {
  }
  keys_to_dispatch_.erase(key);
  if (!IsPaused(key)) {
    if (group.requests.empty()) memory_throttles_.erase(key);
    StartWorkers(key, group);
  }
  if (group.requests.empty() && group.idle.empty() && group.starting_count == 0 &&
      !group.preparing) {
    groups_.erase(key);
  }
}

bool WorkerPool::AssignIdleWorker(WorkerGroup& group) {
  if (group.idle.empty()) return false;
  // The most recently used worker has the warmest caches, and the others can then time out.
  const auto find_latest_idle = [&](bool used_worker) {
    const auto it = std::find_if(group.idle.rbegin(), group.idle.rend(),
                                 [&](ProcessId id) { return workers_.at(id).used == used_worker; });
    return it == group.idle.rend() ? ProcessId{} : *it;
  };
  const ProcessId unused_worker = find_latest_idle(false);
  const ProcessId used_worker = find_latest_idle(true);
  const auto first = std::ranges::find_if(group.requests, [&](const auto& request) {
    return unused_worker || !request.second.require_unused;
  });
  if (first == group.requests.end()) return false;

  const auto request = group.requests.extract(first);
  request_keys_.erase(request.key());
  const ProcessId id =
      request.mapped().require_unused || !used_worker ? unused_worker : used_worker;
  Worker& worker = workers_.at(id);
  worker.used = true;
  worker.hosts_actor = request.mapped().require_unused;
  SetState(id, worker, State::kInUse);
  request.mapped().callback(id);
  return true;
}

void WorkerPool::StartWorkers(const WorkerPoolKey& key, WorkerGroup& group) {
  if (group.requests.empty() || group.preparing) return;
  const wire::JobSpec* spec = job_manager_.FindJobSpec(key.job);
  if (key.job && spec == nullptr) {
    group.preparing = true;
    job_manager_.PrepareJob(key.job, [this, key](const absl::Status& status) {
      groups_.at(key).preparing = false;
      if (!status.ok()) FailRequests(key, absl::StrCat(status.message(), "."));
      ScheduleDispatch(key);
    });
    return;
  }
  if (group.start_retry && group.start_retry->timer->armed()) return;
  if (key.IsDedicated()) RetireExcessDedicatedWorkers();
  while (group.starting_count < std::min(group.requests.size(), options_.max_concurrent_starts)) {
    const absl::StatusOr<ProcessId> id = launcher_.LaunchWorker(key, spec);
    if (!id.ok()) {
      LOG(WARNING) << "cannot start a worker: " << id.status().message();
      const bool is_retryable =
          absl::IsResourceExhausted(id.status()) || absl::IsUnavailable(id.status());
      if (is_retryable && ScheduleStartRetry(key)) return;
      return FailRequests(key, absl::StrCat(id.status().message(), "."));
    }
    Worker& worker = workers_[*id];
    worker.key = key;
    worker.kill_timer = std::make_unique<Timer>(endpoint_.timers(),
                                                [this, started = *id] { OnKillTimer(started); });
    ArmKillTimer(worker, wire::DeathInfo::START_TIMEOUT, endpoint_.config().worker_start_timeout);
    ++group.starting_count;
    job_manager_.AddEndBlocker(key.job);
  }
}

// Fails every request with this key, because another start would fail in the same way.
void WorkerPool::FailRequests(const WorkerPoolKey& key, const std::string& reason) {
  const absl::Status error = absl::UnavailableError(
      absl::StrCat(key.job ? "A worker" : "The keeper", " could not be started on node ",
                   GetNodeId(endpoint_.self()).Hex(), ": ", reason));
  for (const auto& [request, pending_request] : std::exchange(groups_.at(key).requests, {})) {
    request_keys_.erase(request);
    pending_request.callback(error);
  }
}

}  // namespace tenure
