#pragma once

#include <tenure/detail/backend.h>

#include <memory>

#include "core_worker/executor/task_invocation.h"
#include "core_worker/executor/task_library_loader.h"
#include "core_worker/runtime/session.h"

namespace tenure {

// Starts tasks on the calling thread, one at a time. Create and destroy it under the lock.
class TaskExecutor {
 public:
  TaskExecutor(SessionGuard& guard, ExecutorState& state) : guard_(guard), state_(state) {}

  // CoreWorker::CanStartTask must be true. It does not release the lock.
  const wire::PushTaskRequest& StartTask() TENURE_REQUIRES_SESSION_LOCK;
  // Fetches the arguments of the started task, calls the user's function, and sends the reply
  // unless the call is deferred. `is_concurrent` says that other threads may be running tasks.
  void RunTask(bool is_concurrent) TENURE_REQUIRES_SESSION_LOCK;

 private:
  void FetchArguments() TENURE_REQUIRES_SESSION_LOCK;
  // Sets `function_`, or fails the task and returns false.
  bool FindFunction(const wire::CallSiteInfo& site) TENURE_EXCLUDES_SESSION_LOCK;

  SessionGuard& guard_;
  ExecutorState& state_;
  TaskLibraryLoader library_loader_;
  std::unique_ptr<TaskInvocation> call_;  // null at first, and after a deferred call
  // Of the previous task, since consecutive tasks often have the same function.
  const detail::Function* function_ = nullptr;
  FunctionId function_id_;
  const wire::CallSiteInfo* function_site_ = nullptr;
};

}  // namespace tenure
