#include <gmock/gmock.h>

#include <vector>

#include "tests/raylet/lease_fixture.h"

namespace tenure {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

class WorkerThrottleTest : public LeaseTest {
 protected:
  static constexpr std::size_t kLimit = 4;

  void SetUp() override {
    StartNode(NodeResources(MakeCpus(1)), {.max_blocked_workers = kLimit});
    lease_manager->SetStallClassifier([this](const StalledJob& stalled, const auto& callback) {
      StallCauses causes = cause_overrides;
      for (const ProcessId worker : stalled.waiting_workers) causes.emplace(worker, stall_cause);
      callback(causes);
    });
    for (LeaseId& lease : fanout) lease = SendLeaseRequest();
  }

  // Advances time while every task of `fanout` blocks as soon as it starts. Returns how many
  // started.
  std::size_t RunBlockingTasks(Duration duration) {
    for (const Time end = endpoint.Now() + duration;; AdvanceTime(10ms)) {
      while (started_count < fanout.size() && !IsPending(fanout[started_count])) {
        SetBlocked(fanout[started_count], true);
        ++started_count;
      }
      if (endpoint.Now() >= end) return started_count;
    }
  }

  StallCause stall_cause = StallCause::kRunningCode;
  StallCauses cause_overrides;
  std::vector<LeaseId> fanout = std::vector<LeaseId>(100);
  std::size_t started_count = 0;
};

TEST_F(WorkerThrottleTest, TasksThatKeepFinishingReuseTheSameWorkers) {
  stall_cause = StallCause::kActorBarrier;
  for (const LeaseId lease : fanout) {
    RunBlockingTasks(400ms);
    SendReturnLease(lease);
  }
  EXPECT_EQ(started_count, fanout.size());
  EXPECT_EQ(launched.size(), kLimit);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(WorkerThrottleTest, TheLimitDoublesAtGrowingIntervalsBehindRunningCode) {
  EXPECT_EQ(RunBlockingTasks(1s), kLimit);
  EXPECT_THAT(last_report.throttled_jobs(), testing::ElementsAre(job.value));
  EXPECT_EQ(RunBlockingTasks(8s), 2 * kLimit);
  EXPECT_EQ(RunBlockingTasks(2s), 4 * kLimit);
  EXPECT_EQ(RunBlockingTasks(60s), 4 * kLimit);
  EXPECT_EQ(RunBlockingTasks(2s), 8 * kLimit);
  EXPECT_EQ(RunBlockingTasks(250s), 16 * kLimit);
}

TEST_F(WorkerThrottleTest, RepeatedWaitsOfAMinuteDoNotRaiseTheLimitFurther) {
  for (std::size_t index = 0; index < 5; ++index) {
    EXPECT_LE(RunBlockingTasks(60s), (4 * kLimit) + index);
    SendReturnLease(fanout[index]);
  }
}

TEST_F(WorkerThrottleTest, AStallPrintsOneWarningThatNamesTheSetting) {
  RunBlockingTasks(9s);
  EXPECT_THAT(warnings, IsEmpty());
  RunBlockingTasks(2s);
  ASSERT_THAT(warnings, SizeIs(1));
  EXPECT_THAT(warnings[0].second, HasSubstr("TENURE_CONFIG_MAX_BLOCKED_WORKERS"));
  RunBlockingTasks(60s);
  EXPECT_THAT(warnings, SizeIs(1));
}

TEST_F(WorkerThrottleTest, ABarrierIsReachedWhileUnrelatedTasksFinish) {
  stall_cause = StallCause::kActorBarrier;
  EXPECT_EQ(RunBlockingTasks(400ms), kLimit);
  for (int round = 0; round < 200; ++round) {
    const LeaseId unrelated = SendLeaseRequest({.demand = {}, .holder = kOtherDriver});
    SetBlocked(unrelated, true);
    RunBlockingTasks(100ms);
    SendReturnLease(unrelated);
  }
  EXPECT_EQ(started_count, fanout.size());
}

TEST_F(WorkerThrottleTest, ASaturatedActorDoesNotRaiseTheLimitEarly) {
  stall_cause = StallCause::kSaturatedActor;
  EXPECT_EQ(RunBlockingTasks(60s), 4 * kLimit);
}

TEST_F(WorkerThrottleTest, OneWaiterOfAQueuedTaskDoesNotExemptTheOthers) {
  RunBlockingTasks({});
  cause_overrides[GetWorker(fanout[0])] = StallCause::kQueuedTask;
  EXPECT_EQ(RunBlockingTasks(1s), kLimit + 1);
}

TEST_F(WorkerThrottleTest, LongBlockedTasksDelayNoLaterTask) {
  RunBlockingTasks({});
  for (std::size_t index = kLimit; index < fanout.size(); ++index) SendReturnLease(fanout[index]);
  AdvanceTime(2s);
  EXPECT_THAT(last_report.throttled_jobs(), IsEmpty());
  for (int round = 0; round < 10; ++round) {
    const LeaseId later = SendLeaseRequest();
    ASSERT_TRUE(GetWorker(later));
    SetBlocked(later, true);
    SendReturnLease(later);
  }
}

TEST_F(WorkerThrottleTest, ARaisedLimitAdmitsNoBurstOfTasksWithSmallDemands) {
  RunBlockingTasks({});
  for (std::size_t index = kLimit; index < fanout.size(); ++index) SendReturnLease(fanout[index]);
  for (int i = 0; i < 50; ++i) SendLeaseRequest({.demand = MakeCpus(0.01)});
  AdvanceTime(2050ms);
  EXPECT_THAT(launched, SizeIs(2 * kLimit));
  AdvanceTime(2s);  // they do not block
  EXPECT_THAT(launched, SizeIs(kLimit + 50));
}

TEST_F(WorkerThrottleTest, RunningTasksWithNoDemandHaveALargeBound) {
  for (const LeaseId lease : fanout) SendReturnLease(lease);
  for (int i = 0; i < 600; ++i) SendLeaseRequest({.demand = {}});
  EXPECT_THAT(launched, SizeIs(256));
  const LeaseId with_demand = SendLeaseRequest();
  EXPECT_TRUE(GetWorker(with_demand));
  SendReturnLease(with_demand);
  AdvanceTime(10min);
  EXPECT_THAT(launched, SizeIs(512));
  ASSERT_THAT(warnings, SizeIs(1));
  EXPECT_THAT(warnings[0].second, HasSubstr("request no resources"));
}

TEST_F(WorkerThrottleTest, TheLimitRisesPromptlyForAnAwaitedTask) {
  stall_cause = StallCause::kQueuedTask;
  EXPECT_GT(RunBlockingTasks(60ms), kLimit);
}

TEST_F(WorkerThrottleTest, ParentsOfTasksWithNoDemandCountAsBlocked) {
  for (std::size_t index = 0; index < kLimit; ++index) {
    SendLeaseRequest({.demand = {}, .holder = GetWorker(fanout[index]), .depth = 1});
    SetBlocked(fanout[index], true);
  }
  EXPECT_TRUE(IsPending(fanout[kLimit]));
}

TEST_F(WorkerThrottleTest, ActorsAndRecursionAreNotThrottled) {
  RunBlockingTasks({});
  LeaseId parent = fanout[0];
  for (std::uint32_t depth = 1; depth <= 50; ++depth) {
    parent = SendLeaseRequest({.holder = GetWorker(parent), .depth = depth});
    ASSERT_TRUE(GetWorker(parent)) << depth;
    SetBlocked(parent, true);
  }
  EXPECT_TRUE(GetWorker(SendLeaseRequest({.for_actor = true})));
  EXPECT_TRUE(IsPending(fanout[kLimit]));
}

}  // namespace
}  // namespace tenure
