// tenure memory and tenure why.

#include <algorithm>
#include <csignal>
#include <set>
#include <sstream>

#include "tests/scenarios/cli/cli_fixture.h"

namespace tenure::scenarios {
namespace {

using std::to_string;

void ExpectRowsToAddUp() {
  const auto differences = [] {
    const Records rows = RunJsonReport({"memory"});
    const Records stats = RunJsonReport({"memory", "--stats-only"});
    const MemoryStats memory = ClusterMemory();
    return std::vector{SumField(rows, "store_bytes") - memory.store_bytes,
                       SumField(rows, "disk_bytes") - memory.spilled_bytes,
                       SumField(rows, "overhead_bytes") - SumField(stats, "padding_bytes") -
                           SumField(stats, "warm_bytes"),
                       SumField(stats, "objects") - memory.objects};
  };
  EXPECT_THAT_WITHIN_TIMEOUT(differences(), Each(0));
}

auto IsRow(const std::string& type, pid_t pid, const std::string& node, const std::string& site) {
  return AllOf(HasFields({{"reference_type", type}, {"pid", to_string(pid)}, {"node_id", node}}),
               HasFieldContaining("call_site", site));
}

class ListingTest : public OneNode {};
class ClusterListingTest : public Cluster {};

TEST_F(ClusterListingTest, EachKindOfHolderHasItsTypeProcessNodeAndSite) {
  const Node remote_node = AddNode("far");
  auto actor = ActorOnNode<RefHolder>("far", CallSite("user.cc", 1)).Remote();
  const pid_t actor_pid = CallMethod<&RefHolder::GetPid>(actor);
  const ObjectId actor_id = actor.Id();
  std::vector<DataRef> refs;
  std::vector<ObjectId> ids;
  for (std::uint32_t line : {2, 3, 4, 5}) {
    ids.push_back(refs.emplace_back(Put(MakeData(1, kLarge), CallSite("user.cc", line))).Id());
  }
  const FileBarrier barrier = FileBarrier::Create();
  auto task = TaskOnNode<GetSeedAfter>("far", CallSite("user.cc", 6)).Remote(barrier, refs[1]);
  const pid_t task_pid = barrier.AwaitRecord();
  auto outer = Put(RefContainer{.refs = {refs[2]}});
  Await(actor.Task<&RefHolder::RetainRef>(CallSite("user.cc", 7)).Remote(refs[3]));
  refs.resize(1);

  const auto in_driver = [&](const std::string& type, const std::string& site) {
    return IsRow(type, getpid(), head().id, site);
  };
  EXPECT_THAT(ListObjectRows(actor_id),
              ElementsAre(in_driver("ACTOR_HANDLE", "user.cc:1 (actor ")));
  EXPECT_THAT(ListObjectRows(ids[0]), ElementsAre(in_driver("LOCAL_REFERENCE", "user.cc:2 (put)")));
  EXPECT_THAT(
      ListObjectRows(ids[1]),
      ElementsAre(in_driver("USED_BY_PENDING_TASK", "user.cc:3 (put)"),
                  AllOf(IsRow("PINNED_IN_MEMORY", task_pid, remote_node.id, "user.cc:6 (task "),
                        HasFields({{"origin", "task_argument"}, {"stored_on", remote_node.id}}))));
  EXPECT_THAT(ListObjectRows(ids[2]),
              ElementsAre(in_driver("CAPTURED_IN_OBJECT", "user.cc:4 (put)")));
  EXPECT_THAT_WITHIN_TIMEOUT(
      ListObjectRows(ids[3]),
      ElementsAre(AllOf(IsRow("LOCAL_REFERENCE", actor_pid, remote_node.id, "user.cc:7 (method "),
                        HasFields({{"origin", "task_argument"},
                                   {"owner_pid", to_string(getpid())},
                                   {"stored_on", head().id},
                                   {"store_bytes", to_string(kLarge)}}),
                        HasFieldContaining("holder", "Holder"))));
  ExpectRowsToAddUp();
  EXPECT_THAT(
      RunJsonReport({"memory", "--group-by", "node"}),
      ElementsAre(HasFields({{"node_id", head().id}, {"store_bytes", to_string(4 * kLarge)}}),
                  HasFields({{"node_id", remote_node.id}, {"store_bytes", to_string(kLarge)}})));

  barrier.Open();
  Await(task);
  task.Reset();
  outer.Reset();
  refs.clear();
  actor = {};
  EXPECT_THAT_WITHIN_TIMEOUT(RunJsonReport({"memory"}),
                             Each(HasFields({{"object_id", ""}, {"size", "0"}})));
}

TEST_F(ClusterListingTest, AnArgumentRetainedForReconstructionIsLineage) {
  AddNode("far");
  auto seed = Put(7);
  const ObjectId id = seed.Id();
  const auto result = WaitForReady(TaskOnNode<MakeData>("far").Remote(seed, kLarge));
  seed.Reset();
  EXPECT_THAT(ListObjectRows(id), ElementsAre(HasFields({{"reference_type", "LINEAGE"}})));
  EXPECT_THAT(RunJsonReport({"why", id.Hex()}),
              ElementsAre(HasFields({{"reference_type", "LINEAGE"}}),
                          HasFields({{"object_id", result.Id().Hex()}, {"holder", "driver"}})));
}

TEST_F(ListingTest, BytesAreListedOnceForAsLongAsARefOrAnArrayKeepsThem) {
  const ArrayBuilder<char> builder(kLarge + 1, CallSite("user.cc", 1));
  DataRef ref = Put(MakeData(1, kLarge), CallSite("user.cc", 2));
  const ObjectId id = ref.Id();
  const auto is_single_row_of_type = [&](const std::string& type) {
    return ElementsAre(AllOf(HasFields({{"reference_type", type},
                                        {"pid", to_string(getpid())},
                                        {"size", to_string(kLarge)},
                                        {"store_bytes", to_string(kLarge)}}),
                             HasFieldContaining("call_site", ".cc:")));
  };
  EXPECT_THAT(ListObjectRows(id), is_single_row_of_type("LOCAL_REFERENCE"));
  ExpectRowsToAddUp();

  std::optional<Data> array = Await(ref);
  EXPECT_THAT(ListObjectRows(id), is_single_row_of_type("PINNED_IN_MEMORY"));
  ExpectRowsToAddUp();

  ref.Reset();
  EXPECT_THAT(ListObjectRows(id), is_single_row_of_type("PINNED_IN_MEMORY"));
  ExpectRowsToAddUp();

  array.reset();
  EXPECT_THAT_WITHIN_TIMEOUT(ListObjectRows(id), IsEmpty());
  ExpectRowsToAddUp();
  EXPECT_THAT(RunJsonReport({"memory", "--filter", "origin=draft"}),
              ElementsAre(HasFields({{"call_site", "user.cc:1 (array builder)"},
                                     {"store_bytes", to_string(kLarge + 1)}})));
  EXPECT_THAT(RunJsonReport({"memory", "--filter", "type=padding"}),
              ElementsAre(HasFields({{"overhead_bytes", "4095"}})));
}

TEST_F(ListingTest, ABlobThatTwoObjectsShareIsChargedOnce) {
  std::vector<DataRef> duplicates;
  {
    const Data data = MakeData(1, kLarge);
    duplicates = {Put(data), Put(data)};
  }
  const Records rows = RunJsonReport({"memory", "--filter", "type=local-reference"});
  EXPECT_EQ(SumField(rows, "size"), 2 * kLarge);
  EXPECT_EQ(SumField(rows, "store_bytes"), kLarge);
}

TEST_F(ListingTest, AnArrayRetainedByAConstructorHasItsCallSite) {
  struct Model {
    explicit Model(Data data) : weights(std::move(data)) {}
    [[nodiscard]] int Pid() const { return getpid(); }
    Data weights;
  };
  DataRef ref = PutData(1, kLarge);
  const ObjectId id = ref.Id();
  const auto model = Actor<Model>(CallSite("user.cc", 1)).Remote(ref);
  ref.Reset();
  const pid_t pid = CallMethod<&Model::Pid>(model);
  EXPECT_THAT_WITHIN_TIMEOUT(
      ListObjectRows(id),
      ElementsAre(AllOf(IsRow("PINNED_IN_MEMORY", pid, CurrentNode().Hex(), "user.cc:1 "),
                        HasFields({{"origin", "constructor_argument"}}))));
}

TEST_F(ListingTest, APendingResultHasNoSize) {
  const FileBarrier barrier = FileBarrier::Create();
  const DataRef result = Task<MakeDataAfter>().Remote(barrier, 1, kLarge);
  EXPECT_THAT(ListObjectRows(result.Id()),
              ElementsAre(HasFields({{"size", "null"}, {"location", "pending"}})));
  barrier.Open();
  WaitForReady(result);
  EXPECT_THAT_WITHIN_TIMEOUT(
      ListObjectRows(result.Id()),
      ElementsAre(HasFields({{"size", to_string(kLarge)}, {"location", "memory"}})));
}

TEST_F(ListingTest, ManyPagesOfAFullStoreAreCompleteInEveryOrderAndGrouping) {
  constexpr std::size_t kTiny = 5000;
  constexpr int kStored = 1100;
  std::vector<ObjectRef<std::size_t>> tiny;
  for (std::size_t i = 0; i < 2 * kTiny; ++i) tiny.push_back(Put(i));
  std::erase_if(tiny, [](const auto& ref) { return Get(ref) % 2 == 0; });
  const std::vector<DataRef> stored = PutMany(kStored, 101 * kKiB);
  const ArrayBuilder<char> large_builder(kStoreBytes - kLarge);
  ExpectRowsToAddUp();

  const Records rows =
      RunJsonReport({"memory", "--sort-by", "size", "--filter", "type=LOCAL_REFERENCE"});
  std::set<std::string> ids;
  for (const Record& row : rows) ids.insert(row.at("object_id"));
  EXPECT_EQ(rows.size(), kTiny + kStored);
  EXPECT_EQ(ids.size(), kTiny + kStored);
  EXPECT_TRUE(std::ranges::is_sorted(rows, std::greater{},
                                     [](const Record& row) { return std::stoi(row.at("size")); }));
  for (const char* key : {"site", "node", "worker", "type"}) {
    const Records groups = RunJsonReport({"memory", "--group-by", key, "--sort-by", "age"});
    EXPECT_EQ(SumField(groups, "references"), kTiny + kStored + 1) << key;
    EXPECT_EQ(SumField(groups, "inline_bytes"), SumField(rows, "inline_bytes")) << key;
    EXPECT_EQ(SumField(groups, "size") - SumField(groups, "inline_bytes"),
              (kStored * 101 * kKiB) + large_builder.size())
        << key;
  }

  const CommandResult head = RunCommand(
      {"bash", "-o", "pipefail", "-c", R"("$0" memory | head -n 1)", GetProgramPath("tenure")});
  EXPECT_EQ(head.status, 0);
  EXPECT_EQ(head.err, "");
  EXPECT_THAT(RunCommand({"sh", "-c", R"("$0" memory >/dev/full)", GetProgramPath("tenure")}).err,
              HasSubstr("No space left"));
}

TEST_F(ListingTest, ATerminalGetsOneScreenWithTheLargestSitesFirst) {
  std::vector<ObjectRef<std::string>> refs;
  for (std::uint32_t line = 1; line <= 100; ++line) {
    refs.push_back(Put(std::string(line * 100, 'x'),
                       CallSite("/a/very/long/path/that/would/not/fit/on/a/screen/user.cc", line)));
  }
  for (const char* flags : {"", " --sort-by size"}) {
    SetEnvironmentVariable("TENURE", GetProgramPath("tenure"));
    std::istringstream terminal_size(GetCommandOutput(
        {"script", "-qec", std::string(R"("$TENURE" memory)") + flags, "/dev/null"}));
    std::vector<std::string> lines;
    for (std::string line; std::getline(terminal_size, line, '\r'); terminal_size.ignore())
      lines.push_back(line);
    ASSERT_THAT(lines, AllOf(SizeIs(23), Each(SizeIs(Le(80)))));
    EXPECT_THAT(lines[1], HasSubstr("32 MiB"));
    EXPECT_THAT(lines[4], HasSubstr("user.cc:100 (put)"));
    EXPECT_THAT(lines.back(), HasSubstr("and 82 more"));
  }
}

class RefAccumulator {
 public:
  int AccumulateRefs(int count) {
    for (int i = 0; i < count; ++i) refs_.push_back(Put(i));
    return getpid();
  }

