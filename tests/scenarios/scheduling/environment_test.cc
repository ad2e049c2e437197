// Env, Memory, Gpus, max_calls and the runtime context.

#include <csignal>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "tests/scenarios/scheduling/builder_peer.h"
#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

using ::testing::Contains;
using ::testing::Pair;

std::string ReadVariable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "unset";
}

// The environment that the process was started with.
std::string ReadInitialEnvironment() { return ReadFile("/proc/self/environ"); }

std::vector<std::string> ReadVariablesInChildren() {
  const auto child = Task<ReadVariable>().Env("SECOND", "child");
  return Get(std::vector{child.Remote("FIRST"), child.Remote("SECOND"),
                         Task<ReadVariable>().Remote("SECOND")});
}

struct ContextActor {
  std::vector<std::string> ReadInChildren() { return ReadVariablesInChildren(); }
  RuntimeContext GetContext() { return GetRuntimeContext(); }
  RuntimeContext GetContextAfter(const FileBarrier& barrier) {
    barrier.ArriveAndWait();
    return GetRuntimeContext();
  }
  int GetPid() { return getpid(); }
};

RuntimeContext GetTaskContext() { return GetRuntimeContext(); }
Resources GetTaskResources() { return GetAssignedResources(); }

Async<Resources> GetResourcesAfterSuspension(const FileBarrier& started, ObjectRef<int> ref) {
  started.Record(getpid());
  co_await ref;
  co_return GetAssignedResources();
}

int CrashUntilAttempt(int attempt_number) {
  if (GetRuntimeContext().attempt_number < attempt_number) static_cast<void>(std::raise(SIGKILL));
  return GetRuntimeContext().attempt_number;
}

int GetAttemptAfter(const FileBarrier& barrier, bool blocks) {
  if (blocks) barrier.ArriveAndWait();
  return GetRuntimeContext().attempt_number;
}

using EnvironmentTest = OneNode;
using RuntimeContextTest = Scenario;

TEST_F(EnvironmentTest, VariablesAreSetAtProcessStartAndDoNotLeak) {
  const std::string text = "a=b $HOME\n\"c\"";
  EXPECT_EQ(Await(Task<ReadVariable>().Env("FIRST", text).Remote("FIRST")), text);
  EXPECT_EQ(Await(Task<ReadVariable>().Env("FIRST", "").Remote("FIRST")), "");
  EXPECT_EQ(Await(Task<ReadVariable>().Remote("FIRST")), "unset");
  EXPECT_THAT(Await(Task<ReadInitialEnvironment>().Env("OMP_NUM_THREADS", "7").Remote()),
              AllOf(HasSubstr("OMP_NUM_THREADS=7"), testing::Not(HasSubstr("OMP_NUM_THREADS=1"))));
}

TEST_F(EnvironmentTest, ChildrenInheritAndOverrideVariables) {
  const auto expected = ElementsAre("1", "child", "2");
  EXPECT_THAT(Await(Task<ReadVariablesInChildren>().Env("FIRST", "1").Env("SECOND", "2").Remote()),
              expected);
  const auto actor =
      Actor<ContextActor>().Env("FIRST", "1").Env("SECOND", "2").Detached().Name("a");
  const auto handle = actor.Remote();
  EXPECT_THAT(CallMethod<&ContextActor::ReadInChildren>(handle), expected);
  Kill(handle);
}

TEST_F(EnvironmentTest, DistinctEnvironmentsUseABoundedNumberOfProcesses) {
  for (int i = 0; i < 30; ++i) {
    const std::string value = std::to_string(i);
    EXPECT_EQ(Await(Task<ReadVariable>().Env("FIRST", value).Remote("FIRST")), value);
    // Eight idle workers, two leased ones, the raylet's processes, and workers that are exiting.
    EXPECT_THAT(ListDescendants(), SizeIs(Le(20)));
  }
}

TEST_F(EnvironmentTest, InvalidOptionsAreUsageErrors) {
  const auto get_message = [](const auto& builder) {
    return GetThrownMessage<UsageError>([&] { static_cast<void>(builder.Remote()); });
  };
  EXPECT_THAT(get_message(Task<GetPid>().Env("A=B", "c")), HasSubstr("A=B"));
  EXPECT_THAT(get_message(Task<GetPid>().Env("", "c")), HasSubstr("not empty"));
  EXPECT_THAT(get_message(Task<GetPid>().Env("A", std::string(1, '\0'))), HasSubstr("NUL"));
  EXPECT_THAT(get_message(Task<GetPid>().Env("TENURE_WORKER_FD", "1")), HasSubstr("reserved"));
  EXPECT_THAT(get_message(Task<GetPid>().Env("A", std::string(1 << 20, 'a'))), HasSubstr("most"));
  EXPECT_THAT(get_message(Task<GetPid>().Memory(-1)), HasSubstr("-1"));
  EXPECT_THAT(get_message(Task<GetPid>().OnNode({})), HasSubstr("OnNode"));
  EXPECT_THAT(get_message(Actor<ContextActor>().NodeLabel("", "a")), HasSubstr("NodeLabel"));
}

