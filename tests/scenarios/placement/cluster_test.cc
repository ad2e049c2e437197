// Placement groups on several nodes of two CPUs each.

#include <set>

#include "tests/scenarios/placement/placement_support.h"

namespace tenure::scenarios {
namespace {

using enum PlacementStrategy;

class PlacementOnCluster : public Cluster {
 protected:
  void SetUp() override {}

  void StartNodes(const std::vector<std::string>& names) {
    StartHead();
    for (const std::string& name : names) nodes.push_back(AddNode(name));
    EXPECT_THAT_WITHIN_TIMEOUT(GetNodes(), SizeIs(names.size() + 1));
  }

  std::vector<Node> nodes;  // without the head
};

std::size_t CountNodes(const PlacementGroup& group) {
  const std::vector<NodeId> nodes = group.GetInfo().bundle_nodes;
  return std::set(nodes.begin(), nodes.end()).size();
}

TEST_F(PlacementOnCluster, EachStrategySelectsItsNodes) {
  SetEnvironmentVariable("TENURE_CONFIG_UNSCHEDULABLE_TIMEOUT", "100ms");
  StartNodes({"a", "b"});
  EXPECT_EQ(CountNodes(CreateReadyGroup(MakeCpuBundles(2), kPack)), 1);
  EXPECT_EQ(CountNodes(CreateReadyGroup(MakeCpuBundles(4), kPack)), 2);
  EXPECT_EQ(CountNodes(CreateReadyGroup(MakeCpuBundles(3), kSpread)), 3);
  EXPECT_EQ(CountNodes(CreateReadyGroup(MakeCpuBundles(5), kSpread)), 3);
  EXPECT_EQ(CountNodes(CreateReadyGroup({{{"CPU", 1}}, {{"b", 1}}}, kStrictPack)), 1);
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(
                  CreatePlacementGroup(MakeCpuBundles(3), kStrictPack).Ready()),
              HasSubstr("kStrictPack"));
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(
                  CreatePlacementGroup(MakeCpuBundles(4), kStrictSpread).Ready()),
              HasSubstr("bundle 3"));

  const PlacementGroup group = CreateReadyGroup(MakeCpuBundles(3), kStrictSpread);
  EXPECT_EQ(CountNodes(group), 3);
  for (int index = 0; index < 3; ++index) {
    EXPECT_EQ(Await(Task<GetCurrentNodeHex>().InGroup(group, index).Remote()),
              group.GetInfo().bundle_nodes[index].Hex());
  }
}

TEST_F(PlacementOnCluster, RequestForAnyBundleMovesToTheOneThatBecomesFree) {
  StartNodes({"a", "b"});
  const PlacementGroup group = CreatePlacementGroup(MakeCpuBundles(3), kStrictSpread);
  const auto create_actor = [&] { return Actor<GroupMember>().Cpus(1).InGroup(group).Remote(); };
  std::vector actors{create_actor(), create_actor(), create_actor()};
  for (const auto& actor : actors) CallMethod<&GroupMember::GetPid>(actor);
  for (const int index : {1, 1, 0}) {
    const std::string node = CallMethod<&GroupMember::GetNode>(actors[index]);
    const auto waiting = create_actor();
    const auto waiting_node = waiting.Task<&GroupMember::GetNode>().Remote();
    EXPECT_TRUE(StaysPending(waiting_node));
    actors[index] = waiting;
    EXPECT_EQ(Await(waiting_node), node);
  }
}

TEST_F(PlacementOnCluster, GangsOfDifferentNodesTakeTurns) {
  StartNodes({"a", "b"});
  std::vector<ObjectRef<int>> task_counts;
  for (const char* node : {"head", "a", "b"}) {
    const auto owner = ActorOnNode<GroupMember>(node).Remote();
    task_counts.push_back(owner.Task<&GroupMember::RunGangs>().Remote(MakeCpuBundles(2, 2), 15));
  }
  EXPECT_THAT(Await(task_counts), Each(30));
  EXPECT_THAT_WITHIN_TIMEOUT(GetAvailableCpus(), 6);
}

