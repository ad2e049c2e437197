#include "core_worker/actors/actor_task_submitter.h"

#include <absl/container/btree_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <deque>
#include <set>
#include <vector>

#include "common/util/logging.h"

namespace tenure {
namespace {

ErrorPtr ToActorDiedError(const ErrorPtr& error) {
  if (error->kind() != wire::ERROR_OWNER_DIED) return error;
  return MakeErrorPtr(
      wire::ERROR_ACTOR_DIED,
      "The actor died with its owner. That is the cluster's keeper if it was Detached, and "
      "otherwise the process that created it. To outlive that process, make it Detached.");
}

}  // namespace

class ActorTaskSubmitter::ActorSubmitQueue final : public TaskSubmitter {
 public:
  ActorSubmitQueue(ActorTaskSubmitter& submitter, ObjectEntry& actor)
      : submitter_(submitter), actor_(actor) {}

  void AddTask(const PendingTask& task) {
    unsent_.push_back(task.id);
    if (!rejection_) last_accepted_ = task.id;
  }

  void RejectNewTasks(const ErrorPtr& error) { rejection_ = error; }

  [[nodiscard]] CallCounts CountCalls() const {
    if (actor_.error() != nullptr) return {.actor = &actor_};
    const std::uint64_t sent_count = submitter_.endpoint_.IsDown(address_.process) ? 0 : in_flight_;
    return {
        .actor = &actor_,
        .unfinished_count = unfinished_task_count(),
        .unsent_count = unfinished_task_count() - std::min(unfinished_task_count(), sent_count)};
  }

  void OnTaskResubmitted(PendingTask& task) override {
    InsertUnsent(task.id);
    submitter_.ScheduleDispatch(actor_.id);
  }

  void OnTaskReady(PendingTask& task) override {
    if (!bypassed_.empty() && bypassed_.erase(task.id) != 0) InsertUnsent(task.id);
    DispatchTasks();
  }

  void OnTaskAborted(TaskId id) override {
    bypassed_.erase(id);
    DispatchTasks();
  }

  void OnTaskLeftWorker(PendingTask& task, Duration /*run_time*/) override {
    if (task.worker == address_.process) {
      --in_flight_;
      window_bytes_ -= task.window_bytes;
    }
    if (!unsent_.empty()) DispatchTasks();
  }

  [[nodiscard]] const PendingTask* FindTaskAhead(const PendingTask& task) const override {
    if (unsent_.empty() || unsent_.front() >= task.id || address_.concurrency > 1) return nullptr;
    return submitter_.task_manager_.FindTask(unsent_.front());
  }

  bool RequeueDeferredTask(PendingTask& task) override {
    if (task.worker != address_.process) return false;  // later tasks may have overtaken it
    if (first_deferred_index_ == 0) first_deferred_index_ = task.send_index;
    return true;
  }

  void OnWorkerDied(PendingTask& task, bool /*is_oldest*/, const wire::DeathInfo& death) override {
    // A draining actor that revoked a task starts none that was sent later. Those are safe to
    // resubmit, even if it died before revoking them.
    if (first_deferred_index_ != 0 && task.send_index > first_deferred_index_ &&
        RequeueDeferredTask(task)) {
      submitter_.task_manager_.RetryUnstartedTask(task);
      return;
    }
    if (task.retries_left != 0) {
      submitter_.task_manager_.SpendRetry(task, "its actor's process died");
      return;
    }
    // This task's error reports the death, so the actor's own error need not.
    submitter_.directory_.unread_errors().MarkErrorRead(actor_);
    submitter_.task_manager_.FinishTask(
        task,
        MakeDeathError(
            wire::ERROR_ACTOR_DIED,
            DescribeDeath(
                absl::StrCat("The actor's process did not reply to ",
                             submitter_.task_manager_.DescribeTask(task), ": it"),
                death,
                "The call may or may not have run, and is not repeated; MaxRetries allows that."),
            death));
  }

  void HandlePeerDeath(ProcessId peer) {
    if (peer == address_.process) in_flight_ = 0;
    if (peer == address_.process || peer == GetOwnerId(actor_.id)) RedispatchAllTasks();
  }

  void AbortTasksInFlight() {
    const ErrorPtr error = ToActorDiedError(*actor_.error());
    for (const TaskId id : submitter_.task_manager_.GetTasksInFlight(address_.process)) {
      submitter_.task_manager_.AbortTask(*submitter_.task_manager_.FindTask(id), error);
    }
    RedispatchAllTasks();
  }

