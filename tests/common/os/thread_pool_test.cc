#include "common/os/thread_pool.h"

#include <gmock/gmock.h>

#include <future>
#include <memory>
#include <vector>

namespace tenure {
namespace {

TEST(ThreadPoolTest, RunQueuedPolicyRunsEveryJobInOrder) {
  std::vector<int> order;
  {
    ThreadPool pool(1, ThreadPool::ShutdownPolicy::kRunQueued);
    for (int index = 0; index < 4; ++index)
      pool.Submit([&order, index] { order.push_back(index); });
  }
  EXPECT_THAT(order, testing::ElementsAre(0, 1, 2, 3));
}

TEST(ThreadPoolTest, JobMayDestroyItsPool) {
  auto pool = std::make_unique<ThreadPool>(1);
  const auto submitted = std::make_shared<std::promise<void>>();
  const auto destroyed = std::make_shared<std::promise<void>>();
  std::future<void> destroyed_future = destroyed->get_future();
  pool->Submit([&pool, submitted, destroyed, ready = submitted->get_future().share()] {
    ready.wait();
    pool.reset();
    destroyed->set_value();
  });
  submitted->set_value();
  destroyed_future.wait();
  EXPECT_EQ(pool, nullptr);
}

TEST(ThreadPoolTest, WithoutAThreadOnlySubmitRunsJobsInTheCaller) {
  ThreadPool pool(0);
  int run_count = 0;
  EXPECT_FALSE(pool.Enqueue([&] { ++run_count; }));
  EXPECT_TRUE(pool.HasQueuedJobs());
  pool.Submit([&] { ++run_count; });
  EXPECT_EQ(run_count, 2);
}

}  // namespace
}  // namespace tenure
