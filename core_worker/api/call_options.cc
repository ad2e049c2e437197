#include "core_worker/api/call_options.h"

#include <absl/strings/str_cat.h>
#include <tenure/errors.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>
#include <utility>

#include "common/types/name_validation.h"
#include "core_worker/runtime/exceptions.h"

namespace tenure {
namespace {

// Returns zero for no timeout.
Duration ParseCallTimeout(double seconds) {
  if (std::isnan(seconds) || seconds <= 0) {
    throw UsageError(absl::StrCat("Invalid Timeout(", seconds, "s): expected more than 0s."));
  }
  const std::chrono::duration<double> timeout(seconds);
  if (timeout > std::chrono::years(100)) return {};
  return std::max(std::chrono::round<Duration>(timeout), Duration(1));
}

}  // namespace

void ApplyCallOptions(Session& session, const detail::CallOptions& options, TaskRequest& request) {
  request.after_refs = session.GetEntries(options.after);
  if (options.name.empty() && !options.timeout_seconds && options.retry_on.empty() &&
      !options.retry_on_timeout) {
    return;
  }
  if (const auto error = ValidateName(options.name)) ThrowError(*error);
  auto encoded = std::make_unique<wire::CallOptions>();
  if (!options.name.empty()) encoded->set_name(options.name);
  if (options.timeout_seconds) {
    encoded->set_timeout_nanoseconds(ParseCallTimeout(*options.timeout_seconds).count());
  }
  for (const char* type : options.retry_on) encoded->add_retry_on(type);
  encoded->set_retry_on_timeout(options.retry_on_timeout);
  request.options = std::move(encoded);
}

}  // namespace tenure
