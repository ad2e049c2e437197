#include <gmock/gmock.h>

#include <numeric>

#include "common/config/runtime_config.h"
#include "raylet/drain/object_migrator.h"
#include "tests/object_store/fake_cluster.h"

namespace tenure {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using ReadPurpose = StoreClient::ReadPurpose;
using Process = FakeCluster::Process;
using Loss = sim::FakeNetwork::Loss;

// One tenth of the store's capacity.
constexpr std::uint64_t kUnit = std::uint64_t{256} << 10;

class StoreTest : public testing::Test, public FakeCluster {
 protected:
  explicit StoreTest(std::uint64_t disk_limit = 0)
      : node(AddNode({.capacity = 10 * kUnit, .max_spill_bytes = disk_limit})) {}

  wire::ObjectLocation Put(Process& owner, std::uint64_t size,
                           const std::string& site = "put.cc:1") {
    const Pending put = Await(owner.Put(size, site));
    EXPECT_TRUE(put->ok());
    return put->location;
  }
  std::vector<wire::ObjectLocation> PutMany(int count, std::uint64_t size = kUnit) {
    std::vector<wire::ObjectLocation> objects(count);
    for (wire::ObjectLocation& object : objects) object = Put(a, size);
    return objects;
  }
  // The blob counts as being read while the result is alive.
  Pending Get(Process& reader, const wire::ObjectLocation& object) {
    Pending get = Await(reader.Read({object}));
    EXPECT_TRUE(get->ok() && HasPattern(get->blobs.at(0), object.sequence()));
    return get;
  }
  Process& AddTask() {
    Process& task = AddProcess(node);
    task.client().SetActivity(ClientActivity::kRunningTask);
    return task;
  }
  bool IsObjectInMemory(const wire::ObjectLocation& object) const {
    return tenure::IsInMemory(node.store.blobs()[GetSlot({object.blobs(0)})].state);
  }
  StoreTotals GetTotals() {
    RunFor(100ms);
    return node.store.GetTotals();
  }

  Node& node;
  Process& a = AddProcess(node);
  Process& b = AddProcess(node);
};

TEST_F(StoreTest, ReadsAnObjectWhosePinHasNotArrived) {
  PutMany(2, kUnit / 4);  // so that a preallocated buffer is offered
  network.BlockLink(a.id(), GetRayletId(node.id));
  const Pending put = a.Put(kUnit / 4 - 100);
  ASSERT_TRUE(put->ok());
  Get(b, put->location);
  EXPECT_TRUE(Await(b.Read({put->location}, ReadPurpose::kArguments))->ok());
}

TEST_F(StoreTest, FreedBytesStayWhileTheyAreRead) {
  const auto x = Put(a, kUnit);
  Pending array = Get(b, x);
  a.Evict(x);
  for (int i = 0; i < 30; ++i) a.Evict(Put(a, kUnit));
  EXPECT_TRUE(HasPattern(array->blobs[0], x.sequence()));
  EXPECT_EQ(GetTotals().store_bytes, kUnit);
  array.reset();
  RunFor(1ms);
  EXPECT_EQ(node.store.blobs().memory_bytes(), 0);
}

TEST_F(StoreTest, AnArrayPutAgainSurvivesItsFirstObjectAndIsStoredOnce) {
  const auto x = Put(a, kUnit);
  network.BlockLink(b.id(), GetRayletId(node.id));
  const auto again = b.PutAgain(Get(b, x)->blobs);
  a.Evict(x);
  RunFor(10ms);
  network.UnblockLink(b.id(), GetRayletId(node.id));
  EXPECT_EQ(GetTotals().store_bytes, kUnit);
  EXPECT_TRUE(HasPattern(Await(a.Read({again}))->blobs.at(0), x.sequence()));
}

TEST_F(StoreTest, ProcessDeathReleasesItsObjectsBuffersAndReads) {
  PutMany(15);
  const auto other_object = Put(b, kUnit);
  const Pending array = Get(a, other_object);
  std::variant<detail::WritableBytes, StoreError> buffer;
  a.client().Create(kUnit, /*site=*/"", [&](auto result) { buffer = std::move(result); });
  b.Evict(other_object);
  RunFor(1s);
  network.Kill(a.id(), Loss::kNone, "was killed");
  RunFor(1ms);
  EXPECT_EQ(node.store.blobs().memory_bytes(), 0);
  EXPECT_EQ(node.disk.used(), 0);
}

class ReadAheadTest : public StoreTest {
 protected:
  static constexpr std::uint64_t kSize = kUnit / 32;

