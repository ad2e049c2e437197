#pragma once

// How the extension shares threads, and the GIL, between the interpreter and libtenure.

#include <nanobind/nanobind.h>

#include <string_view>
#include <utility>

namespace tenure::python {

namespace nb = nanobind;

// The scope of a call into libtenure, on a thread that holds the GIL. The GIL is released only if
// the library has to wait, and is held again when the scope ends. Every call that may wait needs
// one, and no Python object may be used or destroyed inside it, except in a PythonSection.
class CoreCall {
 public:
  // Holds the GIL for a callback of the library.
  class PythonSection {
   public:
    explicit PythonSection(CoreCall& call) : call_(call) {
      call.AcquireGil();
      call.runs_python_ = true;
    }
    PythonSection(const PythonSection&) = delete;
    PythonSection& operator=(const PythonSection&) = delete;
    ~PythonSection() { call_.runs_python_ = false; }

   private:
    CoreCall& call_;
  };

  CoreCall() : outer_(std::exchange(current_, this)) {}
  CoreCall(const CoreCall&) = delete;
  CoreCall& operator=(const CoreCall&) = delete;
  ~CoreCall() {
    AcquireGil();
    current_ = outer_;
    if (deferred_work_ != nullptr) deferred_work_();
  }

  // For long work that is not a wait, such as a large copy.
  void ReleaseGil() {
    if (saved_state_ == nullptr) saved_state_ = PyEval_SaveThread();
  }

  // If the calling thread is inside a CoreCall, as a signal handler may be, interrupts its wait,
  // schedules `work` for the end of the outermost one, and returns true.
  static bool DeferToEnd(void (*work)());
  // Installs the library's BindingHooks.
  static void InstallHooks();

 private:
  static bool PrepareToWait();
  static void CheckInterrupt();
  void AcquireGil() {
    if (saved_state_ != nullptr) RestoreThread(std::exchange(saved_state_, nullptr));
  }
  static void RestoreThread(PyThreadState* state);

  static inline constinit thread_local CoreCall* current_ = nullptr;

  CoreCall* const outer_;
  PyThreadState* saved_state_ = nullptr;
  void (*deferred_work_)() = nullptr;
  bool runs_python_ = false;
};

// Returns body(), which runs in a CoreCall.
template <class Body>
auto CallCore(const Body& body) {
  const CoreCall call;
  return body();
}

// Holds the GIL on any thread. A thread of the library keeps its interpreter state, and so its
// threading.local values, until it exits.
class GilLock {
 public:
  GilLock();
  GilLock(const GilLock&) = delete;
  GilLock& operator=(const GilLock&) = delete;
  ~GilLock() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

// An attribute of a module, imported at first use and never released. Needs the GIL.
class LazySymbol {
 public:
  constexpr LazySymbol(const char* module, const char* name) : module_(module), name_(name) {}

  nb::handle operator*() {
    if (object_ == nullptr) Import();
    return object_;
  }

 private:
  void Import();

  const char* module_;
  const char* name_;
  PyObject* object_ = nullptr;
};

// Takes over the new reference that a C API function returned. Throws if it is null.
inline nb::object StealOrThrow(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

// For the `ml_meth` of a PyMethodDef whose flags give it another signature.
template <class Function>
PyCFunction ToCFunction(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

// Replaces invalid UTF-8, which users' names and messages may contain.
nb::object DecodeText(std::string_view text);

// Whether the calling thread is the one that runs signal handlers.
bool IsMainThread();

}  // namespace tenure::python
