#pragma once

#include <map>
#include <memory>
#include <vector>

#include "core_worker/task_submission/task_manager.h"

namespace tenure {

// Submits this process's tasks to actors, owned or borrowed. A task is queued while its actor
// starts or restarts, and runs at most once unless it has retries. Tasks are sent in submission
// order, retries included, except that on an actor with MaxConcurrency above 1, a task that waits
// for dependencies does not block later ones.
class ActorTaskSubmitter {
 public:
  // Bounds one caller's tasks in flight beyond those that the actor can have in progress.
  static constexpr std::uint32_t kMaxQueuedTasks = 1023;

  ActorTaskSubmitter(Endpoint& endpoint, ReferenceCounter& reference_counter,
                     ObjectDirectory& directory, TaskManager& task_manager);
  ~ActorTaskSubmitter();

  // `spec.inputs` must have an actor. The caller continues as after TaskManager::CreateTask.
  PendingTask& CreateTask(TaskSpec&& spec, std::uint32_t max_retries);
  // Resumes the queues whose actor ran in, or was owned by, `peer`.
  void HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death);
  // Fails the tasks of an `actor` that has just been killed, without waiting for its process.
  void AbortTasks(ObjectEntry& actor);
  // Makes the tasks that are submitted from now on fail with `error`. Earlier ones are unaffected.
  void RejectNewTasks(ObjectEntry& actor, const ErrorPtr& error);
  void OnErase(ObjectEntry& actor);

  struct CallCounts {
    const ObjectEntry* actor = nullptr;  // valid until the next sweep
    std::uint64_t unfinished_count = 0;
    std::uint64_t unsent_count = 0;  // included in `unfinished_count`
  };
  // For each actor that has not failed, and that has unfinished tasks of this process.
  [[nodiscard]] std::vector<CallCounts> CountCalls() const;
  [[nodiscard]] std::uint64_t CountUnfinishedCalls(const ObjectEntry& actor) const;

 private:
  class ActorSubmitQueue;

  ActorSubmitQueue& GetQueue(ObjectEntry& actor);

  void ScheduleDispatch(ObjectId actor_id);

  Endpoint& endpoint_;
  ReferenceCounter& reference_counter_;
  ObjectDirectory& directory_;
  TaskManager& task_manager_;
  std::map<ObjectId, std::unique_ptr<ActorSubmitQueue>> queues_;
};

}  // namespace tenure
