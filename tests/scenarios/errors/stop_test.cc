// Stop tokens, and the three events that set them: Cancel, a timeout and the owner's death.

#include <stdexcept>
#include <stop_token>
#include <thread>

#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

constexpr int kStopped = -1;

class StopRequest : public Scenario {
 protected:
  // No task is killed unless the test shortens this.
  void StartWithGracePeriod(const char* grace_period = "20s") {
    SetEnvironmentVariable("TENURE_CONFIG_STOP_GRACE_PERIOD", grace_period);
    SetEnvironmentVariable("TENURE_CONFIG_ABANDONED_WORKER_TIMEOUT", "25s");
    Start();
  }
};

// Records its process ID, and then kStopped once it is asked to stop.
int RunUntilStopped(const FileBarrier& events) {
  const std::stop_token token = GetStopToken();
  events.Record(getpid());
  if (WaitUntil([&] { return token.stop_requested(); })) events.Record(kStopped);
  return 1;
}

class Stoppable {
 public:
  int Run(const FileBarrier& events) { return RunUntilStopped(events); }
  int WaitAtBarrier(const FileBarrier& barrier) { return EchoAfter(barrier, 0); }
  bool IsStopRequested() { return GetStopToken().stop_requested(); }
  int GetPid() { return getpid(); }
  void SubmitTask(const FileBarrier& events) { child_ = Task<RunUntilStopped>().Remote(events); }
  void SubmitMethod(const ActorHandle<Stoppable>& actor, const FileBarrier& events) {
    child_ = actor.Task<&Stoppable::Run>().Remote(events);
  }

 private:
  ObjectRef<int> child_;
};

TEST_F(StopRequest, TokenIsNeverSetOutsideATask) {
  EXPECT_FALSE(GetStopToken().stop_possible());
  Start();
  EXPECT_FALSE(GetStopToken().stop_possible());
}

TEST_F(StopRequest, CancelStopsATaskAndDiscardsItsResult) {
  StartWithGracePeriod();
  const auto events = FileBarrier::Create();
  const auto task = Task<RunUntilStopped>().Name("scan").Remote(events);
  const int pid = events.AwaitRecord();
  Cancel(task);
  EXPECT_THAT(GetErrorMessage<TaskCancelledError>(task), HasSubstr("\"scan\""));
  EXPECT_THAT(events.ReadRecords(), ElementsAre(pid, kStopped));
  EXPECT_TRUE(IsAlive(pid));
  EXPECT_FALSE(RunTask<[] { return GetStopToken().stop_requested(); }>());
}

TEST_F(StopRequest, CancelAffectsOnlyItsOwnMethodCall) {
  StartWithGracePeriod();
  const auto actor = Actor<Stoppable>().MaxConcurrency(2).Remote();
  const auto first_events = FileBarrier::Create();
  const auto second_events = FileBarrier::Create();
  const auto first = actor.Task<&Stoppable::Run>().Remote(first_events);
  const auto second = actor.Task<&Stoppable::Run>().Remote(second_events);
  first_events.AwaitRecord();
  second_events.AwaitRecord();
  const auto queued = actor.Task<&Stoppable::Run>().Remote(second_events);
  Cancel(queued);
  EXPECT_THROW(Await(queued), TaskCancelledError);
  Cancel(first);
  EXPECT_THROW(Await(first), TaskCancelledError);
  EXPECT_FALSE(CallMethod<&Stoppable::IsStopRequested>(actor));
  EXPECT_THAT(second_events.ReadRecords(), SizeIs(1));
  Cancel(second, Force{});
  EXPECT_THROW(Await(second), TaskCancelledError);
}

int AwaitChildWithCallback(const FileBarrier& events) {
  const auto child = Task<RunUntilStopped>().Remote(events);
  std::stop_token token;
  std::jthread([&] { token = GetStopToken(); }).join();
  const std::stop_callback cancel_child(token, [&] { Cancel(child); });
  return Get(child);
}

TEST_F(StopRequest, CallbackMayCallTenure) {
  StartWithGracePeriod();
  const auto events = FileBarrier::Create();
  const auto parent = Task<AwaitChildWithCallback>().Remote(events);
  events.AwaitRecord();
  Cancel(parent);
  EXPECT_THROW(Await(parent), TaskCancelledError);
  EXPECT_EQ(events.AwaitRecord(1), kStopped);
}

int AwaitDescendant(const FileBarrier& events, int depth) {
  if (depth == 0) return RunUntilStopped(events);
  return Get(Task<AwaitDescendant>().Remote(events, depth - 1));
}

TEST_F(StopRequest, RecursiveCancelReachesEveryDescendant) {
  StartWithGracePeriod();
  const auto events = FileBarrier::Create();
  const auto root = Task<AwaitDescendant>().Remote(events, 2);
  events.AwaitRecord();
  Cancel(root, Recursive{});
  EXPECT_THAT(GetErrorMessage<Error>(root), HasSubstr("was cancelled"));
  EXPECT_EQ(events.AwaitRecord(1), kStopped);
}

