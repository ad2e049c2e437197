// Objects, tasks and jobs on several nodes.

#include "tests/support/scenario/cluster.h"

#include <thread>

namespace tenure::scenarios {
namespace {

std::uint64_t GetLoopbackBytes() {
  const std::string table = ReadFile("/proc/thread-self/net/dev");
  return std::stoull(table.substr(table.find("lo:") + 3));
}

TEST_F(UnstartedCluster, ThirtyReadersOnFiveNodesCostFourTransfers) {
  if (!EnterNetworkNamespace())
    GTEST_SKIP() << "this user cannot make a network namespace to meter";
  constexpr std::size_t kSize = 16 * kMiB;
  StartHead();
  const std::vector<std::string> nodes{"head", "b", "c", "d", "e"};
  for (std::size_t i = 1; i < nodes.size(); ++i) AddNode(nodes[i]);
  std::vector<ActorHandle<RefHolder>> readers;
  for (int i : MakeSequence(30)) readers.push_back(ActorOnNode<RefHolder>(nodes[i % 5]).Remote());
  for (const auto& reader : readers) CallMethod<&RefHolder::GetPid>(reader);

  DataRef x = PutData(1, kSize);
  const std::uint64_t before = GetLoopbackBytes();
  for (const auto& reader : readers) reader.Task<&RefHolder::RetainArray>().Remote(x);
  for (const auto& reader : readers)
    EXPECT_THAT(CallMethod<&RefHolder::ReadArrays>(reader), ElementsAre(1));
  EXPECT_THAT(GetLoopbackBytes() - before, AllOf(Ge(4 * kSize), Le(4 * kSize + kSize / 2)));

  for (const auto& reader : readers) CallMethod<&RefHolder::DropAll>(reader);
  EXPECT_THAT(ClusterMemory().store_bytes, Ge(5 * kSize));
  x.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, 0);
}

TEST_F(Cluster, TheLastDropRemovesACopyThatIsStillInTransit) {
  const Node source = AddNode("b");
  for (int round = 0; round < 10; ++round) {
    DataRef x = MakeDataOnNode("b", round, 24 * kMiB);
    if (round == 0) PauseProcess(source.raylet);
    try {
      EXPECT_EQ(GetSeed(Get(x, round * 1ms + 1ms)), round);
    } catch (const GetTimeoutError&) {
      // The pull continues.
    }
    x.Reset();
    if (round == 0) ResumeProcess(source.raylet);
    ExpectEmptyCluster();
  }
}

class Producer {
 public:
  std::vector<DataRef> Produce(int first_seed) {
    refs_.clear();
    for (int seed : MakeSequence(1000, first_seed)) {
      refs_.push_back(PutData(seed, seed % 20 == 0 ? 104 * kKiB : kSmall));
    }
    return refs_;
  }
  std::vector<int> Consume(const std::vector<Data>& values) { return GetSeeds(values); }
  int Pid() { return getpid(); }

