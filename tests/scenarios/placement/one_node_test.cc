// Placement groups on a private cluster of two CPUs.

#include <deque>
#include <limits>
#include <stop_token>
#include <thread>

#include "tests/scenarios/placement/placement_support.h"
#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

using PlacementOnOneNode = OneNode;
using PlacementWithOptions = Scenario;

TEST_F(PlacementOnOneNode, ReservationLastsUntilTheLastHandleIsDropped) {
  PlacementGroup group = CreateReadyGroup(MakeCpuBundles(2));
  PlacementGroup copy = group;
  EXPECT_EQ(GetAvailableCpus(), 0);
  const PlacementGroupInfo info = group.GetInfo();
  EXPECT_EQ(info.state, PlacementGroupState::kCreated);
  EXPECT_EQ(info.bundles, MakeCpuBundles(2));
  EXPECT_THAT(info.bundle_nodes, ElementsAre(CurrentNode(), CurrentNode()));

  const auto outside = Task<Echo>().Remote(1);
  EXPECT_EQ(Await(Task<Echo>().InGroup(group, 1).Remote(2)), 2);
  group.Reset();
  EXPECT_TRUE(StaysPending(outside));
  copy.Reset();
  EXPECT_EQ(Await(outside), 1);
  EXPECT_THAT(ListPlacementGroups(), IsEmpty());
}

TEST_F(PlacementOnOneNode, TasksActorsAndValuesHoldTheGroup) {
  const auto barrier = FileBarrier::Create();
  const auto task =
      Task<EchoAfter>().InGroup(CreatePlacementGroup(MakeCpuBundles(1))).Remote(barrier, 7);
  auto actor = Actor<GroupMember>().InGroup(CreatePlacementGroup(MakeCpuBundles(1, 0.5))).Remote();
  auto value = Put(std::vector{CreateReadyGroup(MakeCpuBundles(1, 0.25))});
  barrier.AwaitRecord();
  CallMethod<&GroupMember::GetPid>(actor);
  EXPECT_EQ(GetAvailableCpus(), 0.25);
  barrier.Open();
  EXPECT_EQ(Await(task), 7);
  EXPECT_THAT_WITHIN_TIMEOUT(GetAvailableCpus(), 1.25);
  actor.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(GetAvailableCpus(), 1.75);
  value.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(GetAvailableCpus(), 2);
}

TEST_F(PlacementOnOneNode, BorrowerHoldsTheGroupUntilItDies) {
  const auto holder = Actor<GroupMember>().Remote();
  CallMethod<&GroupMember::RetainGroup>(holder, CreateReadyGroup(MakeCpuBundles(2)));
  EXPECT_EQ(GetAvailableCpus(), 0);
  Kill(holder);
  EXPECT_THAT_WITHIN_TIMEOUT(GetAvailableCpus(), 2);
}

TEST_F(PlacementOnOneNode, GroupEndsWithItsOwner) {
  const auto owner = Actor<GroupMember>().Remote();
  const PlacementGroup group =
      CallMethod<&GroupMember::CreateGroup>(owner, MakeCpuBundles(2), PlacementStrategy::kPack);
  const auto member = Actor<GroupMember>().Cpus(1).InGroup(group).Remote();
  CallMethod<&GroupMember::GetPid>(member);
  Kill(owner);
  EXPECT_THAT_WITHIN_TIMEOUT(GetAvailableCpus(), 2);
  EXPECT_THAT(GetErrorMessage<ActorDiedError>(member.Task<&GroupMember::GetPid>().Remote()),
              HasSubstr("placement group"));
  EXPECT_THROW(Await(group.Ready()), OwnerDiedError);
  EXPECT_THROW(Await(Task<Echo>().InGroup(group).Remote(1)), OwnerDiedError);
  EXPECT_EQ(group.GetInfo().state, PlacementGroupState::kRemoved);
}