  void DispatchTasks() {
    if (dispatching_) return;  // aborting a task re-enters through OnTaskAborted
    dispatching_ = true;
    while (!unsent_.empty() && DispatchFrontTask()) {
    }
    dispatching_ = false;
  }

 private:
  void InsertUnsent(TaskId id) {
    const auto position = std::ranges::lower_bound(unsent_, id);
    if (position == unsent_.end() || *position != id) unsent_.insert(position, id);
  }

  // For when the actor may have died: the bypassed tasks must then fail too.
  void RedispatchAllTasks() {
    if (!bypassed_.empty()) {
      unsent_.insert(unsent_.end(), bypassed_.begin(), bypassed_.end());
      std::ranges::sort(unsent_);
      bypassed_.clear();
    }
    DispatchTasks();
  }

  // Sends, fails or bypasses the oldest unsent task. Returns false if it has to wait.
  bool DispatchFrontTask() {
    TaskManager& task_manager = submitter_.task_manager_;
    PendingTask* task = task_manager.FindTask(unsent_.front());
    if (task != nullptr && task->finished) task = nullptr;  // aborted, but retained as lineage
    if (task != nullptr && actor_.error() != nullptr) {
      submitter_.directory_.unread_errors().MarkErrorPropagated(actor_);
      task_manager.AbortTask(*task, ToActorDiedError(*actor_.error()));
    } else if (task != nullptr && task->id > last_accepted_) {
      task_manager.AbortTask(*task, rejection_);
    } else if (task != nullptr && task->reconstructing && IsNeededByTaskInFlight(*task)) {
      task_manager.AbortTask(
          *task, MakeErrorPtr(wire::ERROR_OBJECT_LOST,
                              absl::StrCat("The result of ", task_manager.DescribeTask(*task),
                                           " is lost. The call cannot run again, because its actor "
                                           "is occupied by a later call that needs that result.")));
    } else if (task != nullptr) {
      if (!ResolveAddress() || IsWindowFull()) return actor_.error() != nullptr;
      if (task->state() != PendingTask::State::kReady) {
        if (address_.concurrency <= 1) return false;
        bypassed_.insert(task->id);
      } else if (task_manager.ConfirmReady(*task)) {
        ++in_flight_;
        window_bytes_ += task->window_bytes;
        task->send_index = ++last_send_index_;
        task_manager.SendTask(*task, address_.process);
      } else {
        return true;
      }
    }
    unsent_.pop_front();
    return true;
  }

  // Whether a call that the actor has received waits, through lost arguments, for `task`. If the
  // actor runs one call at a time, `task` would then wait behind it forever.
  [[nodiscard]] bool IsNeededByTaskInFlight(const PendingTask& task) const {
    if (address_.concurrency > 1) return false;
    TaskManager& task_manager = submitter_.task_manager_;
    std::vector<TaskId> stack = task_manager.GetTasksInFlight(address_.process);
    std::set<TaskId> visited;
    while (!stack.empty()) {
      const PendingTask& waiter = *task_manager.FindTask(stack.back());
      stack.pop_back();
      for (detail::RefState* ref : waiter.inputs.required_values()) {
        const ObjectEntry& argument = ToEntry(ref);
        if (argument.ready() || !argument.is_owned()) continue;
        const PendingTask* producer = GetProducerTask(argument);
        if (producer == &task) return true;
        if (producer != nullptr && visited.insert(producer->id).second) {
          stack.push_back(producer->id);
        }
      }
    }
    return false;
  }

  [[nodiscard]] bool IsWindowFull() const {
    // Concurrent tasks may wait for each other, so the byte limit must not keep a thread idle.
    return in_flight_ >= address_.concurrency + kMaxQueuedTasks ||
           (in_flight_ >= address_.concurrency &&
            submitter_.task_manager_.IsSendWindowFull(window_bytes_));
  }

