// The deaths of borrowers, forwarders, executors, owners and actors on one node.

#include <csignal>
#include <thread>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

class ProcessDeathTest : public OneNode, public WithEachKind {};
FOR_EACH_KIND(ProcessDeathTest);

using ActorRestartTest = OneNode;

void KillSelf() { static_cast<void>(std::raise(SIGKILL)); }

class Forwarder {
 public:
  void ForwardAndStop(const DataRef& ref, const ActorHandle<RefHolder>& to,
                      const FileBarrier& stop) {
    CallMethod<&RefHolder::RetainRef>(to, ref);
    stop.ArriveAndWait();
  }

  // Opens its link to `to`, waits for the test to pause `to`, and sends it the refs.
  void SendToPaused(const std::vector<DataRef>& refs, const ActorHandle<Forwarder>& to,
                    const FileBarrier& linked, const FileBarrier& sent) {
    CallMethod<&Forwarder::Pid>(to);
    linked.ArriveAndWait();
    const auto call = to.Task<&Forwarder::Receive>().Remote(refs, sent);
    sent.ArriveAndWait();
  }
  void Receive(const std::vector<DataRef>& /*refs*/, const FileBarrier& ran) { ran.Record(0); }
  int Pid() { return getpid(); }
};

TEST_P(ProcessDeathTest, RefOutlivesTheProcessThatForwardedIt) {
  DataRef x = MakeObject(4);
  const FreeCounter freed(x);
  const auto holder = Actor<RefHolder>().Remote();
  const auto stop = FileBarrier::Create();
  const auto forwarded =
      Actor<Forwarder>().Remote().Task<&Forwarder::ForwardAndStop>().Remote(x, holder, stop);
  KillProcess(stop.AwaitRecord());
  EXPECT_THROW(Await(forwarded), ActorDiedError);
  EXPECT_THAT_WITHIN_TIMEOUT(Counts(x).borrowers, 1);
  x.Reset();

  OverwriteFreedMemory();
  EXPECT_THAT(CallMethod<&RefHolder::ReadRefs>(holder), ElementsAre(4));
  EXPECT_EQ(freed.count(), 0);
  CallMethod<&RefHolder::DropAll>(holder);
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
}

TEST_P(ProcessDeathTest, TaskNeverRunsIfItsRefIsFreedBeforeTheBorrowIsRegistered) {
  DataRef freed_ref = MakeObject(1);
  const DataRef other = MakeObject(2);
  const FreeCounter freed(freed_ref);
  const auto receiver = Actor<Forwarder>().Remote();
  const pid_t receiver_pid = CallMethod<&Forwarder::Pid>(receiver);
  const auto linked = FileBarrier::Create();
  const auto sent = FileBarrier::Create();
  const auto call = Actor<Forwarder>().Remote().Task<&Forwarder::SendToPaused>().Remote(
      std::vector{other, freed_ref}, receiver, linked, sent);
  linked.AwaitRecord();
  PauseProcess(receiver_pid);
  linked.Open();
  KillProcess(sent.AwaitRecord());
  freed_ref.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);

  ResumeProcess(receiver_pid);
  std::this_thread::sleep_for(kNegativeCheckDuration);
  EXPECT_EQ(CallMethod<&Forwarder::Pid>(receiver), receiver_pid);
  EXPECT_THAT_WITHIN_TIMEOUT(Counts(other).borrowers, 0);
  EXPECT_THAT(sent.ReadRecords(), SizeIs(1));
}

TEST_F(OneNode, PausedBorrowerIsNeverRemoved) {
  DataRef x = PutData(5, kLarge);
  const FreeCounter freed(x);
  const auto holder = Actor<RefHolder>().Remote(x);
  const pid_t pid = CallMethod<&RefHolder::GetPid>(holder);
  PauseProcess(pid);
  x.Reset();
  OverwriteFreedMemory();
  std::this_thread::sleep_for(6s);  // longer than a node's heartbeat timeout
  EXPECT_EQ(freed.count(), 0);
  ResumeProcess(pid);
  EXPECT_THAT(CallMethod<&RefHolder::ReadRefs>(holder), ElementsAre(5));
}

int ReadAndCrash(const DataRef& borrowed, const Data& dependency, const FileBarrier& attempts) {
  attempts.Record(ReadSeed(borrowed) + GetSeed(dependency));
  KillSelf();
  return 0;
}

