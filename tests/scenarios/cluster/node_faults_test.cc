// Whole nodes die, with the objects, borrowers, owners and actors that they hold.

#include <thread>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

using NodeDeath = Cluster;
using Reconstruction = Cluster;

constexpr std::uint64_t kLineageBudget = 128 * kMiB;

TEST_F(NodeDeath, ReleasesWhatItsBorrowersAndTheirQueuedCallsHeld) {
  const Node b = AddNode("b");
  DataRef x = PutData(7, kLarge);
  const FreeCounter freed(x);
  const auto holder = ActorOnNode<RefHolder>("b").Remote(x);
  const auto busy = FileBarrier::Create();
  std::vector calls{holder.Task<&RefHolder::WaitAtBarrier>().Remote(busy)};
  for (int i = 0; i < 20; ++i) calls.push_back(holder.Task<&RefHolder::ReadOnce>().Remote(x));
  x.Reset();
  const pid_t borrower = busy.AwaitRecord();

  KillNode(b);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(borrower), false);
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
  for (const auto& call : calls) EXPECT_THROW(Await(call), ActorDiedError);
}

TEST_F(NodeDeath, OfAForwarderLeavesTheForwardedRefValid) {
  constexpr auto kForward = [](const DataRef& ref, const ActorHandle<RefHolder>& to,
                               const FileBarrier& stop) {
    CallMethod<&RefHolder::RetainRef>(to, ref);
    stop.ArriveAndWait();
  };
  const Node b = AddNode("b");
  AddNode("c");
  const auto holder = ActorOnNode<RefHolder>("c").Remote();
  const auto stop = FileBarrier::Create();
  const auto forwarded =
      TaskOnNode<kForward>("b").MaxRetries(0).Remote(PutData(4, kLarge), holder, stop);
  stop.AwaitRecord();
  StopNode(b);
  EXPECT_THROW(Await(forwarded), WorkerCrashedError);
  OverwriteFreedMemory();
  EXPECT_THAT(CallMethod<&RefHolder::ReadRefs>(holder), ElementsAre(4));
}

class Owner {
 public:
  // Spilled, pending, inline, and large.
  std::vector<DataRef> OwnOneOfEach(const FileBarrier& never) {
    refs_ = {PutData(0, kLarge)};
    ForceSpill();
    refs_.push_back(Task<MakeDataAfter>().Remote(never, 1, kLarge));
    refs_.push_back(PutData(2, kSmall));
    refs_.push_back(PutData(3, kLarge));
    return refs_;
  }
  ActorHandle<Model> CreateWaitingActor(const FileBarrier& never) {
    return Actor<Model>().Name("unborn").Remote(Task<MakeDataAfter>().Remote(never, 1, kLarge));
  }
  int Pid() { return getpid(); }

 private:
  std::vector<DataRef> refs_;
};

enum class KillTarget { kProcess, kNode };

void PrintTo(KillTarget target, std::ostream* out) {
  *out << (target == KillTarget::kProcess ? "Process" : "Node");
}

class OwnerDeath : public Cluster, public ::testing::WithParamInterface<KillTarget> {
 protected:
  void SetUp() override {
    StartHead();
    node_ = AddNode("b");
    owner_ = ActorOnNode<Owner>("b").Remote();
    pid_ = CallMethod<&Owner::Pid>(owner_);
  }

  void KillOwner() {
    if (GetParam() == KillTarget::kProcess) {
      KillProcess(pid_);
    } else {
      KillNode(node_);
    }
    owner_ = {};
  }

  Node node_;
  ActorHandle<Owner> owner_;
  pid_t pid_ = 0;
};
INSTANTIATE_TEST_SUITE_P(, OwnerDeath, ::testing::Values(KillTarget::kProcess, KillTarget::kNode));