 private:
  std::vector<ObjectRef<int>> refs_;
};

// Runs `tenure memory` into a pipe that stalls after one line, until `path` is removed. Returns the
// exit status, the rows of stored objects, and standard error.
std::vector<std::string> ListFromInside(const std::string& path) {
  const char* script = R"("$0" memory --format json | {
    read -r first; touch "$1"; while [ -e "$1" ]; do sleep 0.01; done
    { printf '%s\n' "$first"; cat; } | grep stored_on; })";
  const CommandResult listing_result =
      RunCommand({"bash", "-o", "pipefail", "-c", script, GetProgramPath("tenure"), path});
  return {to_string(listing_result.status), listing_result.out, listing_result.err};
}

TEST_F(ListingTest, ReportsUnresponsiveProcessesAndRetainsNoObjects) {
  const auto holder = Actor<RefHolder>().Remote();
  const auto accumulator = Actor<RefAccumulator>().Remote();
  const pid_t paused = CallMethod<&RefHolder::GetPid>(holder);
  const pid_t dying = CallMethod<&RefAccumulator::AccumulateRefs>(
      accumulator, 50'000);  // more than the pages in flight
  const DataRef paused_actor_ref = CallMethod<&RefHolder::PutAndRetain>(holder, 1, kLarge);
  DataRef ref = PutData(2, kLarge);
  const std::string id = ref.Id().Hex();
  const FreeCounter freed(ref);
  PauseProcess(paused);

  const std::string stalled = GetScratchDirectory() / "stalled";
  const auto listing_result = Task<ListFromInside>().Remote(stalled);
  ASSERT_TRUE(WaitUntil([&] { return std::filesystem::exists(stalled); }));
  ref.Reset();
  EXPECT_EQ(freed.count(), 1);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, kLarge);
  KillProcess(dying);
  std::filesystem::remove(stalled);

  const std::vector<std::string> result = Await(listing_result);
  ResumeProcess(paused);
  EXPECT_EQ(result[0], "0");
  const auto names = [](pid_t pid, const std::string& reason) {
    return HasSubstr("(pid " + to_string(pid) + ", node " + CurrentNode().Hex() +
                     ") did not answer: it " + reason);
  };
  EXPECT_THAT(result[2], AllOf(names(paused, "was silent"), names(dying, "has ended")));
  const Records rows = ParseLines(result[1]);
  EXPECT_THAT(rows, Contains(HasFields({{"object_id", id}})));
  EXPECT_THAT(rows, Contains(HasFields({{"object_id", paused_actor_ref.Id().Hex()}})));
  EXPECT_EQ(SumField(rows, "store_bytes"), 2 * kLarge);
}

