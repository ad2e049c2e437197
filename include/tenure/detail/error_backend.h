#pragma once

// The untyped interface to errors and stop requests. The rules of backend.h apply.

#include <tenure/detail/backend.h>
#include <tenure/detail/export.h>
#include <tenure/detail/function_ref.h>
#include <tenure/errors.h>
#include <tenure/ids.h>

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace tenure::detail {

// Language bindings.

// A binding throws this from a function's `invoke`, to fail the call with an exception of its own
// language. The caller gets a TaskError.
struct CallFailure {
  std::string type_name;      // for Error::type_name()
  std::string message;        // for Error::message()
  std::string description;    // for what(), such as a traceback
  std::string payload;        // for GetErrorPayload; dropped if it exceeds 64 MiB
  bool should_retry = false;  // spend a retry, if one is left
  bool is_cancelled = false;  // the caller gets a TaskCancelledError instead
};

// The `payload` of the CallFailure that caused a TaskError or a constructor's ActorDiedError, or
// an empty string. Valid while `error` exists.
TENURE_API std::string_view GetErrorPayload(const Error& error);

enum class StopReason : std::uint8_t {
  kNone,
  kCancelled,
  kTimedOut,
  kOwnerDied,  // or the job or the node has ended
};

// Why the calling thread's task has been asked to stop. kNone outside a task.
TENURE_API StopReason GetStopReason();
// Called once for each started call in this process that is asked to stop, with the ID of the
// call's first result. It runs on any thread under the session lock, so it must not block or call
// Tenure.
using StopObserver = void (*)(ObjectId task_id, StopReason reason);
// Needs no runtime. Null removes the observer.
TENURE_API void SetStopObserver(StopObserver observer);

// C++ causes. A type is identified by its std::type_info::name().

// Calls `receive` if `exception` can be caught as the registered type.
using CauseEncoder =
    void (*)(const std::exception_ptr& exception,
             FunctionRef<void(const OutgoingValue&, const TypeDescription&)> receive);
// Makes this process send exceptions of a serializable type whole. Safe before main. Returns true.
TENURE_API bool RegisterCauseType(const char* mangled_name, CauseEncoder encode);

// Whether the cause of `error` has that type, or is derived from it.
TENURE_API bool HasCauseOfType(const Error& error, const char* mangled_name);
// Calls `read` if the cause was sent as that registered type. Throws TypeMismatchError if the
// sender's definition differs from `type`, and UsageError if the cause could not be encoded.
TENURE_API void ReadCause(const Error& error, const char* mangled_name, const TypeDescription& type,
                          FunctionRef<void(const IncomingValue&)> read);

// The arguments of the constructor of a standard exception that has more than a message.
struct StandardCause {
  std::string what_argument;
  std::error_code code;
  std::vector<std::string> paths;
};
TENURE_API StandardCause GetStandardCause(const Error& error);

}  // namespace tenure::detail