TEST_P(OwnerDeath, FailsItsObjectsAndFreesTheirBytesEverywhere) {
  const auto never = FileBarrier::Create();
  const std::vector<DataRef> refs = CallMethod<&Owner::OwnOneOfEach>(owner_, never);
  Data array = Await(refs[3]);
  EXPECT_THAT(ClusterMemory().spilled_bytes, Ge(kLarge));
  const auto dependent = TaskOnNode<GetSeed>("head").Remote(refs[1]);
  const pid_t orphan = never.AwaitRecord();
  {
    const std::jthread waiter([&] { EXPECT_THROW(Await(refs[1]), OwnerDiedError); });
    std::this_thread::sleep_for(kNegativeCheckDuration);
    KillOwner();
  }
  EXPECT_THROW(Await(dependent), OwnerDiedError);
  for (int i : {0, 1, 2}) {
    EXPECT_THAT(GetErrorMessage<OwnerDiedError>(refs[i]), HasSubstr(refs[i].Id().Hex()));
  }
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(orphan), false);
  OverwriteFreedMemory();
  EXPECT_EQ(GetSeed(array), 3);
  array = {};
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes + ClusterMemory().spilled_bytes, 0);
}

TEST_P(OwnerDeath, FailsAnActorThatAwaitedADependencyAndFreesItsName) {
  const auto pending_actor = CallMethod<&Owner::CreateWaitingActor>(owner_, FileBarrier::Create());
  const auto call = pending_actor.Task<&Model::Seed>().Remote();
  EXPECT_TRUE(IsNamed<Model>("unborn"));
  KillOwner();
  EXPECT_THROW(Await(call), ActorDiedError);
  EXPECT_THROW(CallMethod<&Model::Seed>(pending_actor), ActorDiedError);
  EXPECT_THAT_WITHIN_TIMEOUT(IsNamed<Model>("unborn"), false);
  EXPECT_EQ(CallMethod<&Model::Seed>(Actor<Model>().Name("unborn").Remote(PutData(2, kSmall))), 2);
}

Data MakeDataAfterBarrier(const FileBarrier& barrier) {
  barrier.ArriveAndWait();
  return MakeData(2, kSmall);
}

TEST_F(NodeDeath, GetOfSeveralRefsFailsWhenAnEarlierValueIsLostDuringTheWait) {
  const Node b = AddNode("b");
  const DataRef lost = MakeDataOnNode("b", 1, kLarge, /*retries=*/0);
  const auto barrier = FileBarrier::Create();
  const DataRef pending = Task<MakeDataAfterBarrier>().Remote(barrier);
  std::jthread waiter([&] { EXPECT_THROW(Await(std::vector{lost, pending}), ObjectLostError); });
  KillNode(b);
  waiter.join();
  barrier.Open();
  Await(pending);
}

TEST_F(NodeDeath, ASecondaryCopyIsPinnedInPlaceOfTheLostOne) {
  const Node b = AddNode("b");
  const DataRef copied = MakeDataOnNode("b", 1, kLarge, /*retries=*/0);
  const DataRef only = MakeDataOnNode("b", 2, kLarge, /*retries=*/0);
  EXPECT_EQ(ReadSeed(copied), 1);
  KillNode(b);
  EXPECT_THAT(GetErrorMessage<ObjectLostError>(only), HasSubstr(only.Id().Hex()));
  EXPECT_THROW(RunTask<GetSeed>(only), ObjectLostError);

  EXPECT_THAT_WITHIN_TIMEOUT(Counts(copied).pinned, 1);
  ForceSpill();
  EXPECT_EQ(ReadSeed(copied), 1);
}

// Records `id`, and makes the successor of its input.
Data RecordAndIncrement(const FileBarrier& runs, int id, const Data& input) {
  runs.Record(id);
  return MakeData(GetSeed(input) + 1, input.size());
}

Data Sum(const Data& left, const Data& right) {
  return MakeData(GetSeed(left) + GetSeed(right), left.size());
}

TEST_F(Reconstruction, AChainIsRunAgainWithSharedAncestorsOnceEach) {
  const Node b = AddNode("b");
  const auto runs = FileBarrier::Create();
  std::vector<DataRef> chain{PutData(0, 3 * kMiB)};
  for (int id : MakeSequence(18))
    chain.push_back(TaskOnNode<RecordAndIncrement>("b").Remote(runs, id, chain.back()));
  DataRef end = WaitForReady(TaskOnNode<Sum>("b").Remote(
      TaskOnNode<RecordAndIncrement>("b").Remote(runs, 18, chain.back()),
      TaskOnNode<RecordAndIncrement>("b").Remote(runs, 19, chain.back())));
  EXPECT_GT(ClusterMemory().spilled_bytes, 0);
  chain.clear();

  StopNode(b);
  AddNode("b");
  EXPECT_EQ(ReadSeed(end), 38);
  for (int id : MakeSequence(20)) EXPECT_EQ(std::ranges::count(runs.ReadRecords(), id), 2) << id;
  end.Reset();
  ExpectEmptyCluster();
}