  // Reads `objects` in `order`, and returns how many were not in memory.
  int CountMisses(const std::vector<int>& order) {
    int misses = 0;
    for (const int index : order) {
      misses += IsObjectInMemory(objects[index]) ? 0 : 1;
      Get(b, objects[index]);
    }
    return misses;
  }
  [[nodiscard]] std::uint64_t GetRestoreCount() const { return node.store.loads().restored_blobs; }

  std::vector<wire::ObjectLocation> objects = PutMany(1500, kSize);
};

TEST_F(ReadAheadTest, AForwardScanRarelyMissesAndWritesNothing) {
  const std::uint64_t written = GetTotals().total_spilled_bytes;
  std::vector<int> order(objects.size());
  std::iota(order.begin(), order.end(), 0);
  EXPECT_LT(CountMisses(order), 150);
  EXPECT_LE(GetRestoreCount() * kSize, written + kUnit);  // prefetching overshoots the scan's end
  EXPECT_EQ(GetTotals().total_spilled_bytes, written);
}

TEST_F(ReadAheadTest, ASecondScanRarelyMissesAlthoughItMustSpill) {
  std::vector<int> order(objects.size());
  std::iota(order.begin(), order.end(), 0);
  CountMisses(order);
  EXPECT_LT(CountMisses(order), 200);
}

TEST_F(ReadAheadTest, ABackwardScanRarelyMissesAfterRandomReads) {
  std::vector<int> order(1000);
  for (int i = 0; i < 1000; ++i) order[i] = i * 373 % 1000;
  CountMisses(order);
  std::iota(order.rbegin(), order.rend(), 0);
  EXPECT_LT(CountMisses(order), 150);
}

TEST_F(ReadAheadTest, ConcurrentScansAreEachPrefetched) {
  std::vector<int> order;
  for (int i = 0; i < 500; ++i) order.insert(order.end(), {i, 550 + i});
  EXPECT_LT(CountMisses(order), 250);
  EXPECT_LT(GetRestoreCount(), 1100);
}

TEST_F(ReadAheadTest, RandomReadsAreNotPrefetched) {
  std::vector<int> order(100);
  for (int i = 0; i < 100; ++i) order[i] = i * 370 % 1000;
  EXPECT_EQ(CountMisses(order), 100);
  EXPECT_EQ(GetRestoreCount(), 100);
}

TEST_F(ReadAheadTest, RandomBatchesOfAdjacentBlobsAreNotPrefetched) {
  for (int batch = 0; batch < 50; ++batch) {
    const auto first = objects.begin() + (batch * 37 % 100 * 10);
    EXPECT_TRUE(Await(b.Read({first, first + 8}))->ok());
  }
  EXPECT_EQ(GetRestoreCount(), 50 * 8);
}

TEST_F(ReadAheadTest, AFailedOrEvictedPrefetchLeaksNothing) {
  CountMisses({0, 1, 2, 3});
  node.disk.read_fails = [] { return true; };
  for (int i = 4; i < 40; ++i) Await(b.Read({objects[i]}));
  node.disk.read_fails = [] { return false; };
  CountMisses({39, 40, 41, 42, 43, 44});
  for (int i = 45; i < 60; ++i) b.Read({objects[i]});
  for (const auto& object : objects) a.Evict(object);
  EXPECT_EQ(GetTotals().store_bytes, 0);
  EXPECT_EQ(node.disk.used(), 0);
}

TEST_F(StoreTest, SmallValuesSharePages) {
  PutMany(1000, 300);
  EXPECT_LT(node.store.blobs().allocator().reserved(), 1000 * 400);
}

TEST_F(StoreTest, DecommitsFreePagesAndThenHasNoTimer) {
  for (const auto& object : PutMany(5, kUnit / 4)) a.Evict(object);
  RunFor(1s);
  EXPECT_GT(node.store.blobs().allocator().cached_bytes(), 0);
  RunFor(30s);
  EXPECT_EQ(node.store.blobs().allocator().cached_bytes(), 0);
  EXPECT_EQ(node.store.blobs().allocator().reserved(), 0);
  EXPECT_EQ(node.host.endpoint().timers().GetNextDeadline(), kNever);
}

TEST_F(StoreTest, APutThatOvertakesAnEvictionWaitsForIt) {
  const auto garbage = Put(a, 9 * kUnit);
  const Pending put = b.Put(5 * kUnit);
  RunFor(30ms);
  a.Evict(garbage);
  EXPECT_TRUE(Await(put)->ok());
  EXPECT_EQ(GetTotals().total_spilled_bytes, 0);
}

TEST_F(StoreTest, SpillsTheLeastRecentlyUsedIdleBlobs) {
  const auto x = PutMany(5, 2 * kUnit);
  const Pending array = Get(b, x[0]);
  Get(b, x[1]);
  Put(a, 4 * kUnit);
  EXPECT_TRUE(IsObjectInMemory(x[0]) && IsObjectInMemory(x[1]) && IsObjectInMemory(x[4]));
  EXPECT_FALSE(IsObjectInMemory(x[2]) || IsObjectInMemory(x[3]));
}

TEST_F(StoreTest, WritesAnObjectOnce) {
  const auto x = PutMany(2, 6 * kUnit);
  for (int i = 0; i < 10; ++i) Get(b, x[i % 2]);
  EXPECT_EQ(GetTotals().total_spilled_bytes, 12 * kUnit);
}

TEST_F(StoreTest, RepeatedlyCancelledReadsShareOneRestore) {
  disk_time = [] { return 20ms; };
  const auto x = PutMany(2, 6 * kUnit);
  RunFor(5s);
  Pending get;
  for (int polls = 0; polls < 200 && !(get && get->done); ++polls) {
    get = b.Read({x[0]});
    RunFor(1ms);
    b.client().Finish(get->id);
  }
  EXPECT_TRUE(get->ok());
  EXPECT_EQ(node.disk.bytes_read(), 6 * kUnit);
}

TEST_F(StoreTest, AFullStoreReportsItsReadersAndRecovers) {
  Pending array = Get(a, Put(a, 8 * kUnit, "hog.cc:7"));
  const Time start = network.Now();
  const Pending rejected = Await(a.Put(3 * kUnit));
  ASSERT_TRUE(rejected->Failed(wire::ERROR_STORE_FULL));
  EXPECT_THAT(rejected->error->failure.message(), HasSubstr("2 MiB in 1 object made at hog.cc:7"));
  EXPECT_LT(network.Now() - start, 2s);
  array.reset();
  Put(a, 3 * kUnit);
}

TEST_F(StoreTest, WaitsTenSecondsForAnActorAndAsLongAsATaskRuns) {
  Pending array = Get(b, Put(a, 8 * kUnit));
  Pending put = a.Put(3 * kUnit);
  RunFor(9s);
  EXPECT_FALSE(put->done);
  RunFor(2s);
  EXPECT_TRUE(put->Failed(wire::ERROR_STORE_FULL));

  b.client().SetActivity(ClientActivity::kRunningTask);
  put = a.Put(3 * kUnit);
  RunFor(50s);
  array.reset();
  EXPECT_TRUE(Await(put)->ok());
}

TEST_F(StoreTest, RejectsMoreThanTheCapacityImmediately) {
  const auto x = PutMany(2, 6 * kUnit);
  const Time start = network.Now();
  EXPECT_TRUE(Await(a.Put(10 * kUnit + 1))->Failed(wire::ERROR_STORE_FULL));
  EXPECT_TRUE(Await(a.Put(UINT64_MAX))->Failed(wire::ERROR_STORE_FULL));
  EXPECT_TRUE(Await(a.Read(x))->Failed(wire::ERROR_STORE_FULL));
  EXPECT_LT(network.Now() - start, 10ms);
  EXPECT_TRUE(Await(a.Read({x[0], x[0]}))->ok());
  Put(a, 10 * kUnit);
}

TEST_F(StoreTest, AdmitsHalfAStoreOfArgumentsAtATime) {
  const auto x = PutMany(2, 3 * kUnit);
  Process& first = AddTask();
  const Pending running = Await(first.Read({x[0]}, ReadPurpose::kArguments));
  Process& second = AddTask();
  const Pending sharing = Await(second.Read({x[0]}, ReadPurpose::kArguments));
  EXPECT_TRUE(running->ok() && sharing->ok());
  const Pending queued = AddTask().Read({x[1]}, ReadPurpose::kArguments);
  RunFor(30s);
  EXPECT_FALSE(queued->done);
  first.client().Finish(running->id);
  second.client().Finish(sharing->id);
  EXPECT_TRUE(Await(queued)->ok());
}

TEST_F(StoreTest, ABlockedTaskDoesNotCountTowardAdmission) {
  const auto x = PutMany(2, 4 * kUnit);
  Process& parent = AddTask();
  const Pending arguments = Await(parent.Read({x[0]}, ReadPurpose::kArguments));
  parent.client().SetActivity(ClientActivity::kBlocked);
  EXPECT_TRUE(Await(AddTask().Read({x[1]}, ReadPurpose::kArguments))->ok());
}

TEST_F(StoreTest, APutDoesNotWaitForATaskWhoseArgumentsWaitForIt) {
  const auto input = Put(a, 2 * kUnit);
  Process& worker = AddTask();
  const Pending retained_by_earlier_task = Get(worker, Put(a, 7 * kUnit));
  const Pending put = a.Put(4 * kUnit);
  RunFor(1ms);
  const Pending arguments = worker.Read({input}, ReadPurpose::kArguments);
  RunFor(5s);
  ASSERT_TRUE(arguments->done);
  EXPECT_TRUE(arguments->ok());
  worker.client().SetActivity(ClientActivity::kIdle);
  EXPECT_TRUE(Await(put)->Failed(wire::ERROR_STORE_FULL));
}

TEST_F(StoreTest, WithoutOvercommitADeadlockedTaskIsRetriedExclusively) {
  node.host.endpoint().mutable_config().store_overcommit = false;
  const auto x = PutMany(2, 2 * kUnit);
  Process& first = AddTask();
  Process& second = AddTask();
  const Pending retained = Await(first.Read({x[0]}, ReadPurpose::kArguments));
  Pending released = Await(second.Read({x[1]}, ReadPurpose::kArguments));
  const Pending rejected = second.Put(7 * kUnit);
  RunFor(1ms);
  const Pending result = first.Put(7 * kUnit);
  Await(rejected);
  ASSERT_TRUE(rejected->error && rejected->error->contended);

  second.client().Finish(std::exchange(released, nullptr)->id);
  const Pending exclusive = second.Read({x[1]}, ReadPurpose::kArgumentsExclusive);
  EXPECT_TRUE(Await(result)->ok());
  EXPECT_FALSE(exclusive->done);
  EXPECT_TRUE(a.client().NeedsAdmission(1));
  retained->blobs.clear();
  first.client().Finish(retained->id);
  EXPECT_TRUE(Await(exclusive)->ok());
  Put(second, 7 * kUnit);
}

TEST_F(StoreTest, EverythingStaysReadableWhenTheDiskIsFull) {
  node.disk.capacity_bytes = 6 * kUnit;
  const auto x = PutMany(8, 2 * kUnit);
  EXPECT_TRUE(Await(a.Put(2 * kUnit))->Failed(wire::ERROR_OUT_OF_DISK));
  for (const auto& object : x) Get(b, object);
  std::vector<Pending> arrays;
  for (int i = 0; i < 5; ++i) arrays.push_back(Get(b, x[i]));
  arrays.clear();
  a.Evict(x[0]);
  Put(a, 2 * kUnit);
}

class LimitedDiskTest : public StoreTest {
 protected:
  LimitedDiskTest() : StoreTest(5 * kUnit) {}
};

TEST_F(LimitedDiskTest, RejectsAtTheLimitAndNamesIt) {
  const auto x = PutMany(15);
  const Pending rejected = Await(a.Put(kUnit));
  ASSERT_TRUE(rejected->Failed(wire::ERROR_OUT_OF_DISK));
  EXPECT_THAT(rejected->error->failure.message(), HasSubstr("max_spill_bytes is 1.3 MiB"));
  for (const auto& object : x) Get(b, object);
  EXPECT_LE(node.disk.used(), 5 * kUnit);
}

class TransferTest : public StoreTest {
 protected:
  Node& AddPeer() { return AddNode({.capacity = 10 * kUnit}); }

