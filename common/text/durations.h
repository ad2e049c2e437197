#pragma once

#include <optional>
#include <string>

#include "common/util/clock.h"

namespace tenure {

// Parses "10", "0.5s", "2m", "5 minutes" or "1h 30m", ignoring case; a bare number is seconds.
// Returns nullopt if `text` is malformed or is outside [min_duration, max_duration].
std::optional<Duration> ParseDuration(const std::string& text, Duration min_duration,
                                      Duration max_duration);

}  // namespace tenure
