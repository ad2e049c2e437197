// Reading streams, back-pressure and cancellation, on one node with no crash.

#include <algorithm>
#include <future>
#include <optional>
#include <ranges>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tests/scenarios/streams/generators.h"
#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

using Streams = OneNode;
using ConfiguredStreams = Scenario;

static_assert(std::ranges::input_range<ObjectRefGenerator<int>>);
static_assert(std::ranges::input_range<Generator<int>>);

Generator<int> YieldAroundBarrier(const FileBarrier& barrier) {
  co_yield 0;
  barrier.ArriveAndWait();
  co_yield 1;
}

Generator<int> ThrowAfter(int item_count) {
  for (const int index : YieldSequence(item_count)) co_yield index;
  throw std::runtime_error("the input is corrupt");
}

Generator<std::string> YieldText(const std::string& prefix, int item_count, std::size_t size) {
  for (int index = 0; index < item_count; ++index) co_yield prefix + MakeText(index, size);
}

Generator<int> DoubleSequence(int item_count) {
  for (const ObjectRef<int>& item : Task<YieldSequence>().MaxBuffered(2).Remote(item_count)) {
    const int value = co_await item;
    co_yield 2 * value;
  }
}

TEST(LocalGenerator, IsAnInputRangeThatRethrows) {
  std::vector<int> values;
  const auto read_all = [&] {
    for (const int value : ThrowAfter(3)) values.push_back(value);
  };
  EXPECT_EQ(GetThrownMessage<std::runtime_error>(read_all), "the input is corrupt");
  EXPECT_EQ(values, MakeSequence(3));
}

TEST_F(Streams, DeliverEachItemInOrder) {
  for (const int item_count : {0, 1, 64, 5000}) {
    const auto stream = Task<YieldSequence>().Remote(Put(item_count));
    std::vector<int> values;
    for (const ObjectRef<int>& item : stream) values.push_back(Get(item));
    EXPECT_EQ(values, MakeSequence(item_count));
    EXPECT_EQ(stream.Next(), std::nullopt);
    Await(stream.Completed());
  }
}

TEST_F(Streams, ItemIsVisibleOnceYieldedAndATimeoutLosesNothing) {
  const auto barrier = FileBarrier::Create();
  const auto stream = Task<YieldAroundBarrier>().Remote(barrier);
  EXPECT_EQ(Await(AwaitItem(stream)), 0);
  EXPECT_THROW(stream.Next(0ms), GetTimeoutError);
  EXPECT_THAT(GetThrownMessage<GetTimeoutError>([&] { stream.Next(5ms); }),
              HasSubstr("YieldAroundBarrier"));
  barrier.Open();
  EXPECT_THAT(Await(AwaitRemainingItems(stream)), ElementsAre(1));
}

TEST_F(Streams, LargeItemsOutliveTheStreamAndTheProducer) {
  const auto runs = FileBarrier::Create();
  const auto items = AwaitRemainingItems(Task<YieldData>().Remote(runs, 48, kLarge));
  KillProcess(runs.AwaitRecord());
  EXPECT_EQ(ReadSeeds(items), MakeSequence(48));
  EXPECT_EQ(Await(Task<GetSeed>().Remote(items[7])), 7);
  EXPECT_EQ(Counts(items[0]).pinned, 1);
}

Generator<RefContainer> YieldContainers(const FileBarrier& runs, const DataRef& borrowed) {
  runs.Record(getpid());
  for (const std::size_t size : {kSmall, kLarge}) {
    RefContainer container{.refs = {borrowed, PutData(1, size)}, .padding = MakeText(2, size)};
    co_yield std::move(container);
  }
}

TEST_F(Streams, ObjectsThatOnlyAnItemReferencesBecomeTheCallers) {
  const auto runs = FileBarrier::Create();
  const auto items = AwaitRemainingItems(Task<YieldContainers>().Remote(runs, PutData(0, kLarge)));
  KillProcess(runs.AwaitRecord());
  ASSERT_THAT(items, SizeIs(2));
  for (const RefContainer& container : Await(items)) {
    EXPECT_EQ(ReadSeeds(container.refs), MakeSequence(2));
    EXPECT_EQ(GetTextSeed(container.padding), 2);
  }
}

