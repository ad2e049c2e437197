#include "core_worker/task_execution/task_receiver.h"

#include <algorithm>

#include "common/types/object_location.h"
#include "proto/lease.pb.h"
#include "proto/worker.pb.h"

namespace tenure {
namespace {

// No program has this many call sites, so a larger ID means a malformed message.
constexpr std::uint32_t kMaxCallSites = 1U << 24;
constexpr std::size_t kMaxFreeListSize = 1024;
constexpr std::size_t kMaxRecycledTaskBytes = 1024;

bool IsNormalTask(const ReceivedTask& task) { return task.message.kind() == wire::NORMAL_TASK; }

bool IsActorTask(const ReceivedTask& task) { return task.message.kind() == wire::ACTOR_TASK; }

bool IsSmall(const ReceivedTask& task) {
  std::size_t bytes = task.message.payload().size() + task.reply.payload().size();
  for (const wire::Value& each : task.message.dependencies()) {
    bytes += sizeof(each) + each.payload().size();
  }
  return bytes <= kMaxRecycledTaskBytes && task.reply.results().empty();
}

}  // namespace

TaskReceiver::TaskReceiver(Endpoint& endpoint, ReferenceCounter& reference_counter,
                           BorrowerProtocol& borrower_protocol, std::function<void()> exit_process)
    : endpoint_(endpoint),
      reference_counter_(reference_counter),
      borrower_protocol_(borrower_protocol),
      exit_process_(std::move(exit_process)),
      async_tasks_(endpoint, exit_process_) {
  handlers_.push_back(
      endpoint.On<wire::PushTaskRequest>(std::bind_front(&TaskReceiver::OnPushTask, this)));
  handlers_.push_back(
      endpoint.On<wire::CancelTask>(std::bind_front(&TaskReceiver::OnCancelTask, this)));
  handlers_.push_back(endpoint.On<wire::RevokeQueuedTasks>(
      [this](ProcessId from, const wire::RevokeQueuedTasks&) { OnRevokeQueuedTasks(from); }));
  handlers_.push_back(endpoint.On<wire::StoreQueuedResults>(
      [this](ProcessId from, const wire::StoreQueuedResults&) { OnStoreQueuedResults(from); }));
  handlers_.push_back(endpoint.On<wire::ExitRequest>(
      [this](ProcessId, const wire::ExitRequest& request) { OnExitRequest(request.abandoned()); }));
}

void TaskReceiver::OnRevokeQueuedTasks(ProcessId from) {
  // If no task is running, the oldest one is about to start, and stays.
  bool skip_next = running_.empty();
  RevokeTasks(from, [&](const ReceivedTask& task) {
    return IsNormalTask(task) && !std::exchange(skip_next, false);
  });
}

void TaskReceiver::OnStoreQueuedResults(ProcessId from) {
  for (const auto& task : ready_) {
    if (task->caller == from) task->message.set_store_results(true);
  }
  const auto caller = callers_.find(from);
  if (caller == callers_.end()) return;
  for (const auto& task : caller->second.pending) task->message.set_store_results(true);
}

void TaskReceiver::HandlePeerDeath(ProcessId peer) {
  if (!callers_.contains(peer)) return;
  RevokeTasks(peer, IsNormalTask);
  if (!is_actor_) AbortAsyncTasks(peer);
  dead_callers_.push_back(peer);
  RemoveDeadCallers();
}

// The raylet ends the worker of any other normal task when its caller dies.
void TaskReceiver::AbortAsyncTasks(ProcessId caller) {
  for (ReceivedTask* task : running_) {
    if (task->caller == caller && task->message.is_async()) async_tasks_.AbortTask(*task);
  }
  const AsyncTaskTable::TaskMap& tasks = async_tasks_.tasks();
  for (auto next = tasks.lower_bound({caller, 0}); next != tasks.end(); ++next) {
    if (next->second->caller != caller) break;
    async_tasks_.AbortTask(*next->second);
  }
}

// Call it wherever a `pending` queue may have become empty, but not while iterating `callers_`.
void TaskReceiver::RemoveDeadCallers() {
  std::erase_if(dead_callers_, [this](ProcessId id) {
    const auto caller = callers_.find(id);
    if (!caller->second.pending.empty()) return false;
    callers_.erase(caller);
    return true;
  });
}

bool TaskReceiver::OnPushTask(ProcessId from, wire::PushTaskRequest& message) {
  std::unique_ptr<ReceivedTask> task;
  if (free_list_.empty()) {
    task = std::make_unique<ReceivedTask>();
  } else {
    task = std::move(free_list_.back());
    free_list_.pop_back();
  }
  task->caller = from;
  task->message.Swap(&message);
  Caller& caller = callers_[from];
  if (!UnpackTask(caller, *task)) return false;
  is_actor_ = is_actor_ || !IsNormalTask(*task);
  if (task->message.kind() == wire::ACTOR_CREATION_TASK) {
    actor_ = {{from.value, task->message.task()}, task->site, task->message.attempt()};
  }

  const bool registered = borrower_protocol_.AreAllRegistered(task->refs.refs());
  task->borrow_state =
      registered ? ReceivedTask::BorrowState::kRegistered : ReceivedTask::BorrowState::kRegistering;
  if (paused_) DeferTask(caller, *task);
  const ReceivedTask& queued = *task;
  if (registered && !paused_ && caller.pending.empty()) {
    MakeReady(std::move(task));
  } else {
    caller.pending.push_back(std::move(task));
  }
  if (closed_) {
    Close();
  } else if (migrating_ && IsActorTask(queued)) {
    RevokeTasks(from, IsActorTask);
  } else if (!registered) {
    borrower_protocol_.RegisterBorrowsAsync(
        queued.refs.refs(),
        std::bind_front(&TaskReceiver::OnBorrowsRegistered, this, from, queued.message.task()));
  }
  return true;
}

bool TaskReceiver::UnpackTask(Caller& caller, ReceivedTask& task) {
  const wire::PushTaskRequest& message = task.message;
  if (message.site() >= kMaxCallSites) return false;
  if (caller.sites.size() <= message.site()) caller.sites.resize(message.site() + 1);
  CallSiteId& site = caller.sites[message.site()];
  if (!message.site_info().empty()) site = reference_counter_.sites().Intern(message.site_info());
  task.site = site;

  const RefOrigin origin = message.kind() == wire::ACTOR_CREATION_TASK
                               ? RefOrigin::kConstructorArgument
                               : RefOrigin::kTaskArgument;
  const auto unpack = [&](const auto& value) {
    return (!value.has_refs() ||
            borrower_protocol_.UnpackRefs(task.caller, value.refs(), origin, site, unpacked_)) &&
           (!value.has_location() || IsWellFormed(value.location()));
  };
  const bool is_valid = unpack(message) && std::ranges::all_of(message.dependencies(), unpack);
  if (!unpacked_.empty()) task.refs = ScopedRefs(RefKind::kTransit, unpacked_);
  unpacked_.clear();
  return is_valid;
}

void TaskReceiver::OnBorrowsRegistered(ProcessId from, std::uint64_t task_id, bool registered) {
  const auto caller = callers_.find(from);
  if (caller == callers_.end()) return;
  for (const std::unique_ptr<ReceivedTask>& task : caller->second.pending) {
    if (task->message.task() != task_id) continue;
    // The task may have been revoked and sent again, with other refs in its dependencies.
    if (registered && !borrower_protocol_.AreAllRegistered(task->refs.refs())) return;
    task->borrow_state =
        registered ? ReceivedTask::BorrowState::kRegistered : ReceivedTask::BorrowState::kFreed;
    break;
  }
  PromotePendingTasks(caller->second);
  RemoveDeadCallers();
}

void TaskReceiver::PromotePendingTasks(Caller& caller) {
  Queue& queue = caller.pending;
  while (!queue.empty() && !queue.front()->deferred &&
         queue.front()->borrow_state != ReceivedTask::BorrowState::kRegistering) {
    MakeReady(std::move(queue.front()));
    queue.pop_front();
  }
}

void TaskReceiver::MakeReady(std::unique_ptr<ReceivedTask> task) {
  if (groups_.empty()) {
    ready_.push_back(std::move(task));
  } else {
    groups_.AddTask(std::move(task), ready_);
  }
}

std::unique_ptr<ReceivedTask> TaskReceiver::PopReadyTask() {
  std::unique_ptr<ReceivedTask> task = std::move(ready_.front());
  ready_.pop_front();
  running_.push_back(task.get());
  return task;
}

void TaskReceiver::SuspendTask(ReceivedTask& task) {
  std::erase(running_, &task);
  async_tasks_.SuspendTask(task);
}

ReceivedTask* TaskReceiver::FindStartedTask(ProcessId caller, std::uint64_t task_id) const {
  for (ReceivedTask* task : running_) {
    if (task->caller == caller && task->message.task() == task_id) return task;
  }
  return async_tasks_.FindTask(caller, task_id);
}

const ReceivedTask* TaskReceiver::FindOldestStartedTask() const {
  if (!running_.empty()) return running_.front();
  return async_tasks_.tasks().empty() ? nullptr : async_tasks_.tasks().begin()->second;
}

void TaskReceiver::KillTask(ReceivedTask& task) {
  if (task.message.is_async()) {
    async_tasks_.AbortTask(task);
  } else {
    exit_process_();
  }
}

void TaskReceiver::RecycleTask(std::unique_ptr<ReceivedTask> task) {
  std::erase(running_, task.get());
  async_tasks_.RemoveTask(*task);
  if (!groups_.empty()) {
    groups_.ReleaseSlot(*task);
    groups_.AdmitTasks(ready_);
  }
  if (on_quiescent_) NotifyIfQuiescent();
  if (free_list_.size() >= kMaxFreeListSize || !IsSmall(*task)) return;
  task->refs.Reset();
  task->results.clear();
  task->reply.Clear();
  free_list_.push_back(std::move(task));
}

void TaskReceiver::RevokeTasks(ProcessId from,
                               const std::function<bool(const ReceivedTask&)>& predicate) {
  const auto caller = callers_.find(from);
  if (caller == callers_.end()) return;
  wire::TasksRevoked revoked;
  revoked.set_draining(migrating_);
  revoked.set_closed(closed_);
  const auto revoke = [&](const std::unique_ptr<ReceivedTask>& task) {
    if (task->caller != from || !predicate(*task)) return false;
    revoked.add_tasks(task->message.task());
    return true;
  };
  std::erase_if(ready_, [&](const std::unique_ptr<ReceivedTask>& task) {
    const bool is_revoked = revoke(task);
    if (is_revoked && !groups_.empty()) groups_.ReleaseSlot(*task);
    return is_revoked;
  });
  for (ConcurrencyGroups::Group& group : groups_.groups()) std::erase_if(group.waiting, revoke);
  groups_.AdmitTasks(ready_);
  std::erase_if(caller->second.pending, revoke);
  PromotePendingTasks(caller->second);
  if (!revoked.tasks().empty()) endpoint_.Send(from, revoked);
  if (on_quiescent_) NotifyIfQuiescent();
}

void TaskReceiver::Pause(std::function<void()> on_quiescent) {
  paused_ = true;
  on_quiescent_ = std::move(on_quiescent);
  NotifyIfQuiescent();
}

void TaskReceiver::DeferTask(const Caller& caller, ReceivedTask& task) {
  task.deferred = true;
  const bool is_first = caller.pending.empty() || !caller.pending.back()->deferred;
  if (!is_first || GetNodeId(task.caller) != GetNodeId(endpoint_.self())) return;
  wire::ActorTasksDeferred notification;
  notification.set_caller(task.caller.value);
  endpoint_.Send(endpoint_.raylet(), notification);
}

void TaskReceiver::AdmitDeferredTasks(ProcessId from) {
  const auto caller = callers_.find(from);
  if (caller == callers_.end()) return;
  for (const std::unique_ptr<ReceivedTask>& task : caller->second.pending) task->deferred = false;
  PromotePendingTasks(caller->second);
  RemoveDeadCallers();
}

void TaskReceiver::Resume() {
  paused_ = false;
  on_quiescent_ = nullptr;
  for (const ProcessId from : GetCallers()) AdmitDeferredTasks(from);
}

void TaskReceiver::BeginMigration() {
  migrating_ = true;
  on_quiescent_ = nullptr;
  for (const auto& [from, caller] : callers_) RevokeTasks(from, IsActorTask);
  RemoveDeadCallers();
}

bool TaskReceiver::IsQuiescent() const {
  return paused_ && started_count() == 0 && ready_.empty() &&
         std::ranges::all_of(callers_, [](const auto& each) {
           return each.second.pending.empty() || each.second.pending.front()->deferred;
         });
}

void TaskReceiver::NotifyIfQuiescent() {
  if (IsQuiescent()) std::exchange(on_quiescent_, nullptr)();
}

std::vector<ProcessId> TaskReceiver::GetCallers() const {
  std::vector<ProcessId> ids;
  ids.reserve(callers_.size());
  for (const auto& [from, caller] : callers_) ids.push_back(from);
  return ids;
}

void TaskReceiver::OnCancelTask(ProcessId from, const wire::CancelTask& cancel) {
  ReceivedTask* started = FindStartedTask(from, cancel.task());
  if (started == nullptr) {
    RevokeTasks(from,
                [&](const ReceivedTask& task) { return task.message.task() == cancel.task(); });
  } else {
    stop_handler_->OnCancelRequested(*started, cancel);
  }
}

void TaskReceiver::OnExitRequest(bool abandoned) {
  exit_requested_ = true;
  Resume();  // the deferred tasks of dead callers must still run
  if (abandoned && is_actor_) shutdown_requested_ = true;
  if (abandoned && started_count() != 0) stop_handler_->OnAbandoned();
}

void TaskReceiver::RequestShutdown() {
  exit_requested_ = true;
  shutdown_requested_ = true;
}

void TaskReceiver::Close() {
  closed_ = true;
  for (const auto& [from, caller] : callers_) RevokeTasks(from, [](auto&) { return true; });
  RemoveDeadCallers();
}

std::vector<const ReceivedTask*> TaskReceiver::GetTasks() const {
  std::vector<const ReceivedTask*> tasks(running_.begin(), running_.end());
  for (const auto& [key, task] : async_tasks_.tasks()) tasks.push_back(task);
  for (const auto& task : ready_) tasks.push_back(task.get());
  for (const ConcurrencyGroups::Group& group : groups_.groups()) {
    for (const auto& task : group.waiting) tasks.push_back(task.get());
  }
  for (const auto& [from, caller] : callers_) {
    for (const auto& task : caller.pending) tasks.push_back(task.get());
  }
  return tasks;
}

}  // namespace tenure
