// Which objects a full store spills, and how they are restored.

#include <deque>
#include <fstream>
#include <future>
#include <mutex>
#include <random>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

// An upper bound on the padding of an object in a spill file.
constexpr std::size_t kOverhead = 8 * kKiB;

class Spilling : public Scenario {
 protected:
  // A ref whose object is on disk only.
  static DataRef PutOnDisk(int seed, std::size_t size) {
    DataRef ref = PutData(seed, size);
    ForceSpill();
    EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, 0);
    EXPECT_THAT(ClusterMemory().spilled_bytes, Ge(size));
    return ref;
  }

  static void ExpectAllBytesFreed() {
    ExpectEmptyCluster();
    EXPECT_THAT_WITHIN_TIMEOUT(GetDiskUsage(GetSpillDirectory()), Le(kOverhead));
  }

  void SetUp() override { Start({.num_cpus = 1, .spill_dir = GetSpillDirectory()}); }

  DiskControls& disk_ = InterceptDisk();
};

TEST_F(Spilling, TenStoresWorthAreReadAtRandomWhileMoreArePut) {
  disk_.reads.delay_us = 500;
  disk_.writes.delay_us = 500;
  std::mutex mutex;
  std::deque<DataRef> refs{PutData(0, kLarge)};
  std::atomic<std::uint64_t> requested_bytes = 0;
  std::vector<std::jthread> readers;
  for (int seed : {1, 2, 3}) {
    readers.emplace_back([&, random = std::mt19937(seed)](const std::stop_token& stop) mutable {
      while (!stop.stop_requested()) {
        std::unique_lock lock(mutex);
        const std::size_t index = random() % refs.size();
        const DataRef& ref = refs[index];
        lock.unlock();
        const Data data = Await(ref);
        requested_bytes += data.size() + kOverhead;
        ASSERT_EQ(GetSeed(data), index);
      }
    });
  }
  std::mt19937 random(0);
  for (std::size_t retained = 0; retained < 10 * kStoreBytes;) {
    const std::size_t size = 8 + random() % ((4 * kMiB) >> (random() % 6));
    DataRef ref = PutData(static_cast<int>(refs.size()), size);
    retained += size;
    const std::scoped_lock lock(mutex);
    refs.push_back(std::move(ref));
  }
  readers.clear();
  EXPECT_THAT(disk_.reads.bytes.load(), AllOf(Gt(0), Le(requested_bytes.load())));
  EXPECT_LE(ClusterMemory().store_bytes, kStoreBytes);
  EXPECT_EQ(ReadSeeds({refs.begin(), refs.end()}), MakeSequence(static_cast<int>(refs.size())));
}

TEST_F(Spilling, GarbageIsNeverWritten) {
  const DataRef small_ref = PutData(1, kLarge);
  // Two do not fit, so each Put may overtake the eviction of the one before.
  const std::string bytes = MakeText(2, kStoreBytes * 6 / 10);
  for (std::size_t put = 0; put < 100 * kStoreBytes; put += bytes.size()) {
    static_cast<void>(Put(std::span(bytes)));
  }
  for (int i = 0; i < 20; ++i) WaitForReady(Task<MakeData>().Remote(i, bytes.size()));
  EXPECT_EQ(ClusterMemory().total_spilled_bytes, 0);
  EXPECT_EQ(ReadSeed(small_ref), 1);
}

TEST_F(Spilling, OnlyIdleObjectsAreSpilledInLruOrder) {
  constexpr std::size_t kFifth = 6 * kMiB;
  const std::vector<DataRef> refs = PutMany(5, kFifth);
  const Data being_read = Await(refs[0]);
  const auto running = FileBarrier::Create();
  const auto task = Task<GetSeedAfter>().Remote(running, refs[1]);
  running.AwaitRecord();
  EXPECT_EQ(ReadSeed(refs[2]), 2);  // refs[3] is now the least recently used

  static_cast<void>(PutData(5, kFifth));
  EXPECT_THAT(ClusterMemory().total_spilled_bytes, Ge(kFifth));
  EXPECT_THAT(ReadSeeds({refs[0], refs[1], refs[2]}), ElementsAre(0, 1, 2));
  EXPECT_EQ(disk_.reads.bytes, 0);
  EXPECT_EQ(ReadSeed(refs[3]), 3);
  EXPECT_THAT(disk_.reads.bytes.load(), Ge(kFifth));

  EXPECT_EQ(GetSeed(being_read), 0);
  running.Open();
  EXPECT_EQ(Await(task), 1);
}

