// What changes over time: tenure events, the waits of tenure status, and growth.

#include <algorithm>
#include <fstream>
#include <future>

#include "tests/scenarios/cli/cli_fixture.h"

namespace tenure::scenarios {
namespace {

using std::to_string;

Records ParseEvents(const BackgroundCommand& subscriber, const std::string& kind) {
  Records events = ParseLines(subscriber.ReadStdout());
  std::erase_if(events, [&](const Record& event) { return event.at("event") != kind; });
  return events;
}

class EventsTest : public Cluster {};

TEST_F(EventsTest, AgreeWithTheStatsAndClusterMemoryThroughPutSpillRestoreAndDrop) {
  BackgroundCommand subscriber({GetProgramPath("tenure"), "events", "--format", "json"});
  EXPECT_THAT_WITHIN_TIMEOUT(subscriber.ReadStderr(), HasSubstr(head().id));
  std::uint64_t total_spilled_bytes = 0;
  const auto differences = [&] {
    const Records stats = RunJsonReport({"memory", "--stats-only"});
    const MemoryStats memory = ClusterMemory();
    EXPECT_GE(memory.total_spilled_bytes,
              std::exchange(total_spilled_bytes, memory.total_spilled_bytes));
    return std::vector{
        SumField(stats, "objects") - memory.objects,
        SumField(stats, "store_bytes") - memory.store_bytes,
        SumField(stats, "spilled_bytes") - memory.spilled_bytes,
        SumField(stats, "total_spilled_bytes") - memory.total_spilled_bytes,
        SumField(ParseEvents(subscriber, "spill"), "size") - memory.total_spilled_bytes};
  };

  DataRef ref = PutData(1, kLarge);
  const auto matches_object =
      HasFields({{"object_id", ref.Id().Hex()}, {"size", to_string(kLarge)}});
  EXPECT_THAT_WITHIN_TIMEOUT(differences(), Each(0));
  EXPECT_EQ(subscriber.ReadStdout(), "");

  ForceSpill();
  EXPECT_THAT_WITHIN_TIMEOUT(differences(), Each(0));
  EXPECT_THAT(ParseEvents(subscriber, "spill"), Contains(matches_object).Times(1));
  EXPECT_THAT(ListObjectRows(ref.Id()),
              ElementsAre(HasFields({{"location", "disk"}, {"store_bytes", "0"}})));

  EXPECT_EQ(ReadSeed(ref), 1);
  EXPECT_THAT_WITHIN_TIMEOUT(ParseEvents(subscriber, "restore"), ElementsAre(matches_object));
  EXPECT_THAT_WITHIN_TIMEOUT(differences(), Each(0));
  EXPECT_THAT(ListObjectRows(ref.Id()), ElementsAre(HasFields({{"location", "memory+disk"}})));

  // A node that joins is followed too.
  const Node remote_node = AddNode("far");
  EXPECT_THAT_WITHIN_TIMEOUT(subscriber.ReadStderr(), HasSubstr(remote_node.id));
  const auto borrower = ActorOnNode<RefHolder>("far").Remote();
  EXPECT_EQ(CallMethod<&RefHolder::ReadOnce>(borrower, ref), 1);
  const auto matches_borrower =
      HasFields({{"borrower_pid", to_string(CallMethod<&RefHolder::GetPid>(borrower))}});
  EXPECT_THAT_WITHIN_TIMEOUT(ParseEvents(subscriber, "ref-removed"),
                             ElementsAre(AllOf(matches_object, matches_borrower)));

  ref.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(ParseEvents(subscriber, "eviction"),
                             Contains(matches_object).Times(2));
  EXPECT_THAT_WITHIN_TIMEOUT(differences(), Each(0));
  subscriber.Stop();
}

auto ContainsWait(const std::string& waiter, const std::string& reason, const std::string& detail) {
  return Contains(AllOf(HasFieldContaining("waiter", waiter), HasFields({{"reason", reason}}),
                        HasFieldContaining("waits_for", detail)));
}

class StatusTest : public UnstartedCluster {};

TEST_F(StatusTest, FollowsATaskFromItsDependencyToAResourceToItsWorker) {
  StartHead({"head", kStoreBytes, R"(, "tool": 1)"});
  const FileBarrier blocker_barrier = FileBarrier::Create();
  const FileBarrier running = FileBarrier::Create();
  const auto blocker = Task<EchoAfter>().Resource("tool", 1).Remote(blocker_barrier, 0);
  blocker_barrier.AwaitRecord();
  BlockedCall gate;
  std::vector<ObjectRef<int>> tasks;
  for (int i = 0; i < 3; ++i) {
    tasks.push_back(
        Task<EchoAfter>(CallSite("user.cc", 1)).Resource("tool", 1).Remote(running, gate.ref()));
  }
  auto get = std::async(std::launch::async, [&] { return Await(tasks); });
  EXPECT_THAT_WITHIN_TIMEOUT(ListWaits(),
                             AllOf(ContainsWait("user.cc:1 ", "dependency", gate.ref().Id().Hex()),
                                   Contains(HasFields({{"count", "3"}})),
                                   ContainsWait("Get", "dependency", tasks[0].Id().Hex())));

  gate.Unblock();
  EXPECT_THAT_WITHIN_TIMEOUT(ListWaits(), ContainsWait("user.cc:1 ", "resources", "1 tool"));
  blocker_barrier.Open();
  EXPECT_THAT_WITHIN_TIMEOUT(
      ListWaits(), ContainsWait("user.cc:1 ", "execution", to_string(running.AwaitRecord())));
  running.Open();
  get.get();
  EXPECT_THAT_WITHIN_TIMEOUT(ListWaits(), IsEmpty());
}

TEST_F(StatusTest, ReportsATaskBlockedOnStoreCapacity) {
  DiskControls& disk = InterceptDisk();
  StartHead();
  disk.writes.block = true;
  const std::vector<DataRef> filler_refs = PutMany(24, kLarge);
  const auto result = Task<MakeText>(CallSite("user.cc", 1)).Remote(1, 16 * kLarge);
  EXPECT_THAT_WITHIN_TIMEOUT(
      ListWaits(), AllOf(ContainsWait("user.cc:1 ", "store", "room in the store"), SizeIs(1)));
  disk.writes.block = false;
  EXPECT_EQ(GetTextSeed(Await(result)), 1);
  EXPECT_THAT_WITHIN_TIMEOUT(ListWaits(), IsEmpty());
}

TEST_F(StatusTest, ReportsATaskBlockedOnReconstruction) {
  StartHead();
  const Node first = AddNode("far");
  const FileBarrier producer_barrier = FileBarrier::Create();
  producer_barrier.Open();
  const DataRef lost =
      WaitForReady(TaskOnNode<MakeDataAfter>("far").Remote(producer_barrier, 5, kLarge));
  producer_barrier.Close();
  StopNode(first);
  const auto seed = Task<GetSeed>(CallSite("user.cc", 1)).Remote(lost);
  EXPECT_THAT_WITHIN_TIMEOUT(ListWaits(),
                             AllOf(ContainsWait("user.cc:1 ", "rebuild", lost.Id().Hex()),
                                   ContainsWait("MakeDataAfter", "resources", "a node that has")));
  AddNode("far");
  EXPECT_THAT_WITHIN_TIMEOUT(ListWaits(), ContainsWait("MakeDataAfter", "execution", "to run it"));
  producer_barrier.Open();
  EXPECT_EQ(Await(seed), 5);
  EXPECT_THAT_WITHIN_TIMEOUT(ListWaits(), IsEmpty());
}

class StateDumpTest : public OneNode {};

TEST_F(StateDumpTest, HasTheCountersAndAnIdleRayletDoesNotRewriteTheFile) {
  const DataRef ref = PutData(1, 3 * kLarge);
  EXPECT_EQ(RunTask<ReadSeed>(ref), 1);
  PutData(2, kLarge);
  const Data array = Await(ref);
  EXPECT_THAT_WITHIN_TIMEOUT(
      RunJsonReport({"status", "--verbose"}),
      ElementsAre(HasFields({{"/tables/store/used_bytes", "3145728.0"},
                             {"/tables/store/created_bytes_total", "4194304.0"},
                             {"/tables/store/in_use_bytes", "3145728.0"},
                             {"/tables/store/pinned_objects", "1.0"},
                             {"/tables/pubsub/eviction/received_total", "1.0"},
                             {"/tables/workers_pubsub/ref-removed/received_total", "1.0"},
                             {"/tables/handler/PinObject/runs_total", "2.0"}})));

  std::filesystem::path file;
  for (const auto& entry : std::filesystem::directory_iterator(GetRunDirectory())) {
    if (entry.path().filename().string().starts_with("tenure-node-")) {
      file = entry.path() / "state.txt";
    }
  }
  EXPECT_THAT_WITHIN_TIMEOUT(ReadFile(file),
                             ::testing::ContainsRegex("created_bytes_total +4 MiB"));
  EXPECT_TRUE(WaitUntil([&] {
    const std::string before = ReadFile(file);  // includes a timestamp
    std::this_thread::sleep_for(2500ms);
    return ReadFile(file) == before;
  }));
}

// The steps of docs/guides/finding-a-leak.md.
class PopulationTrainingTest : public Scenario {
 protected:
  static BackgroundCommand StartTraining(const Command& flags) {
    BackgroundCommand training(
        ConcatCommands({GetProgramPath("population_training"), "--checkpoint", "400kB"}, flags));
    EXPECT_THAT_WITHIN_TIMEOUT(training.ReadStdout(), HasSubstr("Round 2:"));
    return training;
  }