TEST_F(Reconstruction, StopsAtMaxRetriesAndNeverRepeatsAnActorsCall) {
  Node b = AddNode("b");
  const DataRef result = MakeDataOnNode("b", 1, kLarge, /*retries=*/1);
  const auto actor = ActorOnNode<RefHolder>("b").MaxRestarts(5).Remote();
  const DataRef actor_result = WaitForReady(actor.Task<&RefHolder::MakeObject>().Remote(2, kLarge));
  StopNode(b);
  b = AddNode("b");
  EXPECT_EQ(Await(TaskOnNode<GetSeed>("b").Remote(result)), 1);
  EXPECT_THAT(GetErrorMessage<ObjectLostError>(actor_result), HasSubstr("actor"));

  StopNode(b);
  AddNode("b");
  const std::string error_message = GetErrorMessage<ObjectLostError>(result);
  EXPECT_THAT(error_message, HasSubstr("MaxRetries"));
  EXPECT_EQ(ReadSeeds(PutMany(40, kLarge)), MakeSequence(40));
  EXPECT_EQ(GetErrorMessage<ObjectLostError>(result), error_message);
}

Data MakeSummary(const Data& input) { return MakeData(GetSeed(input), 104 * kKiB); }

TEST_F(Reconstruction, LineageStaysWithinItsBudgetAndTheErrorNamesTheBudget) {
  constexpr int kTasks = 100;
  const Node b = AddNode("b");
  std::vector<DataRef> results;
  for (int seed : MakeSequence(kTasks)) {
    results.push_back(WaitForReady(TaskOnNode<MakeSummary>("b").Remote(PutData(seed, 2 * kMiB))));
  }
  // Besides lineage, the stores hold results, secondary copies and restored objects.
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().spilled_bytes,
                             Le(kLineageBudget + kTasks * 108 * kKiB));

  StopNode(b);
  AddNode("b");
  EXPECT_THAT(GetErrorMessage<ObjectLostError>(results.front()), HasSubstr("budget"));
  EXPECT_EQ(ReadSeed(results.back()), kTasks - 1);
}