bool ObservesCrash(const ObjectRef<int>& result) {
  try {
    Await(result);
    return false;
  } catch (const WorkerCrashedError&) {
    return true;
  }
}

TEST_P(ProcessDeathTest, ATaskThatAlwaysCrashesUsesItsRetriesAndReleasesItsArguments) {
  const auto attempts = FileBarrier::Create();
  const auto result =
      Task<ReadAndCrash>().MaxRetries(2).Remote(MakeObject(30), MakeObject(4), attempts);
  const auto borrower = Task<ObservesCrash>().MaxRetries(5).Remote(result);
  EXPECT_THROW(Await(result), WorkerCrashedError);
  EXPECT_TRUE(Await(borrower));
  EXPECT_THAT(attempts.ReadRecords(), ElementsAre(34, 34, 34));
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, 2);
}

TEST_P(ProcessDeathTest, TheLastBorrowersDeathReleasesItsQueuedCalls) {
  DataRef x = MakeObject(7);
  const FreeCounter freed(x);
  const auto holder = Actor<RefHolder>().Remote(x);
  const auto busy = FileBarrier::Create();
  std::vector calls{holder.Task<&RefHolder::WaitAtBarrier>().Remote(busy)};
  for (int i = 0; i < 20; ++i) calls.push_back(holder.Task<&RefHolder::ReadOnce>().Remote(x));
  x.Reset();
  KillProcess(busy.AwaitRecord());
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
  for (const auto& call : calls) EXPECT_THROW(Await(call), ActorDiedError);
}

// Returns a value that it Put, with another nested in it.
ObjectRef<RefContainer> PutNested(int seed, std::size_t size) {
  return Put(RefContainer{.refs = {PutData(seed, size)}, .padding = MakeText(seed, size)});
}

void ExpectNested(const ObjectRef<RefContainer>& ref, int seed) {
  const RefContainer box = Await(ref);
  EXPECT_EQ(GetTextSeed(box.padding), seed);
  EXPECT_EQ(ReadSeed(box.refs.at(0)), seed);
}

TEST_F(OneNode, AReturnedPutSurvivesItsCreator) {
  constexpr auto kCreate = [](std::size_t size) { return std::pair(GetPid(), PutNested(9, size)); };
  for (std::size_t size : {kSmall, kLarge}) {
    const auto [creator, box] = RunTask<kCreate>(size);
    KillProcess(creator);
    OverwriteFreedMemory();
    ExpectNested(box, 9);
    EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, 2);
    EXPECT_EQ(Counts(box).pinned, size == kLarge ? 1 : 0);
    EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, Le(2 * size + 16 * kKiB));
  }
}

// Its first attempt dies `micros` after it starts to return; at once if that is zero.
ObjectRef<RefContainer> ReturnPutAndCrash(int seed, std::size_t size, const FileBarrier& attempts,
                                          int micros) {
  attempts.Record(getpid());
  auto box = PutNested(seed, size);
  if (attempts.ReadRecords().size() > 1) return box;
  if (micros == 0) KillSelf();
  std::thread([micros] {
    std::this_thread::sleep_for(std::chrono::microseconds(micros));
    KillSelf();
  }).detach();
  return box;
}

TEST_F(OneNode, DeathDuringAnOwnershipTransferLosesNoObject) {
  for (int round = 0; round < 80; ++round) {
    const auto attempts = FileBarrier::Create();
    const auto box = RunTask<ReturnPutAndCrash>(round, round % 2 == 0 ? kSmall : 2 * 100 * kKiB,
                                                attempts, round / 2 * 10);
    EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(attempts.AwaitRecord()), false);
    ExpectNested(box, round);
    ASSERT_THAT(attempts.ReadRecords(),
                SizeIs(round < 2 ? AllOf(Ge(2), Le(2)) : AllOf(Ge(1), Le(2))));
  }
}

// Records its process when it is constructed, and the number of each call.
class RestartRecorder {
 public:
  RestartRecorder(const FileBarrier& constructions, FileBarrier calls) : calls_(std::move(calls)) {
    constructions.Record(getpid());
  }
  // Returns how many calls this process has served.
  int RecordCall(int number, bool crash) {
    calls_.Record(number);
    if (crash) KillSelf();
    return ++served_;
  }

 private:
  FileBarrier calls_;
  int served_ = 0;
};

