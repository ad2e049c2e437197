#include "core_worker/task_submission/task_reply_handler.h"

#include <absl/strings/str_cat.h>

#include "common/util/logging.h"

namespace tenure {
namespace {

// Whether a new attempt of `task` overwrites `result`. One lost copy often means that others on the
// same node are lost too, as when a spill file is damaged, and each would spend another retry when
// it was discovered. Results that are inline or on other nodes keep their values.
bool ShouldOverwriteResult(const PendingTask& task, const ObjectEntry& result) {
  if (result.pending()) return true;
  return result.producer() == &task && result.location() != nullptr &&
         NodeId{result.location()->node()} == task.lost_result_node;
}

}  // namespace

TaskReplyHandler::TaskReplyHandler(Endpoint& endpoint, ReferenceCounter& reference_counter,
                                   BorrowerProtocol& borrower_protocol, ObjectDirectory& directory,
                                   PinClient& pin_client, TaskManager& task_manager)
    : endpoint_(endpoint),
      reference_counter_(reference_counter),
      borrower_protocol_(borrower_protocol),
      directory_(directory),
      pin_client_(pin_client),
      task_manager_(task_manager) {
  handlers_.push_back(
      endpoint.On<wire::PushTaskReply>(std::bind_front(&TaskReplyHandler::OnReply, this)));
}

bool TaskReplyHandler::OnReply(ProcessId executor, wire::PushTaskReply& reply) {
  PendingTask* task = task_manager_.FindTask({reply.task()});
  if (task == nullptr || task->state() != PendingTask::State::kSent || task->worker != executor) {
    return false;
  }
  const Duration run_time =
      std::chrono::nanoseconds(std::max<std::uint64_t>(reply.run_nanoseconds(), 1));
  if (task->stream != nullptr && task->stream->IsInterrupted()) {
    task_manager_.MarkReplied(*task, run_time);
    task->stream->HandleInterruptedReply();
    return true;
  }
  if (reply.has_error()) {
    task_manager_.MarkReplied(*task, run_time);
    OnErrorReply(*task, reply);
    return true;
  }
  if (reply.results().empty()) {
    if (task->result_count() > 1) return false;
    task_manager_.MarkReplied(*task, run_time);
    task_manager_.ForEachResult(*task, [&](ObjectEntry& result) {
      if (result.pending()) directory_.SetResult(result, MakeResult(reply.payload()));
    });
    task_manager_.FinishTask(*task);
    return true;
  }
  if (std::cmp_not_equal(reply.results_size(), task->result_count())) return false;
  const auto on_imported = [this, id = task->id](std::vector<ObjectValue>* results) {
    OnResultsImported(id, results);
  };
  const auto pending_reply = std::make_shared<PendingReply>(executor, on_imported, reply.ack_id());
  if (!UnpackReply(task->site, reply, *pending_reply)) return false;
  task_manager_.MarkReplied(*task, run_time);
  RegisterAndPinResults(pending_reply);
  return true;
}

bool TaskReplyHandler::ImportResultsAsync(ProcessId executor, CallSiteId site,
                                          wire::PushTaskReply& reply, ImportCallback done) {
  const auto pending_reply =
      std::make_shared<PendingReply>(executor, std::move(done), reply.ack_id());
  if (!UnpackReply(site, reply, *pending_reply)) return false;
  RegisterAndPinResults(pending_reply);
  return true;
}

void TaskReplyHandler::OnErrorReply(PendingTask& task, const wire::PushTaskReply& reply) {
  const bool can_retry = task.retries_left != 0 && !task.cancelled;
  if (can_retry && reply.retry_requested()) {
    task_manager_.SpendRetry(task, "its error matches RetryOn");
  } else if (can_retry && reply.contended() && task.kind == wire::NORMAL_TASK && !task.exclusive) {
    task.exclusive = true;
    task_manager_.SpendRetry(task, "concurrent tasks filled the object store");
  } else if (task.submitter == nullptr || !task.submitter->RetryAfterError(task, reply.error())) {
    task_manager_.FinishTask(task, std::make_shared<const wire::ErrorInfo>(reply.error()));
  }
}

bool TaskReplyHandler::UnpackReply(CallSiteId site, wire::PushTaskReply& reply,
                                   PendingReply& pending_reply) {
  std::vector<detail::RefState*> transferred;
  for (const wire::TransferredObject& value : reply.transferred()) {
    transferred.push_back(&reference_counter_.CreateOwnedEntry(
        RefOrigin::kPut, reference_counter_.sites().Intern(value.site())));
  }
  pending_reply.transferred = ScopedRefs(RefKind::kTransit, transferred);

  const auto unpack = [&](wire::Value& packed, std::vector<ObjectValue>& values) {
    auto value = directory_.UnpackValue(pending_reply.executor, packed, RefOrigin::kResult, site,
                                        transferred);
    if (!value) return false;
    values.push_back(*std::move(value));
    return true;
  };
  for (wire::Value& packed : *reply.mutable_results()) {
    if (!unpack(packed, pending_reply.results)) return false;
  }
  for (wire::TransferredObject& value : *reply.mutable_transferred()) {
    if (!unpack(*value.mutable_value(), pending_reply.transferred_values)) return false;
  }
  return true;
}

void TaskReplyHandler::RegisterAndPinResults(const std::shared_ptr<PendingReply>& pending_reply) {
  std::vector<detail::RefState*> refs;
  for (const std::vector<ObjectValue>* values :
       {&pending_reply->results, &pending_reply->transferred_values}) {
    for (const ObjectValue& value : *values) {
      std::ranges::copy(value.refs.refs(), std::back_inserter(refs));
    }
  }
  for (std::size_t i = 0; i < pending_reply->transferred.size(); ++i) {
    const wire::ObjectLocation* source = pending_reply->transferred_values[i].location.get();
    if (source == nullptr) continue;
    ++pending_reply->pending_step_count;
    pin_client_.PinObjectAs({source->node()}, *source, pending_reply->transferred[i], Attempt{},
                            [this, pending_reply, i](auto location, const ErrorPtr& error) {
                              pending_reply->transferred_values[i].location = std::move(location);
                              OnStepDone(*pending_reply, !error);
                            });
  }
  borrower_protocol_.RegisterBorrowsAsync(
      refs, [this, pending_reply](bool registered) { OnStepDone(*pending_reply, registered); });
}

void TaskReplyHandler::OnStepDone(PendingReply& pending_reply, bool succeeded) {
  pending_reply.failed = pending_reply.failed || !succeeded;
  if (--pending_reply.pending_step_count != 0) return;
  if (pending_reply.ack_id != 0) {
    wire::ReplyAck ack;
    ack.set_ack_id(pending_reply.ack_id);
    endpoint_.Send(pending_reply.executor, ack);
  }
  if (pending_reply.failed) {
    pending_reply.done(nullptr);
    return;
  }
  for (std::size_t i = 0; i < pending_reply.transferred.size(); ++i) {
    directory_.SetResult(pending_reply.transferred[i],
                         MakeResult(std::move(pending_reply.transferred_values[i])));
  }
  pending_reply.done(&pending_reply.results);
}

void TaskReplyHandler::OnResultsImported(TaskId id, std::vector<ObjectValue>* results) {
  PendingTask* task = task_manager_.FindTask(id);
  DCHECK(task != nullptr && task->state() == PendingTask::State::kProcessingReply);
  if (results == nullptr) {
    RejectReply(*task);
  } else {
    AcceptReply(*task, *results);
  }
}

void TaskReplyHandler::AcceptReply(PendingTask& task, std::vector<ObjectValue>& results) {
  task_manager_.ForEachResult(task, [&](ObjectEntry& result) {
    ObjectValue& value = results[result.id.sequence - task.id.value];
    if (ShouldOverwriteResult(task, result)) {
      directory_.SetResult(result, MakeResult(std::move(value)));
    } else if (value.location) {
      // An earlier attempt's value is still valid, or the task was aborted.
      directory_.EvictAttempt(result.id.sequence, task.attempt);
    }
  });
  task_manager_.FinishTask(task);
}

void TaskReplyHandler::RejectReply(PendingTask& task) {
  if (task.retries_left != 0) {
    task_manager_.SpendRetry(task, "its worker died before transferring the objects in its result");
    return;
  }
  task_manager_.FinishTask(
      task,
      MakeErrorPtr(
          task.kind == wire::NORMAL_TASK ? wire::ERROR_WORKER_CRASHED : wire::ERROR_ACTOR_DIED,
          absl::StrCat("The process that ran ", task_manager_.DescribeTask(task),
                       " died before it had transferred the objects in its result.")));
}

}  // namespace tenure