TEST_F(Reconstruction, TenThousandSmallResultsHoldNoArguments) {
  AddNode("b");
  std::vector<ObjectRef<int>> results;
  for (int seed : MakeSequence(10'000)) {
    results.push_back(TaskOnNode<GetSeed>("b").Remote(PutData(seed, 104 * kKiB)));
    if (seed >= 100) WaitForReady(results[seed - 100]);
  }
  EXPECT_EQ(Await(results), MakeSequence(10'000));
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes + ClusterMemory().spilled_bytes, 0);
}

// Seeds tell the attempts apart. The second result is small on even attempts.
std::vector<Data> MakeAttemptDependentResults(const FileBarrier& attempts) {
  attempts.Record(0);
  const int attempt = static_cast<int>(attempts.ReadRecords().size());
  std::this_thread::sleep_for(kNegativeCheckDuration);
  return {MakeData(attempt * 10, kLarge),
          MakeData(attempt * 10 + 1, attempt % 2 == 0 ? kSmall : kLarge)};
}

TEST_F(Reconstruction, OneOfTwoResultsLeavesTheOtherUnchanged) {
  const Node b = AddNode("b");
  AddNode("c");
  const auto attempts = FileBarrier::Create();
  const std::vector<DataRef> pair =
      TaskOnNode<MakeAttemptDependentResults>("b").Returns(2).Remote(attempts);
  EXPECT_EQ(ReadSeed(pair[0]), 10);
  StopNode(b);
  const std::vector waiters{TaskOnNode<GetSeed>("c").Remote(pair[1]),
                            TaskOnNode<ReadSeed>("c").Remote(pair[1])};
  AddNode("b");
  EXPECT_EQ(ReadSeed(pair[1]), 21);
  EXPECT_THAT(Await(waiters), Each(21));
  EXPECT_EQ(Await(TaskOnNode<GetSeed>("b").Remote(pair[0])), 10);
  OverwriteFreedMemory();
  EXPECT_THAT(ReadSeeds(pair), ElementsAre(10, 21));
  EXPECT_THAT(attempts.ReadRecords(), SizeIs(2));
}

TEST_F(Reconstruction, IgnoresAForcedCancelOfTheFinishedTask) {
  const Node b = AddNode("b");
  const auto running = FileBarrier::Create();
  running.Open();
  const DataRef result = WaitForReady(TaskOnNode<MakeDataAfter>("b").Remote(running, 1, kLarge));
  running.Close();
  StopNode(b);
  AddNode("b");
  const auto dependent = Task<GetSeed>().Remote(result);
  running.AwaitRecord(1);
  const auto next = TaskOnNode<Echo>("b").Cpus(2).MaxRetries(0).Remote(2);
  Cancel(result, Force{});
  running.Open();
  EXPECT_EQ(Await(dependent), 1);
  EXPECT_EQ(ReadSeed(result), 1);
  EXPECT_EQ(Await(next), 2);
  EXPECT_THAT(running.ReadRecords(), SizeIs(2));
}

constexpr std::size_t kProductBytes = 128 * kKiB;

Data Produce(const FileBarrier& progress, int seed) {
  progress.Record(seed);
  std::this_thread::sleep_for(2ms);
  return MakeData(seed, kProductBytes);
}

TEST_F(Reconstruction, AThousandPairsSurviveANodeThatIsReplacedAgainAndAgain) {
  constexpr int kPairs = 1000;
  AddNodeWithSpec({"consumers", 8 * kMiB});
  const NodeSpec producers{"producers", 8 * kMiB};
  Node target = AddNodeWithSpec(producers);
  const auto progress = FileBarrier::Create();
  std::vector<DataRef> products;
  std::vector<ObjectRef<int>> results;
  for (int seed : MakeSequence(kPairs)) {
    products.push_back(TaskOnNode<Produce>("producers").MaxRetries(10).Remote(progress, seed));
    results.push_back(TaskOnNode<GetSeed>("consumers").MaxRetries(10).Remote(products.back()));
  }
  for (int round = 1; round <= 3; ++round) {
    progress.AwaitRecord(round * 250);
    if (round == 2) {
      KillNode(target);
    } else {
      StopNode(target);
    }
    target = AddNodeWithSpec(producers);
  }
  EXPECT_EQ(Await(results), MakeSequence(kPairs));
  EXPECT_EQ(ReadSeeds(products), MakeSequence(kPairs));
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, 2 * kPairs);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().spilled_bytes,
                             Le(kPairs * (kProductBytes + 8 * kKiB)));
}

TEST_F(NodeDeath, AnActorRestartsElsewhereWithItsArgumentOrNamesTheLostOne) {
  const Node b = AddNode("b");
  const auto restartable = ActorOnNode<Model>("b").MaxRestarts(1);
  DataRef lost = MakeDataOnNode("b", 3, kLarge, /*retries=*/0);
  const std::string lost_id = lost.Id().Hex();
  const std::vector models{restartable.Remote(PutData(1, kLarge)),
                           restartable.Remote(MakeDataOnNode("b", 2, kLarge)),
                           restartable.Remote(lost)};
  lost.Reset();
  for (int i : {0, 1, 2}) EXPECT_EQ(CallMethod<&Model::Seed>(models[i]), i + 1);
  OverwriteFreedMemory();

  KillNode(b);
  AddNode("b");
  EXPECT_EQ(CallMethod<&Model::Seed>(models[0]), 1);
  EXPECT_EQ(CallMethod<&Model::Seed>(models[1]), 2);
  EXPECT_THAT(GetErrorMessage<ActorDiedError>(models[2].Task<&Model::Seed>().Remote()),
              HasSubstr(lost_id));
}

TEST_F(NodeDeath, APausedRayletsTasksAreRetriedAndItExitsOnResume) {
  const Node b = AddNode("b");
  const DataRef made = MakeDataOnNode("b", 1, kLarge);
  const auto running = FileBarrier::Create();
  const auto unfinished = TaskOnNode<EchoAfter>("b").Remote(running, 2);
  const pid_t worker = running.AwaitRecord();
  PauseProcess(b.raylet);
  WaitForNodeDeath(b);
  AddNode("b");
  running.Open();
  EXPECT_EQ(Await(unfinished), 2);
  EXPECT_EQ(ReadSeed(made), 1);
  EXPECT_THAT(running.ReadRecords(), SizeIs(2));

  ResumeProcess(b.raylet);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(b.raylet) || IsAlive(worker), false);
}

}  // namespace
}  // namespace tenure::scenarios
