#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core_worker/operations/argument_fetcher.h"
#include "core_worker/operations/object_writer.h"

namespace tenure {

// A task that this worker is executing, from CoreWorker::StartTask to CoreWorker::CompleteTask.
// It is not tied to a thread or a stack frame, so completion may be deferred, and any number may be
// in progress. Reusing one for consecutive tasks avoids allocation, but one that has been suspended
// cannot be reused.
//
// It is also the Operation that fetches the arguments: if that fails, has_failed() is true, and the
// task must be completed without running user code.
//
// Methods need the lock of the CoreWorker unless stated otherwise.
class RunningTask {
 public:
  explicit RunningTask(const OperationDependencies& core)
      : core_(core), arguments_(std::make_unique<ArgumentFetcher>(core)) {}

  OptionalWait Advance();
  [[nodiscard]] bool CanAdvance() const { return arguments_->CanAdvance(); }

  // Pins `value` as the next result, so that it can be spilled to free memory for later results.
  void AddResult(SerializedValue&& value, RefSpan refs);
  // Whether the next result must go to the store even if it is small.
  [[nodiscard]] bool MustStoreNextResult() const;
  AsyncTaskState& async_state() { return task_->async; }

  // The remaining methods need no lock.

  [[nodiscard]] const ReceivedTask& received() const { return *task_; }
  [[nodiscard]] const wire::PushTaskRequest& request() const { return task_->message; }
  [[nodiscard]] const TaskContext& context() const { return context_; }
  // Invalid after CoreWorker::SuspendTask.
  [[nodiscard]] const ArgumentFetcher& arguments() const { return *arguments_; }
  // Whether it is an async task or a call of an async actor, whose thread runs other calls.
  [[nodiscard]] bool is_async() const { return is_async_; }
  // With the call's name, if it has one.
  [[nodiscard]] const std::string& site_text() const {
    return task_->message.has_call_options() ? named_site_text_ : *site_text_;
  }

  // The payload of the only result, if that has no refs and no blobs. Use instead of AddResult.
  std::string& inline_result() { return *task_->reply.mutable_payload(); }
  // Fails the task. `predicate` completes the sentence "The call at SITE ...".
  void SetError(wire::ErrorKind kind, std::string_view predicate);
  // Call it after SetError. `payload` is a language binding's serialized exception.
  void SetErrorCause(wire::ErrorCause cause, std::string payload, bool retry_requested);
  void SetCancelledError();
  // Records that the error came from a failed store request, so another attempt may succeed.
  void MarkStoreError(wire::ErrorKind store_error_kind);
  [[nodiscard]] bool has_failed() const { return task_->reply.has_error(); }

 private:
  friend class TaskLifecycle;

  void Start(std::unique_ptr<ReceivedTask> task);
  // Frees what only the start of the task needs, since very many may be suspended.
  void ReleaseArguments();

  const OperationDependencies& core_;
  std::unique_ptr<ReceivedTask> task_;
  std::unique_ptr<ArgumentFetcher> arguments_;  // null once they are released
  TaskContext context_;
  const std::string* site_text_ = nullptr;
  std::string named_site_text_;
  std::uint64_t inline_result_bytes_ = 0;
  bool is_async_ = false;
};

}  // namespace tenure
