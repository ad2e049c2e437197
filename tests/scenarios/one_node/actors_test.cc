// Actors on one node: call order, names and lifetimes.

#include <stdexcept>
#include <thread>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

using Actors = OneNode;

class CallLog {
 public:
  void AddEntry(int caller, int entry) { entries_[caller].push_back(entry); }
  std::vector<std::vector<int>> GetEntries() { return entries_; }
  void ThrowError() { throw std::runtime_error("not today"); }

 private:
  std::vector<std::vector<int>> entries_{4};
};

void WriteEntries(const ActorHandle<CallLog>& call_log, int caller) {
  ObjectRef<void> last;
  for (int entry : MakeSequence(500))
    last = call_log.Task<&CallLog::AddEntry>().Remote(caller, entry);
  Await(last);
}

TEST_F(Actors, CallsRunInEachCallersOrder) {
  const auto call_log = Actor<CallLog>().Remote();
  std::vector<ObjectRef<void>> writers;
  for (int caller : {1, 2, 3}) writers.push_back(Task<WriteEntries>().Remote(call_log, caller));
  WriteEntries(call_log, 0);
  Await(writers);
  EXPECT_THAT(CallMethod<&CallLog::GetEntries>(call_log), Each(MakeSequence(500)));
}

TEST_F(Actors, CallWithAPendingDependencyPreservesOrder) {
  const auto call_log = Actor<CallLog>().Remote();
  BlockedCall gate;
  const auto first = call_log.Task<&CallLog::AddEntry>().Remote(0, gate.ref());
  const auto second = call_log.Task<&CallLog::AddEntry>().Remote(0, 1);
  EXPECT_THAT(Wait(std::vector{first, second}, 1, kNegativeCheckDuration).ready, IsEmpty());
  gate.Unblock();
  EXPECT_THAT(CallMethod<&CallLog::GetEntries>(call_log)[0], ElementsAre(0, 1));
}

struct ConcurrentEcho {
  int Echo(int value) { return value; }
};

void ExpectPendingDependencyIsBypassed(const ActorHandle<ConcurrentEcho>& actor) {
  BlockedCall blocked_call;
  const auto waiting = actor.Task<&ConcurrentEcho::Echo>().Remote(blocked_call.ref());
  if (CallMethod<&ConcurrentEcho::Echo>(actor, 1) != 1 || IsReady(waiting)) {
    throw std::runtime_error("the later call did not run first");
  }
  blocked_call.Unblock();
  Await(waiting);
}

TEST_F(Actors, PendingDependencyDoesNotBlockAConcurrentActor) {
  const auto actor = Actor<ConcurrentEcho>().MaxConcurrency(2).Remote();
  EXPECT_NO_THROW(ExpectPendingDependencyIsBypassed(actor));
  EXPECT_NO_THROW(RunTask<ExpectPendingDependencyIsBypassed>(actor));  // as a borrower
}

TEST_F(Actors, BypassedCallFailsWhenTheActorIsKilled) {
  const auto actor = Actor<ConcurrentEcho>().MaxConcurrency(2).Remote();
  BlockedCall blocked_call;
  const auto waiting = actor.Task<&ConcurrentEcho::Echo>().Remote(blocked_call.ref());
  EXPECT_EQ(CallMethod<&ConcurrentEcho::Echo>(actor, 1), 1);
  Kill(actor);
  EXPECT_THROW(Await(waiting), ActorDiedError);
  blocked_call.Unblock();
}

TEST_F(Actors, AFailedCallOrDependencyDoesNotStopLaterCalls) {
  const auto call_log = Actor<CallLog>().Remote();
  const auto failed = call_log.Task<&CallLog::ThrowError>().Remote();
  const auto skipped =
      call_log.Task<&CallLog::AddEntry>().Remote(0, Task<Echo>().Cpus(9).Remote(1));
  CallMethod<&CallLog::AddEntry>(call_log, 0, 2);
  EXPECT_THAT(GetErrorMessage<TaskError>(failed), HasSubstr("not today"));
  EXPECT_THROW(Await(skipped), UnschedulableError);
  EXPECT_THAT(CallMethod<&CallLog::GetEntries>(call_log)[0], ElementsAre(2));
}

TEST_F(Actors, MaxConcurrencyBoundsTheCallsThatRunAtOnce) {
  for (int limit : {1, 3}) {
    const auto actor = Actor<Counter>().MaxConcurrency(limit).Remote();
    const auto running = FileBarrier::Create();
    std::vector<ObjectRef<int>> calls(5);
    for (auto& call : calls) call = actor.Task<&Counter::WaitAtBarrier>().Remote(running);
    running.AwaitRecord(limit - 1);
    std::this_thread::sleep_for(kNegativeCheckDuration);
    EXPECT_THAT(running.ReadRecords(), SizeIs(limit));
    running.Open();
    EXPECT_THAT(Await(calls), Each(0));
  }
}

