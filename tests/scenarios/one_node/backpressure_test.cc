// The queues between a caller and its workers are bounded in bytes.

#include <string>
#include <thread>
#include <vector>

#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

constexpr std::size_t kInlineValueBytes = 90 * kKiB;

class Backpressure : public Scenario {
 protected:
  StderrCapture capture_;
};

class TextServer {
 public:
  void WaitAtBarrier(const FileBarrier& barrier) { barrier.ArriveAndWait(); }
  std::string MakeValue(int seed) {
    std::this_thread::sleep_for(1ms);
    return MakeText(seed, kInlineValueBytes);
  }
  int GetSeed(const std::string& text) { return GetTextSeed(text); }
};

std::size_t ReadAnonymousBytes(pid_t pid) {
  const std::string status = ReadFile("/proc/" + std::to_string(pid) + "/status");
  return std::stoul(status.substr(status.find("RssAnon:") + sizeof("RssAnon:"))) * kKiB;
}

TEST_F(Backpressure, PipelinedResultsGoToTheStoreOverTheInlineBudget) {
  SetEnvironmentVariable("TENURE_CONFIG_INLINE_BUDGET", "1MiB");
  Start();
  const auto server = Actor<TextServer>().Remote();
  const auto barrier = FileBarrier::Create();
  const auto blocked = server.Task<&TextServer::WaitAtBarrier>().Remote(barrier);
  barrier.AwaitRecord();
  // All of these are sent while the caller has no inline value.
  std::vector<ObjectRef<std::string>> results;
  for (const int seed : MakeSequence(300)) {
    results.push_back(server.Task<&TextServer::MakeValue>().Remote(seed));
  }
  barrier.Open();
  EXPECT_EQ(GetTextSeed(Await(results.back())), 299);
  EXPECT_GT(ClusterMemory().store_bytes, 100 * kInlineValueBytes);
}

TEST_F(Backpressure, BorrowedInlineValuesAreEvictedOverTheInlineBudget) {
  constexpr int kOwnerCount = 3;
  constexpr int kValuesPerOwner = 8;  // within each owner's budget
  SetEnvironmentVariable("TENURE_CONFIG_INLINE_BUDGET", "1MiB");
  Start();
  std::vector<ActorHandle<RefHolder>> owners(kOwnerCount);
  for (auto& owner : owners) owner = Actor<RefHolder>().Remote();
  std::vector<DataRef> refs;
  for (const int seed : MakeSequence(kOwnerCount * kValuesPerOwner)) {
    refs.push_back(
        CallMethod<&RefHolder::PutAndRetain>(owners[seed % kOwnerCount], seed, kInlineValueBytes));
  }
  const auto read_all = [&] {
    for (int seed = 0; seed < std::ssize(refs); ++seed) EXPECT_EQ(ReadSeed(refs[seed]), seed);
  };
  read_all();
  EXPECT_THAT(Wait(refs, refs.size(), 0s).pending, IsEmpty());
  // A process that is over its budget would put this value in the store.
  const DataRef local = PutData(0, kInlineValueBytes);
  EXPECT_EQ(ClusterMemory().store_bytes, 0);

  // Each thread evicts values that the others are waiting for.
  std::vector<std::jthread> readers(4);
  for (auto& reader : readers) reader = std::jthread(read_all);
  EXPECT_EQ(GetSeed(Await(std::vector{refs.back(), refs.front(), refs.back()}).back()),
            std::ssize(refs) - 1);
  EXPECT_EQ(RunTask<GetSeed>(refs.back()), std::ssize(refs) - 1);
}

