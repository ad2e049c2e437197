// Spread, OnNode, PreferNode, NodeLabel, and the queries about nodes.

#include <map>
#include <string>
#include <vector>

#include "tests/scenarios/scheduling/builder_peer.h"
#include "tests/support/scenario/cluster.h"
#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

using ::testing::Contains;
using ::testing::Pair;

NodeId GetTaskNode() { return CurrentNode(); }

NodeId GetNodeAfter(const FileBarrier& barrier) {
  barrier.ArriveAndWait();
  return CurrentNode();
}

struct NodeReporter {
  [[nodiscard]] NodeId GetNode() const { return CurrentNode(); }
};

std::map<NodeId, int> CountByNode(const std::vector<ObjectRef<NodeId>>& refs) {
  std::map<NodeId, int> counts;
  for (const NodeId node : Await(refs)) ++counts[node];
  return counts;
}

ObjectRef<NodeId> SubmitWithParameters(const detail::SchedulingParameters& parameters) {
  return WithParameters(Task<GetTaskNode>(), parameters).Remote();
}

class NodeSelectionTest : public Cluster {
 protected:
  void SetUp() override {
    SetEnvironmentVariable("TENURE_CONFIG_UNSCHEDULABLE_TIMEOUT", "200ms");
    SetEnvironmentVariable("TENURE_CONFIG_DEADLOCK_WARNING_DELAY", "400ms");
    // So that a loaded machine does not make a spread request leave its node.
    SetEnvironmentVariable("TENURE_CONFIG_LOCALITY_WAIT", "10s");
    StartHead();
    head_id = CurrentNode();
    remote = AddLabeledNode("remote", R"({"zone": "a", "disk": "ssd"})");
    remote_id = GetNodes().back().id;
  }

  Node AddLabeledNode(const std::string& name, const std::string& labels) {
    const Node node = AddNodeWithSpec({.name = name, .flags = {"--labels", labels}});
    EXPECT_THAT_WITHIN_TIMEOUT(GetNodes().back().id.Hex(), node.id);
    return node;
  }

  Node remote;
  NodeId head_id;
  NodeId remote_id;
};

TEST_F(NodeSelectionTest, SpreadsShortTasksSequentialTasksAndActors) {
  for (const double cpus : {0.0, 1.0}) {
    const auto spread = Task<GetTaskNode>().Cpus(cpus).Spread();
    std::vector<ObjectRef<NodeId>> refs;
    for (int i = 0; i < 4; ++i) refs.push_back(WaitForReady(spread.Remote()));
    EXPECT_THAT(CountByNode(refs), ElementsAre(Pair(head_id, 2), Pair(remote_id, 2)));
    for (int i = 0; i < 200; ++i) refs.push_back(spread.Remote());
    // The shares may differ, because tasks that are revoked from a slow worker are spread again.
    EXPECT_THAT(CountByNode(refs), ElementsAre(Pair(head_id, Gt(2)), Pair(remote_id, Gt(2))));
  }
  std::vector<ActorHandle<NodeReporter>> actors;
  std::vector<ObjectRef<NodeId>> refs;
  for (int i = 0; i < 4; ++i) {
    actors.push_back(Actor<NodeReporter>().Spread().Remote());
    refs.push_back(actors.back().Task<&NodeReporter::GetNode>().Remote());
  }
  EXPECT_THAT(CountByNode(refs), ElementsAre(Pair(head_id, 2), Pair(remote_id, 2)));
}

TEST_F(NodeSelectionTest, SpreadAndPreferNodeAvoidANodeThatAnActorFills) {
  const auto actor = Actor<NodeReporter>().Cpus(2).OnNode(remote_id).Remote();
  EXPECT_EQ(CallMethod<&NodeReporter::GetNode>(actor), remote_id);
  EXPECT_EQ(Await(Task<GetTaskNode>().PreferNode(remote_id).Remote()), head_id);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Await(Task<GetTaskNode>().Spread().Remote()), head_id);
}

TEST_F(NodeSelectionTest, OnNodeAndPreferNodeWaitForRunningTasks) {
  const auto barrier = FileBarrier::Create();
  const auto blocker = Task<GetNodeAfter>().Cpus(2).OnNode(remote_id).Remote(barrier);
  barrier.AwaitRecord();
  const std::vector refs{Task<GetTaskNode>().OnNode(remote_id).Remote(),
                         Task<GetTaskNode>().PreferNode(remote_id).Remote()};
  EXPECT_THAT(Wait(refs, 1, kNegativeCheckDuration).ready, IsEmpty());
  barrier.Open();
  EXPECT_THAT(Await(refs), Each(remote_id));
  EXPECT_EQ(Await(blocker), remote_id);
}

