// The work that the end of a job waits for, and the warnings about the work that it abandons.

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <thread>

#include "tests/support/scenario/cluster.h"
#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

// More than ActorTaskSubmitter sends at once.
constexpr std::size_t kQueuedCallCount = 1500;

std::string GetOutputPath() { return GetScratchDirectory() / "output"; }

class ByteWriter {
 public:
  void WriteByte() { stream_ << 'x'; }
  void WriteByteSlowly() {
    std::this_thread::sleep_for(100ms);
    WriteByte();
  }
  void WaitAtBarrier(const FileBarrier& barrier) { barrier.ArriveAndWait(); }
  void CallSelf(const ActorHandle<ByteWriter>& self) {
    static_cast<void>(self.Task<&ByteWriter::CallSelf>().Remote(self));
  }

 private:
  std::ofstream stream_{GetOutputPath()};
};

void SubmitWrites(const ActorHandle<ByteWriter>& writer, std::size_t call_count) {
  for (std::size_t i = 0; i < call_count; ++i) {
    static_cast<void>(writer.Task<&ByteWriter::WriteByte>().Remote());
  }
}

void SubmitSlowWrites(const ActorHandle<ByteWriter>& writer, std::size_t call_count) {
  for (std::size_t i = 0; i < call_count; ++i) {
    static_cast<void>(writer.Task<&ByteWriter::WriteByteSlowly>().Remote());
  }
}

class WriteForwarder {
 public:
  WriteForwarder() : writer_(Actor<ByteWriter>().Remote()) {}
  explicit WriteForwarder(ActorHandle<ByteWriter> writer) : writer_(std::move(writer)) {}
  void ForwardWrites(std::size_t call_count) { SubmitSlowWrites(writer_, call_count); }

 private:
  ActorHandle<ByteWriter> writer_;
};

void WriteStaticByte() {
  static std::ofstream stream(GetOutputPath());
  stream << 'x';
}

void RecordAndSleep(const FileBarrier& barrier, int milliseconds) {
  barrier.Record(getpid());
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
}

class JobEndTest : public Cluster, public ::testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {}

  void StartCluster() {
    if (GetParam()) return StartHead();
    Start();
  }

  void ExpectCompleteOutput(std::size_t byte_count) {
    ShutdownRuntime();
    EXPECT_THAT(ReadFile(GetOutputPath()), SizeIs(byte_count));
    EXPECT_EQ(capture_.ReadText(), "");
  }

  // Returns the only line of standard error.
  std::string ReadFinalWarning() {
    ShutdownRuntime();
    EXPECT_EQ(capture_.CountOccurrences("\n"), 1) << capture_.ReadText();
    return capture_.ReadText();
  }

  StderrCapture capture_;
};

INSTANTIATE_TEST_SUITE_P(, JobEndTest, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "Started" : "Private"; });

TEST_P(JobEndTest, ReleasedActorStartsAndFinishesItsCalls) {
  StartCluster();
  SubmitWrites(Actor<ByteWriter>().Remote(), kQueuedCallCount);
  ExpectCompleteOutput(kQueuedCallCount);
}

TEST_P(JobEndTest, EachCompletedCallRestartsTheTimeout) {
  StartCluster();
  SubmitSlowWrites(Actor<ByteWriter>().Remote(), 25);
  ExpectCompleteOutput(25);
}

TEST_P(JobEndTest, CallsOfATaskThatBorrowedTheActorFinish) {
  StartCluster();
  RunTask<SubmitSlowWrites>(Actor<ByteWriter>().Remote(), std::size_t{5});
  ExpectCompleteOutput(5);
}

TEST_P(JobEndTest, CallsOfAReleasedActorToAnActorThatItBorrowsFinish) {
  StartCluster();
  static_cast<void>(Actor<WriteForwarder>()
                        .Remote(Actor<ByteWriter>().Remote())
                        .Task<&WriteForwarder::ForwardWrites>()
                        .Remote(std::size_t{5}));
  ExpectCompleteOutput(5);
}

TEST_P(JobEndTest, CallsOfAReleasedActorToAnActorThatItOwnsFinish) {
  StartCluster();
  static_cast<void>(Actor<WriteForwarder>().Remote().Task<&WriteForwarder::ForwardWrites>().Remote(
      std::size_t{5}));
  ExpectCompleteOutput(5);
}

