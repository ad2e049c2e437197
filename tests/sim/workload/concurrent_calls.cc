#include "tests/sim/workload/concurrent_calls.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "tests/sim/simulated_cluster.h"

namespace tenure::sim {

void DrawActorConcurrency(Random& random, std::uint32_t concurrent_odds, ObjectModel& model) {
  if (!random.OneIn(concurrent_odds)) return;
  model.is_async = !random.OneIn(3);
  model.concurrency = random.OneOf({1U, 2U, 3U, 1000U});
  model.has_concurrency_groups = model.concurrency > 1 && random.OneIn(3);
}

bool ConcurrentCalls::IsConcurrent(const RunningTask& task) const {
  return task.is_async() || (task.request().kind() == wire::ACTOR_TASK &&
                             worker_.core_worker().task_lifecycle().max_thread_count() > 1);
}

void ConcurrentCalls::OnTaskStarted(const RunningTask& task) {
  if (!task.is_async()) return;
  is_thread_free_ = false;
  if (task.request().kind() == wire::NORMAL_TASK) fetching_tasks_.insert(&task);
}

bool ConcurrentCalls::IsBlockedOnLostArgument() const {
  for (const RunningTask* task : fetching_tasks_) {
    if (task->arguments().refetch_count() != 0) return true;
  }
  return false;
}

void ConcurrentCalls::OnTaskFinished(bool is_async) {
  if (is_async) is_thread_free_ = true;
}

void ConcurrentCalls::OnConstructorInvoked(Label label) {
  const ObjectModel& model = worker_.cluster().invariant_checker[label];
  limits_ = {model.concurrency, 0};
  if (!model.has_concurrency_groups) return;
  limits_ = {model.concurrency - 1, 1};
  worker_.core_worker().SetConcurrencyGroups(limits_);
}

Co<> ConcurrentCalls::RunBody(RunningTask& task, Label label, Co<> body) {
  InvariantChecker& checker = worker_.cluster().invariant_checker;
  const bool is_method = task.request().kind() == wire::ACTOR_TASK;
  const std::uint32_t group = limits_[1] != 0 ? task.request().concurrency_group() : 0;
  ++in_progress_counts_[group];
  if (is_method && in_progress_counts_[group] > limits_[group]) {
    checker.ReportViolation(worker_.id(), absl::StrCat("concurrency group ", group, " has over ",
                                                       limits_[group], " calls in progress"));
  }
  if (in_progress_counts_[group] > 1) {
    checker.RecordCoverage(is_method ? CoveragePoint::kActorCallsOverlapped
                                     : CoveragePoint::kAsyncTasksOverlapped);
  }
  if (in_progress_counts_[0] != 0 && in_progress_counts_[1] != 0) {
    checker.RecordCoverage(CoveragePoint::kConcurrencyGroupsOverlapped);
  }
  if (task.is_async()) {
    worker_.SetFiberSuspender([this, &task, label](std::function<bool()> done, Time deadline) {
      return SuspendUntil(task, label, std::move(done), deadline);
    });
  }
  co_await body;
  worker_.SetFiberSuspender(nullptr);
  --in_progress_counts_[group];
}

Co<> ConcurrentCalls::SuspendUntil(RunningTask& task, Label label, std::function<bool()> done,
                                   Time deadline) {
  InvariantChecker& checker = worker_.cluster().invariant_checker;
  checker[label].was_suspended = task.request().kind() == wire::NORMAL_TASK;
  worker_.core_worker().SuspendTask(task);
  is_thread_free_ = true;
  co_await worker_.WaitUntil(std::move(done), deadline, CpuReleasePolicy::kRetain);
  const auto has_thread = [this] { return is_thread_free_ || IsBlockedOnLostArgument(); };
  co_await worker_.WaitUntil(has_thread, kNever, CpuReleasePolicy::kRetain);
  is_thread_free_ = false;
  worker_.core_worker().ResumeTask(task);
  // The wait was not interrupted, like one for another library's awaitable.
  if (task.async_state().is_aborted) checker.RecordCoverage(CoveragePoint::kAsyncTaskAborted);
}

}  // namespace tenure::sim