TEST_F(Backpressure, InlineDependencyIsNotCopiedIntoEveryQueuedTask) {
  Start();
  const auto server = Actor<TextServer>().Remote();
  const auto barrier = FileBarrier::Create();
  const auto blocked = server.Task<&TextServer::WaitAtBarrier>().Remote(barrier);
  const pid_t server_pid = barrier.AwaitRecord();
  const auto measure = [&] {
    return ReadAnonymousBytes(getpid()) + ReadAnonymousBytes(server_pid);
  };
  const std::size_t initial_bytes = measure();

  const auto text = Put(MakeText(5, kInlineValueBytes));
  std::vector<ObjectRef<int>> results(1000);
  for (auto& result : results) result = server.Task<&TextServer::GetSeed>().Remote(text);
  std::this_thread::sleep_for(kNegativeCheckDuration);
  EXPECT_LT(measure(), initial_bytes + (results.size() * kInlineValueBytes / 3));
  barrier.Open();
  EXPECT_THAT(Await(results), Each(5));
}

TEST_F(Backpressure, SendWindowDoesNotLimitConcurrency) {
  constexpr int kConcurrency = 40;
  struct Rendezvous {
    int Arrive(const FileBarrier& barrier, const std::string& text) {
      return EchoAfter(barrier, GetTextSeed(text));
    }
  };
  Start();
  const auto actor = Actor<Rendezvous>().MaxConcurrency(kConcurrency).Remote();
  const auto barrier = FileBarrier::Create();
  const auto text = Put(MakeText(5, kInlineValueBytes));
  std::vector<ObjectRef<int>> results(kConcurrency);
  for (auto& result : results) result = actor.Task<&Rendezvous::Arrive>().Remote(barrier, text);
  barrier.AwaitRecord(kConcurrency - 1);
  barrier.Open();
  EXPECT_THAT(Await(results), Each(5));
}

TEST_F(Backpressure, RemoteWaitsOverTheSubmissionBudget) {
  SetEnvironmentVariable("TENURE_CONFIG_SUBMISSION_BUDGET", "64KiB");
  SetEnvironmentVariable("TENURE_CONFIG_SUBMISSION_STALL_TIMEOUT", "30s");
  Start();
  const auto counter = Actor<Counter>().Remote();
  constexpr std::size_t kMaxUnfinishedTasks = 64 * kKiB / 200;
  std::vector<ObjectRef<int>> results;
  for (std::size_t i = 0; i < 10 * kMaxUnfinishedTasks; ++i) {
    results.push_back(counter.Task<&Counter::Next>().Remote());
    ASSERT_TRUE(i < kMaxUnfinishedTasks || IsReady(results[i - kMaxUnfinishedTasks])) << i;
  }
  EXPECT_EQ(Await(results.back()), results.size());
  EXPECT_THAT_WITHIN_TIMEOUT(capture_.CountOccurrences("Remote now waits"), 1);
}

TEST_F(Backpressure, QueueThatWaitsForTheSubmitterDoesNotDeadlock) {
  SetEnvironmentVariable("TENURE_CONFIG_SUBMISSION_BUDGET", "64KiB");
  SetEnvironmentVariable("TENURE_CONFIG_SUBMISSION_STALL_TIMEOUT", "10ms");
  Start();
  BlockedCall blocked_call;
  std::vector<ObjectRef<int>> results(300);
  for (auto& result : results) result = Task<Echo>().Remote(blocked_call.ref());
  blocked_call.Unblock();
  EXPECT_THAT(Await(results), Each(0));
  EXPECT_THAT_WITHIN_TIMEOUT(capture_.ReadText(), HasSubstr("Remote now waits"));
}

int SumChildResults(int count) {
  std::vector<ObjectRef<int>> results(count);
  for (auto& result : results) result = Task<Echo>().Remote(1);
  int sum = 0;
  for (const int value : Await(results)) sum += value;
  return sum;
}

TEST_F(Backpressure, WaitingTaskReleasesItsCpuToItsChildren) {
  SetEnvironmentVariable("TENURE_CONFIG_SUBMISSION_BUDGET", "64KiB");
  SetEnvironmentVariable("TENURE_CONFIG_SUBMISSION_STALL_TIMEOUT", "60s");
  Start({.num_cpus = 1});
  EXPECT_EQ(RunTask<SumChildResults>(2000), 2000);
}

}  // namespace
}  // namespace tenure::scenarios
