// Streams whose producer, owner or node dies.

#include <csignal>
#include <filesystem>
#include <system_error>
#include <thread>
#include <vector>

#include "tests/scenarios/streams/generators.h"
#include "tests/support/scenario/cluster.h"
#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

using StreamRetries = OneNode;
using StreamLineage = Cluster;

// Attempt n yields `item_counts[n]` items, and then kills its process unless it is the last.
Generator<Data> YieldAndCrash(const FileBarrier& runs, const std::vector<int>& item_counts,
                              std::size_t size) {
  const std::size_t attempt = runs.ReadRecords().size();
  runs.Record(getpid());
  for (int index = 0; index < item_counts.at(attempt); ++index) co_yield MakeData(index, size);
  if (attempt + 1 < item_counts.size()) static_cast<void>(raise(SIGKILL));
}

TEST_F(StreamRetries, DeliverEachIndexOnce) {
  for (const std::size_t size : {kSmall, kLarge}) {
    const auto stream =
        Task<YieldAndCrash>().MaxBuffered(2).Remote(FileBarrier::Create(), {3, 1, 6, 9}, size);
    EXPECT_EQ(ReadSeeds(AwaitRemainingItems(stream)), MakeSequence(9));
  }
}

TEST_F(StreamRetries, ShorterRetryEndsTheStream) {
  const auto stream = Task<YieldAndCrash>().Remote(FileBarrier::Create(), {5, 2}, kSmall);
  EXPECT_EQ(ReadSeeds(AwaitRemainingItems(stream)), MakeSequence(5));
}

TEST_F(StreamRetries, CrashWithNoRetryFollowsTheYieldedItems) {
  for (const std::size_t size : {kSmall, kLarge}) {
    auto items = AwaitRemainingItems(
        Task<YieldAndCrash>().MaxRetries(0).Remote(FileBarrier::Create(), {3, 0}, size));
    ASSERT_THAT(items, SizeIs(4));
    EXPECT_THROW(Await(items.back()), WorkerCrashedError);
    items.pop_back();
    EXPECT_EQ(ReadSeeds(items), MakeSequence(3));
  }
}

TEST_F(StreamRetries, MethodResumesOnTheRestartedActor) {
  const auto runs = FileBarrier::Create();
  const auto source = Actor<StreamSource>().MaxRestarts(1).Remote();
  const auto stream =
      source.Task<&StreamSource::YieldBlocks>().MaxRetries(1).MaxBuffered(2).Remote(runs, 8);
  EXPECT_EQ(ReadSeeds(AwaitItems(stream, 3)), MakeSequence(3));
  KillProcess(runs.AwaitRecord());
  EXPECT_EQ(ReadSeeds(AwaitRemainingItems(stream)), MakeSequence(5, 3));
}

TEST_F(StreamRetries, KilledActorEndsItsStream) {
  const auto source = Actor<StreamSource>().Remote();
  const auto stream = source.Task<&StreamSource::YieldAndCount>().Remote(kEndless);
  AwaitItem(stream);
  Kill(source);
  EXPECT_THROW(Await(AwaitRemainingItems(stream).back()), ActorDiedError);
}

class StreamReader {
 public:
  // Returns its process ID once the producer has started.
  int OpenStream(const ActorHandle<StreamSource>& source, const FileBarrier& destructions) {
    stream_ = source.Task<&StreamSource::YieldEndlessly>().Remote(destructions);
    AwaitItem(stream_);
    return getpid();
  }

 private:
  ObjectRefGenerator<int> stream_;
};

TEST_F(StreamRetries, OwnersDeathStopsTheProducer) {
  const auto destructions = FileBarrier::Create();
  const auto source = Actor<StreamSource>().Remote();
  const auto reader = Actor<StreamReader>().Remote();
  KillProcess(CallMethod<&StreamReader::OpenStream>(reader, source, destructions));
  EXPECT_EQ(CallMethod<&StreamSource::GetYieldedCount>(source), 0);
  EXPECT_THAT(destructions.ReadRecords(), SizeIs(1));
}

class IdleSource {
 public:
  Generator<int> YieldOnceAndSleep() {
    co_yield 0;
    co_await SleepFor(1h);
  }
  int GetPid() { return getpid(); }
};

class IdleSourceReader {
 public:
  int OpenStream(const ActorHandle<IdleSource>& source) {
    stream_ = source.Task<&IdleSource::YieldOnceAndSleep>().Remote();
    AwaitItem(stream_);
    return getpid();
  }

 private:
  ObjectRefGenerator<int> stream_;
};

TEST_F(StreamRetries, OwnersDeathInterruptsTheProducersWait) {
  const auto source = Actor<IdleSource>().Remote();
  const auto reader = Actor<IdleSourceReader>().Remote();
  KillProcess(CallMethod<&IdleSourceReader::OpenStream>(reader, source));
  EXPECT_GT(CallMethod<&IdleSource::GetPid>(source), 0);
}

class AsyncSource {
 public:
  Generator<int> YieldEndlessly() { return YieldSequence(kEndless); }
  Async<void> WaitForEvent(const FileBarrier& starts) {
    starts.Record(getpid());
    co_await never_set_;
  }

 private:
  AsyncEvent never_set_;
};

class AsyncSourceCaller {
 public:
  int SubmitWait(const ActorHandle<AsyncSource>& source, const FileBarrier& starts) {
    call_ = source.Task<&AsyncSource::WaitForEvent>().Remote(starts);
    return getpid();
  }

 private:
  ObjectRef<void> call_;
};

using AsyncActorStreams = Scenario;

