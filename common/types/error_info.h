#pragma once

#include <string>
#include <utility>

#include "proto/object.pb.h"

namespace tenure {

inline wire::ErrorInfo MakeErrorInfo(wire::ErrorKind kind, std::string message) {
  wire::ErrorInfo error_info;
  error_info.set_kind(kind);
  error_info.set_message(std::move(message));
  return error_info;
}

// For a temporary condition: the same operation may succeed later.
inline wire::ErrorInfo MakeRetryableErrorInfo(wire::ErrorKind kind, std::string message) {
  wire::ErrorInfo error_info = MakeErrorInfo(kind, std::move(message));
  error_info.set_retryable(true);
  return error_info;
}

}  // namespace tenure
