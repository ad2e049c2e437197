// Actors whose methods are coroutines.

#include <unistd.h>

#include <algorithm>
#include <coroutine>
#include <fstream>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/scenario/scenario.h"
#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

using AsyncActor = OneNode;

// Another library's awaitable, which resumes on a thread of its own.
struct ResumeOnNewThread : std::suspend_always {
  void await_suspend(std::coroutine_handle<> coroutine) const {
    std::thread([coroutine] { coroutine.resume(); }).detach();
  }
};

class Service {
 public:
  Async<int> WaitForRelease(int value) {
    ++waiting_count_;
    max_waiting_count_ = std::max(max_waiting_count_, waiting_count_);
    co_await released_;
    --waiting_count_;
    co_return value;
  }
  void Release() { released_.Set(); }
  [[nodiscard]] int GetWaitingCount() const { return waiting_count_; }
  [[nodiscard]] int GetMaxWaitingCount() const { return max_waiting_count_; }

  Async<int> WaitForRef(const ObjectRef<int>& ref) {
    ++waiting_count_;
    max_waiting_count_ = std::max(max_waiting_count_, waiting_count_);
    const int value = co_await ref;
    --waiting_count_;
    co_return value;
  }
  Async<std::vector<int>> WaitForRefs(std::vector<ObjectRef<int>> refs) { co_return co_await refs; }

  Async<std::string> EchoText(const std::string& text) {
    co_await released_;
    co_return text;
  }

  Async<void> VisitEveryWait() {
    RecordThread();
    co_await Task<Echo>().Remote(1);
    RecordThread();
    co_await SleepFor(1ms);
    RecordThread();
    co_await ResumeOnNewThread();
    RecordThread();
  }
  int CountThreads() {
    RecordThread();
    return static_cast<int>(thread_ids_.size());
  }

  Async<int> ComputeFactorial(ActorHandle<Service> self, int number) {
    if (number == 0) co_return 1;
    const int rest = co_await self.Task<&Service::ComputeFactorial>().Remote(self, number - 1);
    co_return rest* number;
  }

  Async<int> ThrowAfterWait() {
    co_await SleepFor(0ms);
    throw std::runtime_error("thrown after a wait");
  }
  Async<std::string> CatchFromCallee(ActorHandle<Service> self) {
    try {
      co_await self.Task<&Service::ThrowAfterWait>().Remote();
    } catch (const TaskError& error) {
      co_return error.what();
    }
    co_return "";
  }

  Async<std::vector<Data>> MakeParts(int count) {
    co_await SleepFor(0ms);
    std::vector<Data> parts;
    for (int seed = 0; seed < count; ++seed) parts.push_back(MakeData(seed, kLarge));
    co_return parts;
  }

  Async<int> CleanUpWhenCancelled() {
    ++waiting_count_;
    try {
      co_await released_;
    } catch (const TaskCancelledError&) {
      --waiting_count_;
    }
    co_await SleepFor(0ms);  // a cancellation interrupts only one wait
    max_waiting_count_ = -1;
    co_return 0;
  }

  int GetPid() { return getpid(); }
  std::int64_t GetResidentBytes() {
    std::int64_t total_pages = 0;
    std::int64_t resident_pages = 0;
    std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
    return resident_pages * getpagesize();
  }

 private:
  void RecordThread() { thread_ids_.insert(std::this_thread::get_id()); }

  AsyncEvent released_;
  int waiting_count_ = 0;
  int max_waiting_count_ = 0;
  std::set<std::thread::id> thread_ids_;
};

TEST_F(AsyncActor, RunsAPlainMethodWhileCallsAreSuspended) {
  const auto service = Actor<Service>().Remote();
  const auto first = service.Task<&Service::WaitForRelease>().Remote(1);
  const auto second = service.Task<&Service::WaitForRelease>().Remote(2);
  EXPECT_EQ(CallMethod<&Service::GetWaitingCount>(service), 2);
  static_cast<void>(service.Task<&Service::Release>().Remote());
  EXPECT_EQ(CallMethod<&Service::GetWaitingCount>(service), 0);
  EXPECT_THAT(Await(std::vector{first, second}), ElementsAre(1, 2));
}

