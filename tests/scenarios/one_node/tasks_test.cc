// Tasks on one node: dependencies, scheduling, Wait, and error messages.

#include <csignal>
#include <iostream>
#include <map>
#include <stdexcept>

#include "tests/scenarios/one_node/duplicate_symbol.h"
#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {

static int DuplicateSymbol() { return 1; }  // NOLINT(*-anonymous-namespace): tests `static`

namespace {

using Tasks = OneNode;
using Scheduling = Scenario;

int Add(int a, int b) { return a + b; }

TEST_F(Tasks, RunInAnotherProcessOnThisNode) {
  EXPECT_EQ(Await(Task<Add>().Remote(Put(40), 2)), 42);
  EXPECT_NE(RunTask<GetPid>(), getpid());
  constexpr auto kGetNode = [] { return CurrentNode().Hex(); };
  EXPECT_EQ(RunTask<kGetNode>(), CurrentNode().Hex());
  EXPECT_TRUE(RunTask<IsWorker>());
  EXPECT_FALSE(IsWorker());
}

TEST_F(Tasks, StaticFunctionsOfOneNameStayDistinct) {
  EXPECT_EQ(Await(Task<DuplicateSymbol>().Remote()), 1);
  EXPECT_EQ(RunOtherDuplicateSymbol(), 2);
}

TEST_F(Tasks, AChainRunsWithOnlyItsLastRefAlive) {
  ObjectRef<int> sum = Put(0);
  for (int i = 0; i < 2000; ++i) sum = Task<Add>().Remote(sum, 1);
  EXPECT_EQ(Await(sum), 2000);
}

TEST_F(Tasks, AVectorOfRefsIsThatManyDependenciesInOrder) {
  std::vector<DataRef> refs;
  for (int seed : MakeSequence(40)) {
    const std::size_t size = seed % 4 == 0 ? kLarge : kSmall;
    refs.push_back(seed % 3 == 0 ? PutData(seed, size) : Task<MakeData>().Remote(seed, size));
  }
  EXPECT_EQ(RunTask<GetSeeds>(refs), MakeSequence(40));
  EXPECT_THAT(RunTask<GetSeeds>(std::vector<DataRef>{}), IsEmpty());
}

TEST_F(Tasks, ValuesOfEverySizeNearTheInlineLimitRoundTrip) {
  for (std::size_t size = 100 * kKiB - 24; size <= 100 * kKiB + 24; size += 3) {
    EXPECT_EQ(RunTask<GetSeed>(Task<MakeData>().Remote(1, size)), 1) << size;
    EXPECT_EQ(RunTask<GetTextSeed>(Task<MakeText>().Remote(2, size)), 2) << size;
    EXPECT_EQ(RunTask<GetTextSeed>(MakeText(3, size)), 3) << size;
  }
}

std::vector<Data> MakeChunks(int count) {
  std::vector<Data> chunks;
  for (int seed : MakeSequence(count)) chunks.push_back(MakeData(seed, seed % 2 ? kLarge : kSmall));
  return chunks;
}

TEST_F(Tasks, EachOfSeveralResultsHasItsOwnLifetime) {
  std::vector<DataRef> chunks = Task<MakeChunks>().Returns(4).Remote(4);
  EXPECT_EQ(ReadSeeds(chunks), MakeSequence(4));
  chunks.resize(2);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, 2);
  OverwriteFreedMemory();
  EXPECT_EQ(ReadSeeds(chunks), MakeSequence(2));
}

TEST_F(Tasks, TheWrongNumberOfResultsFailsThemAll) {
  for (int returned : {2, 4}) {
    for (const DataRef& chunk : Task<MakeChunks>().Returns(3).Remote(returned)) {
      EXPECT_THAT(GetErrorMessage<TaskError>(chunk), HasSubstr("Returns(3)"));
    }
  }
}

TEST_F(Tasks, WaitSplitsTheReadyFromThePendingInOrder) {
  BlockedCall blocked_call;
  const std::vector refs{Task<Echo>().Remote(blocked_call.ref()), Put(1), blocked_call.ref(),
                         Put(2)};
  const auto two = Wait(refs, 2, kTestTimeout);
  EXPECT_THAT(two.ready, ElementsAre(refs[1], refs[3]));
  EXPECT_THAT(two.pending, ElementsAre(refs[0], refs[2]));
  EXPECT_THAT(Wait(refs, 1, kTestTimeout).ready, SizeIs(1));
  EXPECT_THAT(Wait(refs, 3, 10ms).ready, SizeIs(2));
  EXPECT_THROW(static_cast<void>(Wait(refs, 5, kTestTimeout)), UsageError);
  blocked_call.Unblock();
  EXPECT_EQ(Wait(refs, 4, kTestTimeout).ready, refs);
}

