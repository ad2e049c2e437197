#pragma once

#include <algorithm>
#include <cstdint>

#include "common/util/clock.h"

namespace tenure {

// Exponential backoff. It has no jitter and reads no clock, so simulations are deterministic.
class Backoff {
 public:
  // If `max_delay` is less than `min_delay`, every delay is `max_delay`.
  Backoff(Duration min_delay, Duration max_delay)
      : min_delay_(std::min(min_delay, max_delay)), max_delay_(max_delay) {}

  // Records a failure and returns the delay before the next attempt: `min_delay` after the first
  // failure, then twice the previous delay, up to `max_delay`.
  Duration NextDelay() {
    if (failure_count_ == 0) {
      delay_ = min_delay_;
    } else {
      delay_ = delay_ > max_delay_ / 2 ? max_delay_ : 2 * delay_;
    }
    ++failure_count_;
    return delay_;
  }
  // Records a success, so the next delay is `min_delay` again.
  void Reset() { failure_count_ = 0; }

  // The number of failures since construction or Reset.
  [[nodiscard]] std::uint64_t failure_count() const { return failure_count_; }

 private:
  Duration min_delay_;
  Duration max_delay_;
  Duration delay_{};
  std::uint64_t failure_count_ = 0;
};

}  // namespace tenure