TEST_F(AsyncActor, ResumesOnItsOneThreadAfterEveryKindOfWait) {
  const auto service = Actor<Service>().MaxConcurrency(8).Remote();
  std::vector<ObjectRef<void>> calls;
  for (int i = 0; i < 20; ++i) calls.push_back(service.Task<&Service::VisitEveryWait>().Remote());
  Await(calls);
  EXPECT_EQ(CallMethod<&Service::CountThreads>(service), 1);
}

int CountOverlappingCalls(const ActorHandle<Service>& service, int call_count) {
  BlockedCall blocked_call;
  std::vector<ObjectRef<int>> calls;
  for (int i = 0; i < call_count; ++i) {
    calls.push_back(service.Task<&Service::WaitForRef>().Remote(blocked_call.ref()));
  }
  std::this_thread::sleep_for(kNegativeCheckDuration);
  blocked_call.Unblock();
  EXPECT_THAT(Await(calls), Each(0));
  return CallMethod<&Service::GetMaxWaitingCount>(service);
}

TEST_F(AsyncActor, HasAtMostMaxConcurrencyCallsInProgress) {
  EXPECT_LE(CountOverlappingCalls(Actor<Service>().MaxConcurrency(3).Remote(), 50), 3);
  EXPECT_LE(CountOverlappingCalls(Actor<Service>().Remote(), 1500), 1000);
  EXPECT_THAT(GetThrownMessage<UsageError>([] { Actor<Service>().MaxConcurrency(0).Remote(); }),
              HasSubstr("expected 1 to 10000000"));
}

TEST_F(AsyncActor, HasAThousandCallsInProgressByDefault) {
  const auto service = Actor<Service>().Remote();
  std::vector<ObjectRef<int>> calls;
  for (int i = 0; i < 999; ++i) calls.push_back(service.Task<&Service::WaitForRelease>().Remote(7));
  EXPECT_EQ(CallMethod<&Service::GetWaitingCount>(service), 999);
  CallMethod<&Service::Release>(service);
  EXPECT_THAT(Await(calls), Each(7));
}

TEST_F(AsyncActor, HoldsManySuspendedCallsOfOneCallerInUnder2KiBEach) {
  constexpr int kCallCount = 20'000;
  const auto service = Actor<Service>().MaxConcurrency(kCallCount + 1).Remote();
  const std::int64_t initial_bytes = CallMethod<&Service::GetResidentBytes>(service);
  std::vector<ObjectRef<int>> calls;
  for (int i = 0; i < kCallCount; ++i) {
    calls.push_back(service.Task<&Service::WaitForRelease>().Remote(1));
  }
  EXPECT_EQ(CallMethod<&Service::GetWaitingCount>(service), kCallCount);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  EXPECT_LT((CallMethod<&Service::GetResidentBytes>(service) - initial_bytes) / kCallCount, 2048);
#endif
  EXPECT_GT(initial_bytes, 0);
  CallMethod<&Service::Release>(service);
  EXPECT_THAT(Await(calls), Each(1));
}

TEST_F(AsyncActor, KeepsReferenceParametersValidAcrossSuspensions) {
  const auto service = Actor<Service>().Remote();
  const std::string inline_text(100, 'a');
  const std::string stored_text(kLarge, 'b');
  const auto first = service.Task<&Service::EchoText>().Remote(inline_text);
  const auto second = service.Task<&Service::EchoText>().Remote(stored_text);
  CallMethod<&Service::Release>(service);
  EXPECT_EQ(Await(first), inline_text);
  EXPECT_EQ(Await(second), stored_text);
}

TEST_F(AsyncActor, CallsItself) {
  const auto service = Actor<Service>().Remote();
  EXPECT_EQ(CallMethod<&Service::ComputeFactorial>(service, service, 10), 3'628'800);
}

TEST_F(AsyncActor, PropagatesAnExceptionFromAfterASuspension) {
  const auto service = Actor<Service>().Remote();
  EXPECT_THAT(CallMethod<&Service::CatchFromCallee>(service, service),
              HasSubstr("thrown after a wait"));
}

