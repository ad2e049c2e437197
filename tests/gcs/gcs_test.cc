// The GCS and the raylets' clients of it, on simulated time.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "raylet/gcs_client/gcs_client.h"
#include "tests/support/fakes/gcs_fixture.h"

namespace tenure::sim::gcs_test {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;
using ::testing::SizeIs;

wire::FreeResources MakeFreeCpus(std::uint64_t amount) {
  wire::FreeResources free;
  free.add_resources()->set_amount(amount);
  return free;
}

TEST_F(ThreeNodes, ReceiveEachNodeUpdateOnceAndInOrder) {
  head.events.clear();
  TestNode& d = Join();
  RunOnNode(d, [](GcsClient& client) { client.StartDraining(); });
  RunFor(10ms);
  RunOnNode(d, [](GcsClient& client) { client.Leave(); });
  RunFor(10ms);
  EXPECT_THAT(head.events,
              ElementsAre(Pair(d.id, wire::NODE_ALIVE), Pair(d.id, wire::NODE_DRAINING),
                          Pair(d.id, wire::NODE_DEAD)));
  EXPECT_EQ(d.removal_reason, "");
  const TestNode& late = Join();
  EXPECT_TRUE(late.ConsidersDead(d));
  EXPECT_EQ(late.client->membership().GetHeadNodeId(), head.id);
}

TEST_F(ThreeNodes, ASlowlyJoiningNodeIsNotConsideredDead) {
  std::unique_ptr<GcsConnection> slow = gcs.AddNode();
  const TestNode& quick = Join();
  EXPECT_FALSE(head.client->membership().IsDead(slow->node()));
  EXPECT_FALSE(quick.client->membership().IsDead(slow->node()));
  const TestNode& joined = Start(std::move(slow));
  RunFor(10ms);
  EXPECT_NE(head.client->membership().FindNode(joined.id), nullptr);
}

TEST_F(ThreeNodes, APausedNodeIsDeadWithinFiveSecondsAndExitsOnResume) {
  network.Pause(GetRayletId(b.id));
  RunFor(4s);
  EXPECT_FALSE(c.ConsidersDead(b));
  RunFor(1s);
  EXPECT_TRUE(c.ConsidersDead(b));
  network.Resume(GetRayletId(b.id));
  RunFor(10ms);
  EXPECT_THAT(b.removal_reason, HasSubstr("was silent for 4.5 s"));
}

TEST_F(ThreeNodes, ANodeSurvivesAShortPartitionAndReceivesMissedUpdates) {
  gcs.Partition(b.id);
  TestNode& brief = Join();
  RunOnNode(brief, [](GcsClient& client) { client.Leave(); });
  const TestNode& lasting = Join();
  b.events.clear();
  RunFor(3s);
  gcs.Heal(b.id);
  RunFor(60s);
  EXPECT_EQ(b.removal_reason, "");
  EXPECT_THAT(b.events,
              ElementsAre(Pair(brief.id, wire::NODE_DEAD), Pair(lasting.id, wire::NODE_ALIVE)));
}

TEST_F(ThreeNodes, ANodeDeathPersistsAcrossAGcsRestart) {
  gcs.Partition(b.id);
  RunFor(6s);
  gcs.Kill();
  gcs.Restart();
  gcs.Heal(b.id);
  RunFor(1s);
  EXPECT_THAT(b.removal_reason, HasSubstr("was silent"));
  EXPECT_GT(Join().id, c.id);
}

TEST_F(ThreeNodes, TheGcsAbsenceTimeoutIsLongerThanThePartitionTimeout) {
  gcs.Kill();
  gcs.Partition(b.id);
  RunFor(32s);
  EXPECT_THAT(b.removal_reason, HasSubstr("has not reached the GCS"));
  RunFor(29min);
  EXPECT_EQ(c.removal_reason, "");
  RunFor(1min);
  EXPECT_THAT(c.removal_reason, HasSubstr("has not reached the GCS"));
}

TEST_F(ThreeNodes, APausedGcsRemovesNoNode) {
  gcs.Pause();
  RunFor(20s);
  gcs.Resume();
  RunFor(20s);
  for (const TestNode& node : nodes) EXPECT_EQ(node.removal_reason, "");
  EXPECT_THAT(head.client->membership().nodes(), SizeIs(3));
}

TEST_F(ThreeNodes, ANewHeadReplacesOneThatWasLostWithItsGcs) {
  gcs.Kill();
  Kill(head);
  gcs.Restart();
  wire::NodeInfo info;
  info.set_head(true);
  TestNode& next = nodes.emplace_back(TestNode{.connection = gcs.AddNode()});
  next.id = next.connection->node();
  next.client =
      GcsClient::Create(network.AddHost(GetRayletId(next.id)).endpoint(), *next.connection);
  RunOnNode(next, [&](GcsClient& client) { client.Join(info, [] {}, [](const std::string&) {}); });
  RunFor(1s);
  EXPECT_EQ(b.client->membership().GetHeadNodeId(), next.id);
}

TEST_F(ThreeNodes, APartitionFromTheHeadRemovesTheOtherNode) {
  RunOnNode(b, [this](GcsClient& client) { client.ReportUnreachable(head.id); });
  RunFor(3s);
  EXPECT_THAT(b.removal_reason, HasSubstr("could not reach each other"));
  EXPECT_EQ(head.removal_reason + c.removal_reason, "");
}

TEST_F(ThreeNodes, OnlyTheNodeInTheMostPartitionsIsRemoved) {
  TestNode& d = Join();
  for (TestNode* node : {&c, &d}) {
    RunOnNode(*node, [this](GcsClient& client) { client.ReportUnreachable(b.id); });
  }
  RunFor(3s);
  EXPECT_NE(b.removal_reason, "");
  EXPECT_EQ(c.removal_reason + d.removal_reason, "");
}

TEST_F(ThreeNodes, ReportingADeadNodeDoesNotRemoveTheReporter) {
  Kill(b);
  RunOnNode(c, [this](GcsClient& client) { client.ReportUnreachable(b.id); });
  RunFor(10s);
  EXPECT_TRUE(head.ConsidersDead(b));
  EXPECT_EQ(c.removal_reason, "");
}

TEST_F(ThreeNodes, ABurstOfResourceChangesIsAFewMessagesAndEndsOnTheLatest) {
  const std::uint64_t before = gcs.traffic();
  for (std::uint64_t free = 1; free <= 1000; ++free) {
    RunOnNode(b, [free](GcsClient& client) { client.ReportFreeResources(MakeFreeCpus(free)); });
    RunFor(100us);
  }
  RunFor(50ms);
  EXPECT_EQ(c.client->membership().FindNode(b.id)->free.resources(0).amount(), 1000);
  EXPECT_LT(gcs.traffic() - before, 40);
}

TEST_F(ThreeNodes, UnchangedResourceReportsSendNoMessages) {
  for (TestNode& node : nodes) {
    node.client->membership().OnFreeResources(
        [&node] { node.client->ReportFreeResources(MakeFreeCpus(1)); });
  }
  RunOnNode(b, [](GcsClient& client) { client.ReportFreeResources(MakeFreeCpus(1)); });
  RunFor(1s);
  const std::uint64_t before = gcs.traffic();
  RunFor(10s);
  EXPECT_EQ(gcs.traffic() - before, 3 * 10 * 2);  // heartbeats and their replies
}

TEST_F(ThreeNodes, TheFirstBindWinsAndOnlyItsOwnerUnbinds) {
  on_b.Bind("x", on_b.id());
  RunFor(10ms);
  on_c.Bind("x", on_c.id());
  on_c.Unbind("x");
  EXPECT_EQ(on_c.LookUpOwner("x"), on_b.id());
  on_b.Unbind("x");
  RunFor(10ms);
  EXPECT_EQ(on_c.LookUpOwner("x"), ProcessId{});
}

TEST_F(ThreeNodes, ANameIsRemovedWithItsOwnerEvenIfTheRequesterDiedFirst) {
  on_c.Bind("b's", on_b.id());
  on_c.Bind("c's", on_c.id());
  RunFor(10ms);
  Kill(c);
  RunFor(5s);
  EXPECT_EQ(on_head.LookUpOwner("c's"), ProcessId{});
  EXPECT_EQ(on_head.LookUpOwner("b's"), on_b.id());
  on_b.Crash();
  RunFor(10ms);
  on_head.Bind("late", on_b.id());
  on_head.Bind("later", on_c.id());
  RunFor(10ms);
  EXPECT_THAT(gcs.GetSavedState().names, IsEmpty());
}

TEST(NameTable, ListsOneNamespaceOrAllInPages) {
  constexpr int kNameCount = 100;
  std::vector<std::pair<Name, wire::Binding>> saved{{{wire::NAMES_OBJECTS, "object", "a"}, {}}};
  for (int i = 0; i < kNameCount; ++i) {
    const std::string text = std::string(2000, 'x') + std::to_string(i);
    saved.push_back({{wire::NAMES_ACTORS, text, i % 2 == 0 ? "a" : "b"}, {}});
  }
  GcsStorage storage;
  NameTable table(storage, saved);
  const auto count_names = [&](wire::NameRequest::Listing listing, const std::string& name_space) {
    wire::NameRequest request;
    request.set_list(listing);
    request.set_name_space(name_space);
    wire::NameReply page = table.HandleRequest(request);
    EXPECT_TRUE(page.has_next());
    int name_count = page.names_size();
    while (page.has_next()) {
      request.set_name_space(page.next().name_space());
      request.set_name(page.next().name());
      page = table.HandleRequest(request);
      name_count += page.names_size();
    }
    return name_count;
  };
  EXPECT_EQ(count_names(wire::NameRequest::ONE_NAMESPACE, "a"), kNameCount / 2);
  EXPECT_EQ(count_names(wire::NameRequest::ALL_NAMESPACES, ""), kNameCount);
}

TEST_F(ThreeNodes, AnOverlongNameIsRejected) {
  on_b.Bind(std::string(4097, 'n'), on_b.id());
  RunFor(10ms);
  EXPECT_THAT(on_b.replies.at(0).error().message(), HasSubstr("at most 4096 bytes"));
}

TEST_F(ThreeNodes, RequestsAndDeathsDuringAnOutageAreAppliedAfterTheRestart) {
  NameRequester short_lived(network, MakeProcessId(b.id, 2));
  on_b.Bind("kept", on_b.id());
  short_lived.Bind("orphan", short_lived.id());
  on_c.Bind("far", on_c.id());
  RunFor(10ms);
  gcs.Kill();
  short_lived.Crash();
  Kill(c);
  for (int i = 0; i < 1000; ++i) on_head.SendLookup("kept");
  RunFor(40s);
  EXPECT_THAT(on_head.replies, IsEmpty());
  gcs.Restart();
  RunFor(10s);

  ASSERT_THAT(on_head.replies, SizeIs(1000));
  EXPECT_EQ(on_head.replies.back().binding().owner(), on_b.id().value);
  EXPECT_THAT(gcs.GetSavedState().names, SizeIs(1));
  EXPECT_TRUE(b.ConsidersDead(c));
  EXPECT_EQ(head.removal_reason + b.removal_reason, "");
}

TEST_F(ThreeNodes, RequestsFailAfterAMinuteAndLeaveNoNameBound) {
  on_b.Bind("dropped", on_b.id());
  RunFor(10ms);
  on_b.Bind("unanswered", on_b.id());
  RunFor(300us);
  ASSERT_THAT(gcs.GetSavedState().names, SizeIs(2));
  gcs.Kill();
  RunFor(10ms);
  on_b.Unbind("dropped");
  on_b.Bind("unsent", on_b.id());
  on_b.SendLookup("dropped");
  RunFor(5min);
  ASSERT_THAT(on_b.replies, SizeIs(5));
  for (std::size_t i = 1; i < 5; ++i) {
    EXPECT_EQ(on_b.replies[i].error().kind(), wire::ERROR_CONNECTION);
  }
  gcs.Restart();
  RunFor(1s);
  EXPECT_THAT(gcs.GetSavedState().names, IsEmpty());
  EXPECT_THAT(on_b.replies, SizeIs(5));
}

TEST_F(ThreeNodes, JobsStartAndEndWithoutTheGcsWhichCatchesUp) {
  const JobId early{MakeProcessId(b.id, 1).value};
  const JobId late{MakeProcessId(b.id, 2).value};
  wire::JobSpec spec;
  spec.add_command("train");
  std::vector<std::string> observed;
  const auto fetch = [&](JobId job) {
    RunOnNode(c, [&observed, job](GcsClient& client) {
      client.FetchJob(job,
                      [&](const auto* got) { observed.push_back(got ? got->command(0) : "none"); });
    });
    RunFor(10ms);
  };
  c.client->OnJobEnded([&](JobId job) { observed.emplace_back(job == early ? "early" : "late"); });
  RunOnNode(b, [&](GcsClient& client) { client.RegisterJob(early, spec); });
  fetch(early);
  gcs.Kill();
  RunOnNode(b, [&](GcsClient& client) {
    client.EndJob(early);
    client.RegisterJob(late, spec);
  });
  RunFor(10ms);
  fetch(early);
  fetch(late);
  gcs.Restart();
  RunFor(1s);
  ASSERT_THAT(gcs.GetSavedState().jobs, SizeIs(1));
  EXPECT_EQ(gcs.GetSavedState().jobs[0].id(), late.value);
  Kill(b);
  RunFor(5s);
  fetch(late);
  EXPECT_THAT(observed, ElementsAre("train", "early", "none", "train", "late", "none"));
  EXPECT_THAT(gcs.GetSavedState().jobs, IsEmpty());
}

TEST(InProcessGcsConnection, ServesNamesAndArmsNoTimer) {
  TestCluster cluster;
  TestNode& node = cluster.Start(MakeInProcessGcsConnection());
  NameRequester owner(cluster.network, MakeProcessId(node.id, 1));
  NameRequester other(cluster.network, MakeProcessId(node.id, 2));
  owner.Bind("x", owner.id());
  cluster.RunOnNode(node, [](GcsClient& client) { client.ReportFreeResources(MakeFreeCpus(1)); });
  EXPECT_EQ(other.LookUpOwner("x"), owner.id());
  owner.Crash();
  cluster.RunFor(10ms);
  EXPECT_EQ(other.LookUpOwner("x"), ProcessId{});
  EXPECT_EQ(node.client->membership().GetHeadNodeId(), node.id);
  EXPECT_EQ(cluster.network.GetHost(GetRayletId(node.id)).endpoint().timers().GetNextDeadline(),
            kNever);
}

// TENURE_TEST_NODES=2000 runs it at the largest size that is claimed.
TEST(ALargeCluster, SendsABoundedNumberOfMessagesForEachNode) {
  const char* const configured_size = std::getenv("TENURE_TEST_NODES");
  const std::uint64_t size = configured_size != nullptr ? std::stoul(configured_size) : 300;
  TestCluster cluster;
  std::uint64_t counted = 0;
  const auto messages_per_node = [&](const char* phase) {
    const auto each =
        (cluster.gcs.traffic() - std::exchange(counted, cluster.gcs.traffic())) / size;
    RecordProperty(phase, static_cast<int>(each));
    return each;
  };

  for (std::uint64_t i = 0; i < size; ++i) {
    cluster.Start(cluster.gcs.AddNode());
    cluster.RunFor(Duration(2s) / size);
  }
  cluster.RunFor(1s);
  EXPECT_LT(messages_per_node("joining"), 60);
  EXPECT_THAT(cluster.nodes.front().client->membership().nodes(), SizeIs(size));

  cluster.RunFor(10s);
  messages_per_node("settling");
  cluster.RunFor(10s);
  EXPECT_LE(messages_per_node("idle_10_s"), 20);

  for (std::uint64_t round = 0; round < 100; ++round) {
    for (TestNode& node : cluster.nodes) {
      cluster.RunOnNode(
          node, [round](GcsClient& client) { client.ReportFreeResources(MakeFreeCpus(round)); });
    }
    cluster.RunFor(10ms);
  }
  EXPECT_LT(messages_per_node("busy_1_s"), 35);
  cluster.RunFor(10s);
  const Membership& view = cluster.nodes.back().client->membership();
  for (const auto& [id, node] : view.nodes()) EXPECT_EQ(node.free.resources(0).amount(), 99);
}

}  // namespace
}  // namespace tenure::sim::gcs_test
