#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "common/types/task_ids.h"
#include "core_worker/ownership/borrower_protocol.h"
#include "core_worker/task_execution/async_task_table.h"
#include "core_worker/task_execution/concurrency_groups.h"
#include "proto/task.pb.h"

namespace tenure {

// A task that has arrived at this worker, and its reply.
struct ReceivedTask {
  // Whether this process is registered as a borrower of all of `refs`.
  enum class BorrowState : std::uint8_t { kRegistering, kRegistered, kFreed };

  ProcessId caller;
  wire::PushTaskRequest message;
  CallSiteId site;
  ScopedRefs refs;  // those of the arguments, then of each dependency in turn
  BorrowState borrow_state = BorrowState::kRegistered;
  bool deferred = false;  // it arrived while the actor was paused for a drain

  Time start_time;  // set when it starts to run
  AsyncTaskState async;

  // The executor sets the reply's error, the reply's payload, or `results`.
  wire::PushTaskReply reply;
  std::vector<ObjectValue> results;
};

// Queues the tasks that this worker has received and not yet replied to. Each caller's tasks become
// ready in the order in which they were sent, once this process is a registered borrower of their
// refs.
class TaskReceiver {
 public:
  // Stops started tasks.
  class StopHandler {
   public:
    virtual void OnCancelRequested(ReceivedTask& task, const wire::CancelTask& request) = 0;
    // The holder of this worker's lease has died, and some task is in progress.
    virtual void OnAbandoned() = 0;

   protected:
    ~StopHandler() = default;
  };

  // `exit_process` is called to stop a running task. In production it does not return.
  TaskReceiver(Endpoint& endpoint, ReferenceCounter& reference_counter,
               BorrowerProtocol& borrower_protocol, std::function<void()> exit_process);

  // Call it before any message is delivered.
  void SetStopHandler(StopHandler& handler) { stop_handler_ = &handler; }

  [[nodiscard]] bool HasReadyTask() const { return !ready_.empty(); }
  // The oldest ready task, or null.
  [[nodiscard]] const ReceivedTask* PeekReadyTask() const {
    return ready_.empty() ? nullptr : ready_.front().get();
  }
  // Removes the oldest ready task, which counts as running until it is passed to RecycleTask.
  std::unique_ptr<ReceivedTask> PopReadyTask();
  void RecycleTask(std::unique_ptr<ReceivedTask> task);
  // Moves a started task from running() to async_tasks(), where it stays until it is recycled.
  void SuspendTask(ReceivedTask& task);
  // See ConcurrencyGroups::SetLimits.
  void SetConcurrencyGroups(std::span<const std::uint32_t> limits) { groups_.SetLimits(limits); }
  // Drops the queued normal tasks of `peer`. Its actor tasks still run, since they may have been
  // submitted for their side effects.
  void HandlePeerDeath(ProcessId peer);

  // Defers the tasks that arrive from now on. Calls `on_quiescent` once all others have replies.
  void Pause(std::function<void()> on_quiescent);
  // Makes the currently deferred tasks of one caller runnable.
  void AdmitDeferredTasks(ProcessId from);
  void Resume();
  // Returns to their callers the actor tasks that have not started, and all later ones, so that the
  // actor's next process runs them.
  void BeginMigration();
  // Whether it is paused, and every task is either deferred or finished.
  [[nodiscard]] bool IsQuiescent() const;
  // The live processes that have sent tasks, and the dead ones whose tasks are not yet ready.
  [[nodiscard]] std::vector<ProcessId> GetCallers() const;

  // Whether the raylet has asked this worker to exit.
  [[nodiscard]] bool exit_requested() const { return exit_requested_; }
  // Whether it must exit without starting another task or waiting for its borrowers: its job has
  // ended, its node is stopping, or its actor's owner has died. Peers see an ordinary death.
  [[nodiscard]] bool shutdown_requested() const { return shutdown_requested_; }
  void RequestShutdown();
  // Returns all queued tasks, and all later ones, to their callers.
  void Close();
  // Started and queued tasks.
  [[nodiscard]] std::vector<const ReceivedTask*> GetTasks() const;
  // The tasks that occupy the thread that started them, oldest first.
  [[nodiscard]] const std::vector<ReceivedTask*>& running() const { return running_; }
  // The other started tasks.
  AsyncTaskTable& async_tasks() { return async_tasks_; }
  [[nodiscard]] const AsyncTaskTable& async_tasks() const { return async_tasks_; }
  [[nodiscard]] std::size_t started_count() const {
    return running_.size() + async_tasks_.tasks().size();
  }
  // These two return null if there is none.
  [[nodiscard]] ReceivedTask* FindStartedTask(ProcessId caller, std::uint64_t task_id) const;
  // The oldest of running(), or else a long-lived one of async_tasks().
  [[nodiscard]] const ReceivedTask* FindOldestStartedTask() const;
  // Ends a started normal task by force: an async one at its next co_await, and any other at once,
  // with the process.
  void KillTask(ReceivedTask& task);
  // The actor whose constructor was sent here. All zero if there is none.
  struct HostedActor {
    ObjectId id;
    CallSiteId site;
    std::uint32_t restart_count = 0;
  };
  [[nodiscard]] const HostedActor& actor() const { return actor_; }

 private:
  using Queue = ReceivedTaskQueue;
  struct Caller {
    std::vector<CallSiteId> sites;  // indexed by the caller's CallSiteId
    // The first is deferred or awaits its registrations. The others wait to keep their order.
    Queue pending;
  };

  void MakeReady(std::unique_ptr<ReceivedTask> task);
  void DeferTask(const Caller& caller, ReceivedTask& task);
  void NotifyIfQuiescent();
  bool OnPushTask(ProcessId from, wire::PushTaskRequest& message);
  bool UnpackTask(Caller& caller, ReceivedTask& task);
  void OnBorrowsRegistered(ProcessId from, std::uint64_t task_id, bool registered);
  void PromotePendingTasks(Caller& caller);
  void RemoveDeadCallers();
  void AbortAsyncTasks(ProcessId caller);
  void OnRevokeQueuedTasks(ProcessId from);
  void OnStoreQueuedResults(ProcessId from);
  void OnCancelTask(ProcessId from, const wire::CancelTask& cancel);
  void OnExitRequest(bool abandoned);
  void RevokeTasks(ProcessId from, const std::function<bool(const ReceivedTask&)>& predicate);

  Endpoint& endpoint_;
  ReferenceCounter& reference_counter_;
  BorrowerProtocol& borrower_protocol_;
  std::function<void()> exit_process_;
  StopHandler* stop_handler_ = nullptr;
  std::map<ProcessId, Caller> callers_;
  std::vector<ProcessId> dead_callers_;  // those still in `callers_`
  Queue ready_;
  ConcurrencyGroups groups_;
  std::vector<ReceivedTask*> running_;
  AsyncTaskTable async_tasks_;
  std::vector<std::unique_ptr<ReceivedTask>> free_list_;  // to reuse their buffers
  std::vector<detail::RefState*> unpacked_;
  std::function<void()> on_quiescent_;  // null unless a pause is in progress
  HostedActor actor_;
  bool is_actor_ = false;
  bool exit_requested_ = false;
  bool shutdown_requested_ = false;
  bool paused_ = false;
  bool migrating_ = false;
  bool closed_ = false;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