TEST_F(StopRequest, CancelledTaskIsNotRetriedOnItsException) {
  constexpr auto kThrowWhenStopped = [](const FileBarrier& events) {
    RunUntilStopped(events);
    throw std::runtime_error("stopped");
  };
  StartWithGracePeriod();
  const auto events = FileBarrier::Create();
  const auto task = Task<kThrowWhenStopped>().RetryOn<std::exception>().Remote(events);
  events.AwaitRecord();
  Cancel(task);
  EXPECT_THROW(Await(task), TaskCancelledError);
  EXPECT_THAT(events.ReadRecords(), SizeIs(2));
}

TEST_F(StopRequest, OwnersDeathStopsItsTaskAndItsMethodCall) {
  StartWithGracePeriod();
  const auto owner = Actor<Stoppable>().Remote();
  const auto callee = Actor<Stoppable>().Remote();
  const auto task_events = FileBarrier::Create();
  const auto method_events = FileBarrier::Create();
  CallMethod<&Stoppable::SubmitTask>(owner, task_events);
  CallMethod<&Stoppable::SubmitMethod>(owner, callee, method_events);
  const int task_pid = task_events.AwaitRecord();
  const int callee_pid = method_events.AwaitRecord();
  Kill(owner);
  EXPECT_EQ(task_events.AwaitRecord(1), kStopped);
  EXPECT_EQ(method_events.AwaitRecord(1), kStopped);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(task_pid), false);
  EXPECT_EQ(CallMethod<&Stoppable::GetPid>(callee), callee_pid);
}

TEST_F(StopRequest, EndOfTheJobStopsARunningTask) {
  StartWithGracePeriod();
  const auto events = FileBarrier::Create();
  Task<RunUntilStopped>().Remote(events);
  events.AwaitRecord();
  ShutdownRuntime();
  EXPECT_EQ(events.AwaitRecord(1), kStopped);
}

TEST_F(StopRequest, TimeoutStopsATaskWithoutKillingOrRetryingIt) {
  StartWithGracePeriod();
  const auto events = FileBarrier::Create();
  const auto task = Task<RunUntilStopped>().Timeout(20ms).Name("slow").Remote(events);
  EXPECT_THAT(GetErrorMessage<TaskTimeoutError>(Task<Echo>().Remote(task)),
              AllOf(HasSubstr("\"slow\""), HasSubstr("20ms")));
  EXPECT_THAT(events.ReadRecords(), ElementsAre(Gt(0), kStopped));
  EXPECT_TRUE(IsAlive(events.AwaitRecord()));
}

TEST_F(StopRequest, TimeoutKillsATaskThatIgnoresItAndRetriesOnlyOnRequest) {
  StartWithGracePeriod("200ms");
  const auto runs = FileBarrier::Create();
  auto call = Task<EchoAfter>().Timeout(200ms).MaxRetries(1).RetryOn<std::exception>();
  EXPECT_THROW(Await(call.Remote(runs, 1)), TaskTimeoutError);
  EXPECT_THAT(runs.ReadRecords(), SizeIs(1));
  EXPECT_THROW(Await(call.RetryOn<TaskTimeoutError>().Remote(runs, 1)), TaskTimeoutError);
  EXPECT_THAT(runs.ReadRecords(), SizeIs(3));
  for (const pid_t pid : runs.ReadRecords()) EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
  EXPECT_EQ(Await(Task<Echo>().Cpus(2).Remote(1)), 1);
}

TEST_F(StopRequest, TimeoutOfAMethodSparesTheActorAndExcludesQueuedTime) {
  StartWithGracePeriod("1ms");
  const auto actor = Actor<Stoppable>().Remote();
  const auto barrier = FileBarrier::Create();
  const auto slow = actor.Task<&Stoppable::WaitAtBarrier>().Timeout(1500ms).Remote(barrier);
  const auto queued = actor.Task<&Stoppable::GetPid>().Timeout(1500ms).Remote();
  EXPECT_THROW(Await(slow), TaskTimeoutError);
  std::this_thread::sleep_for(kNegativeCheckDuration);
  barrier.Open();
  EXPECT_EQ(Await(queued), barrier.AwaitRecord());
  EXPECT_THROW(Await(slow), TaskTimeoutError);
}

TEST_F(StopRequest, UnreadTimeoutIsReported) {
  const StderrCapture capture;
  StartWithGracePeriod();
  const auto actor = Actor<Stoppable>().Remote();
  actor.Task<&Stoppable::Run>().Timeout(1ms).Remote(FileBarrier::Create());
  CallMethod<&Stoppable::GetPid>(actor);
  ShutdownRuntime();
  EXPECT_EQ(capture.CountOccurrences("longer than its Timeout"), 1);
}

}  // namespace
}  // namespace tenure::scenarios