TEST_F(ClusterListingTest, APausedRayletIsNamedAndTheOtherNodesAreShown) {
  const Node remote_node = AddNode("far");
  const DataRef ref = PutData(1, kLarge);
  PauseProcess(remote_node.raylet);
  const CommandResult listing_result = RunCommand({GetProgramPath("tenure"), "memory"});
  ResumeProcess(remote_node.raylet);
  EXPECT_THAT(listing_result.out, HasSubstr(ref.Id().Hex()));
  EXPECT_THAT(listing_result.err, AllOf(HasSubstr("raylet"), HasSubstr(remote_node.id)));
}

class CyclePeer {
 public:
  void SetPeer(const ActorHandle<CyclePeer>& other) { other_ = other; }
  void StoreRef(const DataRef& ref) { ref_ = ref; }

 private:
  ActorHandle<CyclePeer> other_;
  DataRef ref_;
};

TEST_F(ClusterListingTest, WhyShowsTheWholeChainAndLeaksReportsJustTheCycle) {
  const Node remote_node = AddNode("far");
  const auto holder = ActorOnNode<RefHolder>("far", CallSite("user.cc", 1)).Remote();
  DataRef inner = Put(MakeData(1, kLarge), CallSite("user.cc", 2));
  auto outer = Put(RefContainer{.refs = {inner}}, CallSite("user.cc", 3));
  Await(holder.Task<&RefHolder::RetainContainer>(CallSite("user.cc", 4)).Remote(outer));
  const std::string inner_id = inner.Id().Hex();
  const std::string outer_id = outer.Id().Hex();
  inner.Reset();
  outer.Reset();

  auto a = Actor<CyclePeer>().Name("a").Remote();
  auto b = ActorOnNode<CyclePeer>("far").Remote();
  CallMethod<&CyclePeer::SetPeer>(a, b);
  CallMethod<&CyclePeer::SetPeer>(b, a);
  CallMethod<&CyclePeer::StoreRef>(b, PutData(2, kLarge));
  const auto [first, second] = std::minmax({a.Id(), b.Id()});
  EXPECT_THAT(RunJsonReport({"memory", "--leaks", "--for", "0.1"}), IsEmpty());
  a = {};
  b = {};

  EXPECT_THAT_WITHIN_TIMEOUT(
      RunJsonReport({"why", inner_id.substr(0, 8)}),
      ElementsAre(
          HasFields({{"reference_type", "CAPTURED_IN_OBJECT"}, {"through_object_id", outer_id}}),
          HasFields({{"reference_type", "LOCAL_REFERENCE"},
                     {"node_id", remote_node.id},
                     {"through_object_id", holder.Id().Hex()}}),
          HasFields({{"reference_type", "ACTOR_HANDLE"}, {"pid", to_string(getpid())}})));
  EXPECT_THAT(RunCli({"why", inner_id}), AllOf(HasSubstr("user.cc:1 "), HasSubstr("user.cc:2 "),
                                               HasSubstr("user.cc:3 "), HasSubstr("user.cc:4 ")));
  EXPECT_THAT(RunCli({"why", first.Hex()}), HasSubstr("(a cycle)"));
  EXPECT_THAT_WITHIN_TIMEOUT(
      RunJsonReport({"memory", "--leaks", "--for", "0.1"}),
      ElementsAre(AllOf(HasFields({{"leak", "cycle"},
                                   {"/members/0/object_id", first.Hex()},
                                   {"/members/1/object_id", second.Hex()}}),
                        Not(HasFieldContaining("/members/2/object_id", "")))));

  Kill(GetActor<CyclePeer>("a"));
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, kLarge);
  EXPECT_THAT(RunJsonReport({"memory", "--leaks", "--for", "0.1"}), IsEmpty());
}