TEST_F(PlacementOnCluster, ActorsAndTasksFollowTheBundleOfADeadNode) {
  StartNodes({"a"});
  const PlacementGroup group = CreateReadyGroup({{{"CPU", 1}}, {{"CPU", 2}, {"a", 1}}}, kSpread);
  const auto survivor = Actor<GroupMember>().Cpus(1).InGroup(group, 0).Remote();
  const auto follower = Actor<GroupMember>().Cpus(1).MaxRestarts(1).InGroup(group, 1).Remote();
  const int survivor_pid = CallMethod<&GroupMember::GetPid>(survivor);
  CallMethod<&GroupMember::GetPid>(follower);
  const auto barrier = FileBarrier::Create();
  const auto task = Task<EchoAfter>().InGroup(group, 1).Remote(barrier, 5);
  barrier.AwaitRecord();

  StopNode(nodes[0]);
  EXPECT_THAT_WITHIN_TIMEOUT(group.GetInfo().state, PlacementGroupState::kRescheduling);
  const auto ready = group.Ready();
  EXPECT_TRUE(StaysPending(ready));
  const Node replacement = AddNode("a");
  Await(ready);
  barrier.Open();
  EXPECT_EQ(Await(task), 5);
  EXPECT_EQ(CallMethod<&GroupMember::GetNode>(follower), replacement.id);
  EXPECT_EQ(CallMethod<&GroupMember::GetPid>(survivor), survivor_pid);
}

TEST_F(PlacementOnCluster, DrainMovesTheBundleAndItsActor) {
  StartNodes({"a"});
  const PlacementGroup group = CreateReadyGroup({{{"a", 1}}});
  const auto actor = ActorOnNode<GroupMember>("a").MaxRestarts(1).InGroup(group).Remote();
  CallMethod<&GroupMember::GetPid>(actor);
  const Node replacement = AddNodeWithSpec({.name = "b", .extra_resources = R"(, "a": 1)"});
  RunTenure({"drain", nodes[0].id});
  WaitForNodeDeath(nodes[0]);
  EXPECT_EQ(CallMethod<&GroupMember::GetNode>(actor), replacement.id);
}

TEST_F(PlacementOnCluster, LostBundleWithNoNodeFailsItsTasksOnly) {
  SetEnvironmentVariable("TENURE_CONFIG_UNSCHEDULABLE_TIMEOUT", "100ms");
  StartNodes({"a"});
  const PlacementGroup group =
      CreateReadyGroup({{{"CPU", 1}, {"head", 1}}, {{"CPU", 1}}}, kStrictSpread);
  StopNode(nodes[0]);
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(Task<Echo>().InGroup(group, 1).Remote(1)),
              HasSubstr("bundle 1"));
  EXPECT_EQ(Await(Task<Echo>().InGroup(group).Remote(2)), 2);
  AddNode("b");
  EXPECT_THAT_WITHIN_TIMEOUT(group.GetInfo().state, PlacementGroupState::kCreated);
}

TEST_F(PlacementOnCluster, OlderPartialGroupPreemptsAYoungerOne) {
  SetEnvironmentVariable("TENURE_CONFIG_UNSCHEDULABLE_TIMEOUT", "100ms");
  StartNodes({"a"});
  PlacementGroup older = CreateReadyGroup(MakeCpuBundles(2), kSpread);
  const PlacementGroup younger = CreateReadyGroup(MakeCpuBundles(2), kSpread);
  const auto actor = Actor<GroupMember>().Cpus(1).MaxRestarts(1).InGroup(younger, 0).Remote();
  const int first_pid = CallMethod<&GroupMember::GetPid>(actor);
  StopNode(nodes[0]);
  EXPECT_THAT_WITHIN_TIMEOUT(older.GetInfo().bundle_nodes, Each(CurrentNode()));
  EXPECT_THAT(younger.GetInfo().bundle_nodes, Each(NodeId{}));
  older.Reset();
  Await(younger.Ready());
  EXPECT_NE(CallMethod<&GroupMember::GetPid>(actor), first_pid);
}