TEST_F(EnvironmentTest, AWorkerExitsAfterMaxCalls) {
  const auto task = WithParameters(Task<GetPid>(), {.max_calls = 2});
  const int first_pid = Await(task.Remote());
  std::this_thread::sleep_for(300ms);  // the count must survive the lease
  std::vector<ObjectRef<int>> refs;
  for (int i = 0; i < 7; ++i) refs.push_back(task.Remote());
  std::map<int, int> call_counts{{first_pid, 1}};
  for (const int pid : Await(refs)) ++call_counts[pid];
  EXPECT_THAT(call_counts, Each(Pair(testing::_, Le(2))));
  EXPECT_TRUE(WaitUntil([&] { return !IsAlive(first_pid); }));
}

TEST_F(EnvironmentTest, ResourceNameInTheWrongCaseGetsASuggestion) {
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(Task<GetPid>().Resource("gpu", 1).Remote()),
              HasSubstr(R"(did you mean "GPU")"));
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(CreatePlacementGroup({{{"cpu", 1}}}).Ready()),
              HasSubstr(R"(did you mean "CPU")"));
}

TEST_F(RuntimeContextTest, MemoryAndGpusAreReserved) {
  Start({.num_gpus = 2, .resources = {{"memory", 5e12}}});
  const auto holder = Actor<ContextActor>().Memory(3e12).Gpus(1).Remote();
  EXPECT_THAT(CallMethod<&ContextActor::GetContext>(holder).gpu_ids, ElementsAre("0"));
  EXPECT_THAT(Await(Task<GetTaskContext>().Gpus(0.5).Remote()).gpu_ids, ElementsAre("1"));
  EXPECT_THAT(RunTask<GetTaskContext>().gpu_ids, IsEmpty());
  EXPECT_THAT(GetAvailableResources(), AllOf(Contains(Pair("memory", 2e12)),
                                             Contains(Pair("GPU", 1)), Contains(Pair("CPU", 2))));
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(Task<GetPid>().Memory(6e12).Remote()),
              HasSubstr("TiB of memory"));

  const auto waiting = Task<GetTaskResources>().Memory(3e12).Remote();
  EXPECT_THROW(Get(waiting, kNegativeCheckDuration), GetTimeoutError);
  Kill(holder);
  EXPECT_THAT(Await(waiting), ElementsAre(Pair("CPU", 1), Pair("memory", 3e12)));
}

TEST_F(RuntimeContextTest, AsyncTaskHasItsOwnResourcesAfterASuspension) {
  Start();
  const auto started = FileBarrier::Create();
  BlockedCall dependency;
  std::vector<ObjectRef<Resources>> results;
  for (const double cpus : {0.25, 1.0, 0.0}) {
    results.push_back(
        Task<GetResourcesAfterSuspension>().Cpus(cpus).Remote(started, dependency.ref()));
  }
  started.AwaitRecord(2);
  dependency.Unblock();
  EXPECT_THAT(Await(results),
              ElementsAre(ElementsAre(Pair("CPU", 0.25)), ElementsAre(Pair("CPU", 1)), IsEmpty()));
}

TEST_F(RuntimeContextTest, IdentifiesTheCallOnEachThreadOfAnActor) {
  Start();
  const RuntimeContext driver = GetRuntimeContext();
  EXPECT_EQ(driver.task_id, ObjectId{});
  EXPECT_EQ(driver.node_id, CurrentNode());
  EXPECT_GT(GetClusterResources().at("memory"), 0);

  const auto barrier = FileBarrier::Create();
  const auto actor = Actor<ContextActor>().MaxConcurrency(3).MaxRestarts(1).Remote();
  std::vector<ObjectRef<RuntimeContext>> refs;
  for (int i = 0; i < 3; ++i) {
    refs.push_back(actor.Task<&ContextActor::GetContextAfter>().Remote(barrier));
  }
  const int pid = barrier.AwaitRecord(2);
  barrier.Open();
  for (const auto& ref : refs) {
    const RuntimeContext context = Await(ref);
    EXPECT_EQ(context.task_id, ref.Id());
    EXPECT_EQ(context.actor_id, actor.Id());
    EXPECT_EQ(context.job_id, driver.job_id);
    EXPECT_EQ(context.actor_restart_count, 0);
  }
  KillProcess(pid);
  const auto restarted = actor.Task<&ContextActor::GetContext>().MaxRetries(1).Remote();
  EXPECT_EQ(Await(restarted).actor_restart_count, 1);
}

TEST_F(RuntimeContextTest, TheAttemptNumberCountsRetriesButNotRevocations) {
  Start();
  EXPECT_EQ(RunTask<CrashUntilAttempt>(2), 2);

  const auto barrier = FileBarrier::Create();
  const auto task = Task<GetAttemptAfter>();
  for (int i = 0; i < 20; ++i) Await(task.Remote(barrier, false));
  const auto blocker = task.Remote(barrier, true);
  std::vector<ObjectRef<int>> refs;
  for (int i = 0; i < 20; ++i) refs.push_back(task.Remote(barrier, false));
  EXPECT_THAT(Await(refs), Each(0));
  barrier.Open();
  EXPECT_EQ(Await(blocker), 0);
}

}  // namespace
}  // namespace tenure::scenarios