TEST_F(PlacementOnOneNode, PendingGroupHoldsNothing) {
  PlacementGroup first = CreateReadyGroup(MakeCpuBundles(1));
  const PlacementGroup second = CreatePlacementGroup(MakeCpuBundles(2));
  const auto task = Task<Echo>().InGroup(second).Remote(3);
  EXPECT_TRUE(StaysPending(second.Ready()));
  EXPECT_EQ(second.GetInfo().state, PlacementGroupState::kPending);
  EXPECT_EQ(GetAvailableCpus(), 1);
  EXPECT_EQ(RunTask<Echo>(4), 4);
  CreateReadyGroup(MakeCpuBundles(1));
  first.Reset();
  EXPECT_EQ(Await(task), 3);
}

TEST_F(PlacementOnOneNode, DroppingAPendingGroupCancelsIt) {
  const PlacementGroup holder = CreateReadyGroup(MakeCpuBundles(2));
  auto ready = CreatePlacementGroup(MakeCpuBundles(1)).Ready();
  EXPECT_THAT(ListPlacementGroups(), SizeIs(2));
  ready.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(ListPlacementGroups(), SizeIs(1));
}

TEST_F(PlacementOnOneNode, BundleLimitsItsTasks) {
  const PlacementGroup group = CreateReadyGroup(MakeCpuBundles(2));
  const auto barrier = FileBarrier::Create();
  const auto running = Task<EchoAfter>().InGroup(group, 0).Remote(barrier, 1);
  barrier.AwaitRecord();
  const auto queued = Task<Echo>().Cpus(0.5).InGroup(group, 0).Remote(2);
  EXPECT_EQ(Await(Task<Echo>().InGroup(group).Remote(3)), 3);
  EXPECT_TRUE(StaysPending(queued));
  barrier.Open();
  EXPECT_THAT(Await(std::vector{running, queued}), ElementsAre(1, 2));
}

int CountDownInGroup(int depth) {
  if (depth == 0) return 0;
  return 1 + Await(Task<CountDownInGroup>().InGroup(GetCurrentPlacementGroup()).Remote(depth - 1));
}

TEST_F(PlacementOnOneNode, BlockedTaskLendsItsCpuToItsBundle) {
  const PlacementGroup group = CreatePlacementGroup(MakeCpuBundles(1));
  EXPECT_EQ(Await(Task<CountDownInGroup>().InGroup(group).Remote(3)), 3);
  EXPECT_EQ(GetAvailableCpus(), 1);
}

ObjectId GetCurrentGroupId() { return GetCurrentPlacementGroup().Id(); }
ObjectId GetChildGroupId() { return RunTask<GetCurrentGroupId>(); }
ObjectId GetGrandchildGroupId() { return RunTask<GetChildGroupId>(); }

TEST_F(PlacementOnOneNode, ChildrenJoinTheGroupOnlyIfCaptured) {
  const PlacementGroup group = CreatePlacementGroup(MakeCpuBundles(1));
  EXPECT_FALSE(GetCurrentPlacementGroup());
  EXPECT_EQ(Await(Task<GetCurrentGroupId>().InGroup(group).Remote()), group.Id());
  EXPECT_EQ(Await(Task<GetChildGroupId>().InGroup(group).Remote()), ObjectId{});
  EXPECT_EQ(Await(Task<GetGrandchildGroupId>().InGroup(group).CaptureChildTasks().Remote()),
            group.Id());
  EXPECT_EQ(RunTask<GetChildGroupId>(), ObjectId{});
  const auto actor = Actor<GroupMember>().InGroup(group).Remote();
  EXPECT_EQ(CallMethod<&GroupMember::GetOwnGroup>(actor), group);
}