  static std::string FindSaveCallSite() {
    std::ifstream source(TENURE_TRAINING_SOURCE);
    int number = 1;
    for (std::string line; std::getline(source, line); ++number) {
      if (line.find("Task<&Trial::Save>") != std::string::npos) break;
    }
    return "population_training.cc:" + to_string(number) + " ";
  }
};

TEST_F(PopulationTrainingTest, TheLeakingLineIsFound) {
  BackgroundCommand training = StartTraining({"--leak", "--rounds", "1000", "--pause", "40"});
  const auto is_save_call_site = HasFieldContaining("call_site", FindSaveCallSite());
  EXPECT_THAT_WITHIN_TIMEOUT(
      RunJsonReport({"memory", "--leaks", "--for", "1s"}),
      ElementsAre(AllOf(HasFields({{"leak", "growth"}}), is_save_call_site)));
  EXPECT_THAT(RunJsonReport({"memory", "--group-by", "site"}).at(0), is_save_call_site);
  const Record oldest =
      RunJsonReport({"memory", "--sort-by", "age", "--filter", "min_size=300kB"}).at(0);
  EXPECT_THAT(RunJsonReport({"why", oldest.at("object_id").substr(0, 10)}),
              Contains(AllOf(HasFields({{"holder", "driver"}}), is_save_call_site)));
  training.Stop();
}

TEST_F(PopulationTrainingTest, ReportsNothingWithoutTheLeak) {
  BackgroundCommand training = StartTraining({"--rounds", "1000", "--pause", "40"});
  EXPECT_THAT(RunJsonReport({"memory", "--leaks", "--for", "1s"}), IsEmpty());
  training.Stop();
}

}  // namespace
}  // namespace tenure::scenarios
