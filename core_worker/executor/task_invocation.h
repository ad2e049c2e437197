#pragma once

#include <tenure/detail/async_backend.h>
#include <tenure/detail/backend.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "core_worker/executor/coroutine_scheduler.h"
#include "core_worker/runtime/session.h"

namespace tenure {

// What all the calls of one worker share.
struct ExecutorState {
  std::shared_ptr<void> actor;
  CoroutineScheduler scheduler;
};

// One call in a worker, as user code sees it. A TaskExecutor reuses it for consecutive calls, until
// one is deferred. That one owns itself, and is deleted when its reply is sent. Create and destroy
// it under the session lock.
class TaskInvocation final : public detail::Invocation {
 public:
  TaskInvocation(CoreWorker& core_worker, ExecutorState& state)
      : state_(state), task_(core_worker.CreateRunningTask()), coroutine_(state.scheduler, this) {}

  // Every Invocation is a TaskInvocation.
  static TaskInvocation& From(detail::Invocation& call) {
    return static_cast<TaskInvocation&>(call);
  }
  static const TaskInvocation& From(const detail::Invocation& call) {
    return static_cast<const TaskInvocation&>(call);
  }
  RunningTask& task() { return task_; }
  [[nodiscard]] const RunningTask& task() const { return task_; }
  // While it is true, an exception is the store's and not the user's function's.
  void set_is_storing_result(bool is_storing) { is_storing_result_ = is_storing; }

  [[nodiscard]] detail::IncomingValue GetArguments() const override {
    return task_.arguments().values()[0];
  }
  [[nodiscard]] detail::IncomingValue GetDependency(std::size_t index) const override {
    return task_.arguments().values()[index + 1];
  }
  [[nodiscard]] std::size_t GetSplitCount() const override {
    return task_.request().return_count();
  }
  void Return(const detail::OutgoingValue& value) override;
  [[nodiscard]] void* GetActorInstance() const override { return state_.actor.get(); }
  void SetActorInstance(std::shared_ptr<void> actor) override { state_.actor = std::move(actor); }

  // See detail::DeferCall, detail::FinishCall and detail::RunAsyncCall.
  void Defer();
  void Finish(detail::FunctionRef<void()> body) TENURE_EXCLUDES_SESSION_LOCK;
  void RunAsync(std::unique_ptr<detail::AsyncBody> body) TENURE_EXCLUDES_SESSION_LOCK;

  // Runs the function's `invoke`. An exception fails the call.
  void Invoke(detail::FunctionRef<void()> invoke) TENURE_EXCLUDES_SESSION_LOCK;
  // Call it after Invoke, or instead of it if the call has failed. Sends the reply and returns
  // true, or returns false if the call is deferred and now owns itself.
  bool TryComplete(SessionGuard& guard) TENURE_REQUIRES_SESSION_LOCK;
  // Runs the coroutine of a deferred call, which the scheduler has returned, until it suspends
  // again or is done. In that case this object is deleted.
  void Resume(SessionGuard& guard, bool is_concurrent) TENURE_REQUIRES_SESSION_LOCK;

 private:
  enum class Deferral : std::uint8_t {
    kNone,       // or it was finished before `invoke` returned
    kRequested,  // `invoke` has not returned
    kDeferred,
  };

  // Returns false, having failed the call, if `body` throws.
  bool RunUserCode(detail::FunctionRef<void()> body) TENURE_EXCLUDES_SESSION_LOCK;
  void SendReply(SessionGuard& guard) TENURE_REQUIRES_SESSION_LOCK;

  ExecutorState& state_;
  RunningTask task_;
  ScheduledCoroutine coroutine_;
  std::unique_ptr<detail::AsyncBody> body_;  // of a suspended coroutine; destroyed without the lock
  Deferral deferral_ = Deferral::kNone;
  bool is_storing_result_ = false;
};

// Call it before a reply, after which the worker may be killed at any time. `is_concurrent` says
// that other threads of this worker may be running user code.
void FlushStandardOutput(bool is_concurrent);

}  // namespace tenure
