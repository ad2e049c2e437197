// The members of TaskManager that track async tasks, which leave their lease when they suspend.

#include <algorithm>
#include <chrono>
#include <csignal>

#include "common/types/death_info.h"
#include "core_worker/task_submission/task_manager.h"
#include "proto/worker.pb.h"

namespace tenure {
namespace {

// A suspended task can cause a crash too, through a thread that it started.
constexpr std::uint8_t kMaxFreeRetries = 16;

}  // namespace

PendingTask* TaskManager::FindSentAsyncTask(ProcessId worker, TaskId id) {
  PendingTask* task = FindTask(id);
  const bool is_valid = task != nullptr && task->state() == PendingTask::State::kSent &&
                        task->worker == worker && task->kind == wire::NORMAL_TASK;
  return is_valid ? task : nullptr;
}

bool TaskManager::OnTaskSuspended(ProcessId worker, const wire::TaskSuspended& message) {
  PendingTask* task = FindSentAsyncTask(worker, {message.task()});
  if (task == nullptr) return false;
  task->is_suspended = true;
  if (task->has_left_lease) return true;
  task->has_left_lease = true;
  workers_[worker].in_flight.MarkSuspended(task->id);
  const std::chrono::nanoseconds run_time(std::max<std::uint64_t>(message.run_nanoseconds(), 1));
  task->submitter->OnTaskLeftWorker(*task, run_time);
  total_window_bytes_ -= task->window_bytes;
  task->window_bytes = 0;
  return true;
}

bool TaskManager::OnTaskResumed(ProcessId worker, const wire::TaskResumed& message) {
  PendingTask* task = FindSentAsyncTask(worker, {message.task()});
  if (task == nullptr) return false;
  task->is_suspended = false;
  return true;
}

bool TaskManager::WasCausedByRunningTask(const std::vector<TaskId>& in_flight,
                                         const wire::DeathInfo& death) {
  if (death.node_died() || IsOutOfMemory(death)) return false;
  // SIGKILL comes from outside, unless a task raised it.
  return death.signal() != SIGKILL ||
         std::ranges::any_of(in_flight, [this](TaskId id) { return !FindTask(id)->is_suspended; });
}

// A task without retries may not be safe to run twice.
bool TaskManager::CanRetryForFree(const PendingTask& task) {
  return task.is_suspended && task.retries_left != 0 && task.free_retry_count < kMaxFreeRetries;
}

}  // namespace tenure