TEST_F(Streams, ExceptionIsTheLastRef) {
  const auto stream = Task<ThrowAfter>().Remote(2);
  const auto items = AwaitRemainingItems(stream);
  ASSERT_THAT(items, SizeIs(3));
  EXPECT_EQ(Await(items[1]), 1);
  EXPECT_THAT(GetErrorMessage<TaskError>(items[2]), HasSubstr("the input is corrupt"));
  EXPECT_THROW(Await(stream.Completed()), TaskError);
}

TEST_F(Streams, FailedDependencyIsTheOnlyRef) {
  const ObjectRef<int> failed = AwaitItem(Task<ThrowAfter>().Remote(0));
  const auto items = AwaitRemainingItems(Task<YieldSequence>().Remote(failed));
  ASSERT_THAT(items, SizeIs(1));
  EXPECT_THROW(Await(items[0]), TaskError);
}

TEST_F(Streams, ProducerRunsExactlyMaxBufferedItemsAhead) {
  const auto indexes = FileBarrier::Create();
  const auto stream = Task<YieldAndRecord>().MaxBuffered(6).Remote(indexes, kEndless);
  for (const int read_count : {0, 1}) {
    indexes.AwaitRecord(5 + read_count);
    std::this_thread::sleep_for(kNegativeCheckDuration);
    EXPECT_EQ(indexes.ReadRecords(), MakeSequence(6 + read_count));
    EXPECT_EQ(Await(AwaitItem(stream)), read_count);
  }
}

TEST_F(Streams, SuspendedProducersHoldNoCpu) {
  std::vector<ObjectRefGenerator<int>> streams;
  for (int index = 0; index < 5; ++index) {
    streams.push_back(Task<YieldSequence>().Cpus(2).MaxBuffered(1).Remote(3));
  }
  EXPECT_EQ(Await(Task<Echo>().Cpus(2).Remote(1)), 1);
  std::ranges::reverse(streams);
  for (const auto& stream : streams) EXPECT_EQ(Await(AwaitRemainingItems(stream)), MakeSequence(3));
}

TEST_F(Streams, GeneratorReadsAnotherStream) {
  EXPECT_THAT(Await(AwaitRemainingItems(Task<DoubleSequence>().Cpus(2).Remote(4))),
              ElementsAre(0, 2, 4, 6));
}

TEST_F(Streams, DestructionStopsTheProducerAndFreesUnreadItems) {
  const auto destructions = FileBarrier::Create();
  EXPECT_EQ(Await(AwaitItem(Task<YieldUntilDestroyed>().Remote(destructions))), 0);
  EXPECT_TRUE(IsAlive(destructions.AwaitRecord()));

  auto stream = Task<YieldData>().MaxBuffered(8).Remote(FileBarrier::Create(), kEndless, kLarge);
  const DataRef first = AwaitItem(stream);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, Ge(9 * kLarge));
  const ObjectRef<void> completion = stream.Completed();
  stream.Reset();
  EXPECT_THROW(Await(completion), TaskCancelledError);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, Le(2 * kLarge - 1));
  EXPECT_EQ(ReadSeed(first), 0);
}

TEST_F(Streams, DestructionCancelsAProducerThatHasNotStarted) {
  BlockedCall dependency;
  const ObjectRef<void> completion = Task<YieldSequence>().Remote(dependency.ref()).Completed();
  EXPECT_THROW(Await(completion), TaskCancelledError);
  dependency.Unblock();
}

TEST_F(Streams, CancelKeepsYieldedItemsAndAppendsAnError) {
  const auto indexes = FileBarrier::Create();
  const auto stream = Task<YieldAndRecord>().MaxBuffered(3).Remote(indexes, kEndless);
  Cancel(AwaitItem(stream));  // a finished result, so this does nothing
  indexes.AwaitRecord(3);
  EXPECT_FALSE(IsReady(stream.Completed()));
  Cancel(stream);
  const auto items = AwaitRemainingItems(stream);
  ASSERT_THAT(items, SizeIs(Ge(3)));
  EXPECT_EQ(Await(items[1]), 2);
  EXPECT_THROW(Await(items.back()), TaskCancelledError);
}

TEST_F(Streams, ForcedCancelKillsAProducerThatDoesNotYield) {
  const auto barrier = FileBarrier::Create();
  const auto stream = Task<YieldAroundBarrier>().Remote(barrier);
  const pid_t producer = barrier.AwaitRecord();
  EXPECT_EQ(Await(AwaitItem(stream)), 0);
  const ObjectRef<void> ready = stream.Ready();
  Cancel(stream, Force{});
  Await(ready);
  EXPECT_THROW(Await(AwaitItem(stream)), TaskCancelledError);
  EXPECT_TRUE(WaitUntil([&] { return !IsAlive(producer); }));
}

