#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <tenure/detail/error_backend.h>

#include <functional>
#include <memory>
#include <stop_token>
#include <vector>

#include "core_worker/task_execution/task_receiver.h"

namespace tenure {

using detail::StopReason;

// Asks this worker's started tasks to stop, when they are cancelled, time out or lose their owner,
// and terminates the process if one that must stop does not. A task is identified by the ID of its
// first result. It has no state for a task that has no timeout, token or stop request.
class TaskStopper final : private TaskReceiver::StopHandler {
 public:
  // Called once for each task that is asked to stop. It must arrange for `source.request_stop()`,
  // which runs user code. `source` has no state if the task has not obtained its token.
  using StopCallback = std::function<void(ObjectId task_id, StopReason, std::stop_source source)>;
  // Cancels the tasks that any of those tasks has submitted.
  using CancelChildren = std::function<void(const absl::flat_hash_set<ObjectId>& parent_task_ids)>;

  // `exit_process` does not return in production. `on_stop` may be null.
  TaskStopper(Endpoint& endpoint, const CallSiteTable& sites, TaskReceiver& task_receiver,
              CancelChildren cancel_children, std::function<void()> exit_process,
              StopCallback on_stop);
  ~TaskStopper();

  // Call it when the arguments of `task` are loaded. Starts its timeout, or fails it if it has been
  // cancelled meanwhile.
  void StartTask(ReceivedTask& task) {
    if (task.message.has_call_options() || !records_.empty()) StartTimeout(task);
  }
  // Call it just before the reply, which it replaces if the task was stopped. Returns false if no
  // reply may be sent, because the result may be incomplete and the caller will see a death.
  [[nodiscard]] bool FinishTask(ReceivedTask& task) {
    return records_.empty() || ApplyStopReason(task);
  }
  // The time between these two does not count towards the task's timeout.
  void PauseTimeout(ObjectId task_id);
  void ResumeTimeout(ObjectId task_id);

  // Returns a token that is never set if the task is not running.
  std::stop_token GetStopToken(ObjectId task_id);
  [[nodiscard]] StopReason GetStopReason(ObjectId task_id) const;
  // Whether the task may have reacted to a stop request, so that its further output may be partial.
  [[nodiscard]] bool MayHaveObservedStop(ObjectId task_id) const;

  // Asks every running task to stop, because the process must exit. Returns how long to wait for
  // them: zero unless one has obtained its token.
  Duration StopAllTasks();
  void HandlePeerDeath(ProcessId peer);

  [[nodiscard]] std::size_t record_count() const { return records_.size(); }

 private:
  struct Record;

  void OnCancelRequested(ReceivedTask& task, const wire::CancelTask& request) override;
  void OnAbandoned() override;

  Record& GetRecord(ReceivedTask& task);
  [[nodiscard]] std::vector<ReceivedTask*> GetStartedTasks() const;
  [[nodiscard]] Record* FindRecord(ObjectId task_id) const;
  void StartTimeout(ReceivedTask& task);
  void OnTimer(Record& record);
  void RequestStop(Record& record, StopReason reason);
  bool ApplyStopReason(ReceivedTask& task);
  void SetCancelledError(ReceivedTask& task) const;

  Endpoint& endpoint_;
  const CallSiteTable& sites_;
  TaskReceiver& task_receiver_;
  const std::function<void()> exit_process_;
  const StopCallback on_stop_;
  absl::flat_hash_map<ObjectId, std::unique_ptr<Record>> records_;
  // Batched, because finding the children of any number of tasks takes one scan.
  absl::flat_hash_set<ObjectId> cancelled_parent_ids_;
  DeferredTask cancel_children_;
  Timer exit_timer_;
};

}  // namespace tenure
