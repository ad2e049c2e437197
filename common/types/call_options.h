#pragma once

// The text that a call's options contribute to errors and reports.

#include <string>

#include "proto/task.pb.h"

namespace tenure {

// Returns `site_text`, followed by ` named "label"` if the call has a name. `options` may be null.
std::string FormatCall(const std::string& site_text, const wire::CallOptions* options);

// The error of a call that exceeded the timeout in `options`.
wire::ErrorInfo MakeTimeoutErrorInfo(const std::string& site_text,
                                     const wire::CallOptions& options);

// The error of a cancelled call. `options` may be null.
wire::ErrorInfo MakeCancelledErrorInfo(const std::string& site_text,
                                       const wire::CallOptions* options);

}  // namespace tenure
