// What a worker starts with, and starting processes on a node that is short of resources.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

std::string ReadVariable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "unset";
}

std::string ReadVariableWithCpus(const std::string& name, double cpus) {
  return Await(Task<ReadVariable>().Cpus(cpus).Remote(name));
}

rlim_t GetSoftDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

// Sets the soft RLIMIT_NOFILE of a process while it exists.
class ScopedDescriptorLimit {
 public:
  ScopedDescriptorLimit(pid_t pid, rlim_t soft_limit) : pid_(pid) {
    EXPECT_EQ(prlimit(pid, RLIMIT_NOFILE, nullptr, &previous_), 0);
    const rlimit limit{soft_limit, previous_.rlim_max};
    EXPECT_EQ(prlimit(pid, RLIMIT_NOFILE, &limit, nullptr), 0);
  }
  ScopedDescriptorLimit(const ScopedDescriptorLimit&) = delete;
  ScopedDescriptorLimit& operator=(const ScopedDescriptorLimit&) = delete;
  ~ScopedDescriptorLimit() { prlimit(pid_, RLIMIT_NOFILE, &previous_, nullptr); }

 private:
  pid_t pid_;
  rlimit previous_{};
};

class WorkerStartTest : public UnstartedCluster {
 protected:
  void SetUp() override {
    for (const char* name :
         {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "CUDA_VISIBLE_DEVICES"}) {
      SetEnvironmentVariable(name, "");  // so that the value is restored after the test
      unsetenv(name);
    }
  }

  // Returns the result of a second driver that runs one task on the node "head".
  CommandResult RunSecondDriver(const std::string& mode, const Command& environment = {}) {
    return RunCommand(
        ConcatCommands(ConcatCommands({"env", "TENURE_ADDRESS=" + address()}, environment),
                       {TENURE_JOB_PROGRAM, mode}));
  }
};

