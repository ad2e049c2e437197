#pragma once

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_set.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core_worker/ownership/object_directory.h"
#include "core_worker/task_submission/in_flight_tasks.h"
#include "core_worker/task_submission/pending_task.h"
#include "core_worker/task_submission/submission_budget.h"
#include "core_worker/util/object_pool.h"

namespace tenure {

// The tasks that this process has submitted, of all three types. It resolves their dependencies,
// sends them to the workers that their TaskSubmitter selects, and retries or finishes them.
//
// StartTask, ConfirmReady, RetryTask, SpendRetry, FinishTask and AbortTask may delete the task.
class TaskManager {
 public:
  // Called for a finished task, after its results are set. Returns whether to retain the task.
  using FinishHandler = std::function<bool(PendingTask& task, const ErrorPtr& error)>;

  TaskManager(Endpoint& endpoint, ReferenceCounter& reference_counter,
              BorrowerProtocol& borrower_protocol, ObjectDirectory& directory,
              WarningReporter& warning_reporter);

  void SetFinishHandler(FinishHandler handler) { on_finished_ = std::move(handler); }
  // `observer` is called just before each task is sent to `worker`.
  void SetSendObserver(std::function<void(ProcessId worker)> observer) {
    before_send_ = std::move(observer);
  }

  // Whether a submitting thread may call CreateTask now. If not, it should wait until this is true,
  // which happens within a bounded time; see SubmissionBudget.
  [[nodiscard]] bool HasSubmitCapacity() const { return submission_budget_.HasCapacity(); }
  // Creates the task and the entries of its results or its actor, whose sequence numbers are
  // consecutive from the task's ID. The caller must add references to them before deferred work
  // runs, and then call StartTask.
  PendingTask& CreateTask(TaskSpec&& spec, TaskSubmitter& submitter, std::uint32_t retries);
  // Waits for the dependencies, then calls the submitter's OnTaskReady. Starts a new attempt of a
  // task in state kRetained.
  void StartTask(PendingTask& task);
  PendingTask* FindTask(TaskId id);

  // Returns whether a task in state kReady can be sent now. If a dependency was lost meanwhile, the
  // task has returned to kWaiting or has failed.
  bool ConfirmReady(PendingTask& task);
  // Whether a worker whose in-flight tasks have `window_bytes` in all should be sent no more. This
  // bounds the copies of inline values in message queues. Send anyway if the worker could start the
  // task at once.
  [[nodiscard]] bool IsSendWindowFull(std::uint64_t window_bytes) const {
    const bool is_over_budget = total_window_bytes_ > inline_budget_bytes_ / 2;
    return window_bytes >= (is_over_budget ? kMinSendWindowBytes : kMaxSendWindowBytes);
  }
  void SendTask(PendingTask& task, ProcessId worker);
  // Removes a task in state kSent from its worker, and calls the submitter's OnTaskLeftWorker.
  void MarkReplied(PendingTask& task, Duration run_time);

  // Starts a new attempt without spending a retry, or fails the task if it was cancelled.
  void RetryTask(PendingTask& task);
  // RetryTask for a task whose latest attempt is known not to have run.
  void RetryUnstartedTask(PendingTask& task) {
    ++task.unstarted_attempt_count;
    RetryTask(task);
  }
  // RetryTask for a task that may have run. `retries_left` must be nonzero. `reason` is logged.
  void SpendRetry(PendingTask& task, std::string_view reason);
  // Finishes a task that is not at a worker. A non-null `error` is stored in its pending results.
  void FinishTask(PendingTask& task, const ErrorPtr& error = nullptr);
  // Stores `error` in the pending results at once. A task that is at a worker remains until the
  // worker replies or dies, because it retains the refs that were sent with it.
  void AbortTask(PendingTask& task, const ErrorPtr& error);
  // Cancels the task that produces `result`, which may be borrowed. See wire::CancelTask.
  void CancelTask(ObjectEntry& result, bool force, bool recursive = false);
  // Recursively cancels the tasks that any of those submitted. Linear in the size of table().
  void CancelChildTasks(const absl::flat_hash_set<ObjectId>& parent_task_ids);
  // Deletes a task in state kRetained.
  void DiscardTask(PendingTask& task);
  // Retries or fails the tasks that were in flight to `peer`. LeaseClient must handle the death
  // first, so that no retry is sent to the same worker.
  void HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death);

  // Prints a warning if the memory monitor caused `death`. `subject` names the process, and
  // `outcome` is a sentence about its work. Repeats are counted by `site`.
  void ReportMemoryKill(const std::string& site, const std::string& subject,
                        const wire::DeathInfo& death, std::string_view outcome);

