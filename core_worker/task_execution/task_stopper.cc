#include "core_worker/task_execution/task_stopper.h"

#include <utility>

#include "common/config/runtime_config.h"
#include "common/types/call_options.h"

namespace tenure {
namespace {

ObjectId GetTaskId(const ReceivedTask& task) { return {task.caller.value, task.message.task()}; }

void ReplaceReply(ReceivedTask& task, wire::ErrorInfo error, bool retry_requested) {
  task.reply.clear_payload();
  task.reply.clear_contended();
  task.reply.set_retry_requested(retry_requested);
  *task.reply.mutable_error() = std::move(error);
}

}  // namespace

struct TaskStopper::Record {
  Record(TaskStopper& stopper, ReceivedTask& started_task)
      : task(started_task),
        timer(stopper.endpoint_.timers(), [this, &stopper] { stopper.OnTimer(*this); }) {}

  ReceivedTask& task;
  StopReason reason = StopReason::kNone;  // the first one
  bool timed_out = false;
  std::stop_source source{std::nostopstate};  // has a state once the task has obtained its token
  Time deadline = kNever;                     // kNever while the timeout is paused
  Duration remaining_time{};                  // nonzero only while it is paused
  Timer timer;                                // for `deadline`, and then for the grace period
};

TaskStopper::TaskStopper(Endpoint& endpoint, const CallSiteTable& sites,
                         TaskReceiver& task_receiver, CancelChildren cancel_children,
                         std::function<void()> exit_process, StopCallback on_stop)
    : endpoint_(endpoint),
      sites_(sites),
      task_receiver_(task_receiver),
      exit_process_(std::move(exit_process)),
      on_stop_(std::move(on_stop)),
      cancel_children_(endpoint,
                       [this, cancel_children = std::move(cancel_children)] {
                         cancel_children(std::exchange(cancelled_parent_ids_, {}));
                       }),
      exit_timer_(endpoint.timers(), [this] {
        if (task_receiver_.started_count() != 0) exit_process_();
      }) {
  task_receiver.SetStopHandler(*this);
}

TaskStopper::~TaskStopper() = default;

std::vector<ReceivedTask*> TaskStopper::GetStartedTasks() const {
  std::vector<ReceivedTask*> tasks = task_receiver_.running();
  for (const auto& [key, task] : task_receiver_.async_tasks().tasks()) tasks.push_back(task);
  return tasks;
}

TaskStopper::Record& TaskStopper::GetRecord(ReceivedTask& task) {
  std::unique_ptr<Record>& record = records_[GetTaskId(task)];
  if (!record) record = std::make_unique<Record>(*this, task);
  return *record;
}

TaskStopper::Record* TaskStopper::FindRecord(ObjectId task_id) const {
  if (records_.empty()) return nullptr;
  const auto found = records_.find(task_id);
  return found != records_.end() ? found->second.get() : nullptr;
}

void TaskStopper::StartTimeout(ReceivedTask& task) {
  if (GetStopReason(GetTaskId(task)) == StopReason::kCancelled) {
    SetCancelledError(task);
    return;
  }
  const Duration timeout(task.message.call_options().timeout_nanoseconds());
  if (timeout <= Duration{}) return;
  GetRecord(task).remaining_time = timeout;
  ResumeTimeout(GetTaskId(task));
}

void TaskStopper::PauseTimeout(ObjectId task_id) {
  Record* record = FindRecord(task_id);
  if (record == nullptr || record->deadline == kNever || record->deadline <= endpoint_.Now())
    return;
  record->remaining_time = record->deadline - endpoint_.Now();
  record->deadline = kNever;
  record->timer.Disarm();
}

void TaskStopper::ResumeTimeout(ObjectId task_id) {
  Record* record = FindRecord(task_id);
  if (record == nullptr || record->remaining_time == Duration{}) return;
  record->deadline = endpoint_.Now() + record->remaining_time;
  record->timer.FireWithin(std::exchange(record->remaining_time, {}));
}

void TaskStopper::OnTimer(Record& record) {
  wire::TaskTimedOut message;
  message.set_task(record.task.message.task());
  if (record.timed_out) {
    // A wait for another library's awaitable cannot be interrupted, so no reply may ever follow.
    if (record.task.async.is_suspended) endpoint_.Send(record.task.caller, message);
    task_receiver_.KillTask(record.task);
    return;
  }
  record.timed_out = true;
  endpoint_.Send(record.task.caller, message);
  if (record.task.message.kind() == wire::NORMAL_TASK) {
    record.timer.FireWithin(endpoint_.config().stop_grace_period);
  }
  RequestStop(record, StopReason::kTimedOut);
}

void TaskStopper::RequestStop(Record& record, StopReason reason) {
  if (record.reason == StopReason::kNone) {
    record.reason = reason;
    if (on_stop_) on_stop_(GetTaskId(record.task), reason, record.source);
  } else if (reason != StopReason::kTimedOut) {
    return;  // only the timeout also applies to a coroutine that has outlasted another request
  }
  if (record.source.stop_possible()) return;  // a coroutine that has its token stops by itself
  // A dead caller's method may still finish, but nothing can read the items of its stream.
  const bool is_orphaned_stream =
      record.task.message.has_stream() && endpoint_.IsDown(record.task.caller);
  if (reason != StopReason::kOwnerDied || is_orphaned_stream) {
    AsyncTaskTable::InterruptTask(record.task);
  }
}

std::stop_token TaskStopper::GetStopToken(ObjectId task_id) {
  ReceivedTask* task = task_receiver_.FindStartedTask(GetOwnerId(task_id), task_id.sequence);
  if (task == nullptr) return {};
  Record& record = GetRecord(*task);
  if (!record.source.stop_possible()) {
    // A method whose caller died while it was queued still runs.
    if (endpoint_.IsDown(task->caller)) RequestStop(record, StopReason::kOwnerDied);
    record.source = std::stop_source();
    task->async.is_interrupt_pending = task->async.is_aborted;
    // It has no callbacks yet, so this runs no user code.
    if (record.reason != StopReason::kNone) record.source.request_stop();
  }
  return record.source.get_token();
}

StopReason TaskStopper::GetStopReason(ObjectId task_id) const {
  const Record* record = FindRecord(task_id);
  return record != nullptr ? record->reason : StopReason::kNone;
}

bool TaskStopper::MayHaveObservedStop(ObjectId task_id) const {
  const Record* record = FindRecord(task_id);
  if (record == nullptr || record->reason == StopReason::kNone) return false;
  return record->reason != StopReason::kOwnerDied || record->source.stop_possible();
}

void TaskStopper::OnCancelRequested(ReceivedTask& task, const wire::CancelTask& request) {
  // Killing an async task does not end its process, which would have ended its children.
  if (request.recursive() || request.force()) {
    cancelled_parent_ids_.insert(GetTaskId(task));
    cancel_children_.Schedule();
  }
  RequestStop(GetRecord(task), StopReason::kCancelled);
  if (request.force()) task_receiver_.KillTask(task);
}

Duration TaskStopper::StopAllTasks() {
  bool has_token = false;
  for (ReceivedTask* task : GetStartedTasks()) {
    Record& record = GetRecord(*task);
    RequestStop(record, StopReason::kOwnerDied);
    has_token = has_token || record.source.stop_possible();
  }
  return has_token ? endpoint_.config().stop_grace_period : Duration{};
}

void TaskStopper::OnAbandoned() {
  const Duration grace_period = StopAllTasks();
  if (grace_period == Duration{}) {
    exit_process_();
  } else {
    exit_timer_.FireWithin(grace_period);
  }
}

void TaskStopper::HandlePeerDeath(ProcessId peer) {
  for (ReceivedTask* task : GetStartedTasks()) {
    if (task->caller == peer) RequestStop(GetRecord(*task), StopReason::kOwnerDied);
  }
}

void TaskStopper::SetCancelledError(ReceivedTask& task) const {
  ReplaceReply(task,
               MakeCancelledErrorInfo(sites_.GetText(task.site), &task.message.call_options()),
               /*retry_requested=*/false);
}

bool TaskStopper::ApplyStopReason(ReceivedTask& task) {
  const auto extracted = records_.extract(GetTaskId(task));
  if (!extracted) return true;
  const Record& record = *extracted.mapped();
  // A task that has its token may have returned early, with part of its result.
  const bool has_token = record.source.stop_possible();
  if (has_token && record.reason == StopReason::kOwnerDied) return false;
  // A coroutine that did not catch the exception of its interrupted co_await.
  const bool was_interrupted =
      task.reply.has_error() && (!task.async.is_interrupt_pending || task.async.is_aborted);
  if (record.reason == StopReason::kCancelled && (has_token || was_interrupted)) {
    SetCancelledError(task);
  } else if (record.deadline <= endpoint_.Now()) {
    const wire::CallOptions& options = task.message.call_options();
    ReplaceReply(task, MakeTimeoutErrorInfo(sites_.GetText(task.site), options),
                 options.retry_on_timeout());
  }
  return true;
}

}  // namespace tenure
