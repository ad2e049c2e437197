// WorkerPool's start retries and exit timeouts, and MemoryMonitor's choice of victim.

#include <gmock/gmock.h>
#include <sysexits.h>

#include <map>
#include <optional>

#include "raylet/workers/memory_monitor.h"
#include "tests/raylet/lease_fixture.h"

namespace tenure {
namespace {

using std::chrono::hours;
using std::chrono::milliseconds;
using std::chrono::seconds;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;
using testing::SizeIs;

class WorkerSupervisionTest : public LeaseTest {
 protected:
  void SetUp() override { StartNodeWithCpus(4); }

  void ReportExiting(ProcessId worker, wire::WorkerExiting::Stage stage) {
    wire::WorkerExiting message;
    message.set_stage(stage);
    DeliverMessage(worker, message);
  }
};

TEST_F(WorkerSupervisionTest, TemporaryStartFailureIsRetriedWithBackoffUntilTheStartTimeout) {
  auto_ready_workers = false;
  const LeaseId lease = SendLeaseRequest();
  wire::DeathInfo death = MakeDeathInfo(wire::DeathInfo::EXITED);
  death.set_exit_status(EX_TEMPFAIL);
  death.set_last_output("cannot start a thread");
  const Time start_time = endpoint.Now();
  for (std::size_t failed_count = 0; IsPending(lease) && failed_count < 100;) {
    if (failed_count < launched.size()) DeliverDeath(launched[failed_count++], death);
    AdvanceTime(milliseconds(10));
  }
  EXPECT_GE(endpoint.Now() - start_time, seconds(30));
  EXPECT_THAT(launched, SizeIs(testing::Lt(30)));
  EXPECT_THAT(GetErrorMessage(lease), HasSubstr("cannot start a thread"));
}

TEST_F(WorkerSupervisionTest, DestructorTimeoutExcludesEarlierTasksAndLingering) {
  const LeaseId lease = SendLeaseRequest({.for_actor = true});
  const ProcessId worker = GetWorker(lease);
  SendReturnLease(lease);
  AdvanceTime(hours(1));  // it is running the tasks of a dead caller
  ReportExiting(worker, wire::WorkerExiting::ACTOR_DESTRUCTOR);
  AdvanceTime(seconds(29));
  DeliverMessage(worker, wire::ExitReply());
  AdvanceTime(hours(1));
  EXPECT_THAT(killed, IsEmpty());
  ReportExiting(worker, wire::WorkerExiting::EXIT_HANDLERS);
  AdvanceTime(seconds(5));
  EXPECT_EQ(killed.at(worker).reason(), wire::DeathInfo::EXIT_TIMEOUT);
}

TEST_F(WorkerSupervisionTest, JobEndKillsAnUnresponsiveWorkerBeforeOneInItsDestructor) {
  const ProcessId unresponsive = GetWorker(SendLeaseRequest());
  const ProcessId actor = GetWorker(SendLeaseRequest({.for_actor = true}));
  DeliverDeath(kDriver);
  ReportExiting(actor, wire::WorkerExiting::ACTOR_DESTRUCTOR);
  AdvanceTime(seconds(3));
  EXPECT_THAT(killed, ElementsAre(Key(unresponsive)));
  AdvanceTime(seconds(2));
  EXPECT_EQ(killed.at(actor).reason(), wire::DeathInfo::DESTRUCTOR_TIMEOUT);
}

// The node has 1,000 bytes of memory.
class MemoryMonitorTest : public WorkerSupervisionTest, public MemoryProbe {
 protected:
  LeaseId StartTask(wire::WorkerActivity::State state, std::uint64_t bytes) {
    AdvanceTime(milliseconds(1));
    const LeaseId lease = SendLeaseRequest();
    ReportActivity(GetWorker(lease), state);
    worker_bytes[GetWorker(lease)] = bytes;
    return lease;
  }

  void ReportActivity(ProcessId worker, wire::WorkerActivity::State state) {
    wire::WorkerActivity message;
    message.set_state(state);
    DeliverMessage(worker, message);
  }

  // Returns the victim, which has then exited.
  ProcessId AwaitKill() {
    AdvanceTime(milliseconds(200));
    EXPECT_THAT(killed, SizeIs(1));
    if (killed.empty()) return {};
    const auto victim = killed.extract(killed.begin());
    worker_bytes.erase(victim.key());
    DeliverDeath(victim.key(), victim.mapped());
    return victim.key();
  }

  std::optional<MemoryUsage> ReadNodeMemory() override {
    ++sample_count;
    MemoryUsage usage{other_bytes, 1000};
    for (const auto& [worker, bytes] : worker_bytes) usage.used_bytes += bytes;
    return usage;
  }
  std::map<ProcessId, std::uint64_t> ReadWorkerMemory() override { return worker_bytes; }
  void WatchWorkerCpuTime(Duration /*cpu_time*/, std::function<void()> callback) override {
    on_cpu_time_used = std::move(callback);
  }

  std::function<void()> on_cpu_time_used;

