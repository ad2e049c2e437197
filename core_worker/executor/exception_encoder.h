#pragma once

#include <exception>

#include "core_worker/operations/running_task.h"
#include "core_worker/threads/session_mutex.h"

namespace tenure {

// Fails `task` with the `exception` that its function threw: a TaskError that has the exception as
// its cause, and that requests a retry if RetryOn names its type. If `is_storing_result`, the
// exception came from storing a result, and a store error keeps its kind. Runs users' serialization
// hooks.
void FailTaskWithException(RunningTask& task, const std::exception_ptr& exception,
                           bool is_storing_result) TENURE_EXCLUDES_SESSION_LOCK;

}  // namespace tenure
