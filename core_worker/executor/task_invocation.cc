#include "core_worker/executor/task_invocation.h"

#include <cxxabi.h>
#include <stdio_ext.h>
#include <tenure/errors.h>

#include <cstdio>
#include <exception>
#include <iostream>

#include "core_worker/executor/exception_encoder.h"
#include "core_worker/runtime/value_writer.h"

namespace tenure {

void FlushStandardOutput(bool is_concurrent) {
  // std::cout is not thread-safe if the program has called sync_with_stdio(false).
  if (!is_concurrent) std::cout.flush();
  if (__fpending(stdout) != 0) static_cast<void>(std::fflush(stdout));
}

bool TaskInvocation::RunUserCode(detail::FunctionRef<void()> body) {
  is_storing_result_ = false;
  try {
    body();
    return true;
  } catch (const abi::__forced_unwind&) {
    throw;  // pthread_exit, which aborts the process if it is swallowed
  } catch (...) {
    FailTaskWithException(task_, std::current_exception(), is_storing_result_);
  }
  return false;
}

void TaskInvocation::Return(const detail::OutgoingValue& value) {
  if (task_.request().return_count() == 0 && value.refs.empty() && IsAlwaysInline(value)) {
    WritePayload(value, task_.inline_result());
    return;
  }
  is_storing_result_ = true;
  SessionGuard guard;
  guard->CheckRefs(value.refs);
  task_.AddResult(SerializeValue(guard, value, task_.received().site, task_.MustStoreNextResult()),
                  value.refs);
  is_storing_result_ = false;
}

void TaskInvocation::Invoke(detail::FunctionRef<void()> invoke) {
  if (!RunUserCode(invoke)) deferral_ = Deferral::kNone;
}

bool TaskInvocation::TryComplete(SessionGuard& guard) {
  if (deferral_ == Deferral::kNone) {
    SendReply(guard);
    return true;
  }
  deferral_ = Deferral::kDeferred;
  guard.UpdateTime();
  guard->core_worker().SuspendTask(task_);
  if (body_ != nullptr) coroutine_.MarkSuspended();
  return false;
}

void TaskInvocation::SendReply(SessionGuard& guard) {
  guard.UpdateTime();
  TaskLifecycle::CompleteOperation completion = guard->core_worker().CompleteTask(task_);
  guard.RunToCompletion(completion);
}

void TaskInvocation::Defer() {
  if (task_.request().kind() == wire::ACTOR_CREATION_TASK) {
    throw UsageError("An actor's constructor cannot be deferred.");
  }
  deferral_ = Deferral::kRequested;
}

void TaskInvocation::Finish(detail::FunctionRef<void()> body) {
  {
    const detail::CallScope scope(*this);
    RunUserCode(body);
  }
  FlushStandardOutput(/*is_concurrent=*/true);
  SessionGuard guard;
  if (deferral_ == Deferral::kRequested) {
    deferral_ = Deferral::kNone;
    return;
  }
  SendReply(guard);
  delete this;
}

void TaskInvocation::RunAsync(std::unique_ptr<detail::AsyncBody> body) {
  if (!task_.is_async()) {
    CoroutineScheduler scheduler;
    ScheduledCoroutine coroutine(scheduler, this);
    coroutine.SetOutermost(body->Bind(coroutine));
    coroutine.RunUntilDone();
    body->ReturnResult(*this);
    return;
  }
  coroutine_.SetOutermost(body->Bind(coroutine_));
  if (coroutine_.Run()) {
    body->ReturnResult(*this);
    return;
  }
  body_ = std::move(body);
  Defer();
}

void TaskInvocation::Resume(SessionGuard& guard, bool is_concurrent) {
  CoreWorker& core_worker = guard->core_worker();
  core_worker.ResumeTask(task_);
  guard.SetThreadTaskContext(&task_.context());
  guard.RunUnlocked([&] {
    if (coroutine_.Run()) {
      RunUserCode([this] { body_->ReturnResult(*this); });
      body_.reset();
    }
    FlushStandardOutput(is_concurrent);
  });
  guard.SetThreadTaskContext(nullptr);
  if (body_ != nullptr) {
    core_worker.SuspendTask(task_);
    coroutine_.MarkSuspended();
    return;
  }
  SendReply(guard);
  delete this;
}

}  // namespace tenure
