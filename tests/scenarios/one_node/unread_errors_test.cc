// An error that no Get receives is printed once on the driver's standard error.

#include <csignal>
#include <stdexcept>
#include <string>

#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

class UnreadErrors : public Scenario {
 protected:
  void SetUp() override { Start(); }

  // Shuts the runtime down first, so that every pending message has been written.
  std::string ReadFinalStderr() {
    ShutdownRuntime();
    return capture_.ReadText();
  }

  StderrCapture capture_;
};

int ThrowChecksumError() { throw std::runtime_error("checksum mismatch"); }
int ThrowRowError(int row) { throw std::runtime_error("invalid row " + std::to_string(row)); }
int RaiseSigterm() { return raise(SIGTERM); }

TEST_F(UnreadErrors, RepeatedExceptionIsPrintedOnceAndCounted) {
  for (int i = 0; i < 20; ++i) WaitForReady(Task<ThrowChecksumError>().Remote());
  EXPECT_THAT(ReadFinalStderr(),
              AllOf(HasSubstr("ThrowChecksumError"), HasSubstr("19 more times")));
  EXPECT_EQ(capture_.CountOccurrences("checksum mismatch"), 1);
}

TEST_F(UnreadErrors, DistinctMessagesOfOneCallSiteAreLimited) {
  for (int row = 0; row < 50; ++row) WaitForReady(Task<ThrowRowError>().Remote(row));
  EXPECT_THAT(ReadFinalStderr(), HasSubstr("47 more times"));
  EXPECT_EQ(capture_.CountOccurrences("invalid row"), 3);
}

TEST_F(UnreadErrors, CrashIsPrintedIfTheRefWasDroppedBeforeIt) {
  static_cast<void>(Task<RaiseSigterm>().MaxRetries(0).Remote());
  EXPECT_THAT_WITHIN_TIMEOUT(capture_.ReadText(), HasSubstr("SIGTERM"));
}

TEST_F(UnreadErrors, RefThatOutlivesTheRuntimeIsPrintedAtShutdown) {
  const auto failed = WaitForReady(Task<ThrowChecksumError>().Remote());
  EXPECT_EQ(capture_.ReadText(), "");
  EXPECT_THAT(ReadFinalStderr(), HasSubstr("checksum mismatch"));
}

TEST_F(UnreadErrors, FailedGetReadsEveryErrorThatItsRefsHave) {
  std::vector<ObjectRef<int>> refs;
  refs.reserve(3);
  for (int row = 0; row < 3; ++row) refs.push_back(WaitForReady(Task<ThrowRowError>().Remote(row)));
  EXPECT_THROW(Get(refs), TaskError);
  EXPECT_EQ(ReadFinalStderr(), "");
}

TEST_F(UnreadErrors, PropagatedErrorIsPrintedOnce) {
  WaitForReady(Task<Echo>().Remote(Task<Echo>().Remote(Task<ThrowChecksumError>().Remote())));
  EXPECT_THAT(ReadFinalStderr(), ::testing::Not(HasSubstr("more time")));
  EXPECT_EQ(capture_.CountOccurrences("checksum mismatch"), 1);
}

struct FailingTaskSubmitter {
  void DropFailedTask() { WaitForReady(Task<ThrowChecksumError>().Remote()); }
};

TEST_F(UnreadErrors, RepeatsAreCountedAcrossWorkers) {
  for (int i = 0; i < 3; ++i) {
    CallMethod<&FailingTaskSubmitter::DropFailedTask>(Actor<FailingTaskSubmitter>().Remote());
  }
  EXPECT_THAT(ReadFinalStderr(), HasSubstr("2 more times"));
  EXPECT_EQ(capture_.CountOccurrences("checksum mismatch"), 1);
}

struct CrashingActor {
  explicit CrashingActor(bool throw_in_constructor) {
    if (throw_in_constructor) throw std::runtime_error("missing weights");
  }
  int Crash() { return RaiseSigterm(); }
};

TEST_F(UnreadErrors, ConstructorExceptionIsPrinted) {
  WaitForReady(Actor<CrashingActor>().Remote(true).Task<&CrashingActor::Crash>().Remote());
  ShutdownRuntime();
  EXPECT_EQ(capture_.CountOccurrences("missing weights"), 1);
}

bool CatchErrorOfNestedRef(const std::vector<ObjectRef<int>>& refs, bool through_dependent) {
  try {
    Await(through_dependent ? Task<Echo>().Remote(refs[0]) : refs[0]);
    return false;
  } catch (const TaskError&) {
    return true;
  }
}

TEST_F(UnreadErrors, ErrorsThatWereReadAreNotPrinted) {
  EXPECT_THROW(RunTask<ThrowChecksumError>(), TaskError);
  EXPECT_THROW(RunTask<Echo>(Task<ThrowChecksumError>().Remote()), TaskError);
  for (const bool through_dependent : {false, true}) {
    EXPECT_TRUE(RunTask<CatchErrorOfNestedRef>(std::vector{Task<ThrowChecksumError>().Remote()},
                                               through_dependent));
  }
  for (const bool throw_in_constructor : {false, true}) {
    const auto actor = Actor<CrashingActor>().Remote(throw_in_constructor);
    EXPECT_THROW(CallMethod<&CrashingActor::Crash>(actor), ActorDiedError);
  }
  EXPECT_EQ(ReadFinalStderr(), "");
}

TEST_F(UnreadErrors, CancelAndKillAreNotPrinted) {
  const auto barrier = FileBarrier::Create();
  const auto running = Task<EchoAfter>().Remote(barrier, 1);
  const auto dependent = Task<Echo>().Remote(running);
  barrier.AwaitRecord();
  Cancel(running, Force{});
  WaitForReady(dependent);

  const auto actor = Actor<Counter>().Remote();
  const auto in_flight = actor.Task<&Counter::WaitAtBarrier>().Remote(barrier);
  barrier.AwaitRecord(1);
  Kill(actor);
  WaitForReady(actor.Task<&Counter::Next>().Remote());
  EXPECT_EQ(ReadFinalStderr(), "");
}

}  // namespace
}  // namespace tenure::scenarios