 private:
  std::vector<DataRef> refs_;
};

TEST_F(Cluster, AllToAllRoundsKeepOrderAndOpenNoMoreDescriptors) {
  std::vector<pid_t> watched{getpid(), head().raylet, AddNode("b").raylet, AddNode("c").raylet};
  std::vector<ActorHandle<Producer>> peers;
  for (const char* node : {"head", "b", "c"}) {
    peers.push_back(ActorOnNode<Producer>(node).Remote());
    watched.push_back(CallMethod<&Producer::Pid>(peers.back()));
  }
  const auto descriptors = [&] {
    std::size_t total = 0;
    for (pid_t pid : watched) total += CountOpenDescriptors(pid);
    return total;
  };

  std::size_t descriptors_after_warmup = 0;
  for (int round = 0; round < 8; ++round) {
    const auto first_seed = [&](int peer) { return (round * 3 + peer) * 1000; };
    std::vector<std::vector<DataRef>> made;
    for (int from : {0, 1, 2})
      made.push_back(CallMethod<&Producer::Produce>(peers[from], first_seed(from)));
    std::vector<std::pair<ObjectRef<std::vector<int>>, int>> reads;
    for (int to : {0, 1, 2}) {
      for (int from : {(to + 1) % 3, (to + 2) % 3}) {
        reads.emplace_back(peers[to].Task<&Producer::Consume>().Remote(made[from]), from);
      }
    }
    for (const auto& [read, from] : reads)
      ASSERT_EQ(Await(read), MakeSequence(1000, first_seed(from)));
    if (round == 2) descriptors_after_warmup = descriptors();
  }
  EXPECT_THAT_WITHIN_TIMEOUT(descriptors(), Le(descriptors_after_warmup));
}

TEST_F(Cluster, BorrowersOnAThirdNodeReadEarlyAndLate) {
  for (const char* node : {"b", "c", "d"}) AddNode(node);
  for (std::size_t size : {kSmall, kLarge}) {
    const auto running = FileBarrier::Create();
    const DataRef x = TaskOnNode<MakeDataAfter>("b").Remote(running, 3, size);
    const auto reading = FileBarrier::Create();
    reading.Open();
    const auto early = TaskOnNode<ReadAfter>("c").Remote(reading, x);
    reading.AwaitRecord();
    running.Open();
    EXPECT_EQ(Await(early), 3);

    // `late` knows of the secondary copy on c, which is evicted before it pulls.
    const auto late = ActorOnNode<RefHolder>("d").Remote(x);
    constexpr auto kOnlyWait = [](const DataRef& ref) { WaitForReady(ref); };
    Await(TaskOnNode<kOnlyWait>("d").Remote(x));
    Await(TaskOnNode<ForceSpill>("c").Remote());
    EXPECT_THAT(CallMethod<&RefHolder::ReadRefs>(late), ElementsAre(3));
  }
}

TEST_F(Cluster, ObjectsSpilledOnAnotherNodeReachAFullStore) {
  AddNode("b");
  const std::vector<std::size_t> sizes{0,           9, 100 * kKiB + 1, kMiB - 1, 4 * kMiB + 4097,
                                       9 * kMiB + 3};
  std::vector<DataRef> to_get;
  std::vector<DataRef> to_depend_on;
  for (int seed : MakeSequence(6)) {
    to_get.push_back(MakeDataOnNode("b", seed, sizes[seed]));
    to_depend_on.push_back(MakeDataOnNode("b", seed, sizes[seed]));
  }
  std::vector<DataRef> idle = PutMany(32, kMiB);
  for (int seed : MakeSequence(32, 32)) idle.push_back(MakeDataOnNode("b", seed, kMiB));
  EXPECT_THAT(ClusterMemory().spilled_bytes, Ge(28 * kMiB));

  for (int seed : MakeSequence(6)) {
    EXPECT_EQ(Await(to_get[seed]).size(), sizes[seed]);
    EXPECT_EQ(ReadSeed(to_get[seed]), seed);
    EXPECT_EQ(Await(TaskOnNode<GetSeed>("head").Remote(to_depend_on[seed])), seed);
  }
  EXPECT_EQ(ReadSeeds(idle), MakeSequence(64));
}

TEST_F(Cluster, ReadingMoreThanTheStoreHoldsOnlyEvictsSecondaryCopies) {
  AddNodeWithSpec({"b", 4 * kStoreBytes});
  std::vector<DataRef> refs;
  for (int seed : MakeSequence(20)) refs.push_back(MakeDataOnNode("b", seed, 4 * kMiB));
  for (int lap = 0; lap < 3; ++lap) EXPECT_EQ(ReadSeeds(refs), MakeSequence(20));
  EXPECT_EQ(ClusterMemory().total_spilled_bytes, 0);
}

TEST_F(Cluster, APullIntoAStoreFullOfArraysFailsAndThenWorks) {
  AddNode("b");
  const DataRef remote = MakeDataOnNode("b", 1, 16 * kMiB);
  Data array = Await(PutData(2, 24 * kMiB));
  EXPECT_THROW(ReadSeed(remote), ObjectStoreFullError);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, Le(40 * kMiB + 16 * kKiB));
  array = {};
  EXPECT_EQ(ReadSeed(remote), 1);
}

std::string GetNodeWithArgument(const Data& /*data*/) { return GetCurrentNodeHex(); }