  // Returns whether `address_` accepts tasks. If not, DispatchTasks runs again when that may have
  // changed.
  bool ResolveAddress() {
    if (const auto* address = std::get_if<ActorAddress>(&actor_.result())) {
      if (!submitter_.endpoint_.IsDown(address->process)) {
        if (address_.process != address->process) {
          // The tasks in flight to the previous process may be retried, and must not be overtaken.
          if (in_flight_ != 0) return false;
          address_ = *address;
          window_bytes_ = 0;
          first_deferred_index_ = 0;
          submitter_.endpoint_.Watch(address_.process);
        }
        return first_deferred_index_ == 0;
      }
      submitter_.directory_.ResetResult(actor_);
    }
    if (!actor_.ready() && !resolving_) {
      resolving_ = true;
      submitter_.directory_.WaitReadyAsync(actor_, [this](ObjectEntry&) {
        resolving_ = false;
        DispatchTasks();
      });
    }
    return false;
  }

  ActorTaskSubmitter& submitter_;
  ObjectEntry& actor_;
  std::deque<TaskId> unsent_;         // ascending; may have IDs of tasks that have been aborted
  absl::btree_set<TaskId> bypassed_;  // of a concurrent actor: waiting for their dependencies
  ActorAddress address_;              // the latest that tasks were dispatched to
  ErrorPtr rejection_;                // of the tasks after `last_accepted_`, while the actor stops
  TaskId last_accepted_;
  std::uint64_t last_send_index_ = 0;
  std::uint64_t first_deferred_index_ = 0;  // of the first task that `address_` revoked to drain
  std::uint64_t window_bytes_ = 0;
  std::uint32_t in_flight_ = 0;
  bool resolving_ = false;
  bool dispatching_ = false;
};

ActorTaskSubmitter::ActorTaskSubmitter(Endpoint& endpoint, ReferenceCounter& reference_counter,
                                       ObjectDirectory& directory, TaskManager& task_manager)
    : endpoint_(endpoint),
      reference_counter_(reference_counter),
      directory_(directory),
      task_manager_(task_manager) {}

ActorTaskSubmitter::~ActorTaskSubmitter() = default;

void ActorTaskSubmitter::HandlePeerDeath(ProcessId peer, const wire::DeathInfo& /*death*/) {
  for (auto& [id, queue] : queues_) queue->HandlePeerDeath(peer);
}

PendingTask& ActorTaskSubmitter::CreateTask(TaskSpec&& spec, std::uint32_t max_retries) {
  DCHECK(spec.inputs.actor() != nullptr);
  ObjectEntry& actor = *spec.inputs.actor();
  ActorSubmitQueue& queue = GetQueue(actor);
  PendingTask& task = task_manager_.CreateTask(std::move(spec), queue, max_retries);
  queue.AddTask(task);
  if (!task.inputs.prerequisites().empty()) ScheduleDispatch(actor.id);
  return task;
}

// So that a task for a dead actor fails now, even if its dependencies never become ready.
void ActorTaskSubmitter::ScheduleDispatch(ObjectId actor_id) {
  endpoint_.Defer([this, actor_id] {
    const auto found = queues_.find(actor_id);
    if (found != queues_.end()) found->second->DispatchTasks();
  });
}

ActorTaskSubmitter::ActorSubmitQueue& ActorTaskSubmitter::GetQueue(ObjectEntry& actor) {
  std::unique_ptr<ActorSubmitQueue>& queue = queues_[actor.id];
  if (!queue) {
    queue = std::make_unique<ActorSubmitQueue>(*this, actor);
    actor.set_has_submit_queue(true);
  }
  return *queue;
}

void ActorTaskSubmitter::RejectNewTasks(ObjectEntry& actor, const ErrorPtr& error) {
  GetQueue(actor).RejectNewTasks(error);
}

void ActorTaskSubmitter::AbortTasks(ObjectEntry& actor) {
  if (actor.has_submit_queue()) queues_.at(actor.id)->AbortTasksInFlight();
}

std::vector<ActorTaskSubmitter::CallCounts> ActorTaskSubmitter::CountCalls() const {
  std::vector<CallCounts> result;
  for (const auto& [id, queue] : queues_) {
    const CallCounts counts = queue->CountCalls();
    if (counts.unfinished_count != 0) result.push_back(counts);
  }
  return result;
}

std::uint64_t ActorTaskSubmitter::CountUnfinishedCalls(const ObjectEntry& actor) const {
  return actor.has_submit_queue() ? queues_.at(actor.id)->CountCalls().unfinished_count : 0;
}

void ActorTaskSubmitter::OnErase(ObjectEntry& actor) { queues_.erase(actor.id); }

}  // namespace tenure
