// Warnings for waits that cannot end, on the driver's standard error and in `tenure status`.

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "tests/scenarios/cli/cli_fixture.h"

namespace tenure::scenarios {
namespace {

// Longer than the time to report a long wait plus DeadlockTest's warning delay.
constexpr std::chrono::seconds kNoWarningCheckDuration{3};

class CycleMember {
 public:
  int GetZero() { return 0; }
  int CallPeer(const ActorHandle<CycleMember>& peer, const ActorHandle<CycleMember>& self);
  int CallBackThroughTask(const ActorHandle<CycleMember>& self);
  // Blocks in the executor thread while another thread waits for a call to this actor.
  int WaitInBackground(const ActorHandle<CycleMember>& self, const FileBarrier& barrier) {
    background_ = std::jthread([self] { Get(self.Task<&CycleMember::GetZero>().Remote()); });
    return EchoAfter(barrier, 0);
  }

 private:
  std::jthread background_;
};

int CallGetZero(const ActorHandle<CycleMember>& actor) {
  return Get(actor.Task<&CycleMember::GetZero>(CallSite("user.cc", 3)).Remote());
}

int CycleMember::CallPeer(const ActorHandle<CycleMember>& peer,
                          const ActorHandle<CycleMember>& self) {
  return Get(peer.Task<&CycleMember::CallBackThroughTask>(CallSite("user.cc", 1)).Remote(self));
}

int CycleMember::CallBackThroughTask(const ActorHandle<CycleMember>& self) {
  const auto result = Task<CallGetZero>(CallSite("user.cc", 2)).Remote(self);
  return Get(Task<Echo>().Remote(result));
}

int RunChildOnGpu() { return Get(Task<Echo>(CallSite("user.cc", 2)).Resource("GPU", 1).Remote(0)); }

class DeadlockTest : public UnstartedCluster {
 protected:
  void SetUp() override {
    SetEnvironmentVariable("TENURE_CONFIG_DEADLOCK_WARNING_DELAY", "400ms");
    const int file = open(stderr_path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    dup2(file, STDERR_FILENO);
    close(file);
  }
  ~DeadlockTest() override {
    dup2(saved_stderr_, STDERR_FILENO);
    close(saved_stderr_);
  }

  [[nodiscard]] std::string ReadStderr() const { return ReadFile(stderr_path_); }

  static auto ContainsDeadlocked(const std::string& waiter) {
    return Contains(
        AllOf(HasFieldContaining("waiter", waiter), HasFields({{"deadlocked", "true"}})));
  }

 private:
  const std::filesystem::path stderr_path_ = GetScratchDirectory() / "stderr";
  const int saved_stderr_ = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
};

TEST_F(DeadlockTest, ReportsActorsThatHoldEveryCpuUntilOneIsDropped) {
  Start();
  auto holder = Actor<Counter>(CallSite("user.cc", 1)).Cpus(2).Remote();
  const pid_t holder_pid = CallMethod<&Counter::GetPid>(holder);
  const auto pending = Actor<Counter>(CallSite("user.cc", 2)).Cpus(1).Remote();
  EXPECT_THAT_WITHIN_TIMEOUT(
      ReadStderr(), AllOf(HasSubstr("deadlock"), HasSubstr("only at a timeout"),
                          HasSubstr("user.cc:2 "), HasSubstr("needs 1 CPU"),
                          HasSubstr("user.cc:1 "), HasSubstr("pid " + std::to_string(holder_pid))));
  EXPECT_THAT(ListWaits(), ContainsDeadlocked("user.cc:2 "));

  holder = {};
  EXPECT_EQ(CallMethod<&Counter::Next>(pending), 1);
  EXPECT_THAT_WITHIN_TIMEOUT(RunCli({"status"}), Not(HasSubstr("Deadlock")));
}

TEST_F(DeadlockTest, ReportsACycleAcrossNodesAndThroughTasksOnce) {
  StartHead();
  AddNode("remote");
  const auto first = ActorOnNode<CycleMember>("head").Remote();
  const auto second = ActorOnNode<CycleMember>("remote").Remote();
  const auto result = first.Task<&CycleMember::CallPeer>().Remote(second, first);
  const auto names_cycle =
      AllOf(HasSubstr("user.cc:1 "), HasSubstr("user.cc:2 "), HasSubstr("user.cc:3 "));
  EXPECT_THAT_WITHIN_TIMEOUT(ReadStderr(), names_cycle);
  EXPECT_THAT_WITHIN_TIMEOUT(ListWaits(),
                             AllOf(ContainsDeadlocked("Get"), ContainsDeadlocked("user.cc:3 ")));
  EXPECT_THAT(RunCli({"status"}), AllOf(HasSubstr("[DEADLOCKED]"), HasSubstr("Deadlock.")));

  EXPECT_THROW(Get(result, kNoWarningCheckDuration), GetTimeoutError);
  const std::string warnings = ReadStderr();
  EXPECT_EQ(warnings.find("warning"), warnings.rfind("warning")) << warnings;
  Kill(first);
  Kill(second);
}

TEST_F(DeadlockTest, ReportsATaskThatHoldsTheGpuThatItsChildNeeds) {
  Start({.num_gpus = 1});
  const auto parent = Task<RunChildOnGpu>(CallSite("user.cc", 1)).Resource("GPU", 1).Remote();
  EXPECT_THAT_WITHIN_TIMEOUT(
      ReadStderr(), AllOf(HasSubstr("user.cc:1 "), HasSubstr("user.cc:2 "), HasSubstr("1 GPU")));
  Cancel(parent, Force{});
}

TEST_F(DeadlockTest, SlowWorkIsNotReported) {
  Start();
  const FileBarrier barrier = FileBarrier::Create();
  std::vector<ObjectRef<int>> results;
  // Each of these actors is destroyed when its call ends, which lets the next one start.
  for (int i = 0; i < 2; ++i) {
    const auto actor = Actor<Counter>().Cpus(1.5).Remote();
    results.push_back(actor.Task<&Counter::WaitAtBarrier>().Remote(barrier));
  }
  results.push_back(Task<Echo>().Remote(0));
  const auto slow = Actor<CycleMember>().Remote();
  results.push_back(slow.Task<&CycleMember::WaitInBackground>().Remote(slow, barrier));
  results.push_back(Task<CallGetZero>().Cpus(0.5).Remote(slow));

  EXPECT_THROW(Get(results, kNoWarningCheckDuration), GetTimeoutError);
  EXPECT_EQ(ReadStderr(), "");
  barrier.Open();
  EXPECT_THAT(Await(results), Each(0));
}

}  // namespace
}  // namespace tenure::scenarios
