// A worker's orderly exit: destructors, exit handlers, their timeouts, and what it leaves behind.

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

std::string GetScratchPath(const std::string& name) { return GetScratchDirectory() / name; }

// Each of these files stays empty unless the process exits normally.
int WriteBufferedFiles(const std::string& prefix) {
  static std::ofstream stream(prefix + ".stream");
  static std::FILE* const file = std::fopen((prefix + ".stdio").c_str(), "w");
  static const std::string handler_path = prefix + ".atexit";
  stream << "stream";
  std::fputs("stdio", file);
  std::atexit([] { std::ofstream(handler_path) << "atexit"; });
  return getpid();
}

std::string ReadBufferedFiles(const std::string& prefix) {
  return ReadFile(prefix + ".stream") + " " + ReadFile(prefix + ".stdio") + " " +
         ReadFile(prefix + ".atexit");
}

constexpr const char* kAllFlushed = "stream stdio atexit";

// Its member stream is flushed only by its destructor.
class BufferedLog {
 public:
  explicit BufferedLog(const std::string& path) : stream_(path) {}
  int Append(const std::string& text) {
    stream_ << text;
    return getpid();
  }
  int WriteStaticFiles(const std::string& prefix) { return WriteBufferedFiles(prefix); }
  void WriteThreadLocalFile(const std::string& prefix, const FileBarrier& barrier) {
    thread_local std::ofstream stream(prefix + std::to_string(gettid()));
    stream << "flushed";
    barrier.Record(gettid());
    barrier.AwaitRecord(1);
  }
  void RetainPeer(const ActorHandle<BufferedLog>& peer) { peer_ = peer; }

 private:
  std::ofstream stream_;
  ActorHandle<BufferedLog> peer_;
};

class LogClient {
 public:
  explicit LogClient(ActorHandle<BufferedLog> log) : log_(std::move(log)) {}
  ~LogClient() { CallMethod<&BufferedLog::Append>(log_, std::string("from destructor")); }
  int GetPid() { return getpid(); }

 private:
  ActorHandle<BufferedLog> log_;
};

class WorkerExitTest : public Cluster, public ::testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) return StartHead();
    Start();
  }
};

INSTANTIATE_TEST_SUITE_P(, WorkerExitTest, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "Started" : "Private"; });

TEST_P(WorkerExitTest, JobEndFlushesFilesAndRunsExitHandlers) {
  RunTask<WriteBufferedFiles>(GetScratchPath("task"));
  ShutdownRuntime();
  EXPECT_EQ(ReadBufferedFiles(GetScratchPath("task")), kAllFlushed);
}

TEST_P(WorkerExitTest, DroppedActorFlushesFilesAndRunsExitHandlers) {
  const pid_t pid = CallMethod<&BufferedLog::WriteStaticFiles>(
      Actor<BufferedLog>().Remote(GetScratchPath("log")), GetScratchPath("actor"));
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
  EXPECT_EQ(ReadBufferedFiles(GetScratchPath("actor")), kAllFlushed);
}

TEST_P(WorkerExitTest, ActorsWhoseHandlesOutliveTheRuntimeAreDestroyedInDependencyOrder) {
  const auto log = Actor<BufferedLog>().Remote(GetScratchPath("log"));
  const auto client = Actor<LogClient>().Remote(log);
  CallMethod<&LogClient::GetPid>(client);
  ShutdownRuntime();
  EXPECT_EQ(ReadFile(GetScratchPath("log")), "from destructor");
}

TEST_P(WorkerExitTest, ActorInAReferenceCycleIsDestroyedWhenItsJobEnds) {
  const auto log = Actor<BufferedLog>().Remote(GetScratchPath("log"));
  CallMethod<&BufferedLog::RetainPeer>(log, log);
  CallMethod<&BufferedLog::Append>(log, std::string("text"));
  ShutdownRuntime();
  EXPECT_EQ(ReadFile(GetScratchPath("log")), "text");
}

TEST_P(WorkerExitTest, WorkerInATaskFlushesStdioAndDoesNotDelayTheJobEnd) {
  constexpr auto kWriteAndBlock = [](const std::string& prefix, const FileBarrier& barrier) {
    WriteBufferedFiles(prefix);
    barrier.ArriveAndWait();
  };
  const auto barrier = FileBarrier::Create();
  const auto task = Task<kWriteAndBlock>().Remote(GetScratchPath("task"), barrier);
  const pid_t pid = barrier.AwaitRecord();
  ShutdownRuntime();
  EXPECT_FALSE(IsAlive(pid));
  EXPECT_EQ(ReadBufferedFiles(GetScratchPath("task")), " stdio ");
}

using ShutdownGracePeriod = Scenario;

TEST_F(ShutdownGracePeriod, LetsARunningTaskFinishAndItsWorkerFlush) {
  constexpr auto kWriteAndSleep = [](const std::string& prefix, const FileBarrier& barrier) {
    WriteBufferedFiles(prefix);
    barrier.Record(getpid());
    std::this_thread::sleep_for(500ms);
  };
  SetEnvironmentVariable("TENURE_CONFIG_SHUTDOWN_GRACE_PERIOD", "2.5s");
  Start();
  const auto barrier = FileBarrier::Create();
  const auto task = Task<kWriteAndSleep>().Remote(GetScratchPath("task"), barrier);
  barrier.AwaitRecord();
  ShutdownRuntime();
  EXPECT_EQ(ReadBufferedFiles(GetScratchPath("task")), kAllFlushed);
}

