#pragma once

// Timeouts that exclude the time for which this process was suspended, by SIGSTOP, a cgroup freezer
// or a paused virtual machine. When a whole cluster is suspended, the steady clock keeps running,
// so every ordinary timeout would expire at once on resumption and blame a healthy peer.

#include <algorithm>
#include <chrono>

#include "common/util/clock.h"

namespace tenure {

// The longest uninterrupted sleep, and so the most that one suspension counts toward a timeout.
inline constexpr Duration kMaxActiveSleep = std::chrono::seconds(1);

// The time of an event loop, less its suspensions. A suspension is detected as a wake-up that is
// later than planned. With no deadline pending, the loop may sleep for any time. Not thread-safe.
class ActiveClock {
 public:
  // Converts the steady clock's current time. Successive arguments must not decrease.
  Time Update(Time steady_now) {
    const Duration delay = steady_now - std::max(wakeup_, steady_now_);
    if (delay > kMaxWakeupDelay) suspended_ += delay - kMaxWakeupDelay;
    steady_now_ = steady_now;
    return steady_now - suspended_;
  }

  // Returns the steady time by which the loop must call Update again, given its next `deadline` on
  // this clock. Returns kNever if `deadline` is kNever.
  Time PlanWakeup(Time deadline) {
    wakeup_ = deadline == kNever ? kNever
                                 : std::min(deadline + suspended_, steady_now_ + kMaxActiveSleep);
    return wakeup_;
  }

  // The total that Update has excluded.
  [[nodiscard]] Duration suspended() const { return suspended_; }

 private:
  // Ordinary scheduling latency, which is not a suspension.
  static constexpr Duration kMaxWakeupDelay = std::chrono::milliseconds(100);

  Time steady_now_{};
  Time wakeup_ = kNever;
  Duration suspended_{};
};

// Calls `wait_until(steady_deadline)` until it returns true, or until this process has been active
// for `timeout`. Calls it at least once, and returns its last result. It may return early.
template <class WaitUntil>
bool WaitWithActiveTimeout(Duration timeout, WaitUntil wait_until) {
  ActiveClock clock;
  const Time deadline = clock.Update(Clock::now()) + timeout;
  while (!wait_until(clock.PlanWakeup(deadline))) {
    if (clock.Update(Clock::now()) >= deadline) return false;
  }
  return true;
}

// Returns the timeout argument of poll(2) for `deadline`, which must be within 24 days.
inline int ToPollTimeout(Time deadline) {
  const auto remaining = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::max(remaining, std::chrono::milliseconds::zero()).count());
}

}  // namespace tenure
