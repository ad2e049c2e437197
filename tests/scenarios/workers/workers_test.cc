// Worker processes: their executable, environment and output, and their cleanup.

#include <fcntl.h>

#include <csignal>
#include <thread>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

namespace fs = std::filesystem;

// Starts a process that outlives the task.
int StartSleepProcess(bool own_session) {
  const pid_t child = fork();
  if (child == 0) {
    if (own_session) setsid();
    execlp("sleep", "sleep", "600", nullptr);
    _exit(1);
  }
  WaitUntil([child] { return GetCommandLine(child) == Command{"sleep", "600"}; });
  return child;
}

bool HasDescriptor(int number) { return fcntl(number, F_GETFD) >= 0; }

pid_t FindDescendantByName(const std::string& name) {
  pid_t found = 0;
  WaitUntil([&] {
    for (const pid_t pid : ListDescendants()) {
      if (ReadFile("/proc/" + std::to_string(pid) + "/comm") == name + "\n") found = pid;
    }
    return found != 0;
  });
  return found;
}

// Runs a copy of the program, because one of its modes deletes the executable.
CommandResult RunJobProgram(const std::string& mode) {
  const fs::path directory = GetScratchDirectory() / "some directory";
  fs::create_directories(directory);
  fs::copy_file(TENURE_JOB_PROGRAM, directory / "model");
  return RunCommand({"env", "-C", directory, "./model", mode});
}

void ExpectAllPrinted(const CommandResult& run) {
  EXPECT_EQ(run.status, 0);
  EXPECT_EQ(run.err.size(), 50'000 * 100 + 10);
  EXPECT_TRUE(run.err.ends_with("049999\nno newline"));
}

// The output exceeds the pipe's capacity, and is not read until `seconds` after the last task.
void ExpectAllPrintedWithDelayedReader(int seconds) {
  const std::string script = R"("$0" print_and_continue 2>&1 |
                                { until [ -e continued ]; do sleep 0.1; done; sleep "$1"; cat; })";
  const CommandResult run = RunCommand({"env", "-C", GetScratchDirectory(), "sh", "-c", script,
                                        TENURE_JOB_PROGRAM, std::to_string(seconds)});
  EXPECT_EQ(run.out.size(), (2000 * 100) + 10);
  EXPECT_TRUE(run.out.ends_with("01999\nno newline"));
}

using WorkerProcessTest = Scenario;

TEST_F(WorkerProcessTest, DescendantsEndWithTheCluster) {
  Start();
  RunTask<StartSleepProcess>(false);
  RunTask<StartSleepProcess>(true);
  ShutdownRuntime();
  EXPECT_THAT(ListDescendants(), IsEmpty());
}

TEST_F(WorkerProcessTest, DescendantsEndWithAKilledRaylet) {
  Start({.spill_dir = GetSpillDirectory()});
  RunTask<StartSleepProcess>(false);
  RunTask<StartSleepProcess>(true);
  KillProcess(FindDescendantByName("tenure-raylet"));
  ShutdownRuntime();
  EXPECT_THAT_WITHIN_TIMEOUT(ListDescendants(), IsEmpty());
  EXPECT_TRUE(fs::is_empty(GetRunDirectory()) && fs::is_empty(GetSpillDirectory()));
}

TEST_F(WorkerProcessTest, WithoutAJanitorWorkersStillDieAndTheNextRayletRemovesTheFiles) {
  Start({.spill_dir = GetSpillDirectory()});
  PauseProcess(RunTask<GetPid>());
  KillProcess(FindDescendantByName("tenure-janitor"));
  KillProcess(FindDescendantByName("tenure-raylet"));
  ShutdownRuntime();
  EXPECT_THAT_WITHIN_TIMEOUT(ListDescendants(), IsEmpty());
  EXPECT_FALSE(fs::is_empty(GetSpillDirectory()));
  Start();
  EXPECT_TRUE(fs::is_empty(GetSpillDirectory()));
}