TEST_F(Cluster, TasksGoWhereTheirLargeArgumentIs) {
  const Node b = AddNode("b");
  const Node c = AddNode("c");
  const DataRef owned = MakeDataOnNode("b", 1, 8 * kMiB);
  const auto owner = ActorOnNode<RefHolder>("c").Remote();
  const DataRef borrowed = CallMethod<&RefHolder::PutAndRetain>(owner, 2, 8 * kMiB);
  for (const char* bytes : {"in memory", "spilled"}) {
    EXPECT_EQ(RunTask<GetNodeWithArgument>(owned), b.id) << bytes;
    EXPECT_EQ(RunTask<GetNodeWithArgument>(borrowed), c.id) << bytes;
    for (const char* node : {"b", "c"}) Await(TaskOnNode<ForceSpill>(node).Remote());
  }

  EXPECT_EQ(ReadSeed(owned), 1);
  StopNode(b);
  EXPECT_THAT(RunTask<GetNodeWithArgument>(owned), AnyOf(head().id, c.id));
}

TEST_F(Cluster, TasksOverflowToOtherNodes) {
  AddNode("b");
  AddNode("c");
  const auto running = FileBarrier::Create();
  std::vector<ObjectRef<int>> results;
  for (int i : MakeSequence(8)) results.push_back(Task<EchoAfter>().Remote(running, i));
  running.AwaitRecord(5);
  std::this_thread::sleep_for(kNegativeCheckDuration);
  EXPECT_THAT(running.ReadRecords(), SizeIs(6));
  running.Open();
  EXPECT_EQ(Await(results), MakeSequence(8));
}

TEST_F(Cluster, AnActorWaitingForAResourceKeepsItsArgument) {
  AddNodeWithSpec({.name = "b", .extra_resources = R"(, "licence": 1)"});
  const auto busy = FileBarrier::Create();
  const auto user = TaskOnNode<EchoAfter>("licence").Remote(busy, 0);
  busy.AwaitRecord();
  const auto model = ActorOnNode<Model>("licence").Remote(PutData(8, kLarge));
  const auto seed = model.Task<&Model::Seed>().Remote();
  OverwriteFreedMemory();
  EXPECT_FALSE(IsReady(seed));
  busy.Open();
  EXPECT_EQ(Await(seed), 8);
}

TEST_F(Cluster, AMissingResourceIsAwaitedForAWhileAndThenUnschedulable) {
  const auto never = ActorOnNode<Counter>("unicorn").Remote().Task<&Counter::Next>().Remote();
  const auto later = TaskOnNode<GetCurrentNodeHex>("late").Remote();
  EXPECT_THAT(Wait(std::vector{later}, 1, 1s).ready, IsEmpty());
  const Node late = AddNode("late");
  EXPECT_EQ(Await(later), late.id);
  EXPECT_THAT(GetThrownMessage<UnschedulableError>([&] { return Get(never, 2 * kTestTimeout); }),
              HasSubstr("unicorn"));
}

TEST_F(Cluster, PublishedValuesAndDetachedActorsOutliveTheirDriver) {
  AddNode("b");
  SetEnvironmentVariable("TENURE_ADDRESS", address());
  const CommandResult publisher = RunCommand(MakeDriverCommand("publish"));
  ASSERT_EQ(publisher.status, 0) << publisher.err;

  const auto outer = Lookup<RefContainer>("nested");
  const auto read_every_level = [&] {
    const RefContainer box = Await(outer);
    EXPECT_EQ(GetTextSeed(box.padding), 1);
    EXPECT_THAT(ReadSeeds(box.refs), ElementsAre(2));
    EXPECT_THAT(ReadSeeds(Await(box.containers.at(0)).refs), ElementsAre(3, 4));
  };
  read_every_level();
  EXPECT_THROW(static_cast<void>(Lookup<int>("nested")), UsageError);
  const auto counter = GetActor<Counter>("survivor");
  EXPECT_EQ(CallMethod<&Counter::Next>(counter), 2);

  Unpublish("nested");
  EXPECT_THROW(static_cast<void>(Lookup<RefContainer>("nested")), NotFoundError);
  OverwriteFreedMemory();
  read_every_level();
  Kill(counter);
  EXPECT_THAT_WITHIN_TIMEOUT(IsNamed<Counter>("survivor"), false);
}

