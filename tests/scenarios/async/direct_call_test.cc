// Async functions that are called directly, and not through Remote.

#include <coroutine>
#include <exception>
#include <future>
#include <memory>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

Async<int> AddOne(int value) { co_return value + 1; }

Async<int> CountInLoop(int count) {
  int total = 0;
  for (int i = 0; i < count; ++i) total = co_await AddOne(total);
  co_return total;
}

Async<int> CountRecursively(int depth) {
  if (depth == 0) co_return 0;
  co_return 1 + co_await CountRecursively(depth - 1);
}

TEST(DirectCall, UsesConstantStackForLongLoopsAndDeepRecursion) {
  EXPECT_EQ(Get(CountInLoop(1'000'000)), 1'000'000);
  EXPECT_EQ(Get(CountRecursively(300'000)), 300'000);
}

Async<std::unique_ptr<int>> WaitThenBox(const AsyncEvent& event, int value) {
  co_await SleepFor(1ms);
  co_await event;
  if (value < 0) throw std::invalid_argument("negative");
  co_return std::make_unique<int>(value);
}

TEST(DirectCall, WaitsAndThrowsWithNoRuntime) {
  AsyncEvent event;
  const std::jthread setter([&event] { event.Set(); });
  EXPECT_EQ(*Get(WaitThenBox(event, 3)), 3);
  EXPECT_THROW(Get(WaitThenBox(event, -1)), std::invalid_argument);
  EXPECT_TRUE(event.IsSet());
  event.Reset();
  EXPECT_FALSE(event.IsSet());
}

TEST(DirectCall, RejectsAnAsyncThatWasAlreadyAwaited) {
  const auto await_twice = []() -> Async<int> {
    Async<int> call = AddOne(1);
    co_await call;
    co_return co_await call;
  };
  EXPECT_THROW(Get(await_twice()), UsageError);
}

struct DecliningAwaiter : std::suspend_always {
  [[nodiscard]] bool await_suspend(std::coroutine_handle<> /*coroutine*/) const { return false; }
};

struct TransferringAwaiter : std::suspend_always {
  [[nodiscard]] std::coroutine_handle<> await_suspend(std::coroutine_handle<> coroutine) const {
    return coroutine;
  }
};

struct ThrowingAwaiter : std::suspend_always {
  void await_suspend(std::coroutine_handle<> /*coroutine*/) const {
    throw std::runtime_error("cannot suspend");
  }
};

TEST(DirectCall, SupportsEveryFormOfAwaitSuspend) {
  const auto await_each = []() -> Async<bool> {
    co_await DecliningAwaiter();
    co_await TransferringAwaiter();
    bool has_thrown = false;
    try {
      co_await ThrowingAwaiter();
    } catch (const std::runtime_error&) {
      has_thrown = true;
    }
    co_await SleepFor(0ms);
    co_return has_thrown;
  };
  EXPECT_TRUE(Get(await_each()));
}

// A user's own coroutine type, which starts at once and is never awaited.
struct DetachedCoroutine {
  struct Promise {
    [[nodiscard]] DetachedCoroutine get_return_object() const { return {}; }
    [[nodiscard]] std::suspend_never initial_suspend() const { return {}; }
    [[nodiscard]] std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const {}
    [[noreturn]] void unhandled_exception() const { std::terminate(); }
  };
  using promise_type = Promise;
};

Async<int> SumTwoTasks() {
  const std::vector refs{Task<Echo>().Remote(1), Task<Echo>().Remote(2)};
  const std::vector<int> values = co_await refs;
  co_return values[0] + values[1];
}

DetachedCoroutine ForwardSum(const AsyncEvent& start, std::promise<int> result) {
  co_await start;
  const int sum = co_await SumTwoTasks();
  result.set_value(sum);
}

using DirectCallInCluster = OneNode;

TEST_F(DirectCallInCluster, AwaitsRefsInTheDriver) { EXPECT_EQ(Get(SumTwoTasks()), 3); }

TEST_F(DirectCallInCluster, IsAwaitedByAnotherCoroutineType) {
  AsyncEvent start;
  std::promise<int> promise;
  std::future<int> result = promise.get_future();
  ForwardSum(start, std::move(promise));
  start.Set();
  EXPECT_EQ(result.get(), 3);
}

}  // namespace
}  // namespace tenure::scenarios
