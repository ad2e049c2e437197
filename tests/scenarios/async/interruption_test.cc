// Suspended calls that time out or lose their caller.

#include <unistd.h>

#include <chrono>
#include <coroutine>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

using AsyncInterruption = OneNode;

class LongPollServer {
 public:
  // Records the process ID, and then 0 once the wait is interrupted.
  Async<void> Poll(const FileBarrier& events) {
    events.Record(getpid());
    try {
      co_await never_set_;
    } catch (const TaskCancelledError&) {
      events.Record(0);
    }
  }

 private:
  AsyncEvent never_set_;
};

class LongPollClient {
 public:
  int SubmitPoll(const ActorHandle<LongPollServer>& server, const FileBarrier& events,
                 int timeout_seconds) {
    auto method = server.Task<&LongPollServer::Poll>();
    call_ = method.Timeout(std::chrono::seconds(timeout_seconds)).Remote(events);
    return getpid();
  }

 private:
  ObjectRef<void> call_;
};

// Returns the server's process ID.
int SubmitPollAndKillCaller(const ActorHandle<LongPollServer>& server, const FileBarrier& events,
                            int timeout_seconds) {
  const auto client = Actor<LongPollClient>().Remote();
  const int client_pid =
      CallMethod<&LongPollClient::SubmitPoll>(client, server, events, timeout_seconds);
  const int server_pid = events.AwaitRecord();
  KillProcess(client_pid);
  return server_pid;
}

TEST_F(AsyncInterruption, TimeoutAppliesAfterTheCallersDeath) {
  const auto events = FileBarrier::Create();
  const auto server = Actor<LongPollServer>().Remote();
  SubmitPollAndKillCaller(server, events, /*timeout_seconds=*/1);
  EXPECT_EQ(events.AwaitRecord(1), 0);
}

TEST_F(AsyncInterruption, DeadCallersEventWaitDoesNotKeepTheActorAlive) {
  const auto events = FileBarrier::Create();
  auto server = Actor<LongPollServer>().Remote();
  const int server_pid = SubmitPollAndKillCaller(server, events, /*timeout_seconds=*/3600);
  server.Reset();
  EXPECT_EQ(events.AwaitRecord(1), 0);
  EXPECT_TRUE(WaitUntil([&] { return !IsAlive(server_pid); }));
}

Async<void> AwaitForeignAwaitable() { co_await std::suspend_always(); }

TEST_F(AsyncInterruption, TaskTimesOutInAWaitThatCannotBeInterrupted) {
  EXPECT_THROW(Await(Task<AwaitForeignAwaitable>().Timeout(50ms).Remote()), TaskTimeoutError);
}

}  // namespace
}  // namespace tenure::scenarios
