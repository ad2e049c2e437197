// Tasks that are coroutines.

#include <unistd.h>

#include <cstdlib>
#include <set>
#include <utility>
#include <vector>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

class AsyncTask : public Scenario {
 protected:
  void StartWithCpus(int cpu_count) {
    Options options;
    options.num_cpus = cpu_count;
    Start(options);
  }
};

// Records the process ID of each attempt.
Async<int> AwaitRef(const FileBarrier& attempts, const ObjectRef<int>& ref) {
  attempts.Record(getpid());
  co_return co_await ref;
}

Async<int> GetAsyncWorkerPid() { co_return getpid(); }

struct FibonacciResult {
  int value;
  std::set<int> pids;
};

Async<FibonacciResult> ComputeFibonacci(int index) {
  if (index < 2) co_return FibonacciResult{index, {getpid()}};
  const auto first_ref = Task<ComputeFibonacci>().Remote(index - 1);
  const auto second_ref = Task<ComputeFibonacci>().Remote(index - 2);
  FibonacciResult result = co_await first_ref;
  FibonacciResult second = co_await second_ref;
  result.value += second.value;
  result.pids.merge(second.pids);
  co_return result;
}

TEST_F(AsyncTask, RecursesInFewProcesses) {
  StartWithCpus(2);
  const FibonacciResult result = RunTask<ComputeFibonacci>(14);
  EXPECT_EQ(result.value, 377);
  EXPECT_THAT(result.pids, SizeIs(Le(4)));
}

TEST_F(AsyncTask, LeavesItsWorkerAndItsCpuWhileItIsSuspended) {
  StartWithCpus(1);
  const auto attempts = FileBarrier::Create();
  BlockedCall blocked_call;
  std::vector<ObjectRef<int>> calls;
  for (int i = 0; i < 100; ++i)
    calls.push_back(Task<AwaitRef>().Remote(attempts, blocked_call.ref()));
  const int pid = attempts.AwaitRecord(99);
  EXPECT_THAT(attempts.ReadRecords(), Each(pid));
  EXPECT_NE(RunTask<GetPid>(), pid);
  blocked_call.Unblock();
  EXPECT_THAT(Await(calls), Each(0));
}

Async<int> MixAwaitAndGet(int depth) {
  if (depth == 0) {
    co_await SleepFor(1ms);
    co_return 1;
  }
  const auto first = Task<MixAwaitAndGet>().Remote(depth - 1);
  const auto second = Task<MixAwaitAndGet>().Remote(depth - 1);
  const int first_value = co_await first;
  co_return first_value + Get(second) + Get(Task<MixAwaitAndGet>().Remote(0));
}

TEST_F(AsyncTask, MayBlockInGetForATaskOfItsOwnWorker) {
  StartWithCpus(1);
  EXPECT_EQ(RunTask<MixAwaitAndGet>(3), 15);
}

TEST_F(AsyncTask, KeepsOtherResourcesThanCpusWhileItIsSuspended) {
  Options options;
  options.resources = {{"licence", 1}};
  Start(options);
  const auto attempts = FileBarrier::Create();
  BlockedCall blocked_call;
  const auto task = Task<AwaitRef>().Resource("licence", 1);
  const std::vector calls{task.Remote(attempts, blocked_call.ref()),
                          task.Remote(attempts, blocked_call.ref())};
  attempts.AwaitRecord();
  EXPECT_EQ(Await(Task<Echo>().Cpus(2).Remote(1)), 1);
  EXPECT_THAT(attempts.ReadRecords(), SizeIs(1));
  blocked_call.Unblock();
  EXPECT_THAT(Await(calls), Each(0));
}

Async<int> CrashAfterWait(const FileBarrier& attempts) {
  attempts.Record(getpid());
  co_await SleepFor(1ms);
  std::abort();
}

TEST_F(AsyncTask, SpendsNoRetryWhenAnotherTaskCrashesItsWorker) {
  StartWithCpus(1);
  const auto attempts = FileBarrier::Create();
  const auto crashes = FileBarrier::Create();
  BlockedCall blocked_call;
  const auto survivor = Task<AwaitRef>().MaxRetries(1).Remote(attempts, blocked_call.ref());
  attempts.AwaitRecord();
  EXPECT_THROW(Await(Task<CrashAfterWait>().MaxRetries(2).Remote(crashes)), WorkerCrashedError);
  EXPECT_THAT(crashes.ReadRecords(), SizeIs(3));
  blocked_call.Unblock();
  EXPECT_EQ(Await(survivor), 0);
  EXPECT_THAT(attempts.ReadRecords(), SizeIs(Ge(3)));
}

