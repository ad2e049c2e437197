// Work that fits the store finishes, however it is interleaved, laid out or polled.

#include <thread>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

using StoreProgress = Scenario;

constexpr int kCallCount = 4;
constexpr std::size_t kCallInputBytes = kStoreBytes / kCallCount;

// Waits until the calls' inputs fill the store, and then needs as much again for its result.
Data TransformTogether(const FileBarrier& arrivals, const Data& input) {
  arrivals.Record(0);
  arrivals.AwaitRecord(kCallCount - 1);
  return MakeData(GetSeed(input) + 10, input.size());
}

Data FetchAndTransform(const FileBarrier& arrivals, const DataRef& input) {
  return TransformTogether(arrivals, Await(input));
}

// Needs a second input while the first inputs of all calls fill the store.
Data FetchTwice(const FileBarrier& arrivals, const DataRef& first, const DataRef& second) {
  const Data retained = Await(first);
  arrivals.Record(0);
  arrivals.AwaitRecord(kCallCount - 1);
  const int offset = ReadSeed(second);
  return MakeData(GetSeed(retained) + offset, kSmall);
}

struct BlockTransformer {
  Data Transform(const FileBarrier& arrivals, const Data& input) {
    return TransformTogether(arrivals, input);
  }
  int ReadSeedAfter(const FileBarrier& barrier, const Data& input) {
    return GetSeedAfter(barrier, input);
  }
};

// Submits `submit(arrivals, input)` for inputs that together fill the store.
template <class Submit>
void ExpectEachCallToRunOnce(const Submit& submit) {
  const auto arrivals = FileBarrier::Create();
  const std::vector<DataRef> inputs = PutMany(kCallCount, kCallInputBytes);
  std::vector<DataRef> results;
  for (const int index : MakeSequence(kCallCount)) {
    results.push_back(submit(arrivals, inputs[index]));
  }
  for (const DataRef& result : results) WaitForReady(result);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, Le(kStoreBytes));
  EXPECT_EQ(ReadSeeds(results), MakeSequence(kCallCount, 10));
  EXPECT_THAT(arrivals.ReadRecords(), SizeIs(kCallCount));
}

TEST_F(StoreProgress, APoolOfActorsWhoseArgumentsFillTheStoreFinishes) {
  Start();
  ExpectEachCallToRunOnce([](const FileBarrier& arrivals, const DataRef& input) {
    const auto actor = Actor<BlockTransformer>().Remote();
    return actor.Task<&BlockTransformer::Transform>().Remote(arrivals, input);
  });
}

TEST_F(StoreProgress, AConcurrentActorWhoseArgumentsFillTheStoreFinishes) {
  Start();
  const auto actor = Actor<BlockTransformer>().MaxConcurrency(kCallCount).Remote();
  ExpectEachCallToRunOnce([&](const FileBarrier& arrivals, const DataRef& input) {
    return actor.Task<&BlockTransformer::Transform>().Remote(arrivals, input);
  });
}

TEST_F(StoreProgress, TasksThatFillTheStoreThroughGetFinishWithoutRetries) {
  Start({.num_cpus = kCallCount});
  ExpectEachCallToRunOnce([](const FileBarrier& arrivals, const DataRef& input) {
    return Task<FetchAndTransform>().MaxRetries(0).Remote(arrivals, input);
  });
}

TEST_F(StoreProgress, TasksThatAllWaitInASecondGetFinish) {
  Start({.num_cpus = kCallCount});
  ExpectEachCallToRunOnce([](const FileBarrier& arrivals, const DataRef& input) {
    return Task<FetchTwice>().MaxRetries(0).Remote(arrivals, input, PutData(10, kCallInputBytes));
  });
}

TEST_F(StoreProgress, ACallWaitsPastTheTimeoutForAnotherActorsCall) {
  SetEnvironmentVariable("TENURE_CONFIG_STORE_FULL_TIMEOUT", "100ms");
  Start();
  const std::vector<DataRef> inputs = PutMany(2, kStoreBytes * 6 / 10);
  const auto barrier = FileBarrier::Create();
  const auto submit = [&](const DataRef& input) {
    const auto actor = Actor<BlockTransformer>().Remote();
    return actor.Task<&BlockTransformer::ReadSeedAfter>().Remote(barrier, input);
  };
  const auto first = submit(inputs[0]);
  barrier.AwaitRecord();
  const auto second = submit(inputs[1]);
  EXPECT_THAT(Wait(std::vector{second}, 1, 1s).ready, IsEmpty());
  barrier.Open();
  EXPECT_THAT(Await(std::vector{first, second}), ElementsAre(0, 1));
}

std::string CountAndPad(const std::vector<std::string>& values) {
  return MakeText(static_cast<int>(values.size()), kLarge);
}

TEST_F(StoreProgress, ScatteredSmallDependenciesFit) {
  SetEnvironmentVariable("TENURE_CONFIG_INLINE_BUDGET", "1KiB");
  Start({.object_store_bytes = 8 * kMiB});
  std::vector<ObjectRef<std::string>> values;
  std::vector<ObjectRef<std::string>> dependencies;
  for (const int seed : MakeSequence(12000)) {
    values.push_back(Put(MakeText(seed, 1000)));
    if (seed % 4 == 0) dependencies.push_back(values.back());
  }
  EXPECT_GT(ClusterMemory().spilled_bytes, 0);
  EXPECT_EQ(GetTextSeed(RunTask<CountAndPad>(dependencies)), 3000);
}

TEST_F(StoreProgress, ARestoreContinuesAfterItsGetTimesOut) {
  DiskControls& disk = InterceptDisk();
  Start({.spill_dir = GetSpillDirectory()});
  const std::vector<DataRef> refs = PutMany(2, 20 * kMiB);
  disk.writes.block = true;
  EXPECT_THROW(static_cast<void>(Get(refs[0], 1ms)), GetTimeoutError);
  EXPECT_THAT_WITHIN_TIMEOUT(disk.writes.blocked_count.load(), Gt(0));
  disk.writes.block = false;
  EXPECT_THAT_WITHIN_TIMEOUT(disk.reads.bytes.load(), Ge(20 * kMiB));
  EXPECT_EQ(ReadSeed(refs[0]), 0);
}

TEST_F(StoreProgress, LargeArraysNeedNoRuntime) {
  const Data before_init = MakeData(1, 4 * kMiB);
  Start();
  EXPECT_EQ(ReadSeed(Put(before_init)), 1);
  ShutdownRuntime();
  ArrayBuilder<char> builder(4 * kMiB);
  builder[builder.size() - 1] = 'x';
  const Data after_shutdown = std::move(builder).Seal();
  EXPECT_EQ(after_shutdown.front(), 0);
  EXPECT_EQ(Data(after_shutdown.span()).back(), 'x');
}

}  // namespace
}  // namespace tenure::scenarios
