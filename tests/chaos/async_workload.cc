#include "tests/chaos/async_workload.h"

#include <tenure/tenure.h>

#include <chrono>
#include <thread>
#include <vector>

#include "tests/chaos/workloads.h"

namespace tenure::chaos {
namespace {

// Returns 2^depth * seed.
Async<std::uint64_t> SumLeaves(std::uint64_t seed, int depth) {
  if (depth == 0) {
    co_await SleepFor(std::chrono::microseconds(seed % 2000));
    co_return seed;
  }
  const auto subtree = Task<SumLeaves>().MaxRetries(kUnlimited);
  const std::vector children{subtree.Remote(seed, depth - 1), subtree.Remote(seed, depth - 1)};
  const std::vector<std::uint64_t> sums = co_await children;
  co_return sums[0] + sums[1];
}

Async<void> SleepForAnHour() { co_await SleepFor(std::chrono::hours(1)); }

std::uint64_t IncrementNumber(std::uint64_t number) { return number + 1; }

class AsyncRelay {
 public:
  // Returns number + hop_count + 1.
  Async<std::uint64_t> Relay(ActorHandle<AsyncRelay> self, std::uint64_t number, int hop_count) {
    const std::uint64_t next =
        co_await Task<IncrementNumber>().MaxRetries(kUnlimited).Remote(number);
    CheckResult(std::this_thread::get_id() == thread_id_, "an async call changed its thread");
    if (hop_count == 0) co_return next;
    co_return co_await self.Task<&AsyncRelay::Relay>().Remote(self, next, hop_count - 1);
  }

 private:
  const std::thread::id thread_id_ = std::this_thread::get_id();
};

}  // namespace

void RunAsyncTasks(std::uint64_t seed) {
  constexpr int kDepth = 4;
  const auto sleeper = Task<SleepForAnHour>().MaxRetries(kUnlimited).Remote();
  const auto sum = Task<SumLeaves>().MaxRetries(kUnlimited).Remote(seed, kDepth);
  Wait({sum}, 1, std::chrono::microseconds(seed % 5000));
  Cancel(sleeper, Force{});
  CheckResult(Get(sum, kRoundTimeout) == seed << kDepth, "async tasks returned a wrong sum");
  bool was_cancelled = false;
  try {
    Get(sleeper, kRoundTimeout);
  } catch (const TaskCancelledError&) {
    was_cancelled = true;
  }
  CheckResult(was_cancelled, "a cancelled async task returned");
}

void RunAsyncActor(std::uint64_t seed) {
  constexpr int kCallCount = 20;
  constexpr int kHopCount = 2;
  const auto relay = Actor<AsyncRelay>().MaxRestarts(kUnlimited).Remote();
  std::vector<ObjectRef<std::uint64_t>> calls;
  for (int i = 0; i < kCallCount; ++i) {
    calls.push_back(
        relay.Task<&AsyncRelay::Relay>().MaxRetries(kUnlimited).Remote(relay, seed + i, kHopCount));
  }
  for (int i = 0; i < kCallCount; ++i) {
    CheckResult(Get(calls[i], kRoundTimeout) == seed + i + kHopCount + 1,
                "an async call returned a wrong number");
  }
}

}  // namespace tenure::chaos
