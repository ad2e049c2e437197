#pragma once

#include <functional>
#include <map>
#include <optional>

#include "common/util/clock.h"

namespace tenure {

class Timer;

// The clock and timers of protocol classes. Time advances only when the event loop or the simulator
// sets it. Not thread-safe.
class TimerQueue {
 public:
  [[nodiscard]] Time Now() const { return now_; }
  // The deadline of the earliest armed timer, or kNever.
  [[nodiscard]] Time GetNextDeadline() const {
    return armed_.empty() ? kNever : armed_.begin()->first;
  }
  // Sets the time without firing any timer.
  void SetNow(Time now) { now_ = now; }
  // Sets the time, and fires the expired timers in the order of their deadlines.
  void Advance(Time now);

  // A raylet's time excludes its suspensions (see ActiveClock), and so lags the steady clock by
  // `lag`. Convert a reading of Clock::now() before comparing it with Now().
  void set_steady_clock_lag(Duration lag) { steady_clock_lag_ = lag; }
  [[nodiscard]] Time FromSteadyTime(Time time) const { return time - steady_clock_lag_; }

 private:
  friend class Timer;
  using TimerMap = std::multimap<Time, Timer*>;

  Time now_{};
  Duration steady_clock_lag_{};
  TimerMap armed_;
};

// A one-shot timer. Its callback may rearm or destroy it. `queue` must outlive it.
class Timer {
 public:
  Timer(TimerQueue& queue, std::function<void()> callback)
      : queue_(queue), callback_(std::move(callback)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { Disarm(); }

  // Arms the timer to fire after `delay`, unless it is already armed with an earlier deadline.
  void FireWithin(Duration delay);
  void Disarm();
  [[nodiscard]] bool armed() const { return queue_entry_.has_value(); }

 private:
  friend class TimerQueue;

  TimerQueue& queue_;
  std::function<void()> callback_;
  std::optional<TimerQueue::TimerMap::iterator> queue_entry_;
};

}  // namespace tenure
