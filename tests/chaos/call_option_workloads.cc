#include "tests/chaos/call_option_workloads.h"

#include <tenure/tenure.h>

#include <chrono>
#include <stdexcept>
#include <stop_token>
#include <thread>
#include <vector>

#include "tests/chaos/workloads.h"

namespace tenure::chaos {
namespace {

class OrderChecker {
 public:
  int Append(int number) {
    CheckResult(number > last_number_, "an actor's retried calls ran out of order");
    last_number_ = number;
    return number;
  }

 private:
  int last_number_ = -1;
};

struct SeededError {
  std::uint64_t seed = 0;
};

void ThrowSeededError(std::uint64_t seed) { throw SeededError{seed}; }

// About half of its runs throw.
std::uint64_t EchoOrThrow(std::uint64_t seed) {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  if (std::chrono::floor<std::chrono::microseconds>(now).count() % 2 == 0) ThrowSeededError(seed);
  return seed;
}

void PollStopToken() {
  const std::stop_token token = GetStopToken();
  while (!token.stop_requested()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

template <class Expected, class T>
Expected GetExpectedError(const ObjectRef<T>& ref) {
  try {
    Get(ref, kRoundTimeout);
  } catch (const Expected& error) {
    return error;
  }
  throw std::logic_error("a call that had to fail returned a value");
}

}  // namespace

void RunMethodRetries(std::uint64_t seed) {
  const int call_count = 20 + static_cast<int>(seed % 200);
  const auto actor = Actor<OrderChecker>().MaxRestarts(kUnlimited).Remote();
  std::vector<ObjectRef<int>> calls;
  for (int number = 0; number < call_count; ++number) {
    calls.push_back(actor.Task<&OrderChecker::Append>().MaxRetries(kUnlimited).Remote(number));
  }
  for (int number = 0; number < call_count; ++number) {
    CheckResult(Get(calls[number], kRoundTimeout) == number, "a retried method has a wrong result");
  }
}

void RunCallOptions(std::uint64_t seed) {
  auto echo = Task<EchoOrThrow>().MaxRetries(kUnlimited).RetryOn<SeededError>().Name("echo");
  const auto retried = echo.Remote(seed);
  const auto failed = Task<ThrowSeededError>().MaxRetries(kUnlimited).After(retried).Remote(seed);
  auto poll = Task<PollStopToken>().MaxRetries(kUnlimited);
  const auto cancelled = poll.Remote();
  const auto timed_out = poll.Timeout(std::chrono::milliseconds(1 + (seed % 5))).Remote();
  CheckResult(Get(retried, kRoundTimeout) == seed, "a retried task has a wrong result");
  Cancel(cancelled);
  GetExpectedError<TaskCancelledError>(cancelled);
  GetExpectedError<TaskTimeoutError>(timed_out);
  const auto cause =
      GetExpectedError<TaskError>(echo.After(failed).Remote(seed + 1)).GetCause<SeededError>();
  CheckResult(cause && cause->seed == seed, "an error has a wrong cause");
}

}  // namespace tenure::chaos
