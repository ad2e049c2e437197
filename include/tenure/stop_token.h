#pragma once

#include <tenure/detail/export.h>

#include <stop_token>

namespace tenure {

// In a task or a method: returns the token that Cancel, the call's Timeout and its owner's death
// set. A call that has obtained its token may return early, so its result is discarded if a stop is
// requested. The token may be passed to any thread. Its std::stop_callbacks run one at a time on a
// thread of the library, and may call Tenure.
//
// Anywhere else, even with no Runtime, it returns a token that is never set.
[[nodiscard]] TENURE_API std::stop_token GetStopToken();

}  // namespace tenure