TEST_F(WorkerProcessTest, HostDescriptorsSignalHandlingAndThreadsDoNotAffectWorkers) {
  const int inheritable = dup2(STDERR_FILENO, 900);
  std::signal(SIGCHLD, SIG_IGN);
  std::thread([this] { Start(); }).join();
  EXPECT_FALSE(RunTask<HasDescriptor>(inheritable));
  EXPECT_THAT(GetErrorMessage<WorkerCrashedError>(Task<[] { _exit(7); }>().MaxRetries(0).Remote()),
              HasSubstr("status 7"));
  ShutdownRuntime();
  std::signal(SIGCHLD, SIG_DFL);
  close(inheritable);
}

TEST_F(WorkerProcessTest, StartFailureIncludesTheWorkersOutput) {
  Start({.worker_command = {"sh", "-c", "echo libmodel.so is missing >&2; exit 127"}});
  EXPECT_THAT(GetErrorMessage<WorkerCrashedError>(Task<GetPid>().Remote()),
              AllOf(HasSubstr("status 127"), HasSubstr("libmodel.so is missing")));
}

TEST_F(WorkerProcessTest, HangBeforeInitTimesOut) {
  SetEnvironmentVariable("TENURE_WORKER_START_SECONDS", "1");
  Start({.worker_command = {"sleep", "600"}});
  EXPECT_THAT(GetErrorMessage<WorkerCrashedError>(Task<GetPid>().Remote()),
              HasSubstr("ran for 1 s"));
}

TEST_F(WorkerProcessTest, DeletedExecutableStillRuns) {
  EXPECT_EQ(RunJobProgram("delete_executable").out, "model some directory hello\n");
}

TEST_F(WorkerProcessTest, AllOutputIsWrittenBeforeTheDriverExits) {
  ExpectAllPrinted(RunJobProgram("print"));
}

TEST_F(WorkerProcessTest, StalledReaderBlocksNoTaskAndLosesNoOutput) {
  ExpectAllPrintedWithDelayedReader(3);
}

class RemoteWorkersTest : public Cluster {
 protected:
  void SetUp() override {
    StartHead();
    AddNode("remote");
    SetEnvironmentVariable("TENURE_ADDRESS", address());
  }
};

TEST_F(RemoteWorkersTest, ExecutableIsFetchedOnceAndDirectoryAndVariablesAreForwarded) {
  EXPECT_EQ(RunJobProgram("delete_executable").out, "model some directory hello\n");
  EXPECT_EQ(RunJobProgram("delete_executable").out, "model some directory hello\n");
  const std::string logs = ReadLogs(GetRunDirectory());
  EXPECT_THAT(logs, HasSubstr("fetching"));
  EXPECT_EQ(logs.find("fetching"), logs.rfind("fetching"));
}

TEST_F(RemoteWorkersTest, AllOutputIsWrittenBeforeTheDriverExits) {
  ExpectAllPrinted(RunJobProgram("print"));
}

TEST_F(RemoteWorkersTest, StalledReaderBlocksNoTaskAndLosesNoOutput) {
  ExpectAllPrintedWithDelayedReader(6);
}

TEST_F(RemoteWorkersTest, DriverGetsSigpipeWhenItsReaderExits) {
  const std::string script =
      R"({ env --default-signal=PIPE "$0" print_forever 2>&1; echo $? >&2; } | head -n 1)";
  EXPECT_EQ(RunCommand({"sh", "-c", script, TENURE_JOB_PROGRAM}).err,
            std::to_string(128 + SIGPIPE) + "\n");
}

TEST_F(RemoteWorkersTest, PwdNamesTheWorkingDirectory) {
  EXPECT_THAT(RunJobProgram("pwd").out, testing::EndsWith("/some directory"));
}

}  // namespace
}  // namespace tenure::scenarios