TEST_P(JobEndTest, StalledActorIsStoppedAndReported) {
  StartCluster();
  {
    const auto writer = Actor<ByteWriter>().Remote();
    static_cast<void>(writer.Task<&ByteWriter::WaitAtBarrier>().Remote(FileBarrier::Create()));
    SubmitWrites(writer, kQueuedCallCount);
  }
  EXPECT_THAT(ReadFinalWarning(),
              AllOf(HasSubstr("job_end_test.cc:"), HasSubstr("1501 unfinished calls"),
                    HasSubstr("destructor did not run"), HasSubstr("SHUTDOWN_STALL_TIMEOUT")));
}

TEST_P(JobEndTest, LongQueueIsAbandonedAtTheDestructorTimeout) {
  SetEnvironmentVariable("TENURE_CONFIG_ACTOR_DESTRUCTOR_TIMEOUT", "2s");
  StartCluster();
  SubmitSlowWrites(Actor<ByteWriter>().Remote(), 10'000);
  EXPECT_THAT(ReadFinalWarning(), HasSubstr("job_end_test.cc:"));
}

TEST_P(JobEndTest, ActorWithAHandleIsNotWaitedFor) {
  SetEnvironmentVariable("TENURE_CONFIG_SHUTDOWN_STALL_TIMEOUT", "1h");
  StartCluster();
  const auto barrier = FileBarrier::Create();
  const auto writer = Actor<ByteWriter>().Remote();
  static_cast<void>(writer.Task<&ByteWriter::WaitAtBarrier>().Remote(barrier));
  barrier.AwaitRecord();
  EXPECT_THAT(ReadFinalWarning(), HasSubstr("1 unfinished call "));
}

TEST_P(JobEndTest, ActorThatNeverGetsItsResourcesIsReported) {
  StartCluster();
  const auto barrier = FileBarrier::Create();
  const auto task = Task<RecordAndSleep>().Cpus(2).Remote(barrier, 600'000);
  barrier.AwaitRecord();
  SubmitWrites(Actor<ByteWriter>().Cpus(2).Remote(), 3);
  EXPECT_THAT(ReadFinalWarning(), HasSubstr("before 3 calls reached the actor created at"));
}

TEST_P(JobEndTest, ActorThatCallsItselfDoesNotPreventTheExit) {
  StartCluster();
  {
    const auto writer = Actor<ByteWriter>().Remote();
    CallMethod<&ByteWriter::CallSelf>(writer, writer);
  }
  ShutdownRuntime();
}

TEST_P(JobEndTest, TaskOfAUsedWorkerFinishes) {
  SetEnvironmentVariable("TENURE_CONFIG_SHUTDOWN_STALL_TIMEOUT", "1min");
  SetEnvironmentVariable("TENURE_CONFIG_LEASE_IDLE_TIMEOUT", "1min");
  StartCluster();
  RunTask<WriteStaticByte>();
  const auto barrier = FileBarrier::Create();
  const auto task = Task<RecordAndSleep>().Remote(barrier, 500);
  barrier.AwaitRecord();
  ExpectCompleteOutput(1);
}

TEST_P(JobEndTest, StoppedTaskOfAUsedWorkerIsReported) {
  SetEnvironmentVariable("TENURE_CONFIG_LEASE_IDLE_TIMEOUT", "1min");
  StartCluster();
  RunTask<WriteStaticByte>();
  const auto barrier = FileBarrier::Create();
  const auto task = Task<RecordAndSleep>().Remote(barrier, 600'000);
  barrier.AwaitRecord();
  EXPECT_THAT(ReadFinalWarning(), AllOf(HasSubstr("RecordAndSleep"), HasSubstr("exit handlers")));
}

int ThrowParseError() { throw std::runtime_error("invalid header"); }

// Its second task's worker has never sent a message to the driver.
void RetainErrorInNestedTask() {
  constexpr auto kRetainError = [] {
    static const auto failed = WaitForReady(Task<ThrowParseError>().Cpus(0).Remote());
  };
  Get(Task<kRetainError>().Remote());
}

TEST_P(JobEndTest, LastWarningOfAWorkerWithNoLinkToTheDriverIsPrinted) {
  StartCluster();
  RunTask<RetainErrorInNestedTask>();
  EXPECT_THAT(ReadFinalWarning(), HasSubstr("invalid header"));
}

using SlowWorkerStart = Scenario;

TEST_F(SlowWorkerStart, DoesNotCountTowardTheStallTimeout) {
  Start({.worker_command = {"sh", "-c", "sleep 2; exec \"$0\"",
                            std::filesystem::read_symlink("/proc/self/exe")}});
  SubmitWrites(Actor<ByteWriter>().Remote(), 3);
  ShutdownRuntime();
  EXPECT_THAT(ReadFile(GetOutputPath()), SizeIs(3));
}

}  // namespace
}  // namespace tenure::scenarios
