#include "core_worker/task_execution/async_task_table.h"

#include <chrono>

#include "common/util/logging.h"
#include "core_worker/task_execution/task_receiver.h"
#include "proto/task.pb.h"

namespace tenure {
namespace {

// How long an aborted task may run without reaching a co_await.
constexpr Duration kAbortTimeout = std::chrono::seconds(1);

}  // namespace

AsyncTaskTable::AsyncTaskTable(Endpoint& endpoint, std::function<void()> exit_process)
    : endpoint_(endpoint), exit_timer_(endpoint.timers(), std::move(exit_process)) {}

void AsyncTaskTable::SuspendTask(ReceivedTask& task) {
  AsyncTaskState& state = task.async;
  DCHECK(!state.is_suspended);
  if (!state.is_in_table) tasks_.emplace(std::pair(task.caller, task.message.task()), &task);
  state.is_in_table = true;
  state.is_suspended = true;
  if (state.is_aborted) RemoveRunningAbortedTask();
  if (task.message.kind() != wire::NORMAL_TASK) return;
  wire::TaskSuspended message;
  message.set_task(task.message.task());
  message.set_run_nanoseconds((endpoint_.Now() - task.start_time).count());
  endpoint_.Send(task.caller, message, WakeupPolicy::kDeferred);
}

void AsyncTaskTable::ResumeTask(ReceivedTask& task) {
  DCHECK(task.async.is_suspended);
  task.async.is_suspended = false;
  if (task.async.is_aborted) AddRunningAbortedTask();
  if (task.message.kind() != wire::NORMAL_TASK) return;
  wire::TaskResumed message;
  message.set_task(task.message.task());
  endpoint_.Send(task.caller, message, WakeupPolicy::kDeferred);
}

void AsyncTaskTable::RemoveTask(ReceivedTask& task) {
  const AsyncTaskState state = std::exchange(task.async, {});
  if (state.is_in_table) tasks_.erase({task.caller, task.message.task()});
  if (state.is_aborted && !state.is_suspended) RemoveRunningAbortedTask();
}

void AsyncTaskTable::InterruptTask(ReceivedTask& task) {
  task.async.is_interrupt_pending = true;
  if (task.async.coroutine != nullptr) task.async.coroutine->OnInterrupt();
}

void AsyncTaskTable::AbortTask(ReceivedTask& task) {
  if (task.async.is_aborted) return;
  task.async.is_aborted = true;
  if (!task.async.is_suspended) AddRunningAbortedTask();
  InterruptTask(task);
}

ReceivedTask* AsyncTaskTable::FindTask(ProcessId caller, std::uint64_t task_id) const {
  const auto found = tasks_.find({caller, task_id});
  return found != tasks_.end() ? found->second : nullptr;
}

void AsyncTaskTable::AddRunningAbortedTask() {
  ++running_aborted_count_;
  exit_timer_.FireWithin(kAbortTimeout);
}

void AsyncTaskTable::RemoveRunningAbortedTask() {
  --running_aborted_count_;
  if (running_aborted_count_ == 0) exit_timer_.Disarm();
}

}  // namespace tenure
