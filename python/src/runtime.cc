#include "python/src/runtime.h"

#include <memory>
#include <utility>

#include "python/src/values/object_ref.h"

namespace tenure::python {
namespace {

// Not destroyed at exit, when its threads could no longer take the GIL.
Runtime* current_runtime = nullptr;
std::uint64_t current_session_id = 0;
std::uint64_t last_session_id = 0;
bool is_worker_process = false;
bool is_interpreter_exiting = false;

void StopRuntime() {
  std::unique_ptr<Runtime> runtime(std::exchange(current_runtime, nullptr));
  // Not a CoreCall: the end of a job cannot be interrupted, and joins threads that take the GIL.
  const nb::gil_scoped_release released;
  runtime.reset();
}

void ShutDownSession(bool at_exit) {
  if (at_exit) is_interpreter_exiting = true;
  if (current_runtime == nullptr) return;
  current_session_id = 0;
  ReleasePinnedRefs();
  // The Runtime's destructor waits for every call in progress, including this thread's.
  if (!CoreCall::DeferToEnd(&StopRuntime)) StopRuntime();
}

}  // namespace

void StartRuntime(const std::function<Runtime()>& connect) {
  std::unique_ptr<Runtime> runtime;
  {
    const nb::gil_scoped_release released;
    runtime = std::make_unique<Runtime>(connect());
  }
  current_runtime = runtime.release();
  current_session_id = ++last_session_id;
}

void StartWorkerSession() {
  is_worker_process = true;
  current_session_id = ++last_session_id;
}

std::uint64_t EnsureSession() {
  static constinit LazySymbol ensure_initialized("tenure._bootstrap", "ensure_initialized");
  if (current_session_id == 0 && !is_interpreter_exiting) (*ensure_initialized)();
  return current_session_id;
}

std::uint64_t GetSessionId() { return current_session_id; }

bool IsExiting() { return is_interpreter_exiting; }

void BindRuntime(nb::module_& module) {
  module.def("shutdown", &ShutDownSession, nb::arg("at_exit") = false);
  module.def("is_initialized", [] { return current_session_id != 0; });
  module.def("is_worker", [] { return is_worker_process; });
  module.def("ensure_session", &EnsureSession);
}

}  // namespace tenure::python