TEST_F(AsyncActorStreams, StartsInTheSlotOfADeadCallersEventWait) {
  Start();
  const auto starts = FileBarrier::Create();
  const auto source = Actor<AsyncSource>().MaxConcurrency(1).Remote();
  const auto caller = Actor<AsyncSourceCaller>().Remote();
  const int caller_pid = CallMethod<&AsyncSourceCaller::SubmitWait>(caller, source, starts);
  starts.AwaitRecord();
  KillProcess(caller_pid);
  EXPECT_EQ(Await(AwaitItem(source.Task<&AsyncSource::YieldEndlessly>().Remote())), 0);
}

TEST_F(AsyncActorStreams, WaitBehindItsUnreadStreamIsReportedAsADeadlock) {
  SetEnvironmentVariable("TENURE_CONFIG_DEADLOCK_WARNING_DELAY", "400ms");
  const StderrCapture capture;
  Start();
  const auto stream = Actor<AsyncSource>().Remote().Task<&AsyncSource::YieldEndlessly>().Remote();
  const std::jthread rescuer([&] {
    EXPECT_THAT_WITHIN_TIMEOUT(capture.ReadText(), HasSubstr("Read or destroy its stream first"));
    Cancel(stream);
  });
  EXPECT_THROW(Get(stream.Completed()), TaskCancelledError);
}

int OpenStaticStream() {
  static const auto stream = Task<YieldSequence>().Remote(kEndless);
  AwaitItem(stream);
  return getpid();
}

using StaticStream = Scenario;

TEST_F(StaticStream, DoesNotKeepARetiredWorkerAlive) {
  SetEnvironmentVariable("TENURE_CONFIG_IDLE_WORKER_TIMEOUT", "50ms");
  Start();
  // An idle worker with an environment of its own is always retired.
  const int pid = Await(Task<OpenStaticStream>().Env("STATIC_STREAM", "1").Remote());
  EXPECT_TRUE(WaitUntil([&] { return !IsAlive(pid); }));
}

TEST_F(StreamLineage, ItemsOfAnEndedOrDestroyedStreamAreReconstructed) {
  const Node node = AddNode("worker");
  const auto runs = FileBarrier::Create();
  const auto producer = TaskOnNode<YieldData>("worker").MaxRetries(1).MaxBuffered(2);
  const auto all_items = AwaitRemainingItems(producer.Remote(runs, 5, kLarge));
  auto endless = producer.Remote(runs, kEndless, kLarge);
  const auto first_items = AwaitItems(endless, 3);
  const ObjectRef<void> completion = endless.Completed();
  endless.Reset();
  WaitForReady(completion);
  const auto shortened = AwaitRemainingItems(
      TaskOnNode<YieldAndCrash>("worker").Remote(FileBarrier::Create(), std::vector{3}, kLarge));
  StopNode(node);
  AddNode("worker");
  EXPECT_EQ(ReadSeeds(all_items), MakeSequence(5));
  EXPECT_EQ(ReadSeeds(first_items), MakeSequence(3));
  EXPECT_THAT(runs.ReadRecords(), SizeIs(4));
  EXPECT_THROW(Await(shortened[0]), TaskError);  // it has no second attempt
}

// One node's death loses the producer and its items, and spends one retry.
TEST_F(StreamLineage, ItemsAreReconstructedWhileTheProducerIsSuspended) {
  const Node node = AddNode("worker");
  const auto stream = Task<YieldData>()
                          .Resource("worker", 1000)
                          .MaxRetries(1)
                          .MaxBuffered(2)
                          .Remote(FileBarrier::Create(), 10, kLarge);
  const auto first_items = AwaitItems(stream, 4);
  AddNode("worker");
  StopNode(node);
  EXPECT_EQ(ReadSeeds(first_items), MakeSequence(4));
  EXPECT_EQ(ReadSeeds(AwaitRemainingItems(stream)), MakeSequence(6, 4));
}

TEST_F(StreamLineage, LiveProducerIsRestartedForADamagedSpillFile) {
  AddNode("worker");
  const auto runs = FileBarrier::Create();
  const auto stream = TaskOnNode<YieldData>("worker").MaxBuffered(1).Remote(runs, 8, kLarge);
  const auto first_items = AwaitItems(stream, 4);
  Await(TaskOnNode<ForceSpill>("worker").Remote());
  for (const std::filesystem::path& file : ListFilesRecursively(GetSpillDirectory())) {
    std::error_code error;  // the file may have been deleted since
    std::filesystem::resize_file(file, 0, error);
  }
  EXPECT_EQ(ReadSeeds(first_items), MakeSequence(4));
  EXPECT_EQ(ReadSeeds(AwaitRemainingItems(stream)), MakeSequence(4, 4));
  EXPECT_THAT(runs.ReadRecords(), SizeIs(2));
}

Generator<Data> YieldFewerEachTime(const FileBarrier& runs) {
  const int item_count = 3 - static_cast<int>(runs.ReadRecords().size());
  return YieldData(runs, item_count, kLarge);
}

TEST_F(StreamLineage, ItemThatCannotBeReconstructedIsLost) {
  const Node node = AddNode("worker");
  const auto shortened =
      AwaitRemainingItems(TaskOnNode<YieldFewerEachTime>("worker").Remote(FileBarrier::Create()));
  const auto without_retries = AwaitRemainingItems(
      TaskOnNode<YieldData>("worker").MaxRetries(0).Remote(FileBarrier::Create(), 1, kLarge));
  StopNode(node);
  AddNode("worker");
  EXPECT_EQ(ReadSeed(shortened[1]), 1);
  EXPECT_THAT(GetErrorMessage<ObjectLostError>(shortened[2]), HasSubstr("item 2 of a stream"));
  EXPECT_THAT(GetErrorMessage<ObjectLostError>(without_retries[0]), HasSubstr("no retries left"));
}

}  // namespace
}  // namespace tenure::scenarios
