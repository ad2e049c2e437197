#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "common/util/clock.h"
#include "core_worker/task_submission/task_spec.h"
#include "core_worker/task_submission/task_stream.h"

namespace tenure {

namespace wire {
class DeathInfo;
class RequestLease;
}  // namespace wire

class PendingTask;

// Finds a worker for a task. There is one for each scheduling class, one for the tasks of each
// actor, and one for the constructor of each owned actor.
class TaskSubmitter {
 public:
  // The dependencies of `task` are ready, so it may be sent.
  virtual void OnTaskReady(PendingTask& task) = 0;
  // A new attempt of `task` is about to wait for its dependencies.
  virtual void OnTaskResubmitted(PendingTask& /*task*/) {}
  // A task that was not at a worker has failed or been cancelled, and has been deleted.
  virtual void OnTaskAborted(TaskId /*id*/) {}
  // The worker has replied to `task` or revoked it. `run_time` is zero if it never started.
  virtual void OnTaskLeftWorker(PendingTask& task, Duration run_time) = 0;
  // The worker replied with `error`. Returns true if the submitter has retried the task.
  virtual bool RetryAfterError(PendingTask& /*task*/, const wire::ErrorInfo& /*error*/) {
    return false;
  }
  // A sent task never started, because its actor is draining. Returns whether the submitter will
  // send it to the actor's next process once it is retried.
  virtual bool RequeueDeferredTask(PendingTask& /*task*/) { return false; }
  // The worker died before replying. The submitter must retry or finish `task`. `is_oldest` is true
  // if every task that was sent earlier to that worker had finished or left its lease.
  virtual void OnWorkerDied(PendingTask& task, bool is_oldest, const wire::DeathInfo& death) = 0;

  // Whether the ready `task` is queued behind milliseconds of work on every leased worker.
  [[nodiscard]] virtual bool IsBehindBacklog(const PendingTask& /*task*/) const { return false; }
  // An unsent task that must be sent before the unsent `task`, or null.
  [[nodiscard]] virtual const PendingTask* FindTaskAhead(const PendingTask& /*task*/) const {
    return nullptr;
  }
  // The job and resources that its tasks need. Null if they need no lease of their own.
  [[nodiscard]] virtual const wire::RequestLease* GetLeaseRequest() const { return nullptr; }
  // The number of tasks, finished or not, that refer to this submitter.
  [[nodiscard]] std::uint64_t task_count() const { return task_count_; }
  [[nodiscard]] std::uint64_t unfinished_task_count() const { return unfinished_task_count_; }

 protected:
  ~TaskSubmitter() = default;

 private:
  friend class TaskManager;

  std::uint64_t task_count_ = 0;
  std::uint64_t unfinished_task_count_ = 0;
};

// A task that this process submitted, from its creation until it can never run again.
class PendingTask : public TaskSpec, public ObjectProducer {
 public:
  enum class State : std::uint8_t {
    kWaiting,          // for its dependencies
    kReady,            // waiting for a worker
    kSent,             // in flight to `worker`
    kProcessingReply,  // it has left its worker; its results may be being registered and pinned
    kRetained,         // finished; retained as lineage, or as a restartable actor's constructor
  };

  explicit PendingTask(TaskSpec&& spec) : TaskSpec(std::move(spec)) {}

  // Only TaskManager::SetState changes it.
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] std::uint32_t result_count() const {
    return kind == wire::ACTOR_CREATION_TASK ? 0 : std::max(return_count, 1U);
  }
  [[nodiscard]] bool ShouldRetryTimeout() const {
    return options && options->retry_on_timeout() && retries_left != 0 && !cancelled;
  }

  TaskId id;
  TaskSubmitter* submitter = nullptr;  // null for the constructor of a dead actor
  TaskStream* stream = nullptr;        // null unless the function is a generator
  ProcessId worker;                    // of the latest attempt
  Duration expected_run_time{};        // LeaseQueue's estimate when it sent the task
  std::uint64_t send_index = 0;        // ActorTaskSubmitter's order of sending
  std::uint32_t window_bytes = 0;      // its share of the worker's send window
  std::uint32_t retries_left = 0;
  std::uint32_t unstarted_attempt_count = 0;
  std::uint32_t live_result_count = 0;  // entries that have it as their producer
  NodeId lost_result_node;              // where a result was lost, if that caused this attempt
  bool cancelled = false;
  bool timed_out = false;  // the latest attempt exceeded its timeout
  bool exclusive = false;  // an earlier attempt ran out of store space beside other tasks
  // Of the latest attempt of an async task.
  bool has_left_lease = false;
  bool is_suspended = false;
  std::uint8_t free_retry_count = 0;  // after crashes that other tasks caused

 private:
  friend class TaskManager;

  State state_ = State::kWaiting;
  std::uint32_t pending_dependency_count_ = 0;
};

// Returns the task that is producing `entry` or is retained as its lineage, or null.
inline PendingTask* GetProducerTask(const ObjectEntry& entry) {
  return static_cast<PendingTask*>(entry.producer());
}

}  // namespace tenure
