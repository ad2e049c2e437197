#pragma once

#include <tenure/detail/call_options.h>

#include "core_worker/runtime/session.h"

namespace tenure {

// Sets `request.options` and `request.after_refs`, which is valid while `options` is. Throws
// UsageError for an invalid option.
void ApplyCallOptions(Session& session, const detail::CallOptions& options,
                      TaskRequest& request) TENURE_REQUIRES_SESSION_LOCK;

}  // namespace tenure
