// Async calls together with stop tokens, timeouts, retries, the runtime context and StopActor.

#include <unistd.h>

#include <stdexcept>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

class Poller {
 public:
  explicit Poller(FileBarrier events) : events_(std::move(events)) {}
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;
  ~Poller() { events_.Record(-1); }

  Async<void> PollUntilStopped(int id) {
    co_await SleepFor(0ms);
    const std::stop_token token = GetStopToken();
    ++polling_count_;
    while (!token.stop_requested()) co_await SleepFor(1ms);
    --polling_count_;
    events_.Record(id);
  }
  [[nodiscard]] int GetPollingCount() const { return polling_count_; }

  Async<ObjectId> GetTaskIdAfter(const ObjectRef<int>& ref) {
    co_await ref;
    co_return GetRuntimeContext().task_id;
  }
  Async<void> SleepForAnHour() { co_await SleepFor(1h); }

 private:
  FileBarrier events_;
  int polling_count_ = 0;
};

using AsyncOptions = OneNode;

TEST_F(AsyncOptions, EachCallHasItsOwnStopToken) {
  const auto events = FileBarrier::Create();
  const auto poller = Actor<Poller>().Remote(events);
  const auto first = poller.Task<&Poller::PollUntilStopped>().Remote(1);
  const auto second = poller.Task<&Poller::PollUntilStopped>().Remote(2);
  EXPECT_THAT_WITHIN_TIMEOUT(CallMethod<&Poller::GetPollingCount>(poller), 2);
  Cancel(second);
  EXPECT_THROW(Await(second), TaskCancelledError);
  EXPECT_EQ(CallMethod<&Poller::GetPollingCount>(poller), 1);
  Cancel(first);
  EXPECT_THROW(Await(first), TaskCancelledError);
  EXPECT_THAT(events.ReadRecords(), ElementsAre(2, 1));
}

TEST_F(AsyncOptions, EachCallHasItsOwnRuntimeContext) {
  const auto poller = Actor<Poller>().Remote(FileBarrier::Create());
  BlockedCall blocked_call;
  const auto first = poller.Task<&Poller::GetTaskIdAfter>().Remote(blocked_call.ref());
  const auto second = poller.Task<&Poller::GetTaskIdAfter>().Remote(blocked_call.ref());
  CallMethod<&Poller::GetPollingCount>(poller);
  blocked_call.Unblock();
  EXPECT_EQ(Await(first), first.Id());
  EXPECT_EQ(Await(second), second.Id());
}

Async<void> RecordPidAndSleep(const FileBarrier& attempts) {
  attempts.Record(getpid());
  co_await SleepFor(1h);
}

TEST_F(AsyncOptions, ATimeoutInterruptsASuspendedCallAndSparesItsProcess) {
  const auto poller = Actor<Poller>().MaxConcurrency(1).Remote(FileBarrier::Create());
  EXPECT_THROW(Await(poller.Task<&Poller::SleepForAnHour>().Timeout(20ms).Remote()),
               TaskTimeoutError);
  EXPECT_EQ(CallMethod<&Poller::GetPollingCount>(poller), 0);

  const auto attempts = FileBarrier::Create();
  EXPECT_THROW(Await(Task<RecordPidAndSleep>().Timeout(20ms).Remote(attempts)), TaskTimeoutError);
  EXPECT_TRUE(IsAlive(attempts.AwaitRecord()));
}

Async<int> ThrowUntilThirdAttempt() {
  co_await SleepFor(0ms);
  const int attempt_number = GetRuntimeContext().attempt_number;
  if (attempt_number < 2) throw std::domain_error("an early attempt");
  co_return attempt_number;
}

TEST_F(AsyncOptions, RetryOnMatchesAnExceptionFromAfterASuspension) {
  EXPECT_EQ(Await(Task<ThrowUntilThirdAttempt>().RetryOn<std::domain_error>().Remote()), 2);
}

TEST_F(AsyncOptions, StopActorFinishesSuspendedCallsBeforeTheDestructor) {
  const auto events = FileBarrier::Create();
  const auto poller = Actor<Poller>().Remote(events);
  BlockedCall blocked_call;
  const auto call = poller.Task<&Poller::GetTaskIdAfter>().Remote(blocked_call.ref());
  CallMethod<&Poller::GetPollingCount>(poller);
  const std::jthread unblocker([&] {
    std::this_thread::sleep_for(kNegativeCheckDuration);
    EXPECT_THAT(events.ReadRecords(), IsEmpty());
    blocked_call.Unblock();
  });
  StopActor(poller, kTestTimeout);
  EXPECT_EQ(Await(call), call.Id());
  EXPECT_EQ(events.AwaitRecord(), -1);
}

Async<int> RecordPidAndAwait(const FileBarrier& attempts, const ObjectRef<int>& ref) {
  attempts.Record(getpid());
  co_return co_await ref;
}

NodeId GetOtherNode() {
  const std::vector<NodeInfo> nodes = GetNodes();
  return nodes.at(nodes.at(0).id == CurrentNode() ? 1 : 0).id;
}

using AsyncDrain = Cluster;

TEST_F(AsyncDrain, WaitsForASuspendedTask) {
  BlockedCall blocked_call;
  const Node node = AddNode("drained");
  EXPECT_THAT_WITHIN_TIMEOUT(GetNodes().size(), 2U);
  const auto attempts = FileBarrier::Create();
  const auto call = Task<RecordPidAndAwait>()
                        .OnNode(GetOtherNode())
                        .MaxRetries(0)
                        .Remote(attempts, blocked_call.ref());
  attempts.AwaitRecord();
  const ChildProcess drain({GetProgramPath("tenure"), "drain", node.id});
  EXPECT_THAT_WITHIN_TIMEOUT(drain.ReadStdout() + drain.ReadStderr(),
                             HasSubstr("Waiting for 1 task"));
  blocked_call.Unblock();
  EXPECT_EQ(Await(call), 0);
  EXPECT_EQ(drain.Wait().status, 0);
}

}  // namespace
}  // namespace tenure::scenarios
