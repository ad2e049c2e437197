// The part of WorkerPool that stops workers, and bounds the time that they take to exit.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "common/config/runtime_config.h"
#include "common/util/logging.h"
#include "proto/lease.pb.h"
#include "raylet/workers/worker_pool.h"

namespace tenure {
namespace {

// So that a node with few CPUs can alternate between several environments without starting workers.
constexpr std::size_t kMinIdleDedicatedWorkerLimit = 8;

}  // namespace

void WorkerPool::RetireWorker(ProcessId worker, bool abandoned) {
  const auto it = workers_.find(worker);
  if (it == workers_.end() || it->second.state > State::kRetiring) return;
  if (it->second.shutting_down) return;
  SetState(worker, it->second, State::kRetiring);
  wire::ExitRequest request;
  request.set_abandoned(abandoned);
  endpoint_.Send(worker, request);
  if (!abandoned || it->second.exiting) return;
  launcher_.SetExitCause(worker, MakeDeathInfo(wire::DeathInfo::LEASE_HOLDER_DIED));
  ArmKillTimer(it->second, wire::DeathInfo::LEASE_HOLDER_DIED,
               endpoint_.config().abandoned_worker_timeout);
}

void WorkerPool::RetireIdleWorkers() {
  for (auto& [key, group] : groups_) {
    // An idle process may hold memory on its GPU.
    const bool may_stay_idle = key.gpus.value_or("").empty() && !key.IsDedicated();
    const std::size_t max_idle = may_stay_idle ? options_.max_idle_workers / key.thread_count : 0;
    while (group.idle.size() > max_idle) {
      const auto oldest = std::ranges::find_if(
          group.idle, [this](ProcessId id) { return workers_.at(id).IsIdle(); });
      if (oldest == group.idle.end()) break;
      const Time expiry_time =
          workers_.at(*oldest).state_change_time + endpoint_.config().idle_worker_timeout;
      if (expiry_time > endpoint_.Now()) {
        idle_timer_.FireWithin(expiry_time - endpoint_.Now());
        break;
      }
      RetireWorker(*oldest, /*abandoned=*/false);
    }
  }
}

void WorkerPool::RetireExcessDedicatedWorkers() {
  std::vector<std::pair<Time, ProcessId>> idle_workers;
  for (const auto& [key, group] : groups_) {
    if (!key.IsDedicated() || !group.requests.empty()) continue;
    for (const ProcessId id : group.idle) {
      const Worker& worker = workers_.at(id);
      if (worker.IsIdle()) idle_workers.emplace_back(worker.state_change_time, id);
    }
  }
  std::ranges::sort(idle_workers);
  const std::size_t limit = std::max(options_.max_idle_workers, kMinIdleDedicatedWorkerLimit);
  for (std::size_t index = 0; index + limit < idle_workers.size(); ++index) {
    RetireWorker(idle_workers[index].second, /*abandoned=*/false);
  }
}

void WorkerPool::KillWorker(ProcessId worker, const wire::DeathInfo& cause) {
  const auto it = workers_.find(worker);
  if (it == workers_.end() || it->second.state == State::kKilled) return;
  SetState(worker, it->second, State::kKilled);
  launcher_.KillWorker(worker, cause);
}

void WorkerPool::KillWorkerForMemory(ProcessId victim, const wire::DeathInfo& cause,
                                     std::set<ProcessId> peers) {
  const Worker& worker = workers_.at(victim);
  wire::DeathInfo death = cause;
  death.mutable_memory()->set_pid(launcher_.GetPid(victim));
  // A lease's holder prints the warning, since only it knows the task and its retries.
  if (worker.state == State::kInUse || worker.MayHaveSuspendedTasks()) {
    LOG(WARNING) << "Worker " << Hex(victim) << " " << FormatDeathCause(death);
  } else {
    PrintWorkerWarning(victim, FormatDeathCause(death) + ". It was running no task.");
  }
  KillWorker(victim, death);
  if (!peers.empty()) StartMemoryThrottle(worker.key, std::move(peers));
}

void WorkerPool::ShutdownAllWorkers() {
  shutting_down_ = true;
  for (auto& [id, worker] : workers_) {
    if (worker.key.job) ShutdownWorker(id, worker);
  }
}

void WorkerPool::ShutdownWorker(ProcessId id, Worker& worker) {
  if (worker.state == State::kKilled || std::exchange(worker.shutting_down, true)) return;
  const wire::DeathInfo cause = MakeDeathInfo(wire::DeathInfo::JOB_ENDED);
  // It has run no task, so it has nothing to flush.
  if (!worker.used) return KillWorker(id, cause);

  SetState(id, worker, std::max(worker.state, State::kRetiring));
  launcher_.SetExitCause(id, cause);
  endpoint_.Send(id, wire::ShutdownWorker());
  if (worker.exiting) {
    ArmKillTimer(worker, worker.kill_timer_cause.reason(), endpoint_.config().worker_exit_timeout);
  } else {
    ArmKillTimer(worker, wire::DeathInfo::JOB_ENDED,
                 endpoint_.config().GetShutdownResponseTimeout());
  }
}

bool WorkerPool::OnWorkerExiting(ProcessId id, const wire::WorkerExiting& message) {
  const auto it = workers_.find(id);
  if (it == workers_.end() || it->second.state < State::kRetiring) return false;
  Worker& worker = it->second;
  if (worker.state == State::kKilled) return true;
  // Until now, the timer bounded the wait for a response.
  if (!std::exchange(worker.exiting, true)) worker.kill_timer->Disarm();
  if (!message.actor_call_site().empty()) worker.actor_call_site = message.actor_call_site();

  const RuntimeConfig& config = endpoint_.config();
  if (message.stage() == wire::WorkerExiting::EXIT_HANDLERS) {
    ArmKillTimer(worker, wire::DeathInfo::EXIT_TIMEOUT, config.worker_exit_timeout);
  } else {
    ArmKillTimer(
        worker, wire::DeathInfo::DESTRUCTOR_TIMEOUT,
        worker.shutting_down ? config.worker_exit_timeout : config.actor_destructor_timeout);
  }
  return true;
}

bool WorkerPool::OnExitReply(ProcessId id) {
  const auto it = workers_.find(id);
  if (it == workers_.end()) return false;
  Worker& worker = it->second;
  if (worker.state == State::kKilled) return true;
  SetState(id, worker, State::kLingering);
  if (!worker.shutting_down) {
    worker.kill_timer->Disarm();
    worker.exiting = false;
  }
  if (on_worker_released_) on_worker_released_(id);
  return true;
}

void WorkerPool::ArmKillTimer(Worker& worker, wire::DeathInfo::Reason reason, Duration timeout) {
  worker.kill_timer_cause.set_reason(reason);
  worker.kill_timer_cause.set_timeout_milliseconds(
      static_cast<std::uint64_t>(timeout / std::chrono::milliseconds(1)));
  worker.kill_timer->FireWithin(timeout);
}

void WorkerPool::OnKillTimer(ProcessId id) {
  const Worker& worker = workers_.at(id);
  const wire::DeathInfo& cause = worker.kill_timer_cause;
  // It stays in kStarting, so that OnWorkerDeath fails the requests with its last output.
  if (worker.state == State::kStarting) return launcher_.KillWorker(id, cause);
  if (worker.exiting) {
    const bool is_destructor_timeout =
        cause.reason() == wire::DeathInfo::DESTRUCTOR_TIMEOUT && !worker.shutting_down;
    PrintWorkerWarning(
        id, absl::StrCat(FormatDeathCause(cause), ". To allow more time, set TENURE_CONFIG_",
                         is_destructor_timeout ? "ACTOR_DESTRUCTOR" : "WORKER_EXIT", "_TIMEOUT."));
  }
  KillWorker(id, cause);
}

void WorkerPool::PrintJobWarning(JobId job, const std::string& text) {
  launcher_.PrintWarning(endpoint_.self(), job, text);
}

void WorkerPool::PrintWorkerWarning(ProcessId worker, const std::string& text) {
  const Worker& state = workers_.at(worker);
  const std::string actor = state.actor_call_site.empty()
                                ? ""
                                : absl::StrCat(", of the actor at ", state.actor_call_site, ",");
  launcher_.PrintWarning(worker, state.key.job,
                         absl::StrCat("Worker ", Hex(worker), actor, " ", text));
}

}  // namespace tenure
