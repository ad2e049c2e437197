#include "core_worker/task_submission/task_manager.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/config/runtime_config.h"
#include "common/types/call_options.h"
#include "common/types/death_info.h"
#include "common/util/logging.h"
#include "core_worker/ownership/message_size.h"
#include "proto/worker.pb.h"

namespace tenure {

namespace {

using State = PendingTask::State;

constexpr std::uint32_t kMaxReusedDependencies = 64;
// Together with the limit on refs in a value, this bounds a task by a link's maximum message size.
constexpr std::uint64_t kMaxInlineDependencyBytes = std::uint64_t{512} << 20;

std::uint64_t EstimateDependencyBytes(RefSpan values) {
  std::uint64_t bytes = 0;
  for (detail::RefState* ref : values) bytes += EstimateWireBytes(ToEntry(ref));
  return bytes;
}

bool IsValidTransition(State from, State to) {
  switch (from) {
    case State::kWaiting:
      return to == State::kWaiting || to == State::kReady || to == State::kRetained;
    case State::kReady:
      return to == State::kWaiting || to == State::kSent || to == State::kRetained;
    case State::kSent:
      return to == State::kProcessingReply;
    case State::kProcessingReply:
      return to == State::kWaiting || to == State::kRetained;
    case State::kRetained:
      return to == State::kWaiting;
  }
  return false;
}

// Out of line, so that SetState is inlined.
[[gnu::cold, gnu::noinline]] void CheckTransition(const PendingTask& task,
                                                  PendingTask::State state) {
  CHECK(IsValidTransition(task.state(), state))
      << "task " << task.id.value << ": " << static_cast<int>(task.state()) << " -> "
      << static_cast<int>(state);
}

}  // namespace

std::string DescribeDeath(const std::string& subject, const wire::DeathInfo& death,
                          const std::string& advice) {
  std::string text = absl::StrCat(subject, " ", FormatDeathCause(death), ". ", advice);
  if (!death.last_output().empty()) {
    absl::StrAppend(&text, "\nIts last lines of standard error:\n", death.last_output());
  }
  return text;
}

ErrorPtr MakeDeathError(wire::ErrorKind kind, std::string message, const wire::DeathInfo& death) {
  return IsIntentional(death) ? MakeIntentionalError(kind, std::move(message))
                              : MakeErrorPtr(kind, std::move(message));
}

TaskManager::TaskManager(Endpoint& endpoint, ReferenceCounter& reference_counter,
                         BorrowerProtocol& borrower_protocol, ObjectDirectory& directory,
                         WarningReporter& warning_reporter)
    : endpoint_(endpoint),
      reference_counter_(reference_counter),
      borrower_protocol_(borrower_protocol),
      directory_(directory),
      warning_reporter_(warning_reporter),
      inline_budget_bytes_(endpoint.config().inline_budget),
      submission_budget_(endpoint, reference_counter.sites(), warning_reporter) {
  handlers_.push_back(
      endpoint.On<wire::TasksRevoked>(std::bind_front(&TaskManager::OnTasksRevoked, this)));
  handlers_.push_back(
      endpoint.On<wire::TaskSuspended>(std::bind_front(&TaskManager::OnTaskSuspended, this)));
  handlers_.push_back(
      endpoint.On<wire::TaskResumed>(std::bind_front(&TaskManager::OnTaskResumed, this)));
  handlers_.push_back(
      endpoint.On<wire::TaskTimedOut>(std::bind_front(&TaskManager::OnTaskTimedOut, this)));
  handlers_.push_back(
      endpoint.On<wire::RemoteCancelTask>([this](ProcessId, const wire::RemoteCancelTask& request) {
        if (ObjectEntry* result = reference_counter_.FindOwned(request.sequence())) {
          CancelTask(*result, request.force(), request.recursive());
        }
      }));
}

void TaskManager::SetState(PendingTask& task, State state) {
  if (AreDchecksEnabled()) CheckTransition(task, state);
  task.state_ = state;
  task.finished = state == State::kRetained;
}

void TaskManager::CountUnfinishedTask(const PendingTask& task) {
  ++unfinished_count_;
  ++task.submitter->unfinished_task_count_;
  payload_bytes_ += task.payload.size();
  submission_budget_.AddTask(task);
}

PendingTask& TaskManager::CreateTask(TaskSpec&& spec, TaskSubmitter& submitter,
                                     std::uint32_t retries) {
  std::unique_ptr<PendingTask> task(task_pool_.Create(std::move(spec)));
  task->submitter = &submitter;
  ++submitter.task_count_;
  task->retries_left = retries;
  if (task->kind == wire::ACTOR_CREATION_TASK) {
    task->id = {reference_counter_.CreateOwnedEntry(RefOrigin::kActor, task->site).id.sequence};
  }
  const RefOrigin origin =
      task->kind == wire::NORMAL_TASK ? RefOrigin::kTask : RefOrigin::kActorTask;
  for (; task->live_result_count < task->result_count(); ++task->live_result_count) {
    ObjectEntry& result = reference_counter_.CreateOwnedEntry(origin, task->site);
    result.set_producer(task.get());
    if (!task->id) task->id = {result.id.sequence};
  }
  CountUnfinishedTask(*task);
  const TaskId id = task->id;
  if (!child_index_.empty()) child_index_.emplace(task->parent_task_id, id);
  return *tasks_.Insert(id.value, std::move(task));
}

PendingTask* TaskManager::FindTask(TaskId id) {
  std::unique_ptr<PendingTask>* task = tasks_.Find(id.value);
  return task != nullptr ? task->get() : nullptr;
}

std::string TaskManager::DescribeTask(const PendingTask& task) const {
  return FormatCall(reference_counter_.sites().GetText(task.site), task.options.get());
}

void TaskManager::StartTask(PendingTask& task) {
  if (task.state() == State::kRetained) {
    CountUnfinishedTask(task);
    task.attempt.Next();
    task.inputs.SetRefKind(RefKind::kSubmitted);
    task.submitter->OnTaskResubmitted(task);
  }
  SetState(task, State::kWaiting);
  for (detail::RefState* ref : task.inputs.prerequisites()) {
    if (ToEntry(ref).error() != nullptr) {
      PropagateError(ToEntry(ref), task);
      return;
    }
  }
  for (detail::RefState* ref : task.inputs.prerequisites()) {
    if (ToEntry(ref).ready()) continue;
    ++task.pending_dependency_count_;
    directory_.WaitReadyAsync(
        ToEntry(ref), [this, id = task.id](ObjectEntry& ready) { OnDependencyReady(id, ready); });
  }
  if (task.pending_dependency_count_ == 0) MarkReady(task);
}

void TaskManager::OnDependencyReady(TaskId id, ObjectEntry& dependency) {
  PendingTask* task = FindTask(id);
  if (task == nullptr) return;
  DCHECK(task->pending_dependency_count_ != 0);
  --task->pending_dependency_count_;
  if (task->state() != State::kWaiting) return;
  if (dependency.error() != nullptr) {
    PropagateError(dependency, *task);
  } else if (task->pending_dependency_count_ == 0) {
    MarkReady(*task);
  }
}

void TaskManager::PropagateError(ObjectEntry& dependency, PendingTask& task) {
  if (task.kind == wire::ACTOR_CREATION_TASK) {
    // The actor gets an error of its own, which quotes this one.
    directory_.unread_errors().MarkErrorRead(dependency);
  } else {
    directory_.unread_errors().MarkErrorPropagated(dependency);
  }
  AbortTask(task, ErrorPtr(*dependency.error()));
}

void TaskManager::MarkReady(PendingTask& task) {
  // They must not retain memory while the task runs, nor be reconstructed for a later attempt.
  if (task.inputs.has_after_refs()) {
    submission_budget_.RemoveTask(task);
    task.inputs.ReleaseAfterRefs();
    submission_budget_.AddTask(task);
  }
  SetState(task, State::kReady);
  task.submitter->OnTaskReady(task);
}

bool TaskManager::ConfirmReady(PendingTask& task) {
  const bool ready = std::ranges::all_of(task.inputs.required_values(), [](detail::RefState* ref) {
    return ToEntry(ref).ready() && ToEntry(ref).error() == nullptr;
  });
  if (!ready) {
    StartTask(task);
    return false;
  }
  const std::uint64_t dependency_bytes = EstimateDependencyBytes(task.inputs.required_values());
  if (dependency_bytes > kMaxInlineDependencyBytes) {
    AbortTask(task, MakeErrorPtr(wire::ERROR_USAGE,
                                 absl::StrCat("The call at ", DescribeTask(task),
                                              " has over 512 MiB of small dependencies, which are "
                                              "sent inline with it. Pass the refs themselves, and "
                                              "Get them in the task.")));
    return false;
  }
  const std::uint64_t wire_bytes = task.payload.size() + dependency_bytes +
                                   (task.inputs.argument_refs().size() * sizeof(ObjectId));
  // Clamped, so that one large task does not shrink the windows of the other workers.
  task.window_bytes =
      static_cast<std::uint32_t>(std::min<std::uint64_t>(wire_bytes, kMaxSendWindowBytes));
  return true;
}

void TaskManager::SendTask(PendingTask& task, ProcessId worker) {
  SetState(task, State::kSent);
  task.worker = worker;
  task.timed_out = false;
  task.has_left_lease = false;
  task.is_suspended = false;
  Worker& link = workers_[worker];
  // The caller of an ACTOR_TASK may belong to another job.
  if (link.site_was_sent.empty() && task.kind != wire::ACTOR_TASK) {
    warning_reporter_.SendDriverId(worker);
  }
  if (before_send_) before_send_(worker);
  link.in_flight.Add(task.id);
  total_window_bytes_ += task.window_bytes;
  const bool store_results = IsOverInlineBudget();
  if (!store_results) {
    link.may_return_inline = true;
    any_may_return_inline_ = true;
  }

  message_.Clear();
  message_.set_task(task.id.value);
  message_.set_function(task.function.value);
  message_.set_kind(task.kind);
  message_.set_attempt(task.attempt.value);
  message_.set_unstarted_attempt_count(task.unstarted_attempt_count);
  message_.set_return_count(task.return_count);
  message_.set_depth(task.depth);
  message_.set_concurrency(task.concurrency);
  message_.set_concurrency_group(task.concurrency_group);
  message_.set_is_async(task.is_async);
  if (task.is_async && task.kind == wire::NORMAL_TASK && task.uses_cpus) {
    // Such a task requests no other resource.
    message_.set_async_cpu_quantity(task.submitter->GetLeaseRequest()->resources(0).amount());
  }
  message_.set_uses_cpus(task.uses_cpus);
  message_.set_exclusive(task.exclusive);
  message_.set_store_results(store_results);
  message_.set_last_attempt(task.kind == wire::NORMAL_TASK && task.retries_left == 0);
  message_.set_parent_owner(task.parent_task_id.owner);
  message_.set_parent_sequence(task.parent_task_id.sequence);
  message_.set_site(task.site.value);
  if (task.inputs.placement_group() != nullptr) {
    *message_.mutable_bundle() = task.submitter->GetLeaseRequest()->bundle();
  }
  if (task.options) *message_.mutable_call_options() = *task.options;
  if (link.site_was_sent.size() <= task.site.value) link.site_was_sent.resize(task.site.value + 1);
  if (link.site_was_sent[task.site.value] == 0) {
    link.site_was_sent[task.site.value] = 1;
    message_.set_site_info(reference_counter_.sites().GetInfo(task.site).SerializeAsString());
  }
  if (task.stream != nullptr) task.stream->OnAttemptSent(*message_.mutable_stream());
  PackArguments(task, link);
  endpoint_.Send(worker, message_, WakeupPolicy::kDeferred);
  if (task.inputs.dependencies().size() > kMaxReusedDependencies) {
    message_ = {};  // Clear would retain the buffer of every value
  }
}

void TaskManager::PackArguments(const PendingTask& task, Worker& link) {
  const ProcessId worker = task.worker;
  if (const ObjectEntry* stored_arguments = task.inputs.stored_arguments()) {
    DCHECK(stored_arguments->location() != nullptr);
    message_.set_payload(stored_arguments->value()->payload);
    *message_.mutable_location() = *stored_arguments->location();
  } else {
    message_.mutable_payload()->assign(task.payload);
  }
  if (!task.inputs.argument_refs().empty()) {
    borrower_protocol_.PackRefs(worker, task.inputs.argument_refs(), *message_.mutable_refs());
  }
  for (detail::RefState* dependency : task.inputs.dependencies()) {
    directory_.PackValue(worker, ToEntry(dependency), *message_.add_dependencies());
    const auto* value = std::get_if<ValuePtr>(&ToEntry(dependency).result());
    if (value != nullptr && !(*value)->refs.empty()) link.retained_values.emplace(task.id, *value);
  }
}

// Tasks that were pipelined while there was budget left could otherwise return 1024 inline values
// from each worker.
void TaskManager::RequestStoredResults() {
  any_may_return_inline_ = false;
  for (auto& [worker, link] : workers_) {
    if (link.may_return_inline && !link.in_flight.empty()) {
      endpoint_.Send(worker, wire::StoreQueuedResults());
    }
    link.may_return_inline = false;
  }
}

void TaskManager::MarkReplied(PendingTask& task, Duration run_time) {
  SetState(task, State::kProcessingReply);
  total_window_bytes_ -= task.window_bytes;
  Worker& link = workers_[task.worker];
  if (!link.retained_values.empty()) link.retained_values.erase(task.id);
  link.in_flight.Remove(task.id, task.kind == wire::ACTOR_TASK);
  if (task.submitter != nullptr && !task.has_left_lease) {
    task.submitter->OnTaskLeftWorker(task, run_time);
  }
}

void TaskManager::RetryTask(PendingTask& task) {
  if (task.cancelled) {
    FinishTask(task, MakeCancelledError(task));
    return;
  }
  if (task.stream != nullptr) task.stream->OnAttemptEnded();
  ForEachResult(task, [&](ObjectEntry& result) {
    directory_.EvictAttempt(result.id.sequence, task.attempt);
  });
  task.attempt.Next();
  task.submitter->OnTaskResubmitted(task);
  StartTask(task);
}

void TaskManager::SpendRetry(PendingTask& task, std::string_view reason) {
  DCHECK(task.retries_left != 0);
  --task.retries_left;
  LOG(INFO) << "Retrying task " << task.id.value << " at " << DescribeTask(task) << " because "
            << reason << "; " << task.retries_left << " retries left";
  RetryTask(task);
}

void TaskManager::FailResults(PendingTask& task, const ErrorPtr& error) {
  ForEachResult(task, [&](ObjectEntry& result) {
    const wire::ObjectLocation* location = result.location();
    if (location == nullptr || location->attempt() != task.attempt.value) {
      directory_.EvictAttempt(result.id.sequence, task.attempt);
    }
    if (result.pending()) directory_.SetResult(result, error);
  });
  // A constructor's error is tracked as its actor's. A failed reconstruction matters only to a
  // reader of the lost object, who receives the error.
  if (task.kind != wire::ACTOR_CREATION_TASK && !task.cancelled && !task.reconstructing) {
    directory_.unread_errors().TrackError(error, task.site);
  }
}

void TaskManager::FinishTask(PendingTask& task, const ErrorPtr& error) {
  if (error) FailResults(task, error);
  --unfinished_count_;
  if (task.submitter != nullptr) --task.submitter->unfinished_task_count_;
  payload_bytes_ -= task.payload.size();
  submission_budget_.RemoveTask(task);
  SetState(task, State::kRetained);
  if (task.stream != nullptr) task.stream->OnTaskFinished(error);
  if (!on_finished_(task, error)) DiscardTask(task);
  if (any_may_return_inline_ && IsOverInlineBudget()) RequestStoredResults();
}

void TaskManager::DiscardTask(PendingTask& task) {
  DCHECK(task.state() == State::kRetained);
  ForEachOutput(task, [](ObjectEntry& result) { result.set_producer(nullptr); });
  if (task.stream != nullptr) task.stream->OnTaskDiscarded();
  if (task.submitter != nullptr) --task.submitter->task_count_;
  if (!child_index_.empty()) child_index_.erase({task.parent_task_id, task.id});
  task_pool_.Destroy(tasks_.Extract(task.id.value).release());
}

void TaskManager::AbortTask(PendingTask& task, const ErrorPtr& error) {
  if (task.state() == State::kSent || task.state() == State::kProcessingReply) {
    task.cancelled = true;
    FailResults(task, error);
    if (task.stream != nullptr) task.stream->OnStopRequested();
    return;
  }
  TaskSubmitter* submitter = task.kind != wire::ACTOR_CREATION_TASK ? task.submitter : nullptr;
  const TaskId id = task.id;
  FinishTask(task, error);
  if (submitter != nullptr) submitter->OnTaskAborted(id);
}

void TaskManager::ReportMemoryKill(const std::string& site, const std::string& subject,
                                   const wire::DeathInfo& death, std::string_view outcome) {
  if (death.reason() != wire::DeathInfo::MEMORY_MONITOR_KILL) return;
  warning_reporter_.Warn(site, absl::StrCat(subject, " ", FormatDeathCause(death), ". ",
                                            std::string(outcome), " ", FormatMemoryAdvice(death)));
}

std::vector<TaskId> TaskManager::GetTasksInFlight(ProcessId worker) const {
  const auto found = workers_.find(worker);
  if (found == workers_.end()) return {};
  return found->second.in_flight.List();
}

void TaskManager::OnTasksRevoked(ProcessId worker, const wire::TasksRevoked& revoked) {
  for (const std::uint64_t task_id : revoked.tasks()) {
    PendingTask* task = FindTask({task_id});
    if (task == nullptr || task->state() != State::kSent || task->worker != worker) continue;
    if (revoked.closed() && task->kind == wire::ACTOR_TASK && !task->cancelled) {
      MarkReplied(*task, {});
      FinishTask(*task, MakeIntentionalError(wire::ERROR_ACTOR_DIED,
                                             "The actor was stopped before this call started."));
      continue;
    }
    if (revoked.draining() && !task->cancelled) {
      // A task that is not requeued fails when the actor's process exits.
      if (task->submitter == nullptr || !task->submitter->RequeueDeferredTask(*task)) continue;
    } else if (task->kind != wire::NORMAL_TASK) {
      task->cancelled = true;  // an actor that is not draining revokes only cancelled tasks
    }
    MarkReplied(*task, {});
    RetryUnstartedTask(*task);
  }
}

void TaskManager::HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death) {
  const auto link = workers_.extract(peer);
  if (!link) return;
  const std::vector<TaskId> in_flight = link.mapped().in_flight.List();
  const bool spares_suspended_tasks = WasCausedByRunningTask(in_flight, death);
  bool is_oldest = true;
  for (const TaskId id : in_flight) {
    DCHECK(FindTask(id) != nullptr);
    PendingTask& task = *FindTask(id);
    SetState(task, State::kProcessingReply);
    total_window_bytes_ -= task.window_bytes;
    const bool has_left_lease = task.has_left_lease;
    if (task.cancelled) {
      FinishTask(task, MakeCancelledError(task));
    } else if (task.timed_out) {
      RetryOrFailTimedOutTask(task);
    } else if (spares_suspended_tasks && CanRetryForFree(task)) {
      ++task.free_retry_count;
      RetryTask(task);
    } else {
      task.submitter->OnWorkerDied(task, is_oldest, death);
    }
    // Those that have left their lease come first, and have all started.
    is_oldest = has_left_lease;
  }
}

}  // namespace tenure
