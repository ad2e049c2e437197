#pragma once

#include <tenure/detail/function_ref.h>

#include <cstddef>

#include "common/rpc/timers.h"

namespace tenure {

// Adaptive waiting before a thread sleeps: it spins, then yields the CPU, and skips either phase if
// recent waits show that it does not help. Not thread-safe.
class SpinPolicy {
 public:
  // With more waiters, sleeping lets them all send, and one wake-up then serves them all.
  static constexpr std::size_t kMaxSpinningWaiters = 3;

  // `waiter_count` is the number of waiting threads in the process, including this one.
  void BeginWait(Time now, std::size_t waiter_count = 1);
  // Continues the same wait after a message that did not satisfy it.
  void ResumeWait(Time now) { wait_start_ = now; }
  // Spins or yields once and updates `now`. Returns false, immediately, if the thread should sleep.
  bool SpinOnce(Time& now);
  // Records that the awaited event has arrived, whether or not the thread slept.
  void EndWait(Time now);

  // Spins until `done` returns true, for at most a few microseconds.
  static void SpinBriefly(detail::FunctionRef<bool()> done);
  // Spins until `until`, touching no shared memory.
  static void SpinUntil(Time& now, Time until);

 private:
  void YieldCpu(Time& now);

  Time wait_start_{};
  // The time left for yields that run no other thread, in this wait. Yielding for each of many slow
  // messages would take a core from their senders.
  Duration idle_yield_budget_{};
  bool cpu_is_shared_ = false;  // the last yield ran another thread, possibly the sender
  int long_wait_count_ = 0;     // consecutive
  Time yield_backoff_end_{};
  Duration yield_backoff_{};
};

}  // namespace tenure