TEST_F(ActorRestartTest, NoCallRunsTwiceOrOutOfOrderAndASecondCrashIsFinal) {
  const auto constructions = FileBarrier::Create();
  const auto ran = FileBarrier::Create();
  const auto actor = Actor<RestartRecorder>().MaxRestarts(1).Remote(constructions, ran);
  std::vector<ObjectRef<int>> calls;
  for (int i : MakeSequence(200))
    calls.push_back(actor.Task<&RestartRecorder::RecordCall>().Remote(i, i == 100));
  EXPECT_THAT(Wait(calls, 200, kTestTimeout).pending, IsEmpty());
  constructions.AwaitRecord(1);

  const std::vector<int> order = ran.ReadRecords();
  EXPECT_EQ(std::ranges::adjacent_find(order, std::greater_equal{}), order.end());
  EXPECT_THAT(order, ::testing::IsSupersetOf(MakeSequence(101)));
  EXPECT_THROW(Await(calls[100]), ActorDiedError);
  int served_again = 0;
  for (int i : MakeSequence(200)) {
    try {
      const int served = Await(calls[i]);
      EXPECT_EQ(served, i < 100 ? i + 1 : ++served_again);
    } catch (const ActorDiedError& error) {
      EXPECT_THAT(error.what(), HasSubstr("SIGKILL"));
    }
  }
  EXPECT_EQ(CallMethod<&RestartRecorder::RecordCall>(actor, 200, false), served_again + 1);

  EXPECT_THROW(CallMethod<&RestartRecorder::RecordCall>(actor, 201, true), ActorDiedError);
  EXPECT_THROW(CallMethod<&RestartRecorder::RecordCall>(actor, 202, false), ActorDiedError);
  EXPECT_THAT(constructions.ReadRecords(), SizeIs(2));
}

TEST_F(ActorRestartTest, IdleActorRestartsWithoutACallAndBorrowersFindIt) {
  const auto constructions = FileBarrier::Create();
  const auto actor =
      Actor<RestartRecorder>().MaxRestarts(5).Remote(constructions, FileBarrier::Create());
  constexpr auto kUse = [](const ActorHandle<RestartRecorder>& recorder) {
    return CallMethod<&RestartRecorder::RecordCall>(recorder, 0, false);
  };
  for (int incarnation = 0; incarnation < 3; ++incarnation) {
    const pid_t pid = constructions.AwaitRecord(incarnation);
    EXPECT_EQ(RunTask<kUse>(actor), 1);
    if (incarnation < 2) KillProcess(pid);
  }
  Kill(actor);
  EXPECT_THROW(CallMethod<&RestartRecorder::RecordCall>(actor, 0, false), ActorDiedError);
  EXPECT_THAT(constructions.ReadRecords(), SizeIs(3));
}

// On its first run it dies with calls that were never sent, behind a dependency.
int CountThenCrashOnce(const ActorHandle<Counter>& counter, const ActorHandle<RefHolder>& holder,
                       const FileBarrier& runs) {
  runs.Record(getpid());
  const int count = CallMethod<&Counter::Next>(counter);
  if (runs.ReadRecords().size() > 1)
    return CallMethod<&RefHolder::ReadOnce>(holder, PutData(count, kSmall));
  const auto never = Task<MakeDataAfter>().Remote(FileBarrier::Create(), 0, kSmall);
  const auto stuck = holder.Task<&RefHolder::RetainArray>().Remote(never);
  KillSelf();
  return 0;
}

class CounterClient {
 public:
  CounterClient(ActorHandle<Counter> counter, ActorHandle<RefHolder> holder)
      : counter_(std::move(counter)), holder_(std::move(holder)) {}
  int Count(const FileBarrier& runs) { return CountThenCrashOnce(counter_, holder_, runs); }

 private:
  ActorHandle<Counter> counter_;
  ActorHandle<RefHolder> holder_;
};

TEST_F(ActorRestartTest, RestartedCallerIsNotBlockedByItsUnsentCalls) {
  const auto counter = Actor<Counter>().Remote();
  const auto holder = Actor<RefHolder>().Remote();
  EXPECT_EQ(RunTask<CountThenCrashOnce>(counter, holder, FileBarrier::Create()), 2);

  const auto client = Actor<CounterClient>().MaxRestarts(1).Remote(counter, holder);
  const auto runs = FileBarrier::Create();
  EXPECT_THROW(CallMethod<&CounterClient::Count>(client, runs), ActorDiedError);
  EXPECT_EQ(CallMethod<&CounterClient::Count>(client, runs), 4);
}

}  // namespace
}  // namespace tenure::scenarios