TEST_F(PlacementOnOneNode, InvalidRequestsFailAtOnce) {
  const auto create = [](const std::vector<Resources>& bundles) {
    return GetThrownMessage<UsageError>([&] { return CreatePlacementGroup(bundles); });
  };
  EXPECT_THAT(create({}), HasSubstr("0 bundles"));
  EXPECT_THAT(create({{{"CPU", 1}}, {{"CPU", 0}}}), HasSubstr("Bundle 1"));
  EXPECT_THAT(create({{{"CPU", -1}}}), AllOf(HasSubstr("Bundle 0"), HasSubstr("-1")));
  EXPECT_THAT(create({{{"CPU", std::numeric_limits<double>::quiet_NaN()}}}), HasSubstr("nan"));

  const PlacementGroup group = CreatePlacementGroup({{{"CPU", 1}}, {{"CPU", 0.5}}});
  const auto submit = [&](double cpus, int index) {
    return GetThrownMessage<UsageError>(
        [&] { return Task<Echo>().Cpus(cpus).InGroup(group, index).Remote(0); });
  };
  EXPECT_THAT(submit(1, 1), AllOf(HasSubstr("bundle 1"), HasSubstr("0.5 CPU")));
  EXPECT_THAT(submit(1.5, -1), HasSubstr("any bundle"));
  EXPECT_THAT(submit(1, 2), HasSubstr("expected 0 to 1"));
  EXPECT_THAT(submit(1, -2), HasSubstr("index -2"));
  EXPECT_THROW(Actor<GroupMember>().Cpus(2).InGroup(group).Remote(), UsageError);
  EXPECT_THROW(Task<Echo>().Spread().InGroup(group).Remote(0), UsageError);
  EXPECT_THROW(Task<Echo>().InGroup(PlacementGroup()).Remote(0), UsageError);
  EXPECT_THROW(Await(PlacementGroup().Ready()), UsageError);
}

TEST_F(PlacementOnOneNode, InfeasibleGroupNamesItsBundle) {
  const PlacementGroup group = CreatePlacementGroup({{{"CPU", 1}}, {{"tool", 3}}});
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(group.Ready()),
              HasSubstr("bundle 1 needs 3 tool"));
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(Task<Echo>().InGroup(group).Remote(0)),
              HasSubstr("bundle 1"));
  const auto actor = Actor<GroupMember>().InGroup(group).Remote();
  EXPECT_THROW(CallMethod<&GroupMember::GetPid>(actor), UnschedulableError);
  EXPECT_EQ(group.GetInfo().state, PlacementGroupState::kFailed);
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(CreatePlacementGroup(MakeCpuBundles(3)).Ready()),
              HasSubstr("bundle 2"));
  EXPECT_THAT(
      GetErrorMessage<UnschedulableError>(
          CreatePlacementGroup(MakeCpuBundles(2), PlacementStrategy::kStrictSpread).Ready()),
      HasSubstr("kStrictSpread"));
}

TEST_F(PlacementOnOneNode, RemovalKillsTasksAndActorsAndFreesTheName) {
  const PlacementGroup group = CreatePlacementGroup(MakeCpuBundles(2), {.name = "gang"});
  EXPECT_EQ(GetPlacementGroup("gang"), group);
  EXPECT_THAT(GetThrownMessage<UsageError>(
                  [] { return CreatePlacementGroup(MakeCpuBundles(1), {.name = "gang"}); }),
              HasSubstr("placement group already has the name"));
  const auto barrier = FileBarrier::Create();
  const auto running = Task<EchoAfter>().InGroup(group, 0).Remote(barrier, 1);
  const auto actor = Actor<GroupMember>().Cpus(1).MaxRestarts(-1).InGroup(group, 1).Remote();
  barrier.AwaitRecord();

  RemovePlacementGroup(group);
  RemovePlacementGroup(group);
  EXPECT_THROW(GetPlacementGroup("gang"), NotFoundError);
  EXPECT_THAT(GetErrorMessage<PlacementGroupRemovedError>(running), HasSubstr("was removed"));
  EXPECT_THROW(Await(group.Ready()), PlacementGroupRemovedError);
  EXPECT_EQ(group.GetInfo().state, PlacementGroupState::kRemoved);
  Await(CreatePlacementGroup(MakeCpuBundles(2), {.name = "gang"}).Ready());
  EXPECT_THROW(CallMethod<&GroupMember::GetPid>(actor), ActorDiedError);
}

void SleepBriefly() { std::this_thread::sleep_for(3ms); }

TEST_F(PlacementOnOneNode, StreamOfTasksDoesNotStarveAGroup) {
  const std::jthread producer([](const std::stop_token& stop) {
    std::deque<ObjectRef<void>> window;
    while (!stop.stop_requested()) {
      while (window.size() < 16) window.push_back(Task<SleepBriefly>().Remote());
      Await(window.front());
      window.pop_front();
    }
  });
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT_WITHIN_TIMEOUT(GetAvailableCpus(), 0);
    EXPECT_EQ(CreateReadyGroup(MakeCpuBundles(2)).GetInfo().state, PlacementGroupState::kCreated);
    RunTask<Echo>(0);
  }
}

