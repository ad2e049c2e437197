#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cerrno>
#include <string>
#include <utility>

// Returns the status of `expression` if it is an error.
#define TENURE_RETURN_IF_ERROR(expression) \
  if (absl::Status tried = (expression); !tried.ok()) return tried

// Declares `name` as the value of a StatusOr, or returns its error.
#define TENURE_ASSIGN_OR_RETURN(name, expression) \
  auto name##_or = (expression);                  \
  if (!name##_or.ok()) return name##_or.status(); \
  auto&& name = *name##_or  // NOLINT(bugprone-macro-parentheses): it declares the name

namespace tenure {

// Returns a status for the current errno, with the message "<context>: <strerror(errno)>".
inline absl::Status SystemError(const std::string& context) {
  return absl::ErrnoToStatus(errno, context);
}

}  // namespace tenure
