// The startup and shutdown of a private cluster, and its interaction with the host program.

#include <sched.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

namespace fs = std::filesystem;

using PrivateCluster = Scenario;

TEST_F(PrivateCluster, ExitsSilentlyWithRefsInGlobalsAndTasksRunning) {
  for (const char* mode : {"globals", "exit"}) {
    const CommandResult driver = RunCommand(MakeDriverCommand(mode));
    EXPECT_EQ(driver.status, 0) << mode;
    EXPECT_EQ(driver.out + driver.err, "") << mode;
    ExpectNoLeakedResources();
  }
}

TEST_F(PrivateCluster, HasNoProcessAfterTheRuntimeIsDestroyed) {
  Start();
  const auto holder = Actor<RefHolder>().Remote(PutData(1, kLarge));
  EXPECT_THAT(CallMethod<&RefHolder::ReadRefs>(holder), ElementsAre(1));
  EXPECT_THAT(ListDescendantsNamed("tenure-raylet"), ::testing::Not(IsEmpty()));
  ShutdownRuntime();
  EXPECT_THAT(ListDescendants(), IsEmpty());
}

TEST_F(PrivateCluster, PendingCallbackBlocksNoOtherAndRunsAtShutdown) {
  Start();
  std::atomic<int> calls = 0;
  std::string last_error;
  OnReady(Task<EchoAfter>().Remote(FileBarrier::Create(), 0),
          [&](const ObjectRef<int>& ref) { last_error = GetErrorMessage<UsageError>(ref); });
  for (int round = 1; round <= 200; ++round) {
    const auto ref = Task<[](int value) { return value; }>().Remote(round);
    OnReady(ref, [&] { ++calls; });
    EXPECT_EQ(Await(ref), round);
  }
  EXPECT_THAT_WITHIN_TIMEOUT(calls.load(), ::testing::Eq(200));
  ShutdownRuntime();
  EXPECT_THAT(last_error, AnyOf(HasSubstr("has ended"), HasSubstr("was destroyed")));
}

TEST_F(PrivateCluster, ACallbackMayEndTheRuntimeWhileAnotherIsPending) {
  Start();
  std::atomic<int> calls = 0;
  const FileBarrier last_step = FileBarrier::Create();
  OnReady(Task<EchoAfter>().Remote(FileBarrier::Create(), 0), [&] { ++calls; });
  OnReady(Task<EchoAfter>().Remote(last_step, 0), [&] {
    ShutdownRuntime();
    ++calls;
  });
  last_step.Open();
  EXPECT_THAT_WITHIN_TIMEOUT(calls.load(), ::testing::Eq(2));
}

TEST_F(PrivateCluster, ForwardsWhatTasksPrint) {
  const CommandResult driver = RunCommand(MakeDriverCommand("print"));
  EXPECT_EQ(driver.status, 0);
  EXPECT_THAT(driver.out, HasSubstr("to standard output\n"));
  EXPECT_THAT(driver.err, HasSubstr("to standard error\n"));
}

TEST_F(PrivateCluster, LeavesNothingWhenItsDriverIsSignalledInMidSpill) {
  DiskControls& disk = InterceptDisk();
  disk.writes.delay_us = 5000;
  for (int signal : {SIGINT, SIGTERM, SIGKILL}) {
    disk.writes.bytes = 0;
    ChildProcess driver(MakeDriverCommand("spill"));
    EXPECT_THAT_WITHIN_TIMEOUT(disk.writes.bytes.load(), Gt(4 * kLarge));
    SignalProcess(driver.pid(), signal);
    EXPECT_EQ(driver.Wait().status, 128 + signal);
    ExpectNoLeakedResources();
  }
}