TEST_F(Tasks, ARefStaysValidAfterATimeout) {
  const auto running = FileBarrier::Create();
  const auto result = Task<EchoAfter>().Remote(running, 5);
  EXPECT_THAT(GetThrownMessage<GetTimeoutError>([&] { return Get(result, 10ms); }),
              HasSubstr(result.Id().Hex()));
  running.Open();
  EXPECT_EQ(Await(result), 5);
}

std::string FormatLine(int line) { return "tasks_test.cc:" + std::to_string(line); }

int ThrowInvalidArgument(const FileBarrier& runs) {
  runs.Record(0);
  throw std::invalid_argument("the input is odd");
}

TEST_F(Tasks, ATaskThatThrowsRunsOnceAndFailsItsDependents) {
  const auto runs = FileBarrier::Create();
  const auto [failed, line] = std::pair(Task<ThrowInvalidArgument>().Remote(runs), __LINE__);
  const auto dependent = Task<EchoAfter>().Remote(runs, failed);
  EXPECT_THAT(GetErrorMessage<TaskError>(failed),
              AllOf(HasSubstr("the input is odd"), HasSubstr("ThrowInvalidArgument"),
                    HasSubstr(FormatLine(line))));
  EXPECT_THAT(GetErrorMessage<TaskError>(dependent), HasSubstr("the input is odd"));
  EXPECT_TRUE(IsReady(failed));
  EXPECT_THAT(runs.ReadRecords(), SizeIs(1));
}

TEST_F(Tasks, ATaskThatThrowsANonExceptionIsATaskErrorToo) {
  constexpr auto kThrowInt = []() -> int { throw 7; };
  EXPECT_THROW(RunTask<kThrowInt>(), TaskError);
}

void Segfault() {
  std::cerr << "about to crash\n";
  static_cast<void>(std::signal(SIGSEGV, SIG_DFL));  // a sanitizer would turn it into an exit
  static_cast<void>(std::raise(SIGSEGV));
}

TEST_F(Tasks, ACrashGivesTheNameSiteSignalAndLastOutput) {
  const auto [crashed, line] = std::pair(Task<Segfault>().MaxRetries(0).Remote(), __LINE__);
  EXPECT_THAT(GetErrorMessage<WorkerCrashedError>(crashed),
              AllOf(HasSubstr("Segfault"), HasSubstr(FormatLine(line)), HasSubstr("SIGSEGV"),
                    HasSubstr("about to crash")));
  EXPECT_EQ(RunTask<Echo>(1), 1);
}

TEST_F(Tasks, AnExitGivesItsStatus) {
  constexpr auto kExit = [] { _exit(73); };
  EXPECT_THAT(GetErrorMessage<WorkerCrashedError>(Task<kExit>().MaxRetries(0).Remote()),
              HasSubstr("status 73"));
}

TEST_F(Tasks, ACrashFailsNoTaskPipelinedWithIt) {
  std::vector<ObjectRef<int>> before;
  std::vector<ObjectRef<int>> after;
  for (int i : MakeSequence(200)) before.push_back(Task<Echo>().Remote(i));
  const auto crashed = Task<Segfault>().Remote();
  for (int i : MakeSequence(200)) after.push_back(Task<Echo>().MaxRetries(0).Remote(i));
  EXPECT_THROW(Await(crashed), WorkerCrashedError);
  EXPECT_EQ(Await(before), MakeSequence(200));
  EXPECT_EQ(Await(after), MakeSequence(200));
}

TEST_F(Tasks, NullRefsAndBadOptionsAreUsageErrors) {
  const ObjectRef<int> null;
  EXPECT_THROW(Await(null), UsageError);
  EXPECT_THROW(WaitForReady(null), UsageError);
  EXPECT_THROW(RunTask<Echo>(null), UsageError);
  EXPECT_THROW(CallMethod<&Counter::Next>(ActorHandle<Counter>()), UsageError);
  EXPECT_THROW(Await(Task<Echo>().Cpus(-1).Remote(1)), UsageError);
  EXPECT_THROW(Await(Task<Echo>().Resource("GPU", -1).Remote(1)), UsageError);
}

