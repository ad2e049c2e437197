// RetryOn, and the retries and the lineage of methods.

#include <stdexcept>
#include <vector>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

using CallRetry = OneNode;
using MethodLineage = Cluster;

struct TransientError : std::runtime_error {
  TransientError() : std::runtime_error("transient") {}
};

int FailFirstRuns(const FileBarrier& runs, int failure_count) {
  runs.Record(getpid());
  const int run_count = static_cast<int>(runs.ReadRecords().size());
  if (run_count <= failure_count) throw TransientError();
  return run_count;
}

class Journal {
 public:
  int FailFirstCalls(const FileBarrier& runs, int failure_count) {
    return FailFirstRuns(runs, failure_count);
  }
  int Append(const FileBarrier& log, int value) {
    log.Record(value);
    return value;
  }
  int WaitAtBarrier(const FileBarrier& barrier) { return EchoAfter(barrier, 0); }
  std::vector<Data> MakeBlocks(const FileBarrier& runs) {
    runs.Record(getpid());
    return {MakeData(0, kLarge), MakeData(1, kLarge)};
  }
};

TEST_F(CallRetry, MatchingExceptionSpendsARetry) {
  EXPECT_EQ(Await(Task<FailFirstRuns>().RetryOn<TransientError>().Remote(FileBarrier::Create(), 3)),
            4);
  const auto runs = FileBarrier::Create();
  const auto exhausted = Task<FailFirstRuns>()
                             .RetryOn<std::bad_alloc>()
                             .RetryOn<std::runtime_error>()
                             .MaxRetries(1)
                             .Remote(runs, 5);
  EXPECT_THAT(GetErrorMessage<TaskError>(exhausted), HasSubstr("transient"));
  EXPECT_THAT(runs.ReadRecords(), SizeIs(2));
}

TEST_F(CallRetry, OtherExceptionsAndFailedDependenciesAreNotRetried) {
  const auto runs = FileBarrier::Create();
  const auto failed = Task<FailFirstRuns>().RetryOn<std::logic_error>().Remote(runs, 1);
  const auto dependent = Task<FailFirstRuns>().RetryOn<TransientError>().Remote(runs, failed);
  EXPECT_THROW(Await(dependent), TaskError);
  EXPECT_THAT(runs.ReadRecords(), SizeIs(1));
}

TEST_F(CallRetry, MatchesTheCauseOfANestedError) {
  constexpr auto kRunChild = [](const FileBarrier& runs) {
    return RunTask<FailFirstRuns>(runs, 2);
  };
  EXPECT_EQ(Await(Task<kRunChild>().RetryOn<TransientError>().Remote(FileBarrier::Create())), 3);
}

TEST_F(CallRetry, MethodHasNoRetriesByDefault) {
  const auto actor = Actor<Journal>().Remote();
  const auto runs = FileBarrier::Create();
  auto call = actor.Task<&Journal::FailFirstCalls>().RetryOn<TransientError>();
  EXPECT_THROW(Await(call.Remote(runs, 3)), TaskError);
  EXPECT_EQ(Await(call.MaxRetries(2).Remote(runs, 3)), 4);
}

TEST_F(CallRetry, MethodsKeepTheirOrderAcrossRestarts) {
  constexpr int kCallCount = 1500;  // some are in flight, and some are unsent
  const auto actor = Actor<Journal>().MaxRestarts(2).Remote();
  const auto barrier = FileBarrier::Create();
  const auto log = FileBarrier::Create();
  const auto blocked = actor.Task<&Journal::WaitAtBarrier>().MaxRetries(2).Remote(barrier);
  const auto not_retried = actor.Task<&Journal::Append>().Remote(log, -1);
  std::vector<ObjectRef<int>> refs;
  for (const int value : MakeSequence(kCallCount)) {
    refs.push_back(actor.Task<&Journal::Append>().MaxRetries(-1).Remote(log, value));
  }
  KillProcess(barrier.AwaitRecord(0));
  KillProcess(barrier.AwaitRecord(1));
  barrier.AwaitRecord(2);
  barrier.Open();
  EXPECT_EQ(Await(blocked), 0);
  EXPECT_THROW(Await(not_retried), ActorDiedError);
  EXPECT_EQ(Await(refs), MakeSequence(kCallCount));
  EXPECT_EQ(log.ReadRecords(), MakeSequence(kCallCount));
}

TEST_F(CallRetry, MethodFailsWhenItsActorCannotRestart) {
  const auto barrier = FileBarrier::Create();
  const auto actor = Actor<Journal>().Remote();
  const auto call = actor.Task<&Journal::WaitAtBarrier>().MaxRetries(-1).Remote(barrier);
  KillProcess(barrier.AwaitRecord());
  EXPECT_THAT(GetErrorMessage<ActorDiedError>(call), HasSubstr("no restarts left"));
}

TEST_F(MethodLineage, RebuildsLostResultsWithoutKeepingTheActorAlive) {
  const Node node = AddNode("worker");
  auto actor = ActorOnNode<Journal>("worker").MaxRestarts(-1).Remote();
  const auto runs = FileBarrier::Create();
  const auto blocks = actor.Task<&Journal::MakeBlocks>().MaxRetries(2).Returns(2).Remote(runs);
  const auto lost = actor.Task<&Journal::MakeBlocks>().Returns(2).Remote(runs);
  WaitForReady(lost[0]);
  StopNode(node);
  AddNode("worker");
  WaitForReady(Task<Echo>().After(blocks).Remote(0));
  EXPECT_THAT(GetErrorMessage<ObjectLostError>(lost[0]), HasSubstr("MaxRetries"));
  EXPECT_THAT(ReadSeeds(blocks), ElementsAre(0, 1));
  ASSERT_THAT(runs.ReadRecords(), SizeIs(3));

  actor.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(runs.ReadRecords().back()), false);
  EXPECT_THAT(ReadSeeds(blocks), ElementsAre(0, 1));
}

}  // namespace
}  // namespace tenure::scenarios