TEST_F(WorkerStartTest, ThreadCountFollowsTheCpusOfTheTask) {
  Start();
  for (const char* name : {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"}) {
    EXPECT_EQ(ReadVariableWithCpus(name, 2), "2");
    for (const double cpus : {1.0, 0.0, 1.5}) EXPECT_EQ(ReadVariableWithCpus(name, cpus), "1");
  }
}

TEST_F(WorkerStartTest, UsersThreadCountIsNotOverridden) {
  SetEnvironmentVariable("OMP_NUM_THREADS", "7");
  Start();
  EXPECT_EQ(ReadVariableWithCpus("OMP_NUM_THREADS", 1), "7");
  EXPECT_EQ(ReadVariableWithCpus("OPENBLAS_NUM_THREADS", 1), "unset");
}

TEST_F(WorkerStartTest, DriversThreadCountReachesAStartedNode) {
  StartHead();
  EXPECT_EQ(RunSecondDriver("thread_count", {"OMP_NUM_THREADS=5"}).out, "5");
}

TEST_F(WorkerStartTest, NodeWithZeroGpusHidesAllDevices) {
  SetEnvironmentVariable("CUDA_VISIBLE_DEVICES", "0");
  StartHead({.name = "head", .flags = {"--num-gpus", "0"}});
  EXPECT_EQ(ReadVariableWithCpus("CUDA_VISIBLE_DEVICES", 1), "");
}

TEST_F(WorkerStartTest, WorkerHasTheDriversDescriptorLimit) {
  const ScopedDescriptorLimit limit(getpid(), 345);
  Start();
  EXPECT_EQ(RunTask<GetSoftDescriptorLimit>(), 345);
}

TEST_F(WorkerStartTest, FailedSpawnIsRetried) {
  StartHead();
  std::optional<ScopedDescriptorLimit> limit;
  limit.emplace(head().raylet, CountOpenDescriptors(head().raylet));
  const auto result = Task<Echo>().MaxRetries(0).Remote(7);
  EXPECT_THAT_WITHIN_TIMEOUT(ReadLogs(GetRunDirectory()), HasSubstr("cannot start a worker"));
  limit.reset();
  EXPECT_EQ(Await(result), 7);
}

TEST_F(WorkerStartTest, RayletOutOfDescriptorsTellsAJoiningDriverSo) {
  StartHead();
  // With each additional descriptor, a later step of the registration fails.
  for (const std::size_t free_count : {0, 1, 2, 4}) {
    const ScopedDescriptorLimit limit(head().raylet,
                                      CountOpenDescriptors(head().raylet) + free_count);
    EXPECT_THAT(RunSecondDriver("join").err,
                AllOf(HasSubstr("Too many open files"), HasSubstr("ulimit")))
        << free_count;
  }
  EXPECT_EQ(RunSecondDriver("join").status, 0);
}

// The raylet is paused so that one epoll batch has a worker's exit, a new connection, and then the
// closed descriptors of more workers.
TEST_F(WorkerStartTest, DriverThatJoinsWhileWorkersExitStaysConnected) {
  StartHead();
  for (int round = 0; round < 3; ++round) {
    std::vector<ActorHandle<Counter>> actors(6);
    std::vector<pid_t> pids;
    for (auto& actor : actors) actor = Actor<Counter>().Remote();
    for (const auto& actor : actors) pids.push_back(CallMethod<&Counter::GetPid>(actor));
    PauseProcess(head().raylet);
    KillProcess(pids[0]);
    const ChildProcess driver({"env", "TENURE_ADDRESS=" + address(), TENURE_JOB_PROGRAM, "join"});
    std::this_thread::sleep_for(kNegativeCheckDuration);
    for (std::size_t index = 1; index < pids.size(); ++index) KillProcess(pids[index]);
    ResumeProcess(head().raylet);
    const CommandResult result = driver.Wait();
    EXPECT_EQ(result.status, 0) << result.err;
  }
}

TEST_F(WorkerStartTest, RestartThatWaitsForANodeIsReportedOnce) {
  SetEnvironmentVariable("TENURE_CONFIG_UNSCHEDULABLE_TIMEOUT", "200ms");
  StartHead();
  const Node node = AddNode("remote");
  const ChildProcess driver(
      {"env", "TENURE_ADDRESS=" + address(), TENURE_JOB_PROGRAM, "hold_restartable_actor"});
  EXPECT_THAT_WITHIN_TIMEOUT(driver.ReadStdout(), HasSubstr("\n"));
  StopNode(node);
  EXPECT_THAT_WITHIN_TIMEOUT(driver.ReadStderr(),
                             AllOf(HasSubstr("job_program.cc:"), HasSubstr("cannot restart"),
                                   HasSubstr("No node has 1 remote")));
  std::this_thread::sleep_for(500ms);
  const std::string text = driver.ReadStderr();
  EXPECT_EQ(text.find("cannot restart"), text.rfind("cannot restart"));
  KillProcess(driver.pid());
}

TEST_F(WorkerStartTest, InitWaitsForItsRayletOnlyUntilTheServiceStartTimeout) {
  const std::filesystem::path raylet = GetScratchDirectory() / "hanging_raylet";
  std::ofstream(raylet) << "#!/bin/sh\nexec sleep 600\n";
  std::filesystem::permissions(raylet, std::filesystem::perms::owner_all);
  SetEnvironmentVariable("TENURE_CONFIG_SERVICE_START_TIMEOUT", "1s");
  EXPECT_THAT(GetThrownMessage<Error>([&] { Start({.raylet_path = raylet}); }),
              HasSubstr("was not ready after 1 s"));
}

// Makes a system call fail in this thread and its future children.
bool FailSystemCall(std::uint32_t number, std::uint32_t error) {
  std::array<sock_filter, 4> filter = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST_F(WorkerStartTest, OldKernelIsRejectedWithTheRequiredVersion) {
  // As on Linux 5.2, and on Linux 5.3.
  for (const auto& failure : {std::pair(SYS_pidfd_open, ENOSYS), std::pair(SYS_waitid, EINVAL)}) {
    std::thread([&] {
      if (!FailSystemCall(failure.first, failure.second)) GTEST_SKIP() << "seccomp is unavailable";
      EXPECT_THAT(GetThrownMessage<ConnectionError>([&] { Start(); }), HasSubstr("Linux 5.4"));
    }).join();
  }
}

}  // namespace
}  // namespace tenure::scenarios
