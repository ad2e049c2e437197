// Streams with the options and the stop token of a call.

#include <stdexcept>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

#include "tests/scenarios/streams/generators.h"
#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

using StreamOptions = OneNode;
using MethodStreamLineage = Cluster;

Generator<int> ThrowInFirstAttempt(int item_count) {
  for (int index = 0; index < item_count; ++index) {
    if (index == 3 && GetRuntimeContext().attempt_number == 0) throw std::range_error("transient");
    co_yield index;
  }
}

TEST_F(StreamOptions, RetryOnResumesTheStream) {
  const auto stream = Task<ThrowInFirstAttempt>().RetryOn<std::range_error>().Remote(6);
  EXPECT_EQ(Await(AwaitRemainingItems(stream)), MakeSequence(6));
}

TEST_F(StreamOptions, TimeoutCountsOnlyRunningTime) {
  const auto suspended = Task<YieldSequence>().MaxBuffered(1).Timeout(1s).Remote(3);
  WaitForReady(suspended.Ready());
  const auto source = Actor<StreamSource>().Remote();
  const std::vector endless_streams{
      Task<YieldSequence>().Timeout(1s).Remote(kEndless),
      source.Task<&StreamSource::YieldAndCount>().Timeout(100ms).Remote(kEndless)};
  for (const ObjectRefGenerator<int>& stream : endless_streams) {
    ObjectRef<int> last_item;
    for (const ObjectRef<int>& item : stream) last_item = item;
    EXPECT_THROW(Await(last_item), TaskTimeoutError);
  }
  EXPECT_GT(CallMethod<&StreamSource::GetYieldedCount>(source), 0);
  EXPECT_EQ(Await(AwaitRemainingItems(suspended)), MakeSequence(3));
}

Generator<int> YieldOnceAndAwaitStop() {
  const std::stop_token token = GetStopToken();
  co_yield 0;
  while (!token.stop_requested()) std::this_thread::sleep_for(1ms);
}

// The generator returns normally, but its stream must not look complete.
TEST_F(StreamOptions, DestructionSetsTheStopToken) {
  auto stream = Task<YieldOnceAndAwaitStop>().Remote();
  AwaitItem(stream);
  const ObjectRef<void> completion = stream.Completed();
  stream.Reset();
  EXPECT_THROW(Await(completion), TaskCancelledError);
}

Generator<int> YieldPartialItemAtTimeout() {
  const std::stop_token token = GetStopToken();
  co_yield 0;
  if (GetRuntimeContext().attempt_number == 0) {
    while (!token.stop_requested()) std::this_thread::yield();
  }
  co_yield token.stop_requested() ? -1 : 1;
}

TEST_F(StreamOptions, ItemThatFollowsAStopRequestIsDiscarded) {
  const auto task =
      Task<YieldPartialItemAtTimeout>().Timeout(200ms).RetryOn<TaskTimeoutError>().MaxRetries(-1);
  EXPECT_EQ(Await(AwaitRemainingItems(task.Remote())), MakeSequence(2));
}

// Relies on each co_yield to leave `batch` empty.
Generator<std::vector<int>> YieldMovedBatches(bool fails_once) {
  std::vector<int> batch;
  for (int index = 0; index < 3; ++index) {
    if (index == 2 && fails_once && GetRuntimeContext().attempt_number == 0) {
      throw std::range_error("transient");
    }
    batch.push_back(index);  // NOLINT(bugprone-use-after-move): the subject of the test
    co_yield std::move(batch);
  }
}

TEST_F(StreamOptions, YieldMovesFromItsOperandInARetryAndInADirectCall) {
  const std::vector<std::vector<int>> expected{{0}, {1}, {2}};
  const auto stream = Task<YieldMovedBatches>().RetryOn<std::range_error>().Remote(true);
  EXPECT_EQ(Await(AwaitRemainingItems(stream)), expected);
  std::vector<std::vector<int>> batches;
  for (const std::vector<int>& batch : YieldMovedBatches(false)) batches.push_back(batch);
  EXPECT_EQ(batches, expected);
}

void RecordStartAndStop(const FileBarrier& events) {
  const std::stop_token token = GetStopToken();
  events.Record(0);
  while (!token.stop_requested()) std::this_thread::sleep_for(1ms);
  events.Record(1);
}

Generator<int> SubmitChildAndYield(const FileBarrier& events) {
  const ObjectRef<void> child = Task<RecordStartAndStop>().Remote(events);
  for (int index = 0; index < kEndless; ++index) co_yield index;
}

TEST_F(StreamOptions, RecursiveCancelStopsTheGeneratorsChildren) {
  const auto events = FileBarrier::Create();
  const auto stream = Task<SubmitChildAndYield>().Remote(events);
  EXPECT_EQ(events.AwaitRecord(0), 0);
  Cancel(stream, Recursive{});
  EXPECT_EQ(events.AwaitRecord(1), 1);
}

TEST_F(MethodStreamLineage, ItemsOfAMethodWithRetriesAreReconstructed) {
  const Node node = AddNode("worker");
  const auto source = ActorOnNode<StreamSource>("worker").MaxRestarts(1).Remote();
  const auto items = AwaitRemainingItems(
      source.Task<&StreamSource::YieldBlocks>().MaxRetries(2).Remote(FileBarrier::Create(), 3));
  AddNode("worker");
  StopNode(node);
  EXPECT_EQ(ReadSeeds(items), MakeSequence(3));
}

}  // namespace
}  // namespace tenure::scenarios
