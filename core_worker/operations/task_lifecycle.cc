#include "core_worker/operations/task_lifecycle.h"

#include <algorithm>
#include <utility>

#include "common/config/runtime_config.h"
#include "proto/lease.pb.h"

namespace tenure {

TaskLifecycle::ScopedBlock::ScopedBlock(TaskLifecycle& lifecycle)
    : lifecycle_(&lifecycle), epoch_(lifecycle.epoch_) {
  ++lifecycle.blocked_thread_count_;
  if (lifecycle.blocked_thread_count_ == 1) lifecycle.ReportBlocked(true);
}

TaskLifecycle::ScopedBlock::~ScopedBlock() {
  if (lifecycle_ == nullptr || epoch_ != lifecycle_->epoch_) return;
  --lifecycle_->blocked_thread_count_;
  if (lifecycle_->blocked_thread_count_ == 0) lifecycle_->ReportBlocked(false);
}

TaskLifecycle::CompleteOperation::CompleteOperation(TaskLifecycle& lifecycle, RunningTask& task)
    : lifecycle_(lifecycle), task_(task) {
  const OperationDependencies& core = lifecycle.core_;
  wire::PushTaskReply& reply = task.task_->reply;
  reply.set_run_nanoseconds((core.endpoint.Now() - task.task_->start_time).count());
  if (reply.contended()) reply.set_contended(core.lease.store_contended);
  if (task.arguments_ != nullptr) task.arguments_->Clear();
}

// The caller relies on the results' pins once it has the reply, so they must be in the raylet's
// ring first, where they survive the death of this process.
bool TaskLifecycle::CompleteOperation::CanAdvance() const {
  const OperationDependencies& core = lifecycle_.core_;
  return task_.received().results.empty() || !core.has_backlog(core.endpoint.raylet());
}

OptionalWait TaskLifecycle::CompleteOperation::Advance() {
  if (!CanAdvance()) return OperationWait{CpuReleasePolicy::kRetain};
  lifecycle_.SendReply(task_);
  return std::nullopt;
}

TaskLifecycle::TaskLifecycle(const OperationDependencies& core)
    : core_(core), activity_timer_(core.endpoint.timers(), [this] { CheckActivity(); }) {}

void TaskLifecycle::AnnounceReady(const wire::WorkerReady& ready) {
  EndLease();
  core_.endpoint.Send(core_.endpoint.raylet(), ready);
}

// If this worker dies, its caller charges a retry only to the oldest task without a reply. So the
// replies to earlier tasks must be in the caller's ring before another normal task starts.
bool TaskLifecycle::CanStartTask() const {
  const ReceivedTask* next = core_.task_receiver.PeekReadyTask();
  if (next == nullptr || core_.task_receiver.shutdown_requested()) return false;
  if (next->message.kind() != wire::NORMAL_TASK) return running_task_count() < max_concurrency_;
  return busy_thread_count() == 0 && !core_.has_backlog(next->caller);
}

void TaskLifecycle::StartTask(RunningTask& task) {
  std::unique_ptr<ReceivedTask> received = core_.task_receiver.PopReadyTask();
  const wire::PushTaskRequest& request = received->message;
  if (request.kind() != wire::ACTOR_TASK) {
    // Threads that began to wait while the worker was idle do not belong to this task.
    ++epoch_;
    blocked_thread_count_ = 0;
    core_.lease = {.type = request.kind() == wire::NORMAL_TASK ? LeaseContext::Type::kNormalTask
                                                               : LeaseContext::Type::kActor,
                   .uses_cpus = request.uses_cpus()};
    if (request.has_bundle()) core_.lease.bundle = BundleSelectorFromWire(request.bundle());
    max_concurrency_ = std::max(request.concurrency(), 1U);  // unset for a normal task
    is_async_actor_ = request.kind() == wire::ACTOR_CREATION_TASK && request.is_async();
  }
  task.is_async_ = request.kind() == wire::NORMAL_TASK
                       ? request.is_async()
                       : is_async_actor_ && request.kind() == wire::ACTOR_TASK;
  const bool is_retryable = request.kind() == wire::NORMAL_TASK && !request.last_attempt();
  const auto activity =
      is_retryable ? wire::WorkerActivity::RETRYABLE : wire::WorkerActivity::NON_RETRYABLE;
  if (activity != reported_activity_) ReportActivity(activity);
  active_since_check_ = true;
  PublishActivity();
  task.Start(std::move(received));
  latest_task_context_ = task.context();
}

void TaskLifecycle::SuspendTask(RunningTask& task) {
  task.ReleaseArguments();
  const bool is_normal_task = task.request().kind() == wire::NORMAL_TASK;
  if (is_normal_task && !task.is_async()) return;  // it keeps its worker
  if (is_normal_task && !task.async_state().is_in_table) LeaveLease();
  core_.task_receiver.SuspendTask(*task.task_);
  if (!is_normal_task) PublishActivity();
}

void TaskLifecycle::LeaveLease() {
  core_.normal_task_submitter.ReturnReclaimedLeases();
  EndLease();
}

void TaskLifecycle::SendReply(RunningTask& task) {
  const bool is_normal_task = task.request().kind() == wire::NORMAL_TASK;
  if (is_normal_task && !task.async_state().is_in_table) LeaveLease();
  if (core_.task_stopper.FinishTask(*task.task_)) {
    core_.task_reply_sender.SendReply(std::move(task.task_));
  } else {
    core_.task_receiver.RecycleTask(std::move(task.task_));
  }
  if (!is_normal_task) PublishActivity();
}

void TaskLifecycle::ReportActivity(wire::WorkerActivity::State activity) {
  reported_activity_ = activity;
  wire::WorkerActivity message;
  message.set_state(activity);
  core_.endpoint.Send(core_.endpoint.raylet(), message);
  if (!is_idle()) activity_timer_.FireWithin(core_.endpoint.config().worker_idle_delay);
}

void TaskLifecycle::CheckActivity() {
  ++activity_check_count_;
  // A task that is running now also counts for the next check.
  const bool was_active = std::exchange(active_since_check_, running_task_count() != 0);
  if (!was_active) return ReportActivity(wire::WorkerActivity::IDLE);
  activity_timer_.FireWithin(core_.endpoint.config().worker_idle_delay);
}

void TaskLifecycle::StopExecuting() {
  if (std::exchange(stopped_executing_, true)) return;
  TaskReceiver& receiver = core_.task_receiver;
  // In a shutdown, a returned task would only be sent here again. It fails with this process.
  if (!receiver.shutdown_requested()) receiver.Close();
  if (receiver.actor().id.owner == 0) return;
  wire::WorkerExiting message;
  message.set_stage(wire::WorkerExiting::ACTOR_DESTRUCTOR);
  message.set_actor_call_site(core_.reference_counter.sites().GetText(receiver.actor().site));
  core_.endpoint.Send(core_.endpoint.raylet(), message);
}

void TaskLifecycle::EndLease() {
  ++epoch_;
  blocked_thread_count_ = 0;
  core_.lease = {.type = LeaseContext::Type::kIdle};
  ReportBlocked(false);
}

void TaskLifecycle::ReportBlocked(bool blocked) {
  const bool must_report = blocked && core_.lease.MustReportBlocking();
  if (must_report != blocking_reported_) {
    blocking_reported_ = must_report;
    wire::SetBlocked message;
    message.set_blocked(must_report);
    core_.endpoint.Send(core_.endpoint.raylet(), message);
  }
  PublishActivity();
}

void TaskLifecycle::PublishActivity() const {
  using enum ClientActivity;
  ClientActivity activity = kDriverOrActor;
  if (blocking_reported_) {
    activity = kBlocked;
  } else if (core_.lease.type == LeaseContext::Type::kIdle) {
    activity = kIdle;
  } else if (core_.lease.type == LeaseContext::Type::kNormalTask) {
    activity = kRunningTask;
  } else if (busy_thread_count() != 0) {
    activity = blocked_thread_count_ != 0 ? kBlocked : kRunningActorCall;
  }
  core_.store->SetActivity(activity);
  if (max_concurrency_ > 1) {
    core_.store->SetRunningCallCount(static_cast<std::uint32_t>(busy_thread_count()));
  }
}

}  // namespace tenure
