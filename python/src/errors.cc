#include "python/src/errors.h"

#include <tenure/detail/actor_backend.h>
#include <tenure/detail/error_backend.h>
#include <tenure/errors.h>

#include <new>
#include <string_view>

#include "python/src/runtime.h"

namespace tenure::python {
namespace {

template <class Class>
bool IsInstance(const Error& error) {
  return dynamic_cast<const Class*>(&error) != nullptr;
}

// The name of the corresponding class in tenure.exceptions.
const char* GetPythonClassName(const Error& error) {
  // A derived class precedes its base.
  static constexpr struct {
    bool (*matches)(const Error&);
    const char* name;
  } kClasses[] = {
      {&IsInstance<GetTimeoutError>, "GetTimeoutError"},
      {&IsInstance<TaskTimeoutError>, "TaskTimeoutError"},
      {&IsInstance<TaskError>, "CrossLanguageError"},  // unless it has a Python payload
      {&IsInstance<OutOfMemoryError>, "OutOfMemoryError"},
      {&IsInstance<WorkerCrashedError>, "WorkerCrashedError"},
      {&IsInstance<ActorDiedError>, "ActorDiedError"},
      {&IsInstance<OwnerDiedError>, "OwnerDiedError"},
      {&IsInstance<ObjectLostError>, "ObjectReconstructionFailedError"},
      {&IsInstance<ObjectStoreFullError>, "ObjectStoreFullError"},
      {&IsInstance<OutOfDiskError>, "OutOfDiskError"},
      {&IsInstance<TaskCancelledError>, "TaskCancelledError"},
      {&IsInstance<PlacementGroupRemovedError>, "PlacementGroupRemovedError"},
      {&IsInstance<UnschedulableError>, "UnschedulableError"},
      {&IsInstance<ConnectionError>, "ClusterConnectionError"},
      {&IsInstance<detail::NameTakenError>, "ActorAlreadyExistsError"},
      {&IsInstance<NotFoundError>, "UsageError"},
      {&IsInstance<UsageError>, "UsageError"},
  };
  for (const auto& [matches, name] : kClasses) {
    if (matches(error)) return name;
  }
  return "RaySystemError";
}

void RestoreCoreError(const Error& error) {
  static constinit LazySymbol translate("tenure._errors", "translate_error");
  if (IsExiting() && !IsMainThread()) {
    // This ends a daemon thread that was waiting when the program ended, with no traceback.
    PyErr_SetNone(PyExc_SystemExit);
    return;
  }
  try {
    const std::string_view payload = detail::GetErrorPayload(error);
    const nb::object exception = (*translate)(GetPythonClassName(error), DecodeText(error.what()),
                                              nb::bytes(payload.data(), payload.size()));
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  } catch (nb::python_error& translation_error) {
    translation_error.restore();
  }
}

}  // namespace

void RestorePythonError(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    RestoreCoreError(error);
  } catch (const nb::builtin_exception& error) {
    const bool is_value_error = error.type() == nb::exception_type::value_error;
    PyErr_SetString(is_value_error ? PyExc_ValueError : PyExc_TypeError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

void RegisterErrorTranslator() {
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error& error) {
      RestoreCoreError(error);
    }
  });
}

}  // namespace tenure::python
