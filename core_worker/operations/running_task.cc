#include "core_worker/operations/running_task.h"

#include <utility>

#include "common/types/call_options.h"
#include "common/types/error_info.h"

namespace tenure {
namespace {

// Beyond this, the remaining results of a task go to the store, however small they are.
constexpr std::uint64_t kMaxInlineResultBytes = std::uint64_t{8} << 20;
// An error that propagates through nested tasks grows at each level.
constexpr std::size_t kMaxErrorBytes = std::size_t{64} * 1024;

}  // namespace

void RunningTask::Start(std::unique_ptr<ReceivedTask> task) {
  task_ = std::move(task);
  const wire::PushTaskRequest& message = task_->message;
  context_ = {.task_id = {task_->caller.value, message.task()},
              .parent_task_id = {message.parent_owner(), message.parent_sequence()},
              .attempt = {message.attempt()},
              .attempt_number = message.attempt() - message.unstarted_attempt_count(),
              .depth = message.depth(),
              .store_small_values = message.store_results(),
              .bundle = core_.lease.bundle};
  site_text_ = &core_.reference_counter.sites().GetText(task_->site);
  if (message.has_call_options()) {
    named_site_text_ = FormatCall(*site_text_, &message.call_options());
  }
  task_->start_time = core_.endpoint.Now();
  inline_result_bytes_ = 0;
  arguments_->Start(*task_);
}

void RunningTask::ReleaseArguments() {
  if (arguments_ == nullptr) return;
  arguments_.reset();
  std::string().swap(*task_->message.mutable_payload());
  google::protobuf::RepeatedPtrField<wire::Value>().Swap(task_->message.mutable_dependencies());
}

OptionalWait RunningTask::Advance() {
  if (const OptionalWait wait = arguments_->Advance()) return wait;
  switch (arguments_->status()) {
    case ArgumentFetcher::Status::kOk:
      core_.task_stopper.StartTask(*task_);
      break;
    case ArgumentFetcher::Status::kArgumentFreed:
      SetError(wire::ERROR_OWNER_DIED,
               "did not run: an object in its arguments was freed when the caller died.");
      break;
    case ArgumentFetcher::Status::kObjectFailed:
      *task_->reply.mutable_error() = arguments_->error();
      break;
    case ArgumentFetcher::Status::kReadFailed:
      SetError(arguments_->error().kind(),
               "could not get its arguments. " + arguments_->error().message());
      task_->reply.mutable_error()->set_retryable(arguments_->error().retryable());
      break;
  }
  return std::nullopt;
}

void RunningTask::AddResult(SerializedValue&& value, RefSpan refs) {
  inline_result_bytes_ += value.payload.size();
  const ObjectId id{context_.task_id.owner, context_.task_id.sequence + task_->results.size()};
  task_->results.push_back(
      SealValue(core_, std::move(value), refs, id, context_.attempt, task_->site));
}

bool RunningTask::MustStoreNextResult() const {
  return task_->message.store_results() || inline_result_bytes_ > kMaxInlineResultBytes;
}

void RunningTask::SetError(wire::ErrorKind kind, std::string_view predicate) {
  *task_->reply.mutable_error() = MakeErrorInfo(
      kind, "The call at " + site_text() + " " + std::string(predicate.substr(0, kMaxErrorBytes)));
}

void RunningTask::SetErrorCause(wire::ErrorCause cause, std::string payload, bool retry_requested) {
  wire::ErrorInfo& error = *task_->reply.mutable_error();
  *error.mutable_cause() = std::move(cause);
  error.set_payload(std::move(payload));
  task_->reply.set_retry_requested(retry_requested);
}

void RunningTask::SetCancelledError() {
  *task_->reply.mutable_error() = MakeCancelledErrorInfo(*site_text_, &request().call_options());
}

void RunningTask::MarkStoreError(wire::ErrorKind store_error_kind) {
  task_->reply.mutable_error()->set_retryable(true);
  // TaskLifecycle clears this unless other tasks occupied the memory.
  task_->reply.set_contended(store_error_kind == wire::ERROR_STORE_FULL);
}

}  // namespace tenure
