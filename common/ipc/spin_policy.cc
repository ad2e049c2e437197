#include "common/ipc/spin_policy.h"

#include <sched.h>

#include <algorithm>

namespace tenure {
namespace {

using std::chrono_literals::operator""ns;
using std::chrono_literals::operator""us;
using std::chrono_literals::operator""ms;

constexpr Duration kSpinDuration = 4us;
constexpr Duration kYieldDuration = 50us;
// sched_yield returns sooner than this if no other thread is runnable.
constexpr Duration kUncontendedYieldThreshold = 1200ns;
// A longer yield ran a CPU-bound thread, which a sleeping thread would have preempted on wake-up.
constexpr Duration kSlowYieldThreshold = 500us;
constexpr Duration kMinYieldBackoff = 1ms;
constexpr Duration kMaxYieldBackoff = 128ms;
// A longer wait would have outlasted the yield phase, even allowing for wake-up latency.
constexpr Duration kLongWaitThreshold = 250us;
constexpr int kMaxConsecutiveLongWaits = 3;

void RelaxCpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void SpinPolicy::BeginWait(Time now, std::size_t waiter_count) {
  wait_start_ = now;
  idle_yield_budget_ = waiter_count <= kMaxSpinningWaiters ? kYieldDuration : Duration{};
}

bool SpinPolicy::SpinOnce(Time& now) {
  const Duration waited = now - wait_start_;
  if (waited < kSpinDuration && !cpu_is_shared_) {
    RelaxCpu();
    now = Clock::now();
    return true;
  }
  if (waited >= kYieldDuration || idle_yield_budget_ <= Duration{} ||
      long_wait_count_ == kMaxConsecutiveLongWaits || now < yield_backoff_end_) {
    return false;
  }
  YieldCpu(now);
  return true;
}

void SpinPolicy::YieldCpu(Time& now) {
  const Time before = Clock::now();
  sched_yield();
  now = Clock::now();
  cpu_is_shared_ = now - before > kUncontendedYieldThreshold;
  if (!cpu_is_shared_) idle_yield_budget_ -= now - before;
  if (now - before < kSlowYieldThreshold) return;
  const bool is_repeated = before - yield_backoff_end_ < yield_backoff_ + kMinYieldBackoff;
  yield_backoff_ = is_repeated ? std::min(4 * yield_backoff_, kMaxYieldBackoff) : kMinYieldBackoff;
  yield_backoff_end_ = now + yield_backoff_;
}

void SpinPolicy::EndWait(Time now) {
  long_wait_count_ = now - wait_start_ > kLongWaitThreshold
                         ? std::min(long_wait_count_ + 1, kMaxConsecutiveLongWaits)
                         : 0;
}

void SpinPolicy::SpinBriefly(detail::FunctionRef<bool()> done) {
  for (const Time until = Clock::now() + kSpinDuration; !done() && Clock::now() < until;)
    RelaxCpu();
}

void SpinPolicy::SpinUntil(Time& now, Time until) {
  for (; now < until; now = Clock::now()) RelaxCpu();
}

}  // namespace tenure