TEST_F(Streams, WaitReturnsWhicheverStreamIsReady) {
  const auto barrier = FileBarrier::Create();
  const auto blocked = Task<YieldAroundBarrier>().Remote(barrier);
  AwaitItem(blocked);
  const auto active = Task<YieldSequence>().Remote(1);
  for (const bool has_item : {true, false}) {
    const StreamWaitResult<int> result = Wait({blocked, active}, 1, kTestTimeout);
    ASSERT_TRUE(result.ready == std::vector{active});
    EXPECT_TRUE(result.pending == std::vector{blocked});
    EXPECT_EQ(active.Next(0ms).has_value(), has_item);
  }
  EXPECT_TRUE(Wait({blocked}, 1, 1ms).ready.empty());
  std::promise<void> notified;
  OnReady(blocked.Ready(), [&] { notified.set_value(); });
  barrier.Open();
  notified.get_future().get();
  EXPECT_EQ(Await(blocked.Next(0ms).value()), 1);
}

TEST_F(Streams, ThreadsShareTheItems) {
  const auto stream = Task<YieldSequence>().Remote(2000);
  const auto read_items = [stream] { return Await(AwaitRemainingItems(stream)); };
  std::future<std::vector<int>> other_thread = std::async(std::launch::async, read_items);
  std::vector<int> values = read_items();
  std::ranges::copy(other_thread.get(), std::back_inserter(values));
  std::ranges::sort(values);
  EXPECT_EQ(values, MakeSequence(2000));
}

TEST_F(Streams, PlainActorRunsLaterCallsAfterTheGenerator) {
  const auto source = Actor<StreamSource>().Remote();
  const auto stream = source.Task<&StreamSource::YieldAndCount>().MaxBuffered(2).Remote(10);
  const auto count = source.Task<&StreamSource::GetYieldedCount>().Remote();
  EXPECT_EQ(Await(AwaitRemainingItems(stream)), MakeSequence(10));
  EXPECT_EQ(Await(count), 10);
  AwaitItem(source.Task<&StreamSource::YieldAndCount>().Remote(kEndless));
  EXPECT_GT(CallMethod<&StreamSource::GetYieldedCount>(source), 10);
}

TEST_F(Streams, ThreadedActorServesCallsBesideASuspendedGenerator) {
  const auto source = Actor<StreamSource>().MaxConcurrency(2).Remote();
  const auto stream = source.Task<&StreamSource::YieldAndCount>().MaxBuffered(2).Remote(10);
  EXPECT_THAT_WITHIN_TIMEOUT(CallMethod<&StreamSource::GetYieldedCount>(source), 2);
  EXPECT_EQ(Await(AwaitRemainingItems(stream)), MakeSequence(10));
}

class AsyncStreamSource {
 public:
  Generator<int> YieldAfterEvent(int item_count) {
    co_await event_;
    for (int index = 0; index < item_count; ++index) {
      ++yielded_count_;
      co_yield co_await Task<Echo>().Remote(index);
    }
  }
  Async<int> SumOwnStream(const ActorHandle<AsyncStreamSource>& self) {
    const auto stream = self.Task<&AsyncStreamSource::YieldAfterEvent>().MaxBuffered(1).Remote(5);
    int sum = 0;
    while (true) {
      const std::optional<ObjectRef<int>> item = co_await stream.NextAsync();
      if (!item) co_return sum;
      sum += co_await *item;
    }
  }
  void SetEvent() { event_.Set(); }
  [[nodiscard]] int GetYieldedCount() const { return yielded_count_; }

 private:
  AsyncEvent event_;
  int yielded_count_ = 0;
};

TEST_F(Streams, AsyncActorInterleavesGeneratorsAndCalls) {
  const auto source = Actor<AsyncStreamSource>().Remote();
  auto producer = source.Task<&AsyncStreamSource::YieldAfterEvent>().MaxBuffered(2);
  const auto first = producer.Remote(6);
  auto second = producer.Remote(kEndless);
  CallMethod<&AsyncStreamSource::SetEvent>(source);
  EXPECT_THAT_WITHIN_TIMEOUT(CallMethod<&AsyncStreamSource::GetYieldedCount>(source), 4);
  EXPECT_EQ(CallMethod<&AsyncStreamSource::SumOwnStream>(source, source), 10);
  EXPECT_EQ(Await(AwaitRemainingItems(first)), MakeSequence(6));
  const ObjectRef<void> completion = second.Completed();
  second.Reset();
  EXPECT_THROW(Await(completion), TaskCancelledError);
}

