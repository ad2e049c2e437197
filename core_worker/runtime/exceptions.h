#pragma once

#include <string>
#include <string_view>

#include "proto/object.pb.h"

namespace tenure {

// Throws the exception of tenure/errors.h that corresponds to `kind`.
[[noreturn]] void ThrowError(wire::ErrorKind kind, const std::string& message);

// The same, with the cause of `error`. `suffix` is appended to its message.
[[noreturn]] void ThrowError(const wire::ErrorInfo& error, std::string_view suffix = {});

namespace detail {

struct ErrorDetails {
  wire::ErrorInfo error;
};

}  // namespace detail

}  // namespace tenure
