#include "python/src/interpreter.h"

#include <cxxabi.h>
#include <tenure/detail/binding.h>
#include <tenure/errors.h>
#include <unistd.h>

namespace tenure::python {
namespace {

unsigned long main_thread_id = 0;

// Keeps a library thread's interpreter state between its GilLocks.
class RetainedThreadState {
 public:
  RetainedThreadState() {
    if (PyGILState_GetThisThreadState() != nullptr) return;
    PyGILState_Ensure();
    state_ = PyEval_SaveThread();
  }
  RetainedThreadState(const RetainedThreadState&) = delete;
  RetainedThreadState& operator=(const RetainedThreadState&) = delete;
  ~RetainedThreadState() {
    if (state_ == nullptr || Py_IsInitialized() == 0) return;
    PyEval_RestoreThread(state_);
    PyGILState_Release(PyGILState_UNLOCKED);
  }

 private:
  PyThreadState* state_ = nullptr;
};

void CollectGarbage() {
  static constinit LazySymbol collect("gc", "collect");  // PyGC_Collect obeys gc.disable()
  const GilLock gil;
  try {
    (*collect)();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("gc.collect");
  }
}

}  // namespace

void CoreCall::InstallHooks() {
  main_thread_id = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  static constexpr detail::BindingHooks kHooks{&PrepareToWait, &CheckInterrupt, &CollectGarbage};
  detail::SetBindingHooks(&kHooks);
}

bool CoreCall::DeferToEnd(void (*work)()) {
  CoreCall* outermost = current_;
  if (outermost == nullptr) return false;
  while (outermost->outer_ != nullptr) outermost = outermost->outer_;
  outermost->deferred_work_ = work;
  return true;
}

// Releasing the GIL is safe under the session lock. Acquiring it is not, since its holder may be
// waiting for that lock.
bool CoreCall::PrepareToWait() {
  if (current_ == nullptr || current_->runs_python_) return false;
  current_->ReleaseGil();
  return IsMainThread();
}

void CoreCall::CheckInterrupt() {
  CoreCall& call = *current_;
  {
    const PythonSection section(call);
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  if (call.deferred_work_ != nullptr) {
    throw UsageError("A signal handler called tenure.shutdown() during this call.");
  }
  call.ReleaseGil();
}

// A finalizing interpreter ends daemon threads here with pthread_exit, which would terminate the
// process at the first noexcept frame. The thread sleeps instead, as it does from Python 3.14.
void CoreCall::RestoreThread(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

GilLock::GilLock() {
  static thread_local const RetainedThreadState retained_state;
  state_ = PyGILState_Ensure();
}

void LazySymbol::Import() {
  object_ = nb::getattr(nb::module_::import_(module_), name_).release().ptr();
}

nb::object DecodeText(std::string_view text) {
  return StealOrThrow(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

bool IsMainThread() { return PyThread_get_thread_ident() == main_thread_id; }

}  // namespace tenure::python