TEST_F(ConfiguredStreams, WaitBehindAnUnreadStreamIsReportedAsADeadlock) {
  SetEnvironmentVariable("TENURE_CONFIG_DEADLOCK_WARNING_DELAY", "400ms");
  const StderrCapture capture;
  Start();
  const auto source = Actor<StreamSource>().Remote();
  const auto stream = source.Task<&StreamSource::YieldAndCount>().Remote(kEndless);
  AwaitItem(stream);
  const std::jthread rescuer([&] {
    EXPECT_THAT_WITHIN_TIMEOUT(capture.ReadText(),
                               AllOf(HasSubstr("its stream's reader, which waits for"),
                                     HasSubstr("Read or destroy its stream first")));
    Cancel(stream);
  });
  EXPECT_GT(Get(source.Task<&StreamSource::GetYieldedCount>().Remote()), 0);
}

TEST_F(ConfiguredStreams, StopActorBehindAnUnreadStreamIsReportedAsADeadlock) {
  SetEnvironmentVariable("TENURE_CONFIG_DEADLOCK_WARNING_DELAY", "400ms");
  const StderrCapture capture;
  Start();
  const auto source = Actor<StreamSource>().Remote();
  const auto stream = source.Task<&StreamSource::YieldAndCount>().Remote(kEndless);
  AwaitItem(stream);
  const std::jthread rescuer([&] {
    EXPECT_THAT_WITHIN_TIMEOUT(capture.ReadText(), HasSubstr("Read or destroy its stream first"));
    Cancel(stream);
  });
  StopActor(source);
}

TEST_F(Streams, TakeViewConsumesNoExtraItem) {
  const auto stream = Task<YieldSequence>().Remote(10);
  std::vector<int> values;
  for (const ObjectRef<int>& item : stream | std::views::take(3)) values.push_back(Await(item));
  EXPECT_EQ(values, MakeSequence(3));
  EXPECT_EQ(Await(AwaitItem(stream)), 3);
}

TEST_F(Streams, NextsTimeoutErrorHasTheCallsName) {
  BlockedCall blocked_call;
  const auto stream = Task<YieldSequence>().Name("first shard").Remote(blocked_call.ref());
  EXPECT_THAT(GetThrownMessage<GetTimeoutError>([&] { stream.Next(0s); }),
              HasSubstr("first shard"));
  blocked_call.Unblock();
}

TEST_F(Streams, MisuseIsAUsageError) {
  EXPECT_THAT(GetThrownMessage<UsageError>([] { Task<YieldSequence>().MaxBuffered(0).Remote(1); }),
              HasSubstr("MaxBuffered(0): expected 1 to"));
  EXPECT_THROW(ObjectRefGenerator<int>().Next(), UsageError);
}

TEST_F(ConfiguredStreams, RuntimeEndsWhileAProducerIsSuspended) {
  Start();
  const auto destructions = FileBarrier::Create();
  const auto stream =
      Actor<StreamSource>().Remote().Task<&StreamSource::YieldEndlessly>().Remote(destructions);
  AwaitItem(stream);
  ShutdownRuntime();
  EXPECT_THAT(destructions.ReadRecords(), SizeIs(1));
  EXPECT_THROW(stream.Next(), UsageError);
}

TEST_F(ConfiguredStreams, UnreadItemsOverTheInlineBudgetSpill) {
  constexpr int kItemCount = 700;
  constexpr std::size_t kItemBytes = 64 * kKiB;
  SetEnvironmentVariable("TENURE_CONFIG_INLINE_BUDGET", "1MiB");
  Start();
  const auto stream = Task<YieldText>()
                          .MaxBuffered(detail::kUnboundedMaxBuffered)
                          .Remote("", kItemCount, kItemBytes);
  Await(stream.Completed());
  const auto stats = ClusterMemory();
  EXPECT_GT(stats.spilled_bytes, 0);
  EXPECT_GE(stats.store_bytes + stats.spilled_bytes, (kItemCount * kItemBytes) - (3 * kMiB));
  for (const int seed : MakeSequence(kItemCount)) {
    EXPECT_EQ(GetTextSeed(Await(AwaitItem(stream))), seed);
  }
}

}  // namespace
}  // namespace tenure::scenarios
