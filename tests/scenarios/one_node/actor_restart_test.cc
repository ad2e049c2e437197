// Actor restarts that fail: they back off, show their cause, and outlast temporary conditions.

#include <chrono>
#include <csignal>

#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

class ActorRestart : public Scenario {
 protected:
  StderrCapture capture_;
};

struct CrashingConstructor {
  CrashingConstructor(const FileBarrier& starts, std::size_t crash_count) {
    starts.Record(getpid());
    if (starts.ReadRecords().size() <= crash_count) static_cast<void>(raise(SIGTERM));
  }
  int GetPid() { return getpid(); }
};

TEST_F(ActorRestart, CrashingConstructorBacksOffAndShowsTheCause) {
  SetEnvironmentVariable("TENURE_CONFIG_MIN_RESTART_BACKOFF", "100ms");
  Start();
  const auto starts = FileBarrier::Create();
  const auto start_time = std::chrono::steady_clock::now();
  const auto actor = Actor<CrashingConstructor>().MaxRestarts(-1).Remote(starts, std::size_t{4});
  const int pid = CallMethod<&CrashingConstructor::GetPid>(actor);
  EXPECT_EQ(pid, starts.AwaitRecord(4));
  EXPECT_GE(std::chrono::steady_clock::now() - start_time, 100ms + 200ms + 400ms);
  ShutdownRuntime();
  EXPECT_EQ(capture_.CountOccurrences("SIGTERM"), 1);
  EXPECT_THAT(capture_.ReadText(), AllOf(HasSubstr("in its constructor"), HasSubstr("3 more")));
}

constexpr std::size_t kMajorityOfStoreBytes = kStoreBytes * 6 / 10;

struct PidRecordingModel : Model {
  PidRecordingModel(const Data& weights, const FileBarrier& starts) : Model(weights) {
    starts.Record(getpid());
  }
};

TEST_F(ActorRestart, WaitsForStoreSpaceForItsArguments) {
  SetEnvironmentVariable("TENURE_CONFIG_STORE_FULL_TIMEOUT", "100ms");
  Start();
  const auto starts = FileBarrier::Create();
  const auto actor =
      Actor<PidRecordingModel>().MaxRestarts(1).Remote(PutData(7, kMajorityOfStoreBytes), starts);
  EXPECT_EQ(CallMethod<&Model::Seed>(actor), 7);

  Data retained = Await(PutData(8, kMajorityOfStoreBytes));
  KillProcess(starts.AwaitRecord());
  EXPECT_THAT_WITHIN_TIMEOUT(capture_.ReadText(), HasSubstr("could not restart"));
  retained = {};
  EXPECT_EQ(CallMethod<&Model::Seed>(actor), 7);
  EXPECT_THAT(starts.ReadRecords(), SizeIs(2));
}

}  // namespace
}  // namespace tenure::scenarios