TEST_F(AsyncTask, SpendsARetryWhenItsWorkerIsKilledFromOutside) {
  StartWithCpus(1);
  const auto attempts = FileBarrier::Create();
  BlockedCall blocked_call;
  const auto call = Task<AwaitRef>().MaxRetries(1).Remote(attempts, blocked_call.ref());
  KillProcess(attempts.AwaitRecord(0));
  KillProcess(attempts.AwaitRecord(1));
  EXPECT_THROW(Await(call), WorkerCrashedError);
  blocked_call.Unblock();
}

TEST_F(AsyncTask, IsCancelledByForceWithoutEndingItsWorker) {
  StartWithCpus(1);
  const auto attempts = FileBarrier::Create();
  BlockedCall blocked_call;
  const auto task = Task<AwaitRef>().MaxRetries(0);
  const auto cancelled = task.Remote(attempts, blocked_call.ref());
  const auto survivor = task.Remote(attempts, blocked_call.ref());
  const int pid = attempts.AwaitRecord(1);
  Cancel(cancelled, Force{});
  EXPECT_THROW(Await(cancelled), TaskCancelledError);
  EXPECT_EQ(RunTask<GetAsyncWorkerPid>(), pid);
  blocked_call.Unblock();
  EXPECT_EQ(Await(survivor), 0);
}

Async<int> BlockAfterWait(const FileBarrier& barrier) {
  co_await SleepFor(1ms);
  co_return EchoAfter(barrier, 0);
}

TEST_F(AsyncTask, EndsItsWorkerIfItIgnoresAForcedCancellation) {
  StartWithCpus(1);
  const auto barrier = FileBarrier::Create();
  const auto call = Task<BlockAfterWait>().Remote(barrier);
  const int pid = barrier.AwaitRecord();
  Cancel(call, Force{});
  EXPECT_THROW(Await(call), TaskCancelledError);
  EXPECT_TRUE(WaitUntil([&] { return !IsAlive(pid); }));
}

Async<int> RecordUnwinding(const FileBarrier& events) {
  events.Record(getpid());
  try {
    co_await SleepFor(1h);
  } catch (const TaskCancelledError&) {
    events.Record(0);
  }
  co_return 0;
}

class AsyncTaskCaller {
 public:
  int Submit(const FileBarrier& events) {
    call_ = Task<RecordUnwinding>().Remote(events);
    return getpid();
  }

 private:
  ObjectRef<int> call_;
};

TEST_F(AsyncTask, IsUnwoundWhenItsCallerDiesAndSparesItsWorker) {
  SetEnvironmentVariable("TENURE_CONFIG_LEASE_IDLE_TIMEOUT", "10s");
  StartWithCpus(1);
  const auto attempts = FileBarrier::Create();
  const auto events = FileBarrier::Create();
  BlockedCall blocked_call;
  const auto survivor = Task<AwaitRef>().MaxRetries(0).Remote(attempts, blocked_call.ref());
  const int pid = attempts.AwaitRecord();
  const auto caller = Actor<AsyncTaskCaller>().Remote();
  const int caller_pid = CallMethod<&AsyncTaskCaller::Submit>(caller, events);
  EXPECT_EQ(events.AwaitRecord(0), pid);
  KillProcess(caller_pid);
  EXPECT_EQ(events.AwaitRecord(1), 0);
  blocked_call.Unblock();
  EXPECT_EQ(Await(survivor), 0);
}

Async<DataRef> PutAfterWait(const Data& data) {
  co_await SleepFor(1ms);
  co_return PutData(GetSeed(data) + 1, kLarge);
}

TEST_F(AsyncTask, ReadsAStoredArgumentAndReturnsARefAfterASuspension) {
  StartWithCpus(2);
  EXPECT_EQ(ReadSeed(RunTask<PutAfterWait>(PutData(4, kLarge))), 5);
}

}  // namespace
}  // namespace tenure::scenarios