TEST_F(Cluster, AJobsEndFreesOnlyItsOwnObjects) {
  AddNode("b");
  const auto own_holder = ActorOnNode<RefHolder>("b").Remote(MakeDataOnNode("b", 1, kLarge));
  EXPECT_THAT(CallMethod<&RefHolder::ReadRefs>(own_holder), ElementsAre(1));
  SetEnvironmentVariable("TENURE_ADDRESS", "auto");
  ChildProcess other(MakeDriverCommand("hold far"));
  FileBarrier::CreateNamed("holding").AwaitRecord();
  EXPECT_GT(ClusterMemory().objects, 2);
  KillProcess(other.pid());
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, 2);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, Le(kLarge + 8 * kKiB));
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(FileBarrier::CreateNamed("holding").AwaitRecord()), false);
  EXPECT_THAT(CallMethod<&RefHolder::ReadRefs>(own_holder), ElementsAre(1));
}

TEST_F(Cluster, ARemoteTasksOutputReachesItsDriver) {
  AddNode("b");
  SetEnvironmentVariable("TENURE_ADDRESS", "auto");
  const CommandResult driver = RunCommand(MakeDriverCommand("print far"));
  EXPECT_EQ(driver.status, 0);
  EXPECT_THAT(driver.out, HasSubstr("to standard output\n"));
  EXPECT_THAT(driver.err, HasSubstr("to standard error\n"));
}

Data RecordAndMakeData(const FileBarrier& runs, int seed) {
  runs.Record(seed);
  return MakeData(seed, 2 * kMiB);
}

TEST_F(Cluster, DrainingANodeMovesItsOnlyCopiesDuringReads) {
  const Node drained = AddNode("b");
  AddNode("c");
  const auto runs = FileBarrier::Create();
  std::vector<DataRef> refs;
  for (int seed : MakeSequence(30))
    refs.push_back(WaitForReady(TaskOnNode<RecordAndMakeData>("b").Remote(runs, seed)));
  EXPECT_GT(ClusterMemory().spilled_bytes, 0);
  {
    // Read only half of the objects, so that the others have no secondary copy.
    const std::jthread reader([&](const std::stop_token& stop) {
      for (int seed = 0; !stop.stop_requested(); seed = (seed + 2) % 30) {
        ASSERT_NO_THROW(ASSERT_EQ(ReadSeed(refs[seed]), seed));
      }
    });
    RunTenure({"drain", drained.id});
    EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(drained.raylet), false);
  }
  EXPECT_EQ(ReadSeeds(refs), MakeSequence(30));
  EXPECT_EQ(runs.ReadRecords(), MakeSequence(30));
}

TEST_F(Cluster, ADrainLetsActorsFinishTheCallsThatTheyHave) {
  const Node drained = AddNode("b");
  const auto checkpoint = FileBarrier::Create();
  const auto holder = ActorOnNode<RefHolder>("b").Remote();
  const auto running = holder.Task<&RefHolder::WaitAtBarrier>().Remote(checkpoint);
  const DataRef queued = holder.Task<&RefHolder::MakeObject>().Remote(7, kLarge);
  checkpoint.AwaitRecord();
  ChildProcess drain({GetProgramPath("tenure"), "drain", drained.id});
  EXPECT_THAT_WITHIN_TIMEOUT(drain.ReadStderr(), HasSubstr("Waiting for the calls of 1 actor"));
  const auto late = holder.Task<&RefHolder::GetPid>().Remote();
  EXPECT_THAT_WITHIN_TIMEOUT(RunCommand({GetProgramPath("tenure"), "status"}).out,
                             HasSubstr("waits for the drain of node " + drained.id));
  checkpoint.Open();
  EXPECT_EQ(drain.Wait().status, 0);
  EXPECT_EQ(Await(running), 0);
  EXPECT_EQ(ReadSeed(queued), 7);
  EXPECT_THROW(Await(late), ActorDiedError);
}

