#include "core_worker/executor/exception_encoder.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <cxxabi.h>
#include <tenure/detail/error_backend.h>
#include <tenure/detail/serialization/layout_builder.h>
#include <tenure/errors.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <regex>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <typeinfo>
#include <utility>

#include "common/text/sizes.h"
#include "common/util/mutex.h"
#include "core_worker/runtime/exceptions.h"
#include "core_worker/runtime/type_descriptor.h"
#include "core_worker/runtime/value_writer.h"

namespace tenure {
namespace {

// Of a cause's message, of each of its encodings, and of a binding's payload.
constexpr std::size_t kMaxCauseBytes = std::size_t{64} << 20;

class CauseRegistry {
 public:
  // Never destroyed, since tasks may run during static destruction.
  static CauseRegistry& GetInstance() {
    static auto* const registry = new CauseRegistry;
    return *registry;
  }

  void AddEncoder(const char* mangled_name, detail::CauseEncoder encode) {
    const MutexLock lock(mutex_);
    encoders_.emplace(mangled_name, encode);
  }
  detail::CauseEncoder FindEncoder(const std::string& mangled_name) {
    const MutexLock lock(mutex_);
    const auto found = encoders_.find(mangled_name);
    return found != encoders_.end() ? found->second : nullptr;
  }

 private:
  Mutex mutex_;
  absl::flat_hash_map<std::string, detail::CauseEncoder> encoders_ ABSL_GUARDED_BY(mutex_);
};

// Reads the Itanium C++ ABI's type information, so that RetryOn and GetCause also match the base
// classes that this program never names.
void AddTypeAndPublicBases(const std::type_info& type, wire::ErrorCause& cause) {
  if (std::ranges::count(cause.types(), type.name()) != 0) return;
  cause.add_types(type.name());
  if (const auto* single = dynamic_cast<const abi::__si_class_type_info*>(&type)) {
    AddTypeAndPublicBases(*single->__base_type, cause);
  } else if (const auto* multiple = dynamic_cast<const abi::__vmi_class_type_info*>(&type)) {
    for (const auto& base : std::span(&multiple->__base_info[0], multiple->__base_count)) {
      if (base.__is_public_p()) AddTypeAndPublicBases(*base.__base_type, cause);
    }
  }
}

void SetErrorCode(const std::error_code& code, wire::ErrorCause& cause) {
  cause.set_error_code(code.value());
  cause.set_error_category(code.category().name());
}

void AddStandardMembers(const std::exception& exception, wire::ErrorCause& cause) {
  if (const auto* system = dynamic_cast<const std::system_error*>(&exception)) {
    SetErrorCode(system->code(), cause);
  } else if (const auto* future = dynamic_cast<const std::future_error*>(&exception)) {
    SetErrorCode(future->code(), cause);
  } else if (const auto* regex = dynamic_cast<const std::regex_error*>(&exception)) {
    cause.set_error_code(regex->code());
  }
  if (const auto* file = dynamic_cast<const std::filesystem::filesystem_error*>(&exception)) {
    if (!file->path1().empty() || !file->path2().empty()) cause.add_paths(file->path1().native());
    if (!file->path2().empty()) cause.add_paths(file->path2().native());
  }
}

// Returns the types, the message and the standard members of `exception`.
wire::ErrorCause DescribeException(const std::exception_ptr& exception) {
  wire::ErrorCause cause;
  const std::type_info& type = *exception.__cxa_exception_type();
  cause.set_type_name(detail::DemangleTypeName(type.name()));
  AddTypeAndPublicBases(type, cause);
  std::string_view message;
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    message = error.what();
    AddStandardMembers(error, cause);
  } catch (const std::string& text) {
    message = text;
  } catch (
      const char* text) {  // NOLINT(misc-throw-by-value-catch-by-reference): user code threw it
    if (text != nullptr) message = text;
  } catch (...) {  // any other type has no message
  }
  cause.set_message(std::string(message.substr(0, kMaxCauseBytes)));
  return cause;
}

void WriteEncoding(const detail::OutgoingValue& value, wire::ErrorCause::Encoding& encoding) {
  std::size_t size = value.size;
  for (const detail::SharedBytes& array : value.arrays) size += array.size;
  if (!value.refs.empty()) {
    encoding.set_failure("it holds an ObjectRef or an ActorHandle, which an error cannot retain.");
  } else if (size > kMaxCauseBytes) {
    encoding.set_failure(absl::StrCat("its size is ", FormatSize(size), ", and the limit is ",
                                      FormatSize(kMaxCauseBytes), "."));
  } else {
    WritePayload(value, *encoding.mutable_payload());
    for (const detail::SharedBytes& array : value.arrays) {
      encoding.add_arrays(array.data.get(), array.size);
    }
  }
}

void AddEncodings(const std::exception_ptr& exception, wire::ErrorCause& cause) {
  for (const std::string& type : cause.types()) {
    const detail::CauseEncoder encode = CauseRegistry::GetInstance().FindEncoder(type);
    if (encode == nullptr) continue;
    wire::ErrorCause::Encoding& encoding = *cause.add_encodings();
    encoding.set_type(type);
    try {
      encode(exception,
             [&](const detail::OutgoingValue& value, const detail::TypeDescription& description) {
               *encoding.mutable_descriptor() = MakeTypeDescriptor(description);
               WriteEncoding(value, encoding);
             });
    } catch (...) {
      encoding.set_failure(absl::StrCat("serializing it threw an exception: ",
                                        DescribeException(std::current_exception()).message()));
    }
  }
}

bool MatchesRetryOn(const RunningTask& task, const wire::ErrorCause& cause) {
  return std::ranges::find_first_of(task.request().call_options().retry_on(), cause.types()) !=
         task.request().call_options().retry_on().end();
}

void SetTaskError(RunningTask& task, const wire::ErrorCause& cause) {
  if (!cause.message().empty()) {
    task.SetError(wire::ERROR_TASK, absl::StrCat("threw an exception: ", cause.message()));
  } else {
    task.SetError(wire::ERROR_TASK, absl::StrCat("threw an exception: it is of type ",
                                                 cause.type_name(), ", and has no message."));
  }
}

void FailWithUserException(RunningTask& task, const std::exception_ptr& exception) {
  wire::ErrorCause cause = DescribeException(exception);
  AddEncodings(exception, cause);
  SetTaskError(task, cause);
  const bool should_retry = MatchesRetryOn(task, cause);
  task.SetErrorCause(std::move(cause), {}, should_retry);
}

// The task did not catch the error of a call that it waited for. That error's cause is kept.
void FailWithNestedError(RunningTask& task, const std::exception_ptr& exception,
                         const wire::ErrorInfo& nested) {
  const wire::ErrorCause wrapper = DescribeException(exception);
  SetTaskError(task, wrapper);
  task.SetErrorCause(nested.cause(), nested.payload(),
                     MatchesRetryOn(task, wrapper) || MatchesRetryOn(task, nested.cause()));
}

void FailWithBindingFailure(RunningTask& task, const detail::CallFailure& failure) {
  if (failure.is_cancelled) {
    task.SetCancelledError();
    return;
  }
  const bool payload_fits = failure.payload.size() <= kMaxCauseBytes;
  std::string predicate = absl::StrCat("threw an exception: ", failure.description);
  if (!payload_fits) {
    absl::StrAppend(&predicate, "\nThe exception object was dropped: its size is ",
                    FormatSize(failure.payload.size()), ", and the limit is ",
                    FormatSize(kMaxCauseBytes), ".");
  }
  task.SetError(wire::ERROR_TASK, predicate);
  wire::ErrorCause cause;
  cause.set_type_name(failure.type_name);
  cause.set_message(failure.message.substr(0, kMaxCauseBytes));
  task.SetErrorCause(std::move(cause), payload_fits ? failure.payload : "", failure.should_retry);
}

}  // namespace