TEST_F(PrivateCluster, OnlyTheKilledRayletsFilesAreRemoved) {
  Start({.spill_dir = GetSpillDirectory()});
  const std::vector<DataRef> refs = PutMany(64, kLarge);
  const std::vector<pid_t> own_processes = ListDescendants();
  const std::vector<fs::path> own_files = ListFilesRecursively(GetSpillDirectory());

  ChildProcess other_driver(MakeDriverCommand("spill"));
  EXPECT_THAT_WITHIN_TIMEOUT(GetDiskUsage(GetSpillDirectory()), Gt(80 * kLarge));
  const std::vector<pid_t> raylets = ListDescendantsNamed("tenure-raylet");
  for (pid_t pid : ListDescendants(other_driver.pid())) {
    // The raylet has workers; its process reaper does not.
    if (std::ranges::count(raylets, pid) > 0 && ListDescendants(pid).size() > 1) {
      KillProcess(pid);
      break;
    }
  }
  EXPECT_THAT(other_driver.Wait().err, HasSubstr("ConnectionError"));
  EXPECT_THAT_WITHIN_TIMEOUT(ListDescendants(),
                             ::testing::UnorderedElementsAreArray(own_processes));
  EXPECT_THAT(ListFilesRecursively(GetSpillDirectory()), ::testing::IsSupersetOf(own_files));
  EXPECT_EQ(ReadSeeds(refs), MakeSequence(64));
}

TEST_F(PrivateCluster, AWaitEndsInAnErrorWhenTheRayletDies) {
  Start();
  const auto running = FileBarrier::Create();
  const auto pending = Task<EchoAfter>().Remote(running, 1);
  const Data array = Await(PutData(1, kLarge));
  const pid_t worker = running.AwaitRecord();
  for (pid_t pid : ListDescendantsNamed("tenure-raylet")) {
    if (std::ranges::count(ListDescendants(pid), worker) > 0) KillProcess(pid);
  }
  EXPECT_THROW(Await(pending), ConnectionError);
  EXPECT_THROW(PutData(2, kLarge), ConnectionError);
  EXPECT_EQ(GetSeed(array), 1);
  ShutdownRuntime();
}