TEST_F(PlacementOnCluster, LabelsAndThePreferredNodeSelectNodes) {
  StartNodes({"a"});
  const PlacementGroup labelled = CreatePlacementGroup(
      MakeCpuBundles(1), {.waits_for_nodes = true, .bundle_labels = {{{"zone", {"east"}}}}});
  EXPECT_THAT_WITHIN_TIMEOUT(labelled.GetInfo().reason, HasSubstr("zone=east"));
  EXPECT_TRUE(labelled.GetInfo().infeasible);
  const Node east = AddNodeWithSpec({.name = "b", .flags = {"--labels", R"({"zone": "east"})"}});
  EXPECT_EQ(Await(Task<GetCurrentNodeHex>().InGroup(labelled).Remote()), east.id);

  const PlacementGroup preferring = CreatePlacementGroup(
      MakeCpuBundles(1),
      {.strategy = kStrictPack, .preferred_node = labelled.GetInfo().bundle_nodes[0]});
  const auto actor = Actor<GroupMember>().InGroup(preferring, 0).Remote();
  EXPECT_EQ(CallMethod<&GroupMember::GetNode>(actor), east.id);
}

TEST_F(PlacementOnCluster, DeathOfTheOwnersNodeFreesTheOtherNodes) {
  StartNodes({"a"});
  const auto owner = ActorOnNode<GroupMember>("a").Remote();
  const PlacementGroup group =
      CallMethod<&GroupMember::CreateGroup>(owner, MakeCpuBundles(2, 2), kStrictSpread);
  Await(group.Ready());
  StopNode(nodes[0]);
  EXPECT_THAT_WITHIN_TIMEOUT(GetAvailableCpus(), 2);
  EXPECT_THROW(Await(Task<Echo>().InGroup(group).Remote(1)), OwnerDiedError);
}

TEST_F(PlacementOnCluster, LineageDoesNotHoldTheGroup) {
  StartNodes({"a"});
  const std::vector<Resources> bundles{{{"CPU", 2}, {"a", 1}}};
  const DataRef in_group =
      WaitForReady(Task<MakeData>().InGroup(CreatePlacementGroup(bundles)).Remote(3, kLarge));
  PlacementGroup group = CreatePlacementGroup(bundles);
  const DataRef with_handle =
      WaitForReady(Task<MakeDataWithHandle>().InGroup(group).Remote(group, 4));
  const auto borrower = ActorOnNode<GroupMember>("head").Remote();
  const DataRef of_borrower = CallMethod<&GroupMember::MakeDataInGroup>(borrower, group);
  group.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(GetAvailableCpus(), 4);

  StopNode(nodes[0]);
  EXPECT_THAT(ReadSeeds({in_group, with_handle}), ElementsAre(3, 4));
  EXPECT_THAT(GetErrorMessage<ObjectLostError>(of_borrower), HasSubstr("placement group"));
}

void CreateDetachedGroup() {
  Await(CreatePlacementGroup(MakeCpuBundles(2, 2), {.name = "kept", .detached = true}).Ready());
}

TEST_F(PlacementOnCluster, DetachedGroupsAndActorsOutliveTheirHandles) {
  StartNodes({"a"});
  Await(TaskOnNode<CreateDetachedGroup>("a").Remote());
  EXPECT_THAT_WITHIN_TIMEOUT(GetAvailableCpus(), 0);
  EXPECT_THAT(RunTenure({"status"}), AllOf(HasSubstr("kept"), HasSubstr("2/2 CPU")));
  EXPECT_EQ(Await(Task<Echo>().InGroup(GetPlacementGroup("kept")).Remote(1)), 1);
  const ObjectId id = ListPlacementGroups().at(0).id;
  RemovePlacementGroup(GetPlacementGroup(id));
  EXPECT_THAT_WITHIN_TIMEOUT(ListPlacementGroups(), IsEmpty());
  EXPECT_THROW(GetPlacementGroup(id), NotFoundError);

  const auto actor =
      Actor<GroupMember>().Detached().InGroup(CreatePlacementGroup(MakeCpuBundles(1))).Remote();
  Publish("group", Put(CallMethod<&GroupMember::GetOwnGroup>(actor)));
  Kill(actor);
  EXPECT_EQ(Await(Task<Echo>().InGroup(Await(Lookup<PlacementGroup>("group"))).Remote(2)), 2);
  Unpublish("group");
  EXPECT_THAT_WITHIN_TIMEOUT(GetAvailableCpus(), 4);
}

}  // namespace
}  // namespace tenure::scenarios
