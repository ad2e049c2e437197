// When the store exceeds its capacity, waits for actor calls, or finishes a cancelled read.

#include <gmock/gmock.h>

#include "common/config/runtime_config.h"
#include "tests/object_store/fake_cluster.h"

namespace tenure {
namespace {

using namespace std::chrono_literals;

class StoreProgressTest : public testing::Test, public FakeCluster {
 protected:
  static constexpr std::uint64_t kTenth = std::uint64_t{256} << 10;
  static constexpr std::uint64_t kStoreCapacity = 10 * kTenth;

  wire::ObjectLocation PutObject(std::uint64_t size) { return Await(driver.Put(size))->location; }
  Process& AddCaller(ClientActivity activity) {
    Process& process = AddProcess(node);
    process.client().SetActivity(activity);
    return process;
  }
  [[nodiscard]] std::uint64_t GetReservedBytes() const {
    return node.store.blobs().allocator().reserved();
  }

  Node& node = AddNode({.capacity = kStoreCapacity});
  Process& driver = AddProcess(node);
};

TEST_F(StoreProgressTest, DeadlockedCallsOvercommitOneAtATime) {
  std::vector<Process*> actors;
  std::vector<Pending> inputs;
  for (int i = 0; i < 5; ++i) {
    actors.push_back(&AddCaller(ClientActivity::kRunningActorCall));
    inputs.push_back(Await(actors.back()->Read({PutObject(2 * kTenth)})));
  }
  std::vector<std::optional<detail::WritableBytes>> buffers(actors.size());
  for (std::size_t i = 0; i < actors.size(); ++i) {
    actors[i]->client().Create(2 * kTenth, "", [&buffers, i](auto result) {
      buffers[i] = std::get<detail::WritableBytes>(std::move(result));
    });
  }
  const auto count_granted = [&] {
    return std::ranges::count_if(buffers, [](const auto& buffer) { return buffer.has_value(); });
  };
  RunFor(1min);
  ASSERT_EQ(count_granted(), 1);
  EXPECT_EQ(GetReservedBytes(), kStoreCapacity + (2 * kTenth));

  int finished_count = 0;
  for (std::size_t round = 0; round < actors.size(); ++round) {
    for (std::size_t i = 0; i < actors.size(); ++i) {
      if (!buffers[i]) continue;
      buffers[i].reset();
      inputs[i]->blobs.clear();
      actors[i]->client().SetActivity(ClientActivity::kDriverOrActor);
      ++finished_count;
    }
    RunFor(1s);
    EXPECT_LE(GetReservedBytes(), kStoreCapacity);
  }
  EXPECT_EQ(finished_count, 5);
}

TEST_F(StoreProgressTest, WaitsForWhatAnActorCallReadsButNotForActorState) {
  Process& actor = AddCaller(ClientActivity::kRunningActorCall);
  const Pending array = Await(actor.Read({PutObject(8 * kTenth)}));
  const Pending put = driver.Put(3 * kTenth);
  RunFor(1min);
  EXPECT_FALSE(put->done);

  actor.client().SetActivity(ClientActivity::kDriverOrActor);
  actor.client().SetActivity(ClientActivity::kRunningActorCall);
  RunFor(11s);
  ASSERT_TRUE(put->Failed(wire::ERROR_STORE_FULL));
  EXPECT_TRUE(put->error->failure.retryable());
}

TEST_F(StoreProgressTest, StopsWaitingForAnActorCallThatNeverReturns) {
  node.host.endpoint().mutable_config().store_actor_call_timeout = 20s;
  const Pending array =
      Await(AddCaller(ClientActivity::kRunningActorCall).Read({PutObject(8 * kTenth)}));
  EXPECT_TRUE(Await(driver.Put(3 * kTenth))->Failed(wire::ERROR_STORE_FULL));
}

TEST_F(StoreProgressTest, MoreThanTheCapacityIsNotRetryable) {
  EXPECT_FALSE(Await(driver.Put(kStoreCapacity + 1))->error.value().failure.retryable());
}

TEST_F(StoreProgressTest, PartlyUsedPagesDoNotFillTheStore) {
  const std::uint64_t small_size = GetPageSize() / 4;
  std::vector<Pending> arrays;
  for (std::uint64_t i = 0; i < kStoreCapacity / small_size; ++i) {
    const wire::ObjectLocation object = PutObject(small_size);
    if (i % 4 == 0) arrays.push_back(Await(driver.Read({object})));
  }
  EXPECT_TRUE(Await(driver.Put(7 * kTenth))->ok());
  EXPECT_TRUE(Await(driver.Put(8 * kTenth))->Failed(wire::ERROR_STORE_FULL));
}

TEST_F(StoreProgressTest, ACancelledGetStillRestoresOrPullsItsObject) {
  Node& remote = AddNode({.capacity = kStoreCapacity});
  const wire::ObjectLocation spilled = PutObject(6 * kTenth);
  const wire::ObjectLocation remote_object = Await(AddProcess(remote).Put(6 * kTenth))->location;
  for (const wire::ObjectLocation& object : {spilled, remote_object}) {
    PutObject(6 * kTenth);
    RunFor(5s);
    driver.client().Finish(driver.Read({object})->id);
    RunFor(5s);
    const Pending get = driver.Read({object});
    RunFor(1ms);
    EXPECT_TRUE(get->ok());
  }
}

}  // namespace
}  // namespace tenure
