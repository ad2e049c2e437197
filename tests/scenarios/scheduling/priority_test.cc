// The order in which tasks with priorities start.

#include <algorithm>
#include <functional>
#include <thread>
#include <vector>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

int RecordValue(const FileBarrier& log, int value, int /*dependency*/) {
  log.Record(value);
  return value;
}

// Submits tasks as an owner other than the driver.
struct TaskOwner {
  std::vector<ObjectRef<int>> Submit(const FileBarrier& log, const std::vector<int>& priorities) {
    std::vector<ObjectRef<int>> refs;
    for (const int priority : priorities) {
      refs.push_back(Task<RecordValue>().Priority(priority).Remote(log, priority, 0));
    }
    // The raylet replies after it has received the lease requests.
    GetClusterResources();
    return refs;
  }
};

class PriorityTest : public Scenario {
 protected:
  void SetUp() override { Start({.num_cpus = 1}); }

  // Returns once a task that waits at `barrier` occupies the node's CPU.
  [[nodiscard]] ObjectRef<int> OccupyCpu() const {
    auto blocker = Task<EchoAfter>().Remote(barrier, 0);
    barrier.AwaitRecord();
    return blocker;
  }

  void ExpectDescendingOrder(std::vector<int> priorities) const {
    std::ranges::sort(priorities, std::greater());
    EXPECT_EQ(log.ReadRecords(), priorities);
  }

  const FileBarrier barrier = FileBarrier::Create();
  const FileBarrier log = FileBarrier::Create();
};

TEST_F(PriorityTest, OrdersTasksOfDifferentClassesEvenWhenALowerOneIsStarving) {
  const auto blocker = OccupyCpu();
  const std::vector priorities{0, -5, 3, 0, 7, 3, 100, -5, 1, 7};
  std::vector<ObjectRef<int>> refs;
  for (const int priority : priorities) {
    auto task = Task<RecordValue>().Priority(priority).Memory(priority + 10);
    refs.push_back(task.Remote(log, priority, 0));
  }
  std::this_thread::sleep_for(1100ms);  // into the first starvation window
  barrier.Open();
  Await(refs);
  ExpectDescendingOrder(priorities);
}

TEST_F(PriorityTest, OrdersTasksThatBecomeReadyTogether) {
  const auto blocker = OccupyCpu();
  const std::vector priorities{0, 1, 0, -1, 5, 2, 0, 9};
  std::vector<ObjectRef<int>> refs;
  for (const int priority : priorities) {
    refs.push_back(Task<RecordValue>().Priority(priority).Remote(log, priority, blocker));
  }
  barrier.Open();
  Await(refs);
  ExpectDescendingOrder(priorities);
}

TEST_F(PriorityTest, OrdersTheTasksOfDifferentOwners) {
  const auto first = Actor<TaskOwner>().Remote();
  const auto second = Actor<TaskOwner>().Remote();
  const auto blocker = OccupyCpu();
  const auto first_refs = CallMethod<&TaskOwner::Submit>(first, log, std::vector{1, 4, 2, 1});
  const auto second_refs = CallMethod<&TaskOwner::Submit>(second, log, std::vector{3, 5, -1});
  barrier.Open();
  Await(first_refs);
  Await(second_refs);
  ExpectDescendingOrder({1, 4, 2, 1, 3, 5, -1});
}

int RecordOrBlock(const FileBarrier& log, const FileBarrier& barrier, bool blocks) {
  if (blocks) barrier.ArriveAndWait();
  log.Record(0);
  return 0;
}

TEST_F(PriorityTest, OvertakesPipelinedTasks) {
  const auto task = Task<RecordOrBlock>();
  // Short run times make the owner pipeline the tasks of this call site.
  constexpr int kWarmUpCount = 20;
  for (int i = 0; i < kWarmUpCount; ++i) Await(task.Remote(log, barrier, false));
  std::vector<ObjectRef<int>> refs;
  for (int i = 0; i < 50; ++i) refs.push_back(task.Remote(log, barrier, i == 0));
  barrier.AwaitRecord();
  refs.push_back(Task<RecordValue>().Priority(1).Remote(log, 1, 0));
  std::this_thread::sleep_for(kNegativeCheckDuration);
  barrier.Open();
  Await(refs);
  EXPECT_EQ(log.ReadRecords().at(kWarmUpCount + 1), 1);
}

}  // namespace
}  // namespace tenure::scenarios