struct Requester {
  int RequestAfter(const FileBarrier& checkpoint, const ActorHandle<Requester>& next,
                   const ActorHandle<Counter>& counter) {
    checkpoint.ArriveAndWait();
    for (int i = 0; i < 100; ++i) last = CallMethod<&Requester::Request>(next, counter);
    return last;
  }
  int Request(const ActorHandle<Counter>& counter) {
    return last = CallMethod<&Counter::Next>(counter);
  }

  int last = 0;
};

TEST_F(Cluster, ADrainLetsABusyActorCallPausedActorsOnItsNode) {
  const Node drained = AddNode("b");
  const auto checkpoint = FileBarrier::Create();
  const auto counter = ActorOnNode<Counter>("b").Remote();
  const auto middle = ActorOnNode<Requester>("b").Remote();
  EXPECT_EQ(CallMethod<&Requester::Request>(middle, counter), 1);
  const auto result = ActorOnNode<Requester>("b").Remote().Task<&Requester::RequestAfter>().Remote(
      checkpoint, middle, counter);
  checkpoint.AwaitRecord();
  ChildProcess drain({GetProgramPath("tenure"), "drain", drained.id});
  EXPECT_THAT_WITHIN_TIMEOUT(drain.ReadStderr(), HasSubstr("Waiting for the calls of 1 actor"));
  checkpoint.Open();
  EXPECT_EQ(Await(result), 101);
  EXPECT_EQ(drain.Wait().status, 0);
}

TEST_F(Cluster, CallsDeferredByADrainRunOnceAndInOrderOnTheRestartedActor) {
  const Node drained = AddNode("b");
  const auto checkpoint = FileBarrier::Create();
  const auto counter = ActorOnNode<Counter>("b").MaxRestarts(1).Remote();
  EXPECT_EQ(CallMethod<&Counter::Next>(counter), 1);
  const auto running = counter.Task<&Counter::WaitAtBarrier>().Remote(checkpoint);
  checkpoint.AwaitRecord();
  AddNode("b");
  ChildProcess drain({GetProgramPath("tenure"), "drain", drained.id});
  EXPECT_THAT_WITHIN_TIMEOUT(drain.ReadStderr(), HasSubstr("Waiting for the calls of 1 actor"));
  // More than a caller has in flight at once.
  std::vector<ObjectRef<int>> late(1500);
  for (auto& ref : late) ref = counter.Task<&Counter::Next>().Remote();
  checkpoint.Open();
  EXPECT_EQ(drain.Wait().status, 0);
  EXPECT_EQ(Await(running), 1);
  int count = 0;
  for (const auto& ref : late) ASSERT_EQ(Await(ref), ++count);
}

TEST_F(Cluster, ADrainStopsAnActorWhoseCallOutlastsTheTimeout) {
  const Node drained = AddNode("b");
  const auto checkpoint = FileBarrier::Create();
  const auto endless =
      ActorOnNode<RefHolder>("b").Remote().Task<&RefHolder::WaitAtBarrier>().Remote(checkpoint);
  checkpoint.AwaitRecord();
  const CommandResult drain =
      RunCommand({GetProgramPath("tenure"), "drain", drained.id, "--actor-timeout", "1"});
  EXPECT_EQ(drain.status, 0);
  EXPECT_THAT(drain.err, HasSubstr("1 actor may be stopped in mid-call"));
  EXPECT_THROW(Await(endless), ActorDiedError);
}

TEST_F(Cluster, ADrainNamesAnObjectThatFitsNowhereAndResumesWhenANodeJoins) {
  const Node drained = AddNodeWithSpec({"b", 4 * kStoreBytes});
  const DataRef huge = MakeDataOnNode("b", 1, 2 * kStoreBytes, /*retries=*/0);
  ChildProcess drain({GetProgramPath("tenure"), "drain", drained.id});
  EXPECT_THAT_WITHIN_TIMEOUT(drain.ReadStderr(), HasSubstr(huge.Id().Hex()));
  AddNodeWithSpec({"c", 4 * kStoreBytes});
  EXPECT_EQ(drain.Wait().status, 0);
  EXPECT_EQ(Await(TaskOnNode<GetSeed>("c").Remote(huge)), 1);
}

}  // namespace
}  // namespace tenure::scenarios