bool detail::RegisterCauseType(const char* mangled_name, CauseEncoder encode) {
  CauseRegistry::GetInstance().AddEncoder(mangled_name, encode);
  return true;
}

void FailTaskWithException(RunningTask& task, const std::exception_ptr& exception,
                           bool is_storing_result) {
  const auto fail = [&](wire::ErrorKind kind, const std::exception& error) {
    FailWithUserException(task, exception);
    if (is_storing_result) {
      task.SetError(kind, absl::StrCat("could not store its result. ", error.what()));
    }
    if (kind != wire::ERROR_TASK) task.MarkStoreError(kind);
  };
  try {
    std::rethrow_exception(exception);
  } catch (const detail::CallFailure& failure) {
    FailWithBindingFailure(task, failure);
  } catch (const ObjectStoreFullError& error) {
    fail(wire::ERROR_STORE_FULL, error);
  } catch (const OutOfDiskError& error) {
    fail(wire::ERROR_OUT_OF_DISK, error);
  } catch (const TaskError& error) {
    if (const detail::ErrorDetails* details = detail::GetErrorDetails(error)) {
      FailWithNestedError(task, exception, details->error);
    } else {
      fail(wire::ERROR_TASK, error);
    }
  } catch (const std::exception& error) {
    fail(wire::ERROR_TASK, error);
  } catch (...) {
    FailWithUserException(task, exception);
  }
}

}  // namespace tenure
