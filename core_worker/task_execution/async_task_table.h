#pragma once

#include <absl/container/btree_map.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "common/rpc/endpoint.h"
#include "core_worker/ownership/object_entry.h"

namespace tenure {

struct ReceivedTask;

// The coroutine that runs a task.
class TaskCoroutine {
 public:
  // AsyncTaskState::is_interrupt_pending has become true.
  virtual void OnInterrupt() = 0;
  // The objects that it is suspended for, all of which it needs. Empty for any other wait.
  [[nodiscard]] virtual RefSpan GetAwaitedRefs() const = 0;
  // Changes with each suspension.
  [[nodiscard]] virtual std::uint32_t GetWaitCount() const = 0;

 protected:
  ~TaskCoroutine() = default;
};

struct AsyncTaskState {
  TaskCoroutine* coroutine = nullptr;  // null until it first waits
  bool is_in_table = false;
  bool is_suspended = false;          // of a task in the table: it is on no thread
  bool is_interrupt_pending = false;  // its current or next wait must throw
  bool is_aborted = false;            // every wait must throw
};

// The started tasks that have left the thread that started them: suspended coroutines and deferred
// calls. The caller of an async normal task is told of each suspension and resumption, so that it
// can reuse the lease, and knows which task was running if this process dies.
class AsyncTaskTable {
 public:
  using TaskMap = absl::btree_map<std::pair<ProcessId, std::uint64_t>, ReceivedTask*>;

  // `exit_process` is called if an aborted task neither ends nor suspends within a timeout.
  AsyncTaskTable(Endpoint& endpoint, std::function<void()> exit_process);

  // Adds `task` unless it is in the table already.
  void SuspendTask(ReceivedTask& task);
  void ResumeTask(ReceivedTask& task);
  // For any started task that has finished.
  void RemoveTask(ReceivedTask& task);

  // These two accept any started task, and do nothing to one that is not a coroutine.

  // Makes one wait of `task` throw.
  static void InterruptTask(ReceivedTask& task);
  // Stops an async normal task without ending the process, which has other callers' tasks.
  void AbortTask(ReceivedTask& task);

  // Returns null if there is none.
  [[nodiscard]] ReceivedTask* FindTask(ProcessId caller, std::uint64_t task_id) const;
  // By caller and task ID.
  [[nodiscard]] const TaskMap& tasks() const { return tasks_; }

 private:
  void AddRunningAbortedTask();
  void RemoveRunningAbortedTask();

  Endpoint& endpoint_;
  TaskMap tasks_;
  std::size_t running_aborted_count_ = 0;
  Timer exit_timer_;  // armed while `running_aborted_count_` is nonzero
};

}  // namespace tenure