  std::map<ProcessId, std::uint64_t> worker_bytes;
  std::uint64_t other_bytes = 0;
  int sample_count = 0;
  MemoryMonitor monitor{endpoint, pool, *this, /*cpu_count=*/4};
};

TEST_F(MemoryMonitorTest, KillsTheNewestLargeRetryableTaskFirst) {
  const LeaseId older = StartTask(wire::WorkerActivity::RETRYABLE, 250);
  const LeaseId newer = StartTask(wire::WorkerActivity::RETRYABLE, 200);
  const LeaseId non_retryable = StartTask(wire::WorkerActivity::NON_RETRYABLE, 500);
  StartTask(wire::WorkerActivity::RETRYABLE, 10);
  EXPECT_EQ(AwaitKill(), GetWorker(newer));
  worker_bytes[GetWorker(non_retryable)] = 700;
  EXPECT_EQ(AwaitKill(), GetWorker(older));
  worker_bytes[GetWorker(non_retryable)] = 950;
  EXPECT_EQ(AwaitKill(), GetWorker(non_retryable));
}

TEST_F(MemoryMonitorTest, RetryWaitsUntilALargeTaskBlocks) {
  const LeaseId peer = StartTask(wire::WorkerActivity::RETRYABLE, 480);
  StartTask(wire::WorkerActivity::RETRYABLE, 480);
  AwaitKill();
  const LeaseId retry = SendLeaseRequest();
  AdvanceTime(seconds(10));
  EXPECT_TRUE(IsPending(retry));
  SetBlocked(peer, true);
  EXPECT_TRUE(GetWorker(retry));
}

TEST_F(MemoryMonitorTest, OnlyAsManyTasksRunAsSurvivedUntilTheQueueIsEmpty) {
  const LeaseId first = StartTask(wire::WorkerActivity::RETRYABLE, 320);
  const LeaseId second = StartTask(wire::WorkerActivity::RETRYABLE, 320);
  StartTask(wire::WorkerActivity::RETRYABLE, 320);
  AwaitKill();
  const LeaseId retry = SendLeaseRequest({.demand = {}});
  const LeaseId last = SendLeaseRequest({.demand = {}});
  SendReturnLease(first);
  EXPECT_TRUE(GetWorker(retry));
  EXPECT_TRUE(IsPending(last));
  SendReturnLease(second);
  EXPECT_TRUE(GetWorker(last));
  SendReturnLease(retry);
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(GetWorker(SendLeaseRequest({.demand = {}})));
}

TEST_F(MemoryMonitorTest, KillsAgainIfUsageOutgrowsAVictimThatHasNotExited) {
  const LeaseId oldest = StartTask(wire::WorkerActivity::RETRYABLE, 400);
  StartTask(wire::WorkerActivity::RETRYABLE, 400);
  StartTask(wire::WorkerActivity::RETRYABLE, 160);
  AdvanceTime(milliseconds(200));
  EXPECT_THAT(killed, SizeIs(1));
  worker_bytes[GetWorker(oldest)] = 560;
  AdvanceTime(milliseconds(200));
  EXPECT_THAT(killed, SizeIs(2));
}

TEST_F(MemoryMonitorTest, KillsSeveralSmallTasksAtOnce) {
  for (int i = 0; i < 24; ++i) {
    const ProcessId worker = GetWorker(SendLeaseRequest({.demand = {}}));
    ReportActivity(worker, wire::WorkerActivity::RETRYABLE);
    worker_bytes[worker] = 40;
  }
  AdvanceTime(milliseconds(200));
  EXPECT_THAT(killed, SizeIs(3));
}

TEST_F(MemoryMonitorTest, RetiresALargeIdleWorkerInsteadOfKillingATask) {
  const LeaseId finished = StartTask(wire::WorkerActivity::RETRYABLE, 400);
  const LeaseId running = StartTask(wire::WorkerActivity::RETRYABLE, 400);
  SendReturnLease(finished);
  worker_bytes[GetWorker(running)] = 560;
  AdvanceTime(milliseconds(5));
  EXPECT_THAT(TakeSentMessages<wire::ExitRequest>(GetWorker(finished)), SizeIs(1));
  EXPECT_THAT(killed, IsEmpty());
}

TEST_F(MemoryMonitorTest, KillsNothingIfOtherProcessesUseTheMemory) {
  other_bytes = 970;
  StartTask(wire::WorkerActivity::RETRYABLE, 10);
  AdvanceTime(seconds(1));
  EXPECT_THAT(killed, IsEmpty());
}

TEST_F(MemoryMonitorTest, SamplesOnlyWhileAWorkerIsActive) {
  const LeaseId lease = StartTask(wire::WorkerActivity::RETRYABLE, 10);
  AdvanceTime(seconds(1));
  EXPECT_GT(std::exchange(sample_count, 0), 0);
  ReportActivity(GetWorker(lease), wire::WorkerActivity::IDLE);
  AdvanceTime(hours(1));
  EXPECT_EQ(sample_count, 0);
}

TEST_F(MemoryMonitorTest, SamplesEachTimeAnIdleWorkerUsesCpuTime) {
  const ProcessId worker = GetWorker(StartTask(wire::WorkerActivity::NON_RETRYABLE, 10));
  ReportActivity(worker, wire::WorkerActivity::IDLE);
  for (const std::uint64_t bytes : {500U, 960U}) {
    AdvanceTime(hours(1));
    EXPECT_THAT(killed, IsEmpty());
    worker_bytes[worker] = bytes;
    ASSERT_TRUE(on_cpu_time_used);
    std::exchange(on_cpu_time_used, nullptr)();
  }
  EXPECT_EQ(AwaitKill(), worker);
}

}  // namespace
}  // namespace tenure