int IncrementNamedCounter(const std::string& name) {
  return CallMethod<&Counter::Next>(GetActor<Counter>(name));
}

TEST_F(Actors, ANameFindsOneActorOfOneType) {
  const auto counter = Actor<Counter>().Name("the counter").Remote();
  EXPECT_EQ(IncrementNamedCounter("the counter"), 1);
  EXPECT_EQ(RunTask<IncrementNamedCounter>(std::string("the counter")), 2);
  EXPECT_THAT(GetThrownMessage<NotFoundError>([] { IncrementNamedCounter("another"); }),
              HasSubstr("another"));
  EXPECT_THROW(IsNamed<CallLog>("the counter"), UsageError);
  EXPECT_THAT(GetThrownMessage<Error>([] {
                CallMethod<&Counter::Next>(Actor<Counter>().Name("the counter").Remote());
              }),
              HasSubstr("the counter"));
  EXPECT_EQ(IncrementNamedCounter("the counter"), 3);
}

struct ThrowingConstructor {
  ThrowingConstructor() { throw std::runtime_error("no such model"); }
  void DoNothing() {}
};

TEST_F(Actors, AConstructorThatThrowsFailsEveryCall) {
  const auto actor = Actor<ThrowingConstructor>().MaxRestarts(1).Remote();
  for (int call = 0; call < 2; ++call) {
    EXPECT_THAT(
        GetErrorMessage<ActorDiedError>(actor.Task<&ThrowingConstructor::DoNothing>().Remote()),
        HasSubstr("no such model"));
  }
}

// Records 1 when it is constructed and -1 when it is destroyed.
class LifecycleRecorder {
 public:
  explicit LifecycleRecorder(FileBarrier lifecycle) : lifecycle_(std::move(lifecycle)) {
    lifecycle_.Record(1);
  }
  ~LifecycleRecorder() { lifecycle_.Record(-1); }
  int GetPid() { return getpid(); }

 private:
  FileBarrier lifecycle_;
};

TEST_F(Actors, TheLastHandleRunsTheDestructorAndEndsTheProcess) {
  const auto lifecycle = FileBarrier::Create();
  auto actor = Actor<LifecycleRecorder>().Remote(lifecycle);
  const pid_t pid = CallMethod<&LifecycleRecorder::GetPid>(actor);
  EXPECT_NE(RunTask<GetPid>(), pid);
  EXPECT_THAT(lifecycle.ReadRecords(), ElementsAre(1));
  actor = {};
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
  EXPECT_THAT(lifecycle.ReadRecords(), ElementsAre(1, -1));
}

TEST_F(Actors, ActorDroppedOrKilledBeforeItsLeaseLeaksNothing) {
  for (int round = 0; round < 20; ++round) {
    auto actor = Actor<RefHolder>().Name("brief").Cpus(1).Remote(PutData(round, kLarge));
    if (round % 2 == 0) {
      Kill(actor);
      EXPECT_THROW(CallMethod<&RefHolder::GetPid>(actor), ActorDiedError);
    } else {
      actor = {};
    }
    ASSERT_TRUE(WaitUntil([] { return !IsNamed<RefHolder>("brief"); }));
  }
  EXPECT_EQ(Await(Task<Echo>().Cpus(2).Remote(1)), 1);  // none of them kept its CPU
}

TEST_F(Actors, QueuedCallsFinishAfterTheLastHandleIsDropped) {
  auto actor = Actor<Counter>().Name("queue").Remote();
  const auto running = FileBarrier::Create();
  const auto blocked = actor.Task<&Counter::WaitAtBarrier>().Remote(running);
  std::vector<ObjectRef<int>> calls(50);
  for (auto& call : calls) call = actor.Task<&Counter::Next>().Remote();
  actor = {};
  const pid_t pid = running.AwaitRecord();
  running.Open();
  EXPECT_EQ(Await(calls), MakeSequence(50, 1));
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
  EXPECT_THAT_WITHIN_TIMEOUT(IsNamed<Counter>("queue"), false);
  EXPECT_EQ(CallMethod<&Counter::Next>(Actor<Counter>().Name("queue").Remote()), 1);
}