TEST_F(AsyncActor, AwaitsAVectorUntilAllAreReadyOrOneFails) {
  const auto service = Actor<Service>().Remote();
  const std::vector refs{Task<Echo>().Remote(1), Put(2), Task<Echo>().Remote(3)};
  EXPECT_THAT(CallMethod<&Service::WaitForRefs>(service, refs), ElementsAre(1, 2, 3));
  EXPECT_THAT(CallMethod<&Service::WaitForRefs>(service, std::vector<ObjectRef<int>>()), IsEmpty());

  BlockedCall blocked_call;
  const std::vector failing{blocked_call.ref(), service.Task<&Service::ThrowAfterWait>().Remote()};
  EXPECT_THROW(CallMethod<&Service::WaitForRefs>(service, failing), TaskError);
  blocked_call.Unblock();
}

TEST_F(AsyncActor, SplitsItsResultWithReturns) {
  const auto service = Actor<Service>().Remote();
  const std::vector<DataRef> parts = service.Task<&Service::MakeParts>().Returns(3).Remote(3);
  EXPECT_THAT(ReadSeeds(parts), ElementsAre(0, 1, 2));
  EXPECT_THROW(Await(service.Task<&Service::MakeParts>().Returns(2).Remote(3)), TaskError);
}

TEST_F(AsyncActor, CancelInterruptsOneWaitOfOneCall) {
  const auto service = Actor<Service>().Remote();
  const auto cancelled = service.Task<&Service::WaitForRelease>().Remote(1);
  const auto survivor = service.Task<&Service::WaitForRelease>().Remote(2);
  const auto recovering = service.Task<&Service::CleanUpWhenCancelled>().Remote();
  EXPECT_EQ(CallMethod<&Service::GetWaitingCount>(service), 3);
  Cancel(cancelled);
  Cancel(recovering);
  EXPECT_THROW(Await(cancelled), TaskCancelledError);
  EXPECT_THAT_WITHIN_TIMEOUT(CallMethod<&Service::GetMaxWaitingCount>(service), -1);
  CallMethod<&Service::Release>(service);
  EXPECT_EQ(Await(survivor), 2);
}

TEST_F(AsyncActor, FailsItsSuspendedCallsWhenItDiesAndIsAsyncAfterARestart) {
  const auto service = Actor<Service>().MaxRestarts(1).Remote();
  const auto lost = service.Task<&Service::WaitForRelease>().Remote(1);
  KillProcess(CallMethod<&Service::GetPid>(service));
  EXPECT_THROW(Await(lost), ActorDiedError);
  const auto suspended = service.Task<&Service::WaitForRelease>().Remote(2);
  CallMethod<&Service::Release>(service);
  EXPECT_EQ(Await(suspended), 2);
}

TEST_F(AsyncActor, OutlivesItsHandlesUntilItsSuspendedCallsFinish) {
  BlockedCall blocked_call;
  auto service = Actor<Service>().Remote();
  const auto call = service.Task<&Service::WaitForRef>().Remote(blocked_call.ref());
  const int pid = CallMethod<&Service::GetPid>(service);
  service.Reset();
  blocked_call.Unblock();
  EXPECT_EQ(Await(call), 0);
  EXPECT_TRUE(WaitUntil([&] { return !IsAlive(pid); }));
}

using AsyncDeadlock = Scenario;

TEST_F(AsyncDeadlock, IsReportedWhenAnActorAwaitsItselfAtItsLimit) {
  SetEnvironmentVariable("TENURE_CONFIG_DEADLOCK_WARNING_DELAY", "400ms");
  const StderrCapture capture;
  Start();
  const auto service = Actor<Service>().MaxConcurrency(2).Remote();
  const auto call = service.Task<&Service::ComputeFactorial>().Remote(service, 5);
  std::jthread killer([&] {
    EXPECT_THAT_WITHIN_TIMEOUT(capture.ReadText(), HasSubstr("waits in co_await"));
    Kill(service);
  });
  EXPECT_THROW(Get(call), ActorDiedError);
}

}  // namespace
}  // namespace tenure::scenarios
