// The members of TaskManager that handle cancellation and timeouts.

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "common/types/call_options.h"
#include "core_worker/task_submission/task_manager.h"

namespace tenure {

ErrorPtr TaskManager::MakeCancelledError(const PendingTask& task) const {
  return std::make_shared<const wire::ErrorInfo>(
      MakeCancelledErrorInfo(reference_counter_.sites().GetText(task.site), task.options.get()));
}

ErrorPtr TaskManager::MakeTimeoutError(const PendingTask& task) const {
  return std::make_shared<const wire::ErrorInfo>(
      MakeTimeoutErrorInfo(reference_counter_.sites().GetText(task.site), *task.options));
}

void TaskManager::CancelTask(ObjectEntry& result, bool force, bool recursive) {
  if (!result.is_owned()) {
    wire::RemoteCancelTask request;
    request.set_sequence(result.id.sequence);
    request.set_force(force);
    request.set_recursive(recursive);
    endpoint_.Send(GetOwnerId(result.id), request);
    return;
  }
  PendingTask* task = GetProducerTask(result);
  // Only its completion cancels a stream. An item is a finished result.
  if (task == nullptr || (task->stream != nullptr && result.id.sequence != task->id.value)) return;
  CancelOwnedTask(*task, force, recursive);
}

void TaskManager::CancelOwnedTask(PendingTask& task, bool force, bool recursive) {
  if (task.state() == PendingTask::State::kRetained || task.reconstructing) return;
  task.cancelled = true;
  if (task.state() == PendingTask::State::kProcessingReply) return;
  if (task.state() == PendingTask::State::kSent) {
    force = force && task.kind == wire::NORMAL_TASK;  // it would kill the actor
    wire::CancelTask request;
    request.set_task(task.id.value);
    request.set_force(force);
    request.set_recursive(recursive);
    endpoint_.Send(task.worker, request);
    if (task.stream != nullptr) task.stream->OnStopRequested();
    if (!force) return;
  }
  AbortTask(task, MakeCancelledError(task));
}

void TaskManager::CancelChildTasks(const absl::flat_hash_set<ObjectId>& parent_task_ids) {
  if (child_index_.empty()) {
    const auto index_task = [this](const std::unique_ptr<PendingTask>& task) {
      child_index_.emplace(task->parent_task_id, task->id);
    };
    tasks_.ForEachPage([&](std::uint64_t page) { tasks_.ForEachOnPage(page, index_task); });
  }
  std::vector<TaskId> child_ids;
  for (const ObjectId parent_id : parent_task_ids) {
    for (auto child = child_index_.lower_bound({parent_id, TaskId{}});
         child != child_index_.end() && child->first == parent_id; ++child) {
      child_ids.push_back(child->second);
    }
  }
  // Newest first, so that a task is cancelled before the one that it waits behind.
  std::ranges::sort(child_ids, std::greater<>());
  for (const TaskId id : child_ids) {
    PendingTask* task = FindTask(id);
    // An actor may have handles elsewhere, so it outlives the task that created it.
    if (task == nullptr || task->kind == wire::ACTOR_CREATION_TASK) continue;
    CancelOwnedTask(*task, /*force=*/false, /*recursive=*/true);
  }
}

void TaskManager::OnTaskTimedOut(ProcessId worker, const wire::TaskTimedOut& message) {
  PendingTask* task = FindTask({message.task()});
  if (task == nullptr || task->state() != PendingTask::State::kSent || task->worker != worker ||
      !task->options) {
    return;
  }
  // A second message means that a suspended async task has outlasted its grace period.
  const bool is_repeated = std::exchange(task->timed_out, true);
  if (task->stream != nullptr) task->stream->OnStopRequested();
  // A normal task fails once it has stopped. Nothing can stop a method, so it fails now.
  if ((task->kind == wire::NORMAL_TASK && !is_repeated) || task->ShouldRetryTimeout()) return;
  const ErrorPtr error = MakeTimeoutError(*task);
  const bool was_cancelled = task->cancelled;
  AbortTask(*task, error);
  if (!was_cancelled && !task->reconstructing) {
    directory_.unread_errors().TrackError(error, task->site);
  }
}

void TaskManager::RetryOrFailTimedOutTask(PendingTask& task) {
  if (task.ShouldRetryTimeout()) {
    SpendRetry(task, "it timed out");
  } else {
    FinishTask(task, MakeTimeoutError(task));
  }
}

}  // namespace tenure