TEST_F(Spilling, AnArrayTakenWhileItsObjectIsBeingWrittenStaysValid) {
  const std::vector<DataRef> refs = PutMany(3, 10 * kMiB);
  disk_.writes.block = true;
  auto put = std::async(std::launch::async, PutData, 3, 10 * kMiB);
  EXPECT_THAT_WITHIN_TIMEOUT(disk_.writes.blocked_count.load(), Gt(0));
  const Data taken = Await(refs[0]);
  disk_.writes.block = false;
  EXPECT_EQ(ReadSeed(put.get()), 3);
  OverwriteFreedMemory();
  EXPECT_EQ(GetSeed(taken), 0);
}

TEST_F(Spilling, AnObjectIsWrittenOnlyOnce) {
  const std::vector<DataRef> refs = PutMany(2, 20 * kMiB);
  EXPECT_EQ(ReadSeeds(refs), MakeSequence(2));
  const std::uint64_t written = ClusterMemory().total_spilled_bytes;
  EXPECT_THAT(written, AllOf(Ge(40 * kMiB), Le(40 * kMiB + 2 * kOverhead)));
  for (int iteration = 0; iteration < 4; ++iteration) EXPECT_EQ(ReadSeeds(refs), MakeSequence(2));
  EXPECT_EQ(ClusterMemory().total_spilled_bytes, written);
}

TEST_F(Spilling, ObjectsDroppedDuringASpillAreFreed) {
  std::vector<DataRef> refs = PutMany(30, kMiB);
  disk_.writes.block = true;
  auto put = std::async(std::launch::async, PutData, 30, 30 * kMiB);
  EXPECT_THAT_WITHIN_TIMEOUT(disk_.writes.blocked_count.load(), Gt(0));
  refs.clear();
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, Le(1));
  disk_.writes.block = false;
  EXPECT_EQ(ReadSeed(put.get()), 30);
  ExpectAllBytesFreed();
}

TEST_F(Spilling, ASpilledObjectFreesItsBlocksWhenDropped) {
  DataRef ref = PutOnDisk(1, 4 * kMiB);
  EXPECT_THAT(GetDiskUsage(GetSpillDirectory()), Ge(4 * kMiB));
  ref.Reset();
  ExpectAllBytesFreed();
}

TEST_F(Spilling, AnObjectDroppedDuringARestoreIsFreed) {
  DataRef ref = PutOnDisk(1, 4 * kMiB);
  disk_.reads.block = true;
  EXPECT_THROW(static_cast<void>(Get(ref, kNegativeCheckDuration)), GetTimeoutError);
  EXPECT_THAT_WITHIN_TIMEOUT(disk_.reads.blocked_count.load(), Gt(0));
  ref.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, 0);
  disk_.reads.block = false;
  EXPECT_THAT_WITHIN_TIMEOUT(disk_.reads.blocked_count.load(), 0);
  ExpectAllBytesFreed();
}

TEST_F(Spilling, DiskUseFallsObjectByObject) {
  constexpr std::size_t kObjectBytes = 200 * kKiB;
  std::vector<DataRef> refs = PutMany(500, kObjectBytes);
  EXPECT_THAT(GetDiskUsage(GetSpillDirectory()), Ge(500 * kObjectBytes - kStoreBytes));
  const DataRef survivor = refs[37];
  refs.clear();
  EXPECT_THAT_WITHIN_TIMEOUT(GetDiskUsage(GetSpillDirectory()),
                             AllOf(Ge(kObjectBytes), Le(2 * kObjectBytes)));
  EXPECT_EQ(ReadSeed(survivor), 37);
}

TEST_F(Spilling, AValueOnDiskStillHoldsItsRefs) {
  const auto spill_container = [](const DataRef& inner) {
    auto outer = Put(RefContainer{.refs = {inner}, .padding = MakeText(2, kLarge)});
    ForceSpill();
    return outer;
  };
  for (std::size_t size : {kSmall, kLarge}) {
    const RefContainer restored = Await(spill_container(PutData(1, size)));
    EXPECT_EQ(GetTextSeed(restored.padding), 2);
    EXPECT_EQ(ReadSeed(restored.refs[0]), 1);
  }
  const std::uint64_t read = disk_.reads.bytes;
  EXPECT_THAT(read, Ge(3 * kLarge));
  spill_container(PutData(1, kLarge));
  ExpectAllBytesFreed();
  EXPECT_EQ(disk_.reads.bytes, read);
}

std::vector<std::string> MakeHalves() {
  std::vector<std::string> halves;
  for (int seed : MakeSequence(4)) halves.push_back(MakeText(seed, kStoreBytes / 2));
  return halves;
}