  Node& remote = AddPeer();
  Process& c = AddProcess(remote);
};

TEST_F(TransferTest, TheOriginOfABroadcastSendsTwoCopies) {
  const auto x = Put(a, 4 * kUnit);
  std::vector<Node*> peers;
  std::vector<Pending> gets;
  for (int i = 0; i < 12; ++i) {
    peers.push_back(&AddPeer());
    for (int reader = 0; reader < 3; ++reader) gets.push_back(AddProcess(*peers.back()).Read({x}));
  }
  for (const Pending& get : gets) EXPECT_TRUE(HasPattern(Await(get)->blobs.at(0), x.sequence()));
  EXPECT_EQ(node.transfer_manager.counters().sends, 2);
  gets.clear();
  a.Evict(x);
  RunFor(1ms);
  for (Node* peer : peers) {
    EXPECT_EQ(peer->store.loads().pulled_blobs, 1);
    EXPECT_EQ(peer->store.GetTotals().store_bytes, 0);
  }
}

TEST_F(TransferTest, ANodeWhoseParentDiesRetriesAtTheOrigin) {
  const auto x = Put(a, kUnit);
  Get(c, x);
  Get(AddProcess(AddPeer()), x);
  network.Kill(GetRayletId(remote.id), Loss::kNone, "was killed");
  Get(AddProcess(AddPeer()), x);
}

TEST_F(TransferTest, SecondaryCopiesAreEvictedAndNeverSpilled) {
  const auto x = PutMany(30);
  for (int iteration = 0; iteration < 2; ++iteration) {
    for (const auto& object : x) Get(c, object);
  }
  EXPECT_EQ(remote.store.GetTotals().total_spilled_bytes, 0);
}

TEST_F(TransferTest, AnEvictionEndsACopyInTransit) {
  transfer_time = [] { return 1s; };
  const auto x = PutMany(2);
  const Pending get = c.Read(x);
  RunFor(10ms);
  a.Evict(x[1]);
  ASSERT_TRUE(Await(get)->Failed(wire::ERROR_OBJECT_LOST));
  EXPECT_EQ(get->error->failed_index, 1);
  EXPECT_EQ(GetTotals().store_bytes, kUnit);
  EXPECT_EQ(remote.store.GetTotals().store_bytes, kUnit);
}

TEST_F(TransferTest, ASecondaryCopyIsPromotedAfterItsSourceDies) {
  const auto retained = Await(c.PinOnNode(Put(c, kUnit), node.id))->location;
  const auto lost = Await(c.PinOnNode(Put(c, kUnit), node.id))->location;
  Node& secondary_node = AddPeer();
  Process& reader = AddProcess(secondary_node);
  Get(reader, retained);
  network.Kill(GetRayletId(node.id), Loss::kNone, "was killed");

  EXPECT_TRUE(Await(c.PinOnNode(lost, secondary_node.id))->Failed(wire::ERROR_OBJECT_LOST));
  const Pending promoted = Await(c.PinOnNode(retained, secondary_node.id));
  ASSERT_TRUE(promoted->ok());
  for (int i = 0; i < 20; ++i) Put(reader, kUnit);
  Get(reader, promoted->location);
}

TEST_F(TransferTest, FullNodesThatPullFromEachOtherBothFinish) {
  const auto local_object = Put(a, 6 * kUnit);
  const auto remote_object = Put(c, 6 * kUnit);
  const Pending one = a.Read({remote_object});
  const Pending other = c.Read({local_object});
  EXPECT_TRUE(Await(one)->ok());
  EXPECT_TRUE(Await(other)->ok());
}

TEST_F(TransferTest, ADrainMovesEveryPinnedObject) {
  const auto x = PutMany(25);
  std::vector<Pending> moves;
  const HandlerRegistration handler = a.endpoint().On<wire::RelocateObjectRequest>(
      [&](ProcessId, const wire::RelocateObjectRequest& relocate) {
        moves.push_back(a.PinOnNode(x.at(relocate.sequence() - 1), {relocate.drain_to()}));
      });
  ObjectMigrator object_migrator(node.host.endpoint(), node.store.objects(),
                                 [&] { return std::vector{remote.id}; });
  std::optional<absl::Status> drained;
  object_migrator.MigrateObjects([&](absl::Status status) { drained = std::move(status); });
  RunFor(1s);
  ASSERT_EQ(moves.size(), x.size());
  EXPECT_FALSE(drained);
  for (const Pending& move : moves) {
    a.pubsub().PublishTo(wire::CHANNEL_EVICTION, GetRayletId(node.id), {move->location.sequence()});
  }
  RunFor(1s);
  EXPECT_EQ(drained, absl::OkStatus());
  for (const Pending& move : moves) Get(c, move->location);
}

}  // namespace
}  // namespace tenure