TEST_F(NodeSelectionTest, OnlyPreferNodeSurvivesADeadOrUnsuitableNode) {
  EXPECT_EQ(Await(TaskOnNode<GetTaskNode>("head").PreferNode(remote_id).Remote()), head_id);
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(
                  TaskOnNode<GetTaskNode>("head").OnNode(remote_id).Remote()),
              HasSubstr(remote.id));

  const auto barrier = FileBarrier::Create();
  const auto required = Task<GetNodeAfter>().OnNode(remote_id).Remote(barrier);
  const auto preferred = Task<GetNodeAfter>().PreferNode(remote_id).Remote(barrier);
  const auto actor = Actor<NodeReporter>().OnNode(remote_id).MaxRestarts(-1).Remote();
  EXPECT_EQ(CallMethod<&NodeReporter::GetNode>(actor), remote_id);
  barrier.AwaitRecord(1);
  KillNode(remote);
  barrier.Open();
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(required), HasSubstr(remote.id));
  EXPECT_EQ(Await(preferred), head_id);
  EXPECT_THROW(CallMethod<&NodeReporter::GetNode>(actor), Error);

  const NodeId unknown{9999};
  EXPECT_THROW(Await(Task<GetTaskNode>().OnNode(unknown).Remote()), UnschedulableError);
  EXPECT_EQ(Await(Task<GetTaskNode>().PreferNode(unknown).Remote()), head_id);
}

TEST_F(NodeSelectionTest, LabelsRestrictTasksAndActors) {
  EXPECT_EQ(Await(Task<GetTaskNode>().Cpus(0).NodeLabel("zone", "a").Remote()), remote_id);
  const auto actor = Actor<NodeReporter>().NodeLabel("zone", "a").NodeLabel("disk", "ssd").Remote();
  EXPECT_EQ(CallMethod<&NodeReporter::GetNode>(actor), remote_id);
  // The head is idle, and these exceed the labeled node's CPUs.
  std::vector<ObjectRef<NodeId>> refs;
  for (int i = 0; i < 20; ++i) {
    refs.push_back(Task<GetTaskNode>().NodeLabel("zone", "a").Spread().Remote());
  }
  EXPECT_THAT(Await(refs), Each(remote_id));
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(
                  Task<GetTaskNode>().NodeLabel("zone", "a").NodeLabel("disk", "hdd").Remote()),
              HasSubstr("disk=hdd"));

  EXPECT_EQ(Await(SubmitWithParameters({.labels = {{"zone", {"b", "a"}}}})), remote_id);
  EXPECT_EQ(Await(SubmitWithParameters({.labels = {{"zone", {}}}})), remote_id);
  EXPECT_EQ(Await(SubmitWithParameters({.labels = {{"zone", {"b", "a"}, true}}})), head_id);
}

TEST_F(NodeSelectionTest, AnInfeasibleRequestCanWaitForANode) {
  const StderrCapture capture;
  const auto ref = SubmitWithParameters({.labels = {{"zone", {"b"}}}, .waits_if_infeasible = true});
  EXPECT_THAT_WITHIN_TIMEOUT(capture.ReadText(), AllOf(HasSubstr("waits"), HasSubstr("zone=b")));
  const Node added = AddLabeledNode("added", R"({"zone": "b"})");
  EXPECT_EQ(Await(ref).Hex(), added.id);
}

TEST_F(NodeSelectionTest, ReportsADeadlockOnTheRequiredNodeWhileAnotherIsIdle) {
  const StderrCapture capture;
  auto holder = Actor<NodeReporter>().Cpus(2).OnNode(remote_id).Remote();
  CallMethod<&NodeReporter::GetNode>(holder);
  const auto ref = Task<GetTaskNode>().OnNode(remote_id).Remote();
  EXPECT_THAT_WITHIN_TIMEOUT(capture.ReadText(), HasSubstr("on a node with the ID " + remote.id));
  holder = {};
  EXPECT_EQ(Await(ref), remote_id);
}

TEST_F(NodeSelectionTest, QueriesReportLiveAndDeadNodes) {
  const auto barrier = FileBarrier::Create();
  const auto running = Task<GetNodeAfter>().OnNode(remote_id).Remote(barrier);
  barrier.AwaitRecord();
  std::vector<NodeInfo> nodes = GetNodes();
  ASSERT_THAT(nodes, SizeIs(2));
  EXPECT_TRUE(nodes[0].is_head);
  EXPECT_EQ(nodes[1].address, "127.0.0.1");
  EXPECT_THAT(nodes[1].labels, ElementsAre(Pair("disk", "ssd"), Pair("zone", "a")));
  EXPECT_THAT(nodes[1].available_resources, Contains(Pair("CPU", 1)));
  EXPECT_THAT(GetClusterResources(),
              AllOf(Contains(Pair("CPU", 4)), Contains(Pair("node:127.0.0.1", 2))));
  barrier.Open();
  Await(running);
  // This process still has the task's lease.
  EXPECT_EQ(GetAvailableResources(), GetClusterResources());

  StopNode(remote);
  EXPECT_THAT_WITHIN_TIMEOUT(GetClusterResources(), Contains(Pair("CPU", 2)));
  nodes = GetNodes();
  ASSERT_THAT(nodes, SizeIs(2));
  EXPECT_FALSE(nodes[1].alive);
  EXPECT_THAT(nodes[1].labels, SizeIs(2));
  EXPECT_THAT(nodes[1].available_resources, IsEmpty());
  EXPECT_NE(nodes[1].death_cause, "");
}

}  // namespace
}  // namespace tenure::scenarios
