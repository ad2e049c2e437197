// Fractional resources, the handover of GPUs, and the limit on blocked workers.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <latch>
#include <set>
#include <thread>
#include <vector>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

// Well above the limit of 8 blocked workers plus 2 running ones, and far below one for each task.
constexpr std::size_t kMaxExpectedWorkers = 24;

std::size_t CountDistinct(const std::vector<int>& pids) {
  return std::set(pids.begin(), pids.end()).size();
}

int GetPidAndExitSlowly() {
  EXPECT_EQ(std::atexit([] { std::this_thread::sleep_for(300ms); }), 0);
  return getpid();
}

class GpuUser {
 public:
  int ExitSlowly() { return GetPidAndExitSlowly(); }
  bool IsProcessAlive(int pid) { return kill(pid, 0) == 0; }
};

class SlowService {
 public:
  void HandleRequest() { std::this_thread::sleep_for(20ms); }
};

int CallSlowService(const ActorHandle<SlowService>& service) {
  CallMethod<&SlowService::HandleRequest>(service);
  return getpid();
}

class Rendezvous {
 public:
  explicit Rendezvous(int count) : latch_(count) {}
  void ArriveAndWait() { latch_.arrive_and_wait(); }

 private:
  std::latch latch_;
};

int JoinRendezvous(const ActorHandle<Rendezvous>& rendezvous) {
  CallMethod<&Rendezvous::ArriveAndWait>(rendezvous);
  return getpid();
}

int WaitForNestedRef(const std::vector<ObjectRef<int>>& refs) {
  Await(refs);
  return getpid();
}

struct ChainLink {
  Data padding;  // makes the result a stored object, which is lost with its node
  int length = 0;
};

ChainLink ExtendChain(const std::vector<ObjectRef<ChainLink>>& previous) {
  const int length = previous.empty() ? 1 : Await(previous[0]).length + 1;
  return {MakeData(length, 101 * kKiB), length};
}

class SchedulingTest : public UnstartedCluster {};

TEST_F(SchedulingTest, SixSixthsOfEveryResourceFit) {
  Start({.num_cpus = 1, .num_gpus = 1, .resources = {{"tool", 1}}});
  constexpr double kSixth = 1.0 / 6;
  std::vector<ActorHandle<Counter>> actors(6);
  for (auto& actor : actors) {
    actor = Actor<Counter>().Cpus(kSixth).Resource("GPU", kSixth).Resource("tool", kSixth).Remote();
  }
  for (const auto& actor : actors) EXPECT_EQ(CallMethod<&Counter::Next>(actor), 1);
}

TEST_F(SchedulingTest, AGpuIsGrantedAfterItsPreviousProcessHasExited) {
  Start({.num_gpus = 1});
  int previous_pid = Await(Task<GetPidAndExitSlowly>().Resource("GPU", 1).Remote());
  for (int i = 0; i < 2; ++i) {
    const auto actor = Actor<GpuUser>().Resource("GPU", 1).Remote();
    EXPECT_FALSE(CallMethod<&GpuUser::IsProcessAlive>(actor, previous_pid));
    previous_pid = CallMethod<&GpuUser::ExitSlowly>(actor);
  }
}

TEST_F(SchedulingTest, TasksThatWaitForOneActorShareFewWorkers) {
  Start();
  const auto service = Actor<SlowService>().Remote();
  std::vector<ObjectRef<int>> pids(100);
  for (auto& pid : pids) pid = Task<CallSlowService>().Remote(service);
  EXPECT_LE(CountDistinct(Await(pids)), kMaxExpectedWorkers);
}

TEST_F(SchedulingTest, TasksThatWaitForAnOvertakenTaskShareFewWorkers) {
  Start();
  BlockedCall dependency;
  const std::vector producer{Task<Echo>().Remote(dependency.ref())};
  std::vector<ObjectRef<int>> pids(100);
  for (auto& pid : pids) pid = Task<WaitForNestedRef>().Remote(producer);
  EXPECT_THROW(Get(pids, 3s), GetTimeoutError);
  dependency.Unblock();
  EXPECT_LE(CountDistinct(Await(pids)), kMaxExpectedWorkers);
}

TEST_F(SchedulingTest, MoreTasksThanTheLimitCanMeetAtABarrier) {
  Start();
  constexpr int kTaskCount = 16;
  const auto rendezvous = Actor<Rendezvous>().MaxConcurrency(kTaskCount).Remote(kTaskCount);
  std::vector<ObjectRef<int>> pids(kTaskCount);
  for (auto& pid : pids) pid = Task<JoinRendezvous>().Remote(rendezvous);
  EXPECT_EQ(CountDistinct(Await(pids)), kTaskCount);
}

TEST_F(SchedulingTest, ABarrierIsReachedWhileUnrelatedTasksFinish) {
  Start();
  constexpr int kTaskCount = 20;
  constexpr auto kRunUnrelatedTasks = [](const FileBarrier& finished) {
    while (finished.ReadRecords().empty()) {
      Await(std::vector{Task<Echo>().Remote(1), Task<Echo>().Remote(2)});
      std::this_thread::sleep_for(10ms);
    }
  };
  const auto finished = FileBarrier::Create();
  const auto unrelated = Task<kRunUnrelatedTasks>().Cpus(0).Remote(finished);
  const auto rendezvous = Actor<Rendezvous>().MaxConcurrency(kTaskCount).Remote(kTaskCount);
  std::vector<ObjectRef<int>> pids(kTaskCount);
  for (auto& pid : pids) pid = Task<JoinRendezvous>().Remote(rendezvous);
  EXPECT_EQ(CountDistinct(Await(pids)), kTaskCount);
  finished.Record(0);
  Await(unrelated);
}

TEST_F(SchedulingTest, TasksWithNoCpusRunAtOnce) {
  Start();
  constexpr std::size_t kTaskCount = 40;
  constexpr auto kAwaitAllTasks = [](const FileBarrier& arrivals) {
    arrivals.Record(getpid());
    while (arrivals.ReadRecords().size() < kTaskCount) std::this_thread::sleep_for(50ms);
    return getpid();
  };
  const auto arrivals = FileBarrier::Create();
  std::vector<ObjectRef<int>> pids(kTaskCount);
  for (auto& pid : pids) pid = Task<kAwaitAllTasks>().Cpus(0).Remote(arrivals);
  EXPECT_EQ(CountDistinct(Await(pids)), kTaskCount);
}

TEST_F(SchedulingTest, ReconstructingAChainOfNestedRefsUsesFewWorkers) {
  constexpr int kChainLength = 100;
  StartHead();
  const Node node = AddNode("remote");
  std::vector<ObjectRef<ChainLink>> last;
  for (int i = 0; i < kChainLength; ++i) {
    last = {TaskOnNode<ExtendChain>("remote").Remote(last)};
  }
  WaitForReady(last[0]);
  StopNode(node);
  const Node replacement = AddNode("remote");
  std::size_t peak_count = 0;
  EXPECT_TRUE(WaitUntil([&] {
    peak_count = std::max(peak_count, ListDescendants(replacement.raylet).size());
    return IsReady(last[0]);
  }));
  EXPECT_EQ(Await(last[0]).length, kChainLength);
  EXPECT_LE(peak_count, kMaxExpectedWorkers);
}

}  // namespace
}  // namespace tenure::scenarios
