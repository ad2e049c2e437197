// Threads that wait: fail-fast Get, the blocked state of a task, and threads that cannot start.

#include <pthread.h>

#include <atomic>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

using GetOfSeveralRefs = OneNode;
using BlockedState = Scenario;
using ThreadStartFailure = OneNode;

int ThrowAfter(const FileBarrier& barrier) {
  barrier.ArriveAndWait();
  throw std::runtime_error("the second rank failed");
}

TEST_F(GetOfSeveralRefs, ThrowsAnExistingErrorWhileAnEarlierRefIsPending) {
  BlockedCall blocked_call;
  const auto barrier = FileBarrier::Create();
  barrier.Open();
  const auto failed = WaitForReady(Task<ThrowAfter>().Remote(barrier));
  EXPECT_THAT(GetThrownMessage<TaskError>([&] { Await(std::vector{blocked_call.ref(), failed}); }),
              AllOf(HasSubstr("the second rank failed"), HasSubstr(failed.Id().Hex())));
  blocked_call.Unblock();
}

int GetAllRefs(const std::vector<ObjectRef<int>>& refs, const FileBarrier& started) {
  started.Record(0);
  return Await(refs).front();
}

TEST_F(GetOfSeveralRefs, ThrowsAnErrorThatArrivesDuringABorrowersWait) {
  BlockedCall blocked_call;
  const auto barrier = FileBarrier::Create();
  const auto started = FileBarrier::Create();
  const auto failing = Task<ThrowAfter>().Remote(barrier);
  const auto reader =
      Task<GetAllRefs>().Remote(std::vector{blocked_call.ref(), Put(1), failing}, started);
  started.AwaitRecord();
  std::this_thread::sleep_for(kNegativeCheckDuration);
  barrier.Open();
  EXPECT_THAT(GetErrorMessage<TaskError>(reader), HasSubstr("the second rank failed"));
  blocked_call.Unblock();
}

// Returns while a thread of its own is asleep in Get.
int LeaveThreadInGet(const ObjectRef<int>& pending) {
  std::thread([pending] { Get(pending); }).detach();
  std::this_thread::sleep_for(kNegativeCheckDuration);
  return getpid();
}

int GetPidAfterChild() {
  RunTask<Echo>(1);
  return getpid();
}

TEST_F(BlockedState, AThreadLeftInGetDoesNotKeepTheNextTaskFromReleasingItsCpu) {
  SetEnvironmentVariable("TENURE_CONFIG_LEASE_IDLE_TIMEOUT", "1ms");
  SetEnvironmentVariable("TENURE_CONFIG_IDLE_WORKER_TIMEOUT", "60s");
  Start({.num_cpus = 1});
  BlockedCall blocked_call;
  const int worker_pid = RunTask<LeaveThreadInGet>(blocked_call.ref());
  std::this_thread::sleep_for(kNegativeCheckDuration);  // so that the next task has a new lease
  EXPECT_EQ(RunTask<GetPidAfterChild>(), worker_pid);
  blocked_call.Unblock();
}

TEST_F(BlockedState, AThreadThatATaskStartsReleasesTheTasksCpu) {
  Start({.num_cpus = 1});
  constexpr auto kGetOnAnotherThread = [] {
    int result = 0;
    std::thread([&] { result = RunTask<Echo>(7); }).join();
    return result;
  };
  EXPECT_EQ(RunTask<kGetOnAnotherThread>(), 7);
}

// While it exists, pthread_create fails, because the default stack exceeds the address space.
class ScopedThreadStartFailure {
 public:
  ScopedThreadStartFailure() {
    pthread_getattr_default_np(&saved_attributes_);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, std::size_t{1} << 60);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
  }
  ScopedThreadStartFailure(const ScopedThreadStartFailure&) = delete;
  ScopedThreadStartFailure& operator=(const ScopedThreadStartFailure&) = delete;
  ~ScopedThreadStartFailure() {
    pthread_setattr_default_np(&saved_attributes_);
    pthread_attr_destroy(&saved_attributes_);
  }

 private:
  pthread_attr_t saved_attributes_{};
};

class ThreadLimitedActor {
 public:
  int AllowThreadsAfter(const FileBarrier& allow, const FileBarrier& finish) {
    allow.ArriveAndWait();
    failure_.reset();
    return EchoAfter(finish, 1);
  }
  int Return(int value) { return value; }

 private:
  std::optional<ScopedThreadStartFailure> failure_{std::in_place};
};

TEST_F(ThreadStartFailure, AConcurrentActorSurvivesAndStartsTheThreadLater) {
  const auto allow = FileBarrier::Create();
  const auto finish = FileBarrier::Create();
  const auto actor = Actor<ThreadLimitedActor>().MaxConcurrency(2).Remote();
  const auto first = actor.Task<&ThreadLimitedActor::AllowThreadsAfter>().Remote(allow, finish);
  const auto second = actor.Task<&ThreadLimitedActor::Return>().Remote(2);
  allow.AwaitRecord();
  std::this_thread::sleep_for(kNegativeCheckDuration);
  EXPECT_FALSE(IsReady(second));
  allow.Open();
  EXPECT_EQ(Await(second), 2);
  finish.Open();
  EXPECT_EQ(Await(first), 1);
}

TEST_F(ThreadStartFailure, ACallbackRunsOnceItsThreadCanStart) {
  const auto was_called = std::make_shared<std::atomic<bool>>(false);
  {
    const ScopedThreadStartFailure failure;
    OnReady(Put(1), [was_called] { *was_called = true; });
    std::this_thread::sleep_for(kNegativeCheckDuration);
    EXPECT_FALSE(*was_called);
  }
  EXPECT_THAT_WITHIN_TIMEOUT(was_called->load(), true);
}

}  // namespace
}  // namespace tenure::scenarios