  // "main.cc:12 (task Add)", and the task's name if it has one.
  [[nodiscard]] std::string DescribeTask(const PendingTask& task) const;
  [[nodiscard]] ErrorPtr MakeCancelledError(const PendingTask& task) const;
  // Visits the results of `task` that have not been erased.
  template <class Visitor>
  void ForEachResult(const PendingTask& task, const Visitor& visit) {
    for (std::uint32_t i = 0; i < task.result_count(); ++i) {
      if (ObjectEntry* entry = reference_counter_.FindOwned(task.id.value + i)) visit(*entry);
    }
  }
  // The same, and the recoverable items of its stream.
  template <class Visitor>
  void ForEachOutput(const PendingTask& task, const Visitor& visit) {
    ForEachResult(task, visit);
    if (task.stream == nullptr) return;
    for (const auto& [sequence, item] : task.stream->recoverable_items()) {
      if (ObjectEntry* entry = reference_counter_.FindOwned(sequence)) visit(*entry);
    }
  }
  // In the order of InFlightTasks::List.
  [[nodiscard]] std::vector<TaskId> GetTasksInFlight(ProcessId worker) const;
  [[nodiscard]] const SequenceMap<std::unique_ptr<PendingTask>>& table() const { return tasks_; }
  [[nodiscard]] std::size_t unfinished_count() const { return unfinished_count_; }
  // Whether inline values and queued arguments exceed `inline_budget`. If so, small values go to
  // the object store too.
  [[nodiscard]] bool IsOverInlineBudget() const {
    return reference_counter_.inline_bytes() + payload_bytes_ > inline_budget_bytes_;
  }

 private:
  static constexpr std::uint32_t kMinSendWindowBytes = std::uint32_t{64} << 10;
  static constexpr std::uint32_t kMaxSendWindowBytes = std::uint32_t{2} << 20;

  struct Worker {
    InFlightTasks in_flight;
    std::vector<std::uint8_t> site_was_sent;  // by CallSiteId; a vector<bool> is slower to index
    // Dependency values with nested refs, retained because their entries may be reset meanwhile.
    std::multimap<TaskId, ValuePtr> retained_values;
    bool may_return_inline = false;  // it was sent a task without `store_results`
  };

  static void SetState(PendingTask& task, PendingTask::State state);
  void CountUnfinishedTask(const PendingTask& task);
  void OnDependencyReady(TaskId id, ObjectEntry& dependency);
  void PropagateError(ObjectEntry& dependency, PendingTask& task);
  void MarkReady(PendingTask& task);
  void PackArguments(const PendingTask& task, Worker& link);
  void RequestStoredResults();
  void FailResults(PendingTask& task, const ErrorPtr& error);
  void OnTasksRevoked(ProcessId worker, const wire::TasksRevoked& revoked);

  // In task_manager_cancel.cc.
  [[nodiscard]] ErrorPtr MakeTimeoutError(const PendingTask& task) const;
  void CancelOwnedTask(PendingTask& task, bool force, bool recursive);
  void OnTaskTimedOut(ProcessId worker, const wire::TaskTimedOut& message);
  void RetryOrFailTimedOutTask(PendingTask& task);

  // In task_manager_async.cc.
  PendingTask* FindSentAsyncTask(ProcessId worker, TaskId id);
  bool OnTaskSuspended(ProcessId worker, const wire::TaskSuspended& message);
  bool OnTaskResumed(ProcessId worker, const wire::TaskResumed& message);
  // Whether the worker that had the tasks `in_flight` died of something that running code did.
  bool WasCausedByRunningTask(const std::vector<TaskId>& in_flight, const wire::DeathInfo& death);
  static bool CanRetryForFree(const PendingTask& task);

  Endpoint& endpoint_;
  ReferenceCounter& reference_counter_;
  BorrowerProtocol& borrower_protocol_;
  ObjectDirectory& directory_;
  WarningReporter& warning_reporter_;
  const std::uint64_t inline_budget_bytes_;
  SubmissionBudget submission_budget_;
  FinishHandler on_finished_;
  std::function<void(ProcessId)> before_send_;
  ObjectPool<PendingTask> task_pool_;
  SequenceMap<std::unique_ptr<PendingTask>> tasks_;
  // The parent's ID and the ID of every task, or empty. The first recursive cancellation fills it,
  // so that other programs do not maintain it.
  absl::btree_set<std::pair<ObjectId, TaskId>> child_index_;
  std::map<ProcessId, Worker> workers_;
  wire::PushTaskRequest message_;  // reused, to avoid reallocating its buffers
  std::size_t unfinished_count_ = 0;
  std::uint64_t payload_bytes_ = 0;       // of unfinished tasks
  std::uint64_t total_window_bytes_ = 0;  // of tasks in flight
  bool any_may_return_inline_ = false;
  std::vector<HandlerRegistration> handlers_;
};

// Returns "<subject> was killed by SIGSEGV. <advice>", followed by the process's last output.
std::string DescribeDeath(const std::string& subject, const wire::DeathInfo& death,
                          const std::string& advice);
// For an error that `death` caused. It is intentional if the death was.
ErrorPtr MakeDeathError(wire::ErrorKind kind, std::string message, const wire::DeathInfo& death);

}  // namespace tenure