TEST_F(Actors, QueuedCallsFailAfterKill) {
  const auto actor = Actor<Counter>().Name("queue").MaxRestarts(3).Remote();
  const auto running = FileBarrier::Create();
  std::vector calls{actor.Task<&Counter::WaitAtBarrier>().Remote(running)};
  for (int i = 0; i < 50; ++i) calls.push_back(actor.Task<&Counter::Next>().Remote());
  const pid_t pid = running.AwaitRecord();
  Kill(actor);
  calls.push_back(actor.Task<&Counter::Next>().Remote());
  for (const auto& call : calls)
    EXPECT_THAT(GetErrorMessage<ActorDiedError>(call), HasSubstr("Kill"));
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
  EXPECT_THAT_WITHIN_TIMEOUT(IsNamed<Counter>("queue"), false);
  EXPECT_EQ(CallMethod<&Counter::Next>(Actor<Counter>().Name("queue").Remote()), 1);
}

TEST_F(Actors, ABorrowerMayKill) {
  const auto actor = Actor<Counter>().Remote();
  const pid_t pid = CallMethod<&Counter::GetPid>(actor);
  constexpr auto kKill = [](const ActorHandle<Counter>& target) { Kill(target); };
  RunTask<kKill>(actor);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
  EXPECT_THROW(CallMethod<&Counter::Next>(actor), ActorDiedError);
}

std::vector<int> ReadThrough(int /*gate*/, const ActorHandle<RefHolder>& holder) {
  return CallMethod<&RefHolder::ReadRefs>(holder);
}

TEST_F(Actors, AHandleInAValueOrAQueuedTaskKeepsItAlive) {
  DataRef x = PutData(14, kLarge);
  const FreeCounter freed(x);
  auto stored = Put(std::vector{Actor<RefHolder>().Remote(x)});
  x.Reset();
  const pid_t pid = CallMethod<&RefHolder::GetPid>(Await(stored)[0]);
  std::this_thread::sleep_for(kNegativeCheckDuration);
  EXPECT_THAT(CallMethod<&RefHolder::ReadRefs>(Await(stored)[0]), ElementsAre(14));

  BlockedCall gate;
  const auto result = Task<ReadThrough>().Remote(gate.ref(), Await(stored)[0]);
  stored.Reset();
  OverwriteFreedMemory();
  EXPECT_EQ(freed.count(), 0);
  gate.Unblock();
  EXPECT_THAT(Await(result), ElementsAre(14));
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
}

TEST_F(Actors, ActorCreatedByATaskOutlivesThatTask) {
  constexpr auto kCreate = [] { return Actor<Counter>().Remote(); };
  const ActorHandle<Counter> counter = RunTask<kCreate>();
  EXPECT_EQ(CallMethod<&Counter::Next>(counter), 1);
  EXPECT_EQ(CallMethod<&Counter::Next>(counter), 2);
}

class CyclePeer {
 public:
  void SetPeer(const ActorHandle<CyclePeer>& other) { other_ = other; }
  int GetPid() { return getpid(); }

 private:
  ActorHandle<CyclePeer> other_;
};

TEST_F(Actors, KillBreaksAReferenceCycle) {
  const auto first = Actor<CyclePeer>().Remote();
  auto second = Actor<CyclePeer>().Remote();
  CallMethod<&CyclePeer::SetPeer>(first, second);
  CallMethod<&CyclePeer::SetPeer>(second, first);
  const pid_t pid = CallMethod<&CyclePeer::GetPid>(second);
  second = {};
  std::this_thread::sleep_for(kNegativeCheckDuration);
  EXPECT_TRUE(IsAlive(pid));
  Kill(first);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
}

// Its destructor sleeps, and then creates the directory `marker_path`.
class SlowDestructor {
 public:
  SlowDestructor(std::string marker_path, int children) : marker_path_(std::move(marker_path)) {
    if (children == 0) return;
    child_ = Actor<SlowDestructor>().Remote(marker_path_ + "-child", children - 1);
    CallMethod<&SlowDestructor::Ping>(child_);
  }
  ~SlowDestructor() {
    std::this_thread::sleep_for(kNegativeCheckDuration);
    std::error_code error;
    std::filesystem::create_directory(marker_path_, error);
  }
  void Ping() {}

 private:
  std::string marker_path_;
  ActorHandle<SlowDestructor> child_;
};

TEST_F(Actors, DestructorsFinishBeforeTheRuntimeEnds) {
  const std::string marker_path = GetScratchDirectory() / "closed";
  CallMethod<&SlowDestructor::Ping>(Actor<SlowDestructor>().Remote(marker_path, 1));
  ShutdownRuntime();
  EXPECT_TRUE(std::filesystem::exists(marker_path));
  EXPECT_TRUE(std::filesystem::exists(marker_path + "-child"));
}

}  // namespace
}  // namespace tenure::scenarios