TEST_F(Spilling, EarlierResultsAreSpilledForLaterOnes) {
  auto halves = Task<MakeHalves>().Returns(4).Remote();
  for (int seed : MakeSequence(4)) {
    EXPECT_EQ(GetTextSeed(Await(halves[seed])), seed);
    halves[seed].Reset();
    const auto get_retained_bytes = [] {
      const MemoryStats memory = ClusterMemory();
      return std::max(memory.store_bytes, memory.spilled_bytes);
    };
    EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, 3 - seed);
    EXPECT_THAT_WITHIN_TIMEOUT(get_retained_bytes(),
                               Le((3 - seed) * (kStoreBytes / 2 + kOverhead)));
  }
}

int PollUntilRead(const DataRef& ref, const FileBarrier& timeouts) {
  while (true) {
    try {
      return GetSeed(Get(ref, 1ms));
    } catch (const GetTimeoutError&) {
      timeouts.Record(0);
    }
  }
}

TEST_F(Spilling, PollingNeitherRestartsARestoreNorCreatesACpu) {
  DataRef ref = PutOnDisk(1, 8 * kMiB);
  disk_.reads.block = true;
  const auto timeouts = FileBarrier::Create();
  const auto polled = Task<PollUntilRead>().Remote(ref, timeouts);
  timeouts.AwaitRecord(30);
  disk_.reads.block = false;
  EXPECT_EQ(Await(polled), 1);
  EXPECT_THAT(disk_.reads.bytes.load(), Le(8 * kMiB + kOverhead));
  EXPECT_EQ(ReadSeed(PutData(2, 30 * kMiB)), 2);  // fits only if no pin is left

  const auto running = FileBarrier::Create();
  const std::vector both{Task<EchoAfter>().Remote(running, 0),
                         Task<EchoAfter>().Remote(running, 1)};
  running.AwaitRecord();
  std::this_thread::sleep_for(kNegativeCheckDuration);
  EXPECT_THAT(running.ReadRecords(), SizeIs(1));
  running.Open();
  EXPECT_EQ(Await(both), MakeSequence(2));
}

TEST_F(Spilling, AFailedWriteKeepsTheCopyInMemory) {
  const std::vector<DataRef> refs = PutMany(7, 4 * kMiB);
  disk_.writes.fail = true;
  EXPECT_THROW(PutData(7, 8 * kMiB), OutOfDiskError);
  EXPECT_GT(disk_.writes.failed, 0);
  EXPECT_EQ(ReadSeeds(refs), MakeSequence(7));

  disk_.writes.fail = false;
  const auto put_works = [] {
    try {
      return ReadSeed(PutData(7, 8 * kMiB)) == 7;
    } catch (const OutOfDiskError&) {
      return false;
    }
  };
  EXPECT_THAT_WITHIN_TIMEOUT(put_works(), true);
  EXPECT_EQ(ReadSeeds(refs), MakeSequence(7));
}

class DamagedSpillFiles : public Spilling {
 protected:
  // Damages every spill file. Returns how many objects were then lost; the others must be right.
  static int CountLostAfter(void (*damage)(const std::filesystem::path&)) {
    const std::vector<DataRef> refs = PutMany(8, kLarge);
    ForceSpill();
    EXPECT_THAT_WITHIN_TIMEOUT(GetDiskUsage(GetSpillDirectory()),
                               AllOf(Ge(8 * kLarge), Le(9 * kLarge)));
    for (const auto& file : ListFilesRecursively(GetSpillDirectory())) {
      if (std::filesystem::file_size(file) >= kLarge) damage(file);
    }
    int lost = 0;
    for (int seed : MakeSequence(8)) {
      try {
        EXPECT_EQ(ReadSeed(refs[seed]), seed);
      } catch (const ObjectLostError& error) {
        ++lost;
        EXPECT_THAT(error.what(), HasSubstr(refs[seed].Id().Hex()));
        EXPECT_THROW(RunTask<GetSeed>(refs[seed]), ObjectLostError);
      }
    }
    EXPECT_EQ(ReadSeeds(PutMany(40, kLarge)), MakeSequence(40));
    return lost;
  }
};

// No loss is required, since the raylet may still have the files open.
TEST_F(DamagedSpillFiles, DeletedOnesNeverGiveWrongBytes) {
  CountLostAfter([](const auto& file) { std::filesystem::remove(file); });
}

TEST_F(DamagedSpillFiles, TruncatedOnesLoseTheirObjects) {
  EXPECT_EQ(
      CountLostAfter([](const auto& file) { std::filesystem::resize_file(file, kLarge / 2); }), 8);
}

TEST_F(DamagedSpillFiles, AFlippedBitIsNoticed) {
  const auto flip = [](const std::filesystem::path& path) {
    std::fstream file(path);
    const int byte = file.seekg(kLarge / 2).get();
    file.seekp(kLarge / 2).put(static_cast<char>(byte ^ 1));
  };
  EXPECT_GT(CountLostAfter(flip), 0);
}

}  // namespace
}  // namespace tenure::scenarios