TEST_F(ListingTest, InvalidArgumentsGetOneLineWithTheExpectedValues) {
  const std::vector<std::pair<Command, std::string>> invalid_commands{
      {{"memory", "--filter", "colour=red"}, "reference_type"},
      {{"memory", "--filter", "type=pinned"}, "PINNED_IN_MEMORY"},
      {{"memory", "--filter", "min_size=big"}, "big"},
      {{"memory", "--leaks", "--for", "soon"}, "30s"},
      {{"memory", "--leaks", "--stats-only"}, "cannot be combined with"},
      {{"why", "main.cc"}, "hexadecimal"},
      {{"why", "abcdef"}, "no live object"},
      {{"dashboard", "--port", "70000"}, "65535"}};
  for (const auto& [arguments, advice] : invalid_commands) {
    const CommandResult run = RunCommand(ConcatCommands({GetProgramPath("tenure")}, arguments));
    EXPECT_EQ(run.status, 1) << advice;
    EXPECT_THAT(run.err, HasSubstr(advice));
    EXPECT_EQ(std::ranges::count(run.err, '\n'), 1) << run.err;
  }
}

TEST_F(ListingTest, ControlCharactersAreEscaped) {
  BlockedCall gate;
  const auto ref = Task<Echo>(CallSite(kUnsafeText, 1)).Remote(gate.ref());
  for (const Command& command : std::vector<Command>{
           {"memory"}, {"memory", "--group-by", "site"}, {"why", ref.Id().Hex()}, {"status"}}) {
    EXPECT_THAT(RunCli(command), AllOf(HasSubstr(kEscapedUnsafeText), Not(HasSubstr("\x1b"))));
    const std::string json = RunCli(ConcatCommands(command, {"--format", "json"}));
    EXPECT_THAT(json, AllOf(HasSubstr(R"(\u001b[2J\u009b\n\ufffd\u202e)"), Each(Gt(0))));
    EXPECT_THAT(ParseLines(json), Not(IsEmpty()));
  }
  gate.Unblock();
}

