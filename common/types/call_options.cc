#include "common/types/call_options.h"

#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include "common/types/error_info.h"

namespace tenure {

std::string FormatCall(const std::string& site_text, const wire::CallOptions* options) {
  if (options == nullptr || options->name().empty()) return site_text;
  return absl::StrCat(site_text, " named \"", options->name(), "\"");
}

wire::ErrorInfo MakeTimeoutErrorInfo(const std::string& site_text,
                                     const wire::CallOptions& options) {
  return MakeErrorInfo(
      wire::ERROR_TASK_TIMEOUT,
      absl::StrCat("The call at ", FormatCall(site_text, &options),
                   " ran for longer than its Timeout of ",
                   absl::FormatDuration(absl::Nanoseconds(options.timeout_nanoseconds())), "."));
}

wire::ErrorInfo MakeCancelledErrorInfo(const std::string& site_text,
                                       const wire::CallOptions* options) {
  wire::ErrorInfo error = MakeErrorInfo(
      wire::ERROR_CANCELLED,
      absl::StrCat("The call at ", FormatCall(site_text, options), " was cancelled."));
  error.set_intentional(true);
  return error;
}

}  // namespace tenure
