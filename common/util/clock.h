#pragma once

#include <chrono>

namespace tenure {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

// A deadline that never expires.
inline constexpr Time kNever = Time::max();

}  // namespace tenure