TEST_F(PrivateCluster, CallsInAForkedChildAreUsageErrors) {
  Start();
  DataRef x = PutData(1, kLarge);
  Data array = Await(x);
  auto holder = Actor<RefHolder>().Remote(x);
  const pid_t child = fork();
  if (child == 0) {
    EXPECT_THAT(GetThrownMessage<UsageError>([] { return Put(1); }), HasSubstr("fork"));
    EXPECT_THROW(ReadSeed(x), UsageError);
    EXPECT_THROW(RunTask<Echo>(1), UsageError);
    EXPECT_THROW(CallMethod<&RefHolder::GetPid>(holder), UsageError);
    x.Reset();
    array = {};
    holder = {};
    ShutdownRuntime();
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  ASSERT_TRUE(WaitUntil([&] { return waitpid(child, &status, WNOHANG) == child; }));
  EXPECT_EQ(status, 0);
  ForceSpill();
  OverwriteFreedMemory();
  EXPECT_EQ(GetSeed(array), 1);
  EXPECT_EQ(RunTask<GetSeed>(x), 1);
  EXPECT_THAT(CallMethod<&RefHolder::ReadRefs>(holder), ElementsAre(1));
}

TEST_F(PrivateCluster, CallsNeedTheRuntimeThatCreatedTheirRefs) {
  EXPECT_THAT(GetThrownMessage<UsageError>([] { return Put(1); }), HasSubstr("Init"));
  EXPECT_THROW(RunWorker(), UsageError);
  Start();
  const DataRef stale = PutData(1, kLarge);
  ShutdownRuntime();
  EXPECT_THROW(ReadSeed(stale), UsageError);

  Start();
  const DataRef fresh = PutData(2, kLarge);
  EXPECT_THROW(static_cast<void>(Init(0, nullptr)), UsageError);
  EXPECT_THROW(ReadSeed(stale), UsageError);
  EXPECT_THROW(RunTask<GetSeed>(stale), UsageError);
  EXPECT_EQ(RunTask<GetSeed>(fresh), 2);
}

TEST_F(PrivateCluster, InvalidOptionsAreNamedAndStartNoProcess) {
  const std::string missing = GetScratchDirectory() / "missing";
  const std::vector<std::pair<Options, std::string>> cases{
      {{.address = "no port"}, "no port"},           {{.num_cpus = -1}, "cpus"},
      {{.raylet_path = missing}, missing},           {{.num_gpus = -1}, "gpus"},
      {{.resources = {{"licence", -1}}}, "licence"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT(GetThrownMessage<UsageError>([&] { Start(bad.first); }), HasSubstr(bad.second));
    EXPECT_THAT(ListDescendants(), IsEmpty());
  }
  EXPECT_THAT(GetThrownMessage<ConnectionError>([&] { Start({.address = "auto"}); }),
              HasSubstr("tenure start"));
}

TEST_F(PrivateCluster, AWorkerCommandThatNeverServesIsAnErrorNotAHang) {
  Start({.worker_command = {"/bin/sh", "-c", "echo wrong program >&2; exit 3"}});
  EXPECT_THAT(GetErrorMessage<WorkerCrashedError>(Task<Echo>().Remote(1)),
              HasSubstr("wrong program"));
}

TEST_F(PrivateCluster, AnotherProgramMayServeTheTasks) {
  Start({.worker_command = MakeDriverCommand("worker")});
  const auto running = FileBarrier::Create();
  const auto result = Task<ReadAfter>().Remote(running, PutData(1, kLarge));
  EXPECT_EQ(GetCommandLine(running.AwaitRecord()), MakeDriverCommand("worker"));
  running.Open();
  EXPECT_EQ(Await(result), 1);
  static constexpr auto kDriverOnlyTask = [] { return 1; };
  EXPECT_THAT(GetThrownMessage<Error>([] { RunTask<kDriverOnlyTask>(); }),
              HasSubstr("worker_command"));
}

// Creates a child of this process's cgroup with a memory limit. Returns nullopt if it cannot.
std::optional<fs::path> MakeMemoryCgroup(std::size_t limit) {
  struct Version {
    const char* line;
    const char* mount;
    const char* limit_file;
  };
  const std::string own = ReadFile("/proc/self/cgroup");
  for (const Version& version :
       {Version{":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"},
        Version{"0::", "/sys/fs/cgroup", "memory.max"}}) {
    if (own.find(version.line) == std::string::npos) continue;
    const std::size_t start = own.find(version.line) + std::strlen(version.line);
    const fs::path parent = version.mount + own.substr(start, own.find('\n', start) - start);
    fs::path directory = parent / GetScratchDirectory().filename();
    std::error_code error;
    if (!fs::exists(parent / "cgroup.procs") || !fs::create_directory(directory, error)) continue;
    if (std::ofstream(directory / version.limit_file) << limit << std::flush) return directory;
    fs::remove(directory);
  }
  return std::nullopt;
}

// Runs a program with one CPU, 512 MiB of memory and a 64 MB /dev/shm.
class Container : public Scenario {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "a sanitizer's own memory would exceed the limit";
#endif
    if (RunCommand({"unshare", "--mount", "true"}).status != 0) {
      GTEST_SKIP() << "this user cannot make a mount namespace for a small /dev/shm";
    }
    cgroup_ = MakeMemoryCgroup(512 * kMiB);
    if (!cgroup_) GTEST_SKIP() << "this user cannot make a cgroup with a memory limit";
  }

  void TearDown() override {
    Scenario::TearDown();
    if (!cgroup_) return;
    KillDescendants();
    std::error_code busy;
    EXPECT_THAT_WITHIN_TIMEOUT(fs::remove(*cgroup_, busy), true);
  }

  CommandResult RunInContainer(const Command& command) {
    const char* wrapper_script =
        R"(mount -t tmpfs -o size=64m tmpfs /dev/shm && echo $$ >"$0/cgroup.procs" && exec "$@")";
    return RunCommand(ConcatCommands({"unshare", "--mount", "sh", "-c", wrapper_script, *cgroup_,
                                      "taskset", "-c", std::to_string(sched_getcpu())},
                                     command));
  }

 private:
  std::optional<fs::path> cgroup_;
};

TEST_F(Container, DefaultsFollowTheCgroupLimits) {
  const CommandResult driver = RunInContainer(MakeDriverCommand("defaults"));
  EXPECT_EQ(driver.status, 0) << driver.err;
  EXPECT_EQ(driver.out, "1 CPU: yes\n2 CPUs: no\n140 MiB: yes\n170 MiB: no\n");
}

TEST_F(Container, AWorkerKilledForMemoryIsReportedAsSuch) {
  if (std::ranges::count(ReadFile("/proc/swaps"), '\n') > 1) {
    GTEST_SKIP() << "this machine has swap, which the worker would use";
  }
  const CommandResult driver = RunInContainer(MakeDriverCommand("exhaust"));
  EXPECT_EQ(driver.status, 0) << driver.err;
  EXPECT_THAT(driver.out, HasSubstr("ran out of memory"));
}

}  // namespace
}  // namespace tenure::scenarios
