#include "tests/sim/workload/execution.h"

#include <memory>
#include <utility>

#include "tests/sim/simulated_cluster.h"
#include "tests/sim/workload/concurrent_calls.h"

namespace tenure::sim {
namespace {

constexpr Duration kMaxStartupTime = std::chrono::milliseconds(3);
constexpr Duration kMaxExitTime = std::chrono::milliseconds(3);

void CheckArgumentFetch(Process& worker, const RunningTask& task) {
  InvariantChecker& checker = worker.cluster().invariant_checker;
  const ArgumentFetcher& arguments = task.arguments();
  if (arguments.status() == ArgumentFetcher::Status::kArgumentFreed) {
    checker.OnTaskRejected(worker.id(), task.received().caller);
  } else if (arguments.status() == ArgumentFetcher::Status::kReadFailed) {
    checker.OnError(worker.id(), arguments.error());
  } else if (!task.has_failed() && arguments.refetch_count() != 0) {
    checker.RecordCoverage(CoveragePoint::kArgumentRefetched);
  }
}

Co<> InvokeTask(Process& worker, ConcurrentCalls& calls, RunningTask& task) {
  InvariantChecker& checker = worker.cluster().invariant_checker;
  const Label label = ParseLabel(task.request().payload());
  checker.OnTaskStarted(worker.id(), task.received(), label);
  worker.cluster().scheduling_constraints.CheckTaskStart(worker.id(), label);
  worker.cluster().service_actions.OnTaskStarted(worker, task.received(), label);
  const ValueReader& values = task.arguments().values();
  ValueContents arguments = DeserializeValue(worker, values[0], label);
  for (std::size_t i = 1; i < values.size(); ++i) {
    arguments.Append(DeserializeValue(worker, values[i], checker[label].dependencies.at(i - 1)));
  }
  if (task.request().kind() == wire::ACTOR_CREATION_TASK) calls.OnConstructorInvoked(label);
  Co<> body = worker.cluster().workload.RunTask(worker, task, label, arguments);
  co_await calls.RunBody(task, label, std::move(body));
}

Co<> ExecuteTask(Process& worker, ConcurrentCalls& calls, RunningTask& task) {
  co_await worker.RunToCompletion(task);
  calls.OnArgumentsFetched(task);
  CheckArgumentFetch(worker, task);
  if (!task.has_failed()) co_await InvokeTask(worker, calls, task);
  TaskLifecycle::CompleteOperation completion = worker.core_worker().CompleteTask(task);
  co_await worker.RunToCompletion(completion);
  calls.OnTaskFinished(task.is_async());
  worker.RunDeferred();
}

Co<> ExecuteConcurrentTask(Process& worker, ConcurrentCalls& calls,
                           std::unique_ptr<RunningTask> task) {
  co_await ExecuteTask(worker, calls, *task);
}

Co<> ExecuteTasks(Process& worker, ConcurrentCalls& calls) {
  CoreWorker& core_worker = worker.core_worker();
  std::unique_ptr<RunningTask> task;
  const auto has_work = [&] {
    return calls.is_thread_free() &&
           (core_worker.CanStartTask() || core_worker.ShouldStopExecuting());
  };
  while (worker.host().alive()) {
    co_await worker.WaitUntil(has_work, kNever, CpuReleasePolicy::kRetain);
    if (!core_worker.CanStartTask()) break;
    if (task == nullptr) task = std::make_unique<RunningTask>(core_worker.CreateRunningTask());
    core_worker.StartTask(*task);
    calls.OnTaskStarted(*task);
    if (calls.IsConcurrent(*task)) {
      worker.Start(ExecuteConcurrentTask(worker, calls, std::exchange(task, nullptr)));
    } else {
      co_await ExecuteTask(worker, calls, *task);
    }
  }
}

}  // namespace

Co<> RunWorkerMain(Process& worker) {
  SimulatedCluster& cluster = worker.cluster();
  CoreWorker& core_worker = worker.core_worker();
  if (!worker.job()) core_worker.StartKeeperService();
  co_await worker.Compute(cluster.random.Skewed(kMaxStartupTime));
  core_worker.AnnounceReady({});
  ConcurrentCalls calls(worker);
  co_await ExecuteTasks(worker, calls);
  if (!worker.host().alive()) co_return;
  core_worker.StopExecuting();
  worker.state() = {};
  worker.RunDeferred();

  ShutdownOperation shutdown = core_worker.ShutDown();
  co_await worker.RunToCompletion(shutdown);
  if (core_worker.view().task_receiver.shutdown_requested()) {
    cluster.invariant_checker.RecordCoverage(CoveragePoint::kWorkerShutDown);
    co_await worker.Compute(cluster.random.Skewed(kMaxExitTime));
    cluster.KillProcess(worker.id(), FakeNetwork::Loss::kNone, "was shut down");
    co_return;
  }
  if (shutdown.has_lingered()) {
    cluster.invariant_checker.RecordCoverage(CoveragePoint::kOwnerLingered);
  }
  worker.RunDeferred();
  cluster.invariant_checker.OnOrderlyExit(worker.id());
  cluster.network.Kill(worker.id(), FakeNetwork::Loss::kNone, "exited");
}

}  // namespace tenure::sim