using KeptTest = OneNode;

TEST_F(KeptTest, ListsEveryPublishedObjectAndDetachedActorOverSeveralPages) {
  EXPECT_THAT(RunCli({"kept"}), HasSubstr("No object is published"));
  const auto name = [](int number) {
    return std::to_string(100 + number) + std::string(4000, 'x');
  };
  constexpr int kObjectCount = 20;
  for (int i = 0; i < kObjectCount; ++i) Publish(name(i), Put(i));
  Publish(kUnsafeText, PutData(1, kLarge));
  const auto named = Actor<Counter>().Name("counter").Detached().Remote();
  const auto unnamed = Actor<Counter>().Detached().Remote();
  const auto attached = Actor<Counter>().Name("attached").Remote();
  const int pid = CallMethod<&Counter::GetPid>(named);

  const Records rows = RunJsonReport({"kept"});
  ASSERT_THAT(rows, SizeIs(kObjectCount + 3));
  for (int i = 0; i < kObjectCount; ++i) {
    EXPECT_THAT(rows[i], HasFields({{"kind", "object"}, {"name", name(i)}, {"type", "int"}}));
  }
  EXPECT_GE(std::stoul(rows[kObjectCount].at("size")), kLarge);
  EXPECT_THAT(rows[kObjectCount + 1], HasFields({{"kind", "actor"},
                                                 {"name", "counter"},
                                                 {"type", "tenure::scenarios::Counter"},
                                                 {"pid", std::to_string(pid)}}));
  EXPECT_THAT(rows[kObjectCount + 2], HasFields({{"kind", "actor"}, {"name", ""}}));
  EXPECT_THAT(RunCli({"kept"}), HasSubstr(kEscapedUnsafeText));

  for (int i = 0; i < kObjectCount; ++i) Unpublish(name(i));
  Unpublish(kUnsafeText);
  Kill(named);
  Kill(unnamed);
  EXPECT_THAT_WITHIN_TIMEOUT(RunJsonReport({"kept"}), IsEmpty());
}

}  // namespace
}  // namespace tenure::scenarios
