#pragma once

#include <cstdint>
#include <utility>

#include "core_worker/operations/running_task.h"
#include "proto/worker.pb.h"

namespace tenure {

// Starts and completes the tasks that this worker receives. It maintains the LeaseContext, and
// reports to the raylet and the store whether the process is running, blocked or idle.
class TaskLifecycle {
 public:
  // Marks the current task as blocked while it exists, which releases the task's CPUs. It does
  // nothing in a driver or an idle worker, and stops counting when its normal task completes.
  class [[nodiscard]] ScopedBlock {
   public:
    explicit ScopedBlock(TaskLifecycle& lifecycle);
    ScopedBlock(ScopedBlock&& other) noexcept
        : lifecycle_(std::exchange(other.lifecycle_, nullptr)), epoch_(other.epoch_) {}
    ScopedBlock& operator=(ScopedBlock&&) = delete;
    ~ScopedBlock();

   private:
    TaskLifecycle* lifecycle_;  // null after a move
    const std::uint64_t epoch_;
  };

  // The operation that releases a task's arguments and sends its reply.
  class CompleteOperation {
   public:
    CompleteOperation(TaskLifecycle& lifecycle, RunningTask& task);

    OptionalWait Advance();
    [[nodiscard]] bool CanAdvance() const;

   private:
    TaskLifecycle& lifecycle_;
    RunningTask& task_;
  };

  explicit TaskLifecycle(const OperationDependencies& core);

  // Reports the process as idle, and tells the raylet that it accepts tasks.
  void AnnounceReady(const wire::WorkerReady& ready);
  [[nodiscard]] bool CanStartTask() const;
  // CanStartTask must be true.
  void StartTask(RunningTask& task);
  // Frees the thread of a started task that is not complete, and releases its arguments. An async
  // task also leaves its lease. Call it again whenever a resumed task leaves its thread.
  void SuspendTask(RunningTask& task);
  // Call it before a suspended coroutine runs again.
  void ResumeTask(RunningTask& task) { core_.task_receiver.async_tasks().ResumeTask(*task.task_); }
  // Whether the raylet has requested an exit, and no task is in progress or may start.
  [[nodiscard]] bool ShouldStopExecuting() const {
    return core_.task_receiver.exit_requested() && running_task_count() == 0 &&
           (!core_.task_receiver.HasReadyTask() || core_.task_receiver.shutdown_requested());
  }
  // Stops accepting tasks, and starts the raylet's timeout for the actor's destructor. Idempotent.
  void StopExecuting();
  // Ends the lease: waits no longer release CPUs, and threads that are blocked now stop counting.
  void EndLease();
  // Writes the process's activity to the store's shared page.
  void PublishActivity() const;

  // Includes the suspended tasks.
  [[nodiscard]] std::size_t running_task_count() const {
    return core_.task_receiver.started_count();
  }
  // The threads that are in the task that they started.
  [[nodiscard]] std::size_t busy_thread_count() const {
    return core_.task_receiver.running().size();
  }
  // For a worker that is running a normal task: whether it has finished none before.
  [[nodiscard]] bool IsInFirstTask() const { return epoch_ <= kFirstTaskEpoch; }
  // How many tasks may run at once: 1, or the actor's MaxConcurrency.
  [[nodiscard]] std::uint32_t max_concurrency() const { return max_concurrency_; }
  // How many threads may start tasks at once.
  [[nodiscard]] std::uint32_t max_thread_count() const {
    return is_async_actor_ ? 1 : max_concurrency_;
  }
  // Of the task that started most recently.
  [[nodiscard]] const TaskContext& latest_task_context() const { return latest_task_context_; }
  // Activity is checked once per `worker_idle_delay`, until a check finds that no task has run
  // since the previous one. The worker is then idle until its next task.
  [[nodiscard]] std::uint64_t activity_check_count() const { return activity_check_count_; }
  [[nodiscard]] bool is_idle() const { return reported_activity_ == wire::WorkerActivity::IDLE; }

 private:
  // AnnounceReady and the first StartTask each begin an epoch.
  static constexpr std::uint64_t kFirstTaskEpoch = 2;

  void SendReply(RunningTask& task);
  void LeaveLease();
  void ReportActivity(wire::WorkerActivity::State activity);
  void CheckActivity();
  void ReportBlocked(bool blocked);

  const OperationDependencies& core_;
  TaskContext latest_task_context_;
  std::uint32_t max_concurrency_ = 1;
  bool is_async_actor_ = false;
  // A ScopedBlock counts only in the epoch that it began in. A normal task has an epoch of its own,
  // and all the tasks of an actor share one, as they share its CPUs.
  std::uint64_t epoch_ = 0;
  std::size_t blocked_thread_count_ = 0;
  bool blocking_reported_ = false;  // to the raylet
  bool stopped_executing_ = false;
  wire::WorkerActivity::State reported_activity_ = wire::WorkerActivity::IDLE;
  bool active_since_check_ = false;
  std::uint64_t activity_check_count_ = 0;
  Timer activity_timer_;
};

}  // namespace tenure