int Fibonacci(int n) {
  if (n < 2) return n;
  const auto first = Task<Fibonacci>().Remote(n - 1);
  const auto second = Task<Fibonacci>().Remote(n - 2);
  return Get(first, 3 * kTestTimeout) + Get(second, 3 * kTestTimeout);
}

TEST_F(Scheduling, RecursionOnOneCpuNeedsFewProcesses) {
  Start({.num_cpus = 1});
  const auto result = Task<Fibonacci>().Remote(15);
  std::size_t max_process_count = 0;
  while (Wait(std::vector{result}, 1, 20ms).ready.empty()) {
    max_process_count = std::max(max_process_count, ListDescendants().size());
  }
  EXPECT_EQ(Await(result), 610);
  EXPECT_LE(max_process_count, 36);
}

TEST_F(Scheduling, ShortTasksNeverWaitBehindALongOne) {
  Start({.num_cpus = 2});
  // The same function throughout, so that its run-time estimate cannot identify the long task.
  constexpr auto kWork = [](const std::vector<FileBarrier>& barriers, int value) {
    for (const FileBarrier& barrier : barriers) barrier.ArriveAndWait();
    return value;
  };
  const auto run_short_tasks = [&] {
    std::vector<ObjectRef<int>> results;
    for (int i : MakeSequence(1000))
      results.push_back(Task<kWork>().Remote(std::vector<FileBarrier>{}, i));
    return Await(results);
  };
  for (const char* workers : {"cold", "warm"}) {
    const auto running = FileBarrier::Create();
    const auto slow = Task<kWork>().Remote(std::vector{running}, -1);
    EXPECT_EQ(run_short_tasks(), MakeSequence(1000)) << workers;
    EXPECT_FALSE(IsReady(slow));
    running.Open();
    EXPECT_EQ(Await(slow), -1);
  }
}

TEST_F(Scheduling, FractionsOfCpusAndResourcesBoundWhatRunsAtOnce) {
  Start({.num_cpus = 2, .resources = {{"licence", 1}}});
  const auto expect_concurrency = [](const auto& task, std::size_t concurrency) {
    const auto running = FileBarrier::Create();
    std::vector<ObjectRef<int>> results;
    for (int i : MakeSequence(6)) results.push_back(task.Remote(running, i));
    running.AwaitRecord(concurrency - 1);
    std::this_thread::sleep_for(kNegativeCheckDuration);
    EXPECT_THAT(running.ReadRecords(), SizeIs(concurrency));
    running.Open();
    EXPECT_EQ(Await(results), MakeSequence(6));
  };
  expect_concurrency(Task<EchoAfter>(), 2);
  expect_concurrency(Task<EchoAfter>().Cpus(0.5), 4);
  expect_concurrency(Task<EchoAfter>().Cpus(0).Resource("licence", 0.3), 3);
}

std::string GetVisibleGpus(const FileBarrier& barrier) {
  barrier.ArriveAndWait();
  const char* devices = std::getenv("CUDA_VISIBLE_DEVICES");
  return devices != nullptr ? devices : "unset";
}

TEST_F(Scheduling, EachTaskSeesOnlyItsOwnGpu) {
  SetEnvironmentVariable("CUDA_VISIBLE_DEVICES", "0,1");
  Start({.num_gpus = 2});
  const auto running = FileBarrier::Create();
  const std::vector results{Task<GetVisibleGpus>().Resource("GPU", 1).Remote(running),
                            Task<GetVisibleGpus>().Resource("GPU", 1).Remote(running)};
  running.AwaitRecord(1);
  running.Open();
  EXPECT_THAT(Await(results), ::testing::UnorderedElementsAre("0", "1"));
}

TEST_F(Scheduling, ARequestThatNoNodeCanSatisfyNamesTheResource) {
  Start();
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(Task<Echo>().Cpus(3).Remote(1)),
              HasSubstr("CPU"));
  EXPECT_THAT(GetErrorMessage<UnschedulableError>(Task<Echo>().Resource("unicorn", 1).Remote(1)),
              HasSubstr("unicorn"));
  EXPECT_THROW(CallMethod<&Counter::Next>(Actor<Counter>().Resource("unicorn", 1).Remote()),
               UnschedulableError);
}

}  // namespace
}  // namespace tenure::scenarios