TEST_F(PlacementOnOneNode, StreamOfSmallGroupsDoesNotStarveALargeOne) {
  PlacementGroup current = CreateReadyGroup(MakeCpuBundles(1));
  const PlacementGroup large = CreatePlacementGroup(MakeCpuBundles(2));
  const auto ready = large.Ready();
  // Each small group is released only after its successor has had time to overtake.
  EXPECT_TRUE(WaitUntil([&] {
    const PlacementGroup next = CreatePlacementGroup(MakeCpuBundles(1));
    static_cast<void>(Wait(std::vector{next.Ready()}, 1, 20ms));
    current = next;
    return IsReady(ready);
  }));
}

void RecordValue(const FileBarrier& log, int value) { log.Record(value); }

TEST_F(PlacementOnOneNode, PrioritiesOrderTheTasksOfABundle) {
  PlacementGroup blocker = CreateReadyGroup(MakeCpuBundles(2));
  const PlacementGroup group = CreatePlacementGroup(MakeCpuBundles(1));
  const auto log = FileBarrier::Create();
  std::vector<ObjectRef<void>> tasks;
  for (const int priority : {1, 3, 2}) {
    tasks.push_back(Task<RecordValue>().Priority(priority).InGroup(group).Remote(log, priority));
  }
  EXPECT_TRUE(StaysPending(tasks[0]));
  blocker.Reset();
  Await(tasks);
  EXPECT_THAT(log.ReadRecords(), ElementsAre(3, 2, 1));
}

Generator<ObjectId> YieldCurrentGroupId() { co_yield GetCurrentGroupId(); }

Async<ObjectId> GetGroupIdAfterSuspending() {
  co_await Task<Echo>().Remote(0);
  co_return GetCurrentGroupId();
}

TEST_F(PlacementOnOneNode, GeneratorsAndAsyncTasksRunInGroups) {
  const PlacementGroup group = CreatePlacementGroup(MakeCpuBundles(1));
  auto stream = Task<YieldCurrentGroupId>().InGroup(group).Remote();
  EXPECT_EQ(Await(stream.Next(kTestTimeout).value()), group.Id());
  EXPECT_EQ(Await(Task<GetGroupIdAfterSuspending>().InGroup(group).Remote()), group.Id());
}

TEST_F(PlacementWithOptions, GpuFractionsStayOnTheirBundlesDevices) {
  SetEnvironmentVariable("CUDA_VISIBLE_DEVICES", "4,5");
  Start({.num_gpus = 2});
  const PlacementGroup group = CreateReadyGroup({{{"GPU", 1}}, {{"GPU", 0.5}}});
  const auto create_actor = [&](double gpus, int index) {
    return Actor<GroupMember>().Gpus(gpus).InGroup(group, index).Remote();
  };
  const std::vector actors{create_actor(0.5, 0), create_actor(0.5, 0), create_actor(0.5, 1)};
  std::vector<std::string> devices;
  for (const auto& actor : actors) devices.push_back(CallMethod<&GroupMember::GetGpus>(actor));
  EXPECT_THAT(devices, ElementsAre("4", "4", "5"));
  EXPECT_EQ(Await(Task<GetVisibleGpus>().Gpus(0.5).Remote()), "5");
}

TEST_F(PlacementWithOptions, GroupThatWaitsForNodesWarnsAndStaysPending) {
  const StderrCapture capture;
  Start();
  const PlacementGroup group = CreatePlacementGroup({{{"tool", 1}}}, {.waits_for_nodes = true});
  EXPECT_THAT_WITHIN_TIMEOUT(capture.ReadText(), HasSubstr("bundle 0 needs 1 tool"));
  EXPECT_TRUE(StaysPending(group.Ready()));
  EXPECT_EQ(group.GetInfo().state, PlacementGroupState::kPending);
}

}  // namespace
}  // namespace tenure::scenarios
