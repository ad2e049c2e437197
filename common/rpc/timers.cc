#include "common/rpc/timers.h"

namespace tenure {

void TimerQueue::Advance(Time now) {
  now_ = now;
  while (GetNextDeadline() <= now) {
    Timer* timer = armed_.begin()->second;
    timer->Disarm();
    const std::function<void()> callback = timer->callback_;  // it may destroy its timer
    callback();
  }
}

void Timer::FireWithin(Duration delay) {
  const Time deadline = queue_.Now() + delay;
  if (queue_entry_ && (*queue_entry_)->first <= deadline) return;
  Disarm();
  queue_entry_ = queue_.armed_.emplace(deadline, this);
}

void Timer::Disarm() {
  if (queue_entry_) queue_.armed_.erase(*queue_entry_);
  queue_entry_.reset();
}

}  // namespace tenure