TEST_F(OneNode, ConcurrentActorDestroysItsThreadLocals) {
  const auto barrier = FileBarrier::Create();
  {
    const auto log = Actor<BufferedLog>().MaxConcurrency(2).Remote(GetScratchPath("log"));
    const auto write = [&] {
      return log.Task<&BufferedLog::WriteThreadLocalFile>().Remote(GetScratchPath("tid"), barrier);
    };
    const auto first = write();
    Await(write());
    Await(first);
  }
  ShutdownRuntime();
  for (const int tid : barrier.ReadRecords()) {
    EXPECT_EQ(ReadFile(GetScratchPath("tid") + std::to_string(tid)), "flushed");
  }
}

TEST_F(Cluster, StoppingANodeDestroysItsDetachedActors) {
  const Node node = AddNode("remote");
  const auto log =
      ActorOnNode<BufferedLog>("remote").Name("log").Detached().Remote(GetScratchPath("log"));
  CallMethod<&BufferedLog::Append>(log, std::string("text"));
  StopNode(node);
  EXPECT_THAT_WITHIN_TIMEOUT(ReadFile(GetScratchPath("log")), "text");
}

using NodeStopTest = UnstartedCluster;

void RegisterSlowExitHandler() {
  std::atexit([] {
    FileBarrier::CreateNamed("exit_handler").Record(getpid());
    std::this_thread::sleep_for(14s);  // longer than the default stop timeout of a raylet
    std::ofstream(GetScratchPath("finished")) << "text";
  });
}

TEST_F(NodeStopTest, UsesTheNodesExitTimeoutAndRejectsNewDrivers) {
  SetEnvironmentVariable("TENURE_CONFIG_WORKER_EXIT_TIMEOUT", "25s");
  StartHead();
  RunTask<RegisterSlowExitHandler>();
  const ChildProcess stop(
      {"env", "-u", "TENURE_CONFIG_WORKER_EXIT_TIMEOUT", GetProgramPath("tenure"), "stop"});
  FileBarrier::CreateNamed("exit_handler").AwaitRecord();

  const CommandResult driver =
      RunCommand({"env", "TENURE_ADDRESS=" + address(), TENURE_JOB_PROGRAM, "join"});
  EXPECT_THAT(driver.err, AllOf(HasSubstr("ConnectionError"), HasSubstr("is stopping")));
  EXPECT_EQ(stop.Wait().status, 0);
  EXPECT_EQ(ReadFile(GetScratchPath("finished")), "text");
  ShutdownRuntime();
}

class ExitTimeoutTest : public Scenario {
 protected:
  // Returns the standard error of job_program.
  static std::string RunJobProgram(const std::string& mode) {
    const CommandResult result = RunCommand({TENURE_JOB_PROGRAM, mode});
    EXPECT_EQ(result.status, 0) << result.err;
    return result.err;
  }
};

TEST_F(ExitTimeoutTest, HangingDestructorIsKilledAndReleasesItsResources) {
  SetEnvironmentVariable("TENURE_CONFIG_ACTOR_DESTRUCTOR_TIMEOUT", "200ms");
  EXPECT_THAT(RunJobProgram("hang_in_destructor"),
              AllOf(HasSubstr("destructor did not finish within 0.2 s"),
                    HasSubstr("job_program.cc:"), HasSubstr("ACTOR_DESTRUCTOR_TIMEOUT")));
}

TEST_F(ExitTimeoutTest, HangingExitHandlerIsKilled) {
  SetEnvironmentVariable("TENURE_CONFIG_WORKER_EXIT_TIMEOUT", "200ms");
  EXPECT_THAT(RunJobProgram("hang_in_exit_handler"),
              HasSubstr("exit handlers did not finish within 0.2 s"));
}

TEST_F(ExitTimeoutTest, CrashInADestructorIsReported) {
  EXPECT_THAT(RunJobProgram("crash_in_destructor"), HasSubstr("SIGABRT in a destructor"));
}

class DaemonStarter {
 public:
  // Returns the PID of an orphan that has its own session and an empty environment.
  int StartDaemon(const std::string& pid_path) {
    const std::string command =
        "(env -i setsid sleep 600 >/dev/null 2>&1 & echo $! >'" + pid_path + "')";
    if (std::system(command.c_str()) != 0) return 0;
    const pid_t pid = std::stoi(ReadFile(pid_path));
    WaitUntil([&] { return GetCommandLine(pid) == Command{"sleep", "600"}; });
    return pid;
  }
};

TEST_F(OneNode, DaemonsEndWithTheActorThatStartedThem) {
  const auto start_daemon = [](const ActorHandle<DaemonStarter>& actor) {
    return CallMethod<&DaemonStarter::StartDaemon>(actor, GetScratchPath("pid"));
  };
  const auto killed = Actor<DaemonStarter>().Remote();
  const auto surviving = Actor<DaemonStarter>().Remote();
  const pid_t killed_actor_daemon = start_daemon(killed);
  const pid_t surviving_actor_daemon = start_daemon(surviving);
  const pid_t dropped_actor_daemon = start_daemon(Actor<DaemonStarter>().Remote());
  ASSERT_TRUE(IsAlive(killed_actor_daemon));
  Kill(killed);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(killed_actor_daemon), false);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(dropped_actor_daemon), false);
  EXPECT_TRUE(IsAlive(surviving_actor_daemon));
}

}  // namespace
}  // namespace tenure::scenarios
