#include <gmock/gmock.h>

#include <csignal>

#include "raylet/output/output_forwarder.h"
#include "raylet/scheduling/local_lease_manager.h"
#include "tests/raylet/lease_fixture.h"

namespace tenure {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

using SchedulingTest = LeaseTest;

TEST_F(SchedulingTest, DeeperRequestsGoFirstAndThenOlderOnes) {
  StartNodeWithCpus(1);
  const LeaseId running = SendLeaseRequest();
  const LeaseId shallow = SendLeaseRequest();
  const LeaseId deep = SendLeaseRequest({.depth = 2});
  const LeaseId later_deep = SendLeaseRequest({.depth = 2});
  SendReturnLease(running);
  EXPECT_TRUE(GetWorker(deep) && IsPending(later_deep) && IsPending(shallow));
  SendReturnLease(deep);
  EXPECT_TRUE(GetWorker(later_deep) && IsPending(shallow));
  SendReturnLease(later_deep);
  EXPECT_TRUE(GetWorker(shallow));
  EXPECT_THAT(launched, SizeIs(1));
}

TEST_F(SchedulingTest, FractionsAddUpExactly) {
  StartNodeWithCpus(1);
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(GetWorker(SendLeaseRequest({{{kCpu, 1000}}})));
  EXPECT_TRUE(IsPending(SendLeaseRequest({{{kCpu, 1}}})));
}

TEST_F(SchedulingTest, EveryCountOfEqualFractionsFitsOneUnit) {
  for (int count = 1; count <= kResourceScale; ++count) {
    EXPECT_LE(count * ToResourceQuantity(1.0 / count), kResourceScale) << count;
    EXPECT_EQ(ToResourceQuantity(count / 10'000.0), count);
  }
}

TEST_F(SchedulingTest, FindsTheOnlyAvailableDemandAmongManyDistinctOnes) {
  StartNode(NodeResources({{"disk", 1000}, {"memory", 1000}}));
  const LeaseId first = SendLeaseRequest({{{"disk", 500}, {"memory", 500}}});
  std::vector<LeaseId> too_large;
  for (ResourceQuantity quantity = 1; quantity <= 100; ++quantity) {
    too_large.push_back(SendLeaseRequest({{{"disk", quantity}, {"memory", 500 + quantity}}}));
    too_large.push_back(SendLeaseRequest({{{"disk", 500 + quantity}, {"memory", quantity}}}));
  }
  const LeaseId last = SendLeaseRequest({{{"disk", 400}, {"memory", 400}}});
  EXPECT_TRUE(GetWorker(last));
  EXPECT_THAT(lease_manager->ListPendingLeases(), SizeIs(too_large.size()));

  for (const LeaseId lease : too_large) SendReturnLease(lease);
  SendReturnLease(first);
  SendReturnLease(last);
  EXPECT_THAT(lease_manager->leases().all(), IsEmpty());
  EXPECT_THAT(lease_manager->leases().queue().by_age(), IsEmpty());
}

TEST_F(SchedulingTest, AQueuedRequestIsNotRedirectedBetweenNodesWithFragmentedGpus) {
  StartNode(NodeResources({}, {"0", "1"}), {});
  SendLeaseRequest({MakeGpus(0.6)});
  SendLeaseRequest({MakeGpus(0.6)});
  wire::NodeChanges changes;
  wire::NodeInfo& remote = *changes.add_nodes();
  remote.set_id(2);
  remote.set_state(wire::NODE_ALIVE);
  ResourcesToWire(MakeGpus(2), *remote.mutable_resources());
  *changes.add_free() = last_report;
  changes.mutable_free(0)->set_node(2);
  membership.Apply(changes);
  const LeaseId lease = SendLeaseRequest({MakeGpus(0.6)});
  AdvanceTime(1min);
  EXPECT_TRUE(IsPending(lease));
}

TEST_F(SchedulingTest, ARequestThatFitsPassesOneThatDoesNot) {
  StartNodeWithCpus(2);
  SendLeaseRequest();
  const LeaseId big = SendLeaseRequest({MakeCpus(2)});
  EXPECT_TRUE(GetWorker(SendLeaseRequest()));
  EXPECT_TRUE(IsPending(big));
  EXPECT_THAT(lease_manager->ListPendingLeases(),
              ElementsAre(Field(&PendingLease::reason, PendingReason::kResources)));
}

TEST_F(SchedulingTest, ABigRequestIsNotStarvedByOverlappingLongTasks) {
  StartNodeWithCpus(2);
  std::vector<LeaseId> small{SendLeaseRequest(), SendLeaseRequest()};
  const LeaseId big = SendLeaseRequest({MakeCpus(2), kOtherDriver});
  for (std::size_t oldest = 0; oldest < 100 && IsPending(big); ++oldest) {
    small.push_back(SendLeaseRequest());
    AdvanceTime(5s);
    if (GetWorker(small[oldest])) SendReturnLease(small[oldest]);
  }
  EXPECT_TRUE(GetWorker(big));
}

TEST_F(SchedulingTest, ReservingForALargeRequestCannotDeadlock) {
  StartNodeWithCpus(2);
  SendLeaseRequest();  // it polls for something that the last one will do
  SendLeaseRequest({MakeCpus(2)});
  AdvanceTime(1100ms);
  const LeaseId last = SendLeaseRequest();
  EXPECT_TRUE(IsPending(last));
  AdvanceTime(500ms);
  EXPECT_TRUE(GetWorker(last));
}

TEST_F(SchedulingTest, NothingIsReservedWhileAnActorHoldsTheResources) {
  StartNodeWithCpus(2);
  SendLeaseRequest({.for_actor = true});
  SendLeaseRequest({MakeCpus(2)});
  AdvanceTime(1100ms);
  EXPECT_TRUE(GetWorker(SendLeaseRequest()));
}

TEST_F(SchedulingTest, ABlockedWorkerReleasesOnlyItsCpusAndOnlyOnce) {
  StartNode(NodeResources({{kCpu, kResourceScale}, {"licence", kResourceScale}}, {}));
  const LeaseId parent = SendLeaseRequest({{{kCpu, kResourceScale}, {"licence", kResourceScale}}});
  const LeaseId child = SendLeaseRequest({.holder = GetWorker(parent), .depth = 1});
  const LeaseId second = SendLeaseRequest({.holder = GetWorker(parent), .depth = 1});
  const LeaseId licensed = SendLeaseRequest({{{"licence", kResourceScale}}});
  SetBlocked(parent, true);
  SetBlocked(parent, true);
  EXPECT_TRUE(GetWorker(child) && IsPending(second) && IsPending(licensed));
  SetBlocked(parent, false);
  SendReturnLease(child);
  EXPECT_TRUE(IsPending(second));
  SetBlocked(parent, true);
  SendReturnLease(second);
  SendReturnLease(licensed);
  DeliverDeath(GetWorker(parent));
  EXPECT_EQ(lease_manager->resources().free(), lease_manager->resources().totals());
}

TEST_F(SchedulingTest, ALeaseIsReclaimedOnceAndOnlyForOthers) {
  StartNode(NodeResources({{kCpu, kResourceScale}, {"tool", kResourceScale}}, {}));
  const LeaseId granted = SendLeaseRequest();
  SendLeaseRequest({{{"tool", kResourceScale}}});
  SendLeaseRequest();
  EXPECT_THAT(TakeReclaimedLeases(), IsEmpty());
  SendLeaseRequest({.holder = kOtherDriver});
  SendLeaseRequest({.holder = kOtherDriver});
  EXPECT_THAT(TakeReclaimedLeases(), ElementsAre(granted));
}

TEST_F(SchedulingTest, ALeaseIsReclaimedForItsHoldersActor) {
  StartNodeWithCpus(1);
  const LeaseId granted = SendLeaseRequest();
  SendLeaseRequest({.for_actor = true});
  EXPECT_THAT(TakeReclaimedLeases(), ElementsAre(granted));
}

TEST_F(SchedulingTest, EachWorkerSeesItsOwnGpusAndHalvesOfTwoAreNotAWhole) {
  StartNode(NodeResources(MakeCpus(1), {"4", "7"}));
  const auto get_gpus = [&](LeaseId lease) { return pool_keys.at(GetWorker(lease)).gpus; };
  EXPECT_EQ(get_gpus(SendLeaseRequest()), "");
  const LeaseId both = SendLeaseRequest({MakeGpus(2)});
  EXPECT_EQ(get_gpus(both), "4,7");
  SendReturnLease(both);
  const std::vector halves{SendLeaseRequest({MakeGpus(0.5)}), SendLeaseRequest({MakeGpus(0.5)}),
                           SendLeaseRequest({MakeGpus(0.5)})};
  ExitRetiredWorkers();
  EXPECT_EQ(get_gpus(halves[1]), "4");
  EXPECT_EQ(get_gpus(halves[2]), "7");
  SendReturnLease(halves[0]);
  const LeaseId full_gpu = SendLeaseRequest({MakeGpus(1)});
  EXPECT_TRUE(IsPending(full_gpu));
  SendReturnLease(halves[2]);
  EXPECT_EQ(get_gpus(full_gpu), "7");
}

TEST_F(SchedulingTest, AnInfeasibleRequestFailsImmediatelyOnAPrivateCluster) {
  StartNodeWithCpus(2);
  const LeaseId lease =
      SendLeaseRequest({{{kCpu, 4 * kResourceScale}, {"tool", kResourceScale / 2}}});
  EXPECT_EQ(GetReply(lease).failure().kind(), wire::ERROR_UNSCHEDULABLE);
  EXPECT_THAT(
      GetErrorMessage(lease),
      HasSubstr("No node has 4 CPU and 0.5 tool: the most is 2 CPU, and there is no tool."));
}

class ClusterSchedulingTest : public LeaseTest {
 protected:
  void SetUp() override {
    StartNode(NodeResources(MakeCpus(1), {}), {});
    SetNode(kLocalNode.value, MakeCpus(1), MakeCpus(1));
  }

  void SetNode(std::uint32_t id, const ResourceSet& totals, const ResourceSet& free,
               wire::NodeState state = wire::NODE_ALIVE) {
    wire::NodeChanges changes;
    wire::NodeInfo& info = *changes.add_nodes();
    info.set_id(id);
    info.set_state(state);
    ResourcesToWire(totals, *info.mutable_resources());
    changes.add_free()->set_node(id);
    ResourcesToWire(free, *changes.mutable_free(0)->mutable_resources());
    membership.Apply(changes);
    RunUntilIdle();
  }

  void ReportFree(std::uint32_t id, wire::FreeResources free) {
    free.set_node(id);
    wire::NodeChanges changes;
    *changes.add_free() = std::move(free);
    membership.Apply(changes);
    RunUntilIdle();
  }
};

TEST_F(ClusterSchedulingTest, SpillbackFillsTheFreeResourcesOfOtherNodes) {
  SetNode(2, MakeCpus(1), MakeCpus(1));
  SetNode(3, MakeCpus(4), MakeCpus(2));
  EXPECT_TRUE(GetWorker(SendLeaseRequest()));
  std::vector<std::uint32_t> nodes(4);
  for (std::uint32_t& node : nodes) node = GetReply(SendLeaseRequest()).redirect();
  EXPECT_THAT(nodes, ElementsAre(3, 2, 3, 0));
}

TEST_F(ClusterSchedulingTest, AQueuedRequestIsRedirectedWhenANodeHasFreeResources) {
  SetNode(2, MakeCpus(1), {});
  SendLeaseRequest();
  const LeaseId queued = SendLeaseRequest();
  EXPECT_TRUE(IsPending(queued));
  SetNode(2, MakeCpus(1), MakeCpus(1));
  EXPECT_EQ(GetReply(queued).redirect(), 2);
}

TEST_F(ClusterSchedulingTest, ARequestWaitsALittleForTheNodeWithItsArguments) {
  SetNode(2, MakeCpus(1), MakeCpus(1));
  SendLeaseRequest({.holder = kOtherDriver});
  const LeaseId lease = SendLeaseRequest({.preferred = kLocalNode});
  EXPECT_TRUE(IsPending(lease));
  AdvanceTime(100ms);
  EXPECT_EQ(GetReply(lease).redirect(), 2);
}

TEST_F(ClusterSchedulingTest, ARequestWaitsThirtySecondsForANodeThatCouldMeetIt) {
  const LeaseId met = SendLeaseRequest({{{"tool", kResourceScale}}});
  const LeaseId unmet = SendLeaseRequest({{{"tool", kResourceScale}, {kCpu, kResourceScale}}});
  AdvanceTime(29s);
  SetNode(2, {{"tool", kResourceScale}}, {});
  EXPECT_EQ(GetReply(met).redirect(), 2);
  EXPECT_TRUE(IsPending(unmet));
  AdvanceTime(1s);
  EXPECT_THAT(GetErrorMessage(unmet), HasSubstr("No node has 1 CPU and 1 tool together"));
}

TEST_F(ClusterSchedulingTest, DrainingNodesGetNothingNew) {
  SetNode(2, MakeCpus(1), MakeCpus(1), wire::NODE_DRAINING);
  SetNode(3, MakeCpus(1), {});
  const LeaseId granted = SendLeaseRequest();
  const LeaseId queued = SendLeaseRequest();
  EXPECT_TRUE(IsPending(queued));
  SetNode(kLocalNode.value, MakeCpus(1), {}, wire::NODE_DRAINING);
  EXPECT_EQ(GetReply(queued).redirect(), 3);
  EXPECT_THAT(TakeReclaimedLeases(), ElementsAre(granted));
}

TEST_F(ClusterSchedulingTest, ARequestIsNotRedirectedToFractionsOfSeveralGpus) {
  SetNode(2, MakeGpus(2), {});
  SetNode(3, MakeGpus(2), {});
  NodeResources remote(MakeGpus(2));
  remote.Allocate(MakeGpus(1));
  wire::FreeResources one_device_free;
  remote.FreeToWire(*one_device_free.mutable_resources());
  ReportFree(3, one_device_free);

  remote = NodeResources(MakeGpus(2));
  remote.Allocate(MakeGpus(0.6));
  remote.Allocate(MakeGpus(0.6));
  wire::FreeResources fragmented;
  remote.FreeToWire(*fragmented.mutable_resources());
  ReportFree(2, fragmented);
  EXPECT_EQ(GetReply(SendLeaseRequest({.demand = MakeGpus(0.7), .preferred = {2}})).redirect(), 3);
}

TEST_F(ClusterSchedulingTest, ARedirectedRequestKeepsItsAge) {
  SetNode(2, MakeCpus(1), {});
  const LeaseId running = SendLeaseRequest();
  const LeaseId local = SendLeaseRequest();
  const LeaseId redirected_here = SendLeaseRequest({.age = 300ms});
  SendReturnLease(running);
  EXPECT_TRUE(GetWorker(redirected_here));
  AdvanceTime(200ms);
  SetNode(2, MakeCpus(1), MakeCpus(1));
  EXPECT_EQ(GetReply(local).redirect(), 2);
  EXPECT_EQ(GetReply(local).age_micros(), 200'000);
}

TEST_F(ClusterSchedulingTest, ATaskIsNotRedirectedToANodeThatThrottlesItsJob) {
  SetNode(2, MakeCpus(1), {});
  wire::FreeResources report;
  ResourcesToWire(MakeCpus(1), *report.mutable_resources());
  report.add_throttled_jobs(job.value);
  ReportFree(2, report);
  SendLeaseRequest();
  EXPECT_TRUE(IsPending(SendLeaseRequest()));
  EXPECT_EQ(GetReply(SendLeaseRequest({.for_actor = true})).redirect(), 2);
}

class WorkerPoolTest : public LeaseTest {
 protected:
  void SetUp() override { StartNodeWithCpus(1); }
};

TEST_F(WorkerPoolTest, AnActorGetsAFreshProcessWhichHoldsItsResourcesUntilRetired) {
  SendReturnLease(SendLeaseRequest());
  const LeaseId actor = SendLeaseRequest({.for_actor = true});
  EXPECT_EQ(GetWorker(actor), launched.at(1));
  const LeaseId next = SendLeaseRequest();
  SendReturnLease(actor);
  EXPECT_THAT(TakeSentMessages<wire::ExitRequest>(GetWorker(actor)), SizeIs(1));
  EXPECT_TRUE(IsPending(next));
  DeliverMessage(GetWorker(actor), wire::ExitReply());
  EXPECT_EQ(GetWorker(next), launched.at(0));
  AdvanceTime(1h);
  EXPECT_THAT(killed, IsEmpty()) << "a lingering worker has no deadline";
}

TEST_F(WorkerPoolTest, AKilledWorkersResourcesAreFreeOnceItIsDead) {
  const LeaseId lease = SendLeaseRequest();
  const LeaseId next = SendLeaseRequest();
  SendReturnLease(lease, wire::ReturnLease::KILL);
  EXPECT_TRUE(killed.contains(GetWorker(lease)) && IsPending(next));
  DeliverDeath(GetWorker(lease));
  EXPECT_EQ(GetWorker(next), launched.at(1));
}

TEST_F(WorkerPoolTest, AnAbandonedWorkerIsKilledUnlessItReplies) {
  const ProcessId responsive = GetWorker(SendLeaseRequest({MakeCpus(0.5), kOtherDriver}));
  const ProcessId unresponsive = GetWorker(SendLeaseRequest({MakeCpus(0.5), kOtherDriver}));
  SendLeaseRequest({.holder = kOtherDriver});
  DeliverDeath(kOtherDriver);
  EXPECT_TRUE(TakeSentMessages<wire::ExitRequest>(unresponsive).at(0).abandoned());
  EXPECT_THAT(lease_manager->ListPendingLeases(), IsEmpty());
  DeliverMessage(responsive, wire::ExitReply());
  AdvanceTime(3s);
  EXPECT_THAT(killed, ElementsAre(testing::Key(unresponsive)));
}

TEST_F(WorkerPoolTest, StartsAreLimitedAndAFailedOneIsExplainedNotRepeated) {
  auto_ready_workers = false;
  std::vector<LeaseId> actors(100);
  for (LeaseId& actor : actors) actor = SendLeaseRequest({.demand = {}, .for_actor = true});
  ASSERT_THAT(launched, SizeIs(4));
  wire::DeathInfo death = MakeDeathInfo(wire::DeathInfo::EXITED);
  death.set_exit_status(127);
  death.set_last_output("libmodel.so: cannot open shared object file");
  DeliverDeath(launched[0], death);
  for (const LeaseId actor : actors) {
    EXPECT_THAT(GetErrorMessage(actor), AllOf(HasSubstr("status 127"), HasSubstr("libmodel.so")));
  }
  EXPECT_THAT(launched, SizeIs(4));
}

TEST_F(WorkerPoolTest, AStartThatSomeoneKillsIsTriedAgainAFewTimes) {
  auto_ready_workers = false;
  const LeaseId lease = SendLeaseRequest();
  while (IsPending(lease) && launched.size() < 100) {
    wire::DeathInfo death = MakeDeathInfo(wire::DeathInfo::SIGNALED);
    death.set_signal(SIGKILL);
    DeliverDeath(launched.back(), death);
  }
  EXPECT_THAT(launched, SizeIs(AllOf(testing::Gt(1), testing::Lt(100))));
}

TEST_F(WorkerPoolTest, AWorkerThatNeverReachesInitIsKilledAndReported) {
  auto_ready_workers = false;
  const LeaseId lease = SendLeaseRequest();
  AdvanceTime(30s);
  DeliverDeath(launched.at(0), killed.at(launched.at(0)));
  EXPECT_THAT(GetErrorMessage(lease), AllOf(HasSubstr("30 s"), HasSubstr("tenure::Init")));
}

TEST_F(WorkerPoolTest, SurplusIdleWorkersAreRetiredAndThenNoTimerRuns) {
  const std::vector leases{SendLeaseRequest({MakeCpus(0.25)}), SendLeaseRequest({MakeCpus(0.25)}),
                           SendLeaseRequest({MakeCpus(0.25)})};
  for (const LeaseId lease : leases) SendReturnLease(lease);
  AdvanceTime(2s);
  using enum WorkerPool::State;
  EXPECT_THAT(pool.CountWorkersByState(),
              ElementsAre(testing::Pair(kIdle, 1), testing::Pair(kRetiring, 2)));
  EXPECT_EQ(endpoint.timers().GetNextDeadline(), kNever);
}

TEST_F(WorkerPoolTest, JobEndStopsItsWorkersButNotThoseOfItsCopy) {
  const ProcessId worker = GetWorker(SendLeaseRequest());
  wire::StartJob copy;
  copy.set_copy_of(job.value);
  DeliverMessage(kOtherDriver, copy);
  const LeaseId late = SendLeaseRequest({.holder = kOtherDriver});
  job = {TakeSentMessages<wire::JobStarted>(kOtherDriver).at(0).job()};
  const LeaseId detached =
      SendLeaseRequest({.demand = {}, .holder = kOtherDriver, .for_actor = true});
  DeliverDeath(kDriver);
  EXPECT_THAT(TakeSentMessages<wire::ShutdownWorker>(worker), SizeIs(1));
  EXPECT_THAT(TakeSentMessages<wire::ShutdownWorker>(GetWorker(detached)), IsEmpty());
  DeliverDeath(worker);
  EXPECT_THAT(GetErrorMessage(late), HasSubstr("its job has ended"));
  EXPECT_TRUE(GetWorker(detached));
}

TEST_F(WorkerPoolTest, OutputGoesInWholeLinesAndTheJobEndsOnceItIsPrinted) {
  OutputForwarder output(endpoint, jobs);
  bool has_capacity = true;
  output.SetWritableCallback([&] { has_capacity = true; });
  const ProcessId worker = GetWorker(SendLeaseRequest());
  output.Write(worker, job, OutputStream::kStdout, "one\ntw");
  output.Write(worker, job, OutputStream::kStdout, "o\n");
  EXPECT_EQ(TakeSentMessages<wire::WorkerOutput>(kDriver).at(1).text(), "two\n");
  has_capacity = output.Write(worker, job, OutputStream::kStderr, std::string(1 << 20, '\n'));
  EXPECT_FALSE(has_capacity);

  wire::EndJob end;
  end.set_job(job.value);
  DeliverMessage(kDriver, end);
  DeliverDeath(worker);
  EXPECT_THAT(TakeSentMessages<wire::JobEnded>(kDriver), IsEmpty());
  wire::OutputAck printed;
  printed.set_job(job.value);
  printed.set_bytes(8 + (1 << 20));
  DeliverMessage(kDriver, printed);
  EXPECT_TRUE(has_capacity);
  EXPECT_THAT(TakeSentMessages<wire::JobEnded>(kDriver), SizeIs(1));
}

}  // namespace
}  // namespace tenure
