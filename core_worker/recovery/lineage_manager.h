#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "core_worker/task_submission/task_manager.h"

namespace tenure {

// Retains finished tasks whose results are stored on other nodes, so that lost results can be
// reconstructed.
//
// A retained task has kLineage references to its inputs. An input with no other reference releases
// its value if it can be reconstructed too. Otherwise the value stays. The budget is charged for
// the tasks, and once for each object that only lineage keeps alive, directly or as a nested ref.
// Over the budget, the oldest tasks are evicted. An actor's tasks are evicted when the actor goes
// out of scope, so that lineage does not keep its process alive.
class LineageManager {
 public:
  LineageManager(Endpoint& endpoint, ReferenceCounter& reference_counter,
                 ObjectDirectory& directory, TaskManager& task_manager, std::uint64_t budget);

  // `handler` is called, possibly repeatedly, for an owned placement group that only lineage refers
  // to. For a borrowed one, the tasks that refer to it are evicted instead.
  void SetUnusedGroupHandler(std::function<void(const ObjectEntry&)> handler) {
    on_unused_group_ = std::move(handler);
  }

  // Returns whether to retain `task`, which has just finished.
  bool OnTaskFinished(PendingTask& task);
  // Starts a new attempt of a retained task, which spends one of its retries.
  void ResubmitTask(TaskId id);
  // See ReferenceCounter::Observer.
  void OnOutOfScope(ObjectEntry& entry);
  void OnErase(ObjectEntry& entry);

  // For a lost owned object that has no producer. `cause` is a sentence about the lost copy.
  [[nodiscard]] ErrorPtr MakeObjectLostError(const ObjectEntry& entry,
                                             const std::string& cause) const;
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  // The number of owned entries that have released their values, and so do not count as objects.
  [[nodiscard]] std::size_t released_value_count() const { return released_values_.size(); }

 private:
  // Exists for each entry that lineage alone retains, or that is nested in the value of one.
  struct ObjectRecord {
    std::uint64_t charged_bytes = 0;
    std::uint32_t container_count = 0;  // how many of its kContained references are from `value`s
    ValuePtr value;                     // its value, if it is charged and has nested refs
  };

  [[nodiscard]] bool IsRemote(const ObjectEntry& result) const;
  [[nodiscard]] std::uint64_t GetObjectCharge(const ObjectEntry& entry) const;
  void UpdateObjectCharge(ObjectEntry& entry);
  void UpdateContainerCounts(const ValuePtr& value, int delta);
  void ReleaseTaskCharge(const PendingTask& task);
  void EvictTask(PendingTask& task, LineageUnavailableReason reason);
  void EvictActorTasks(const ObjectEntry& actor);
  void ReleaseUnusedGroup(const ObjectEntry& group);
  void EvictTasksOfUnusedGroups();
  void ScheduleEviction();
  void EvictOverBudget();

  Endpoint& endpoint_;
  ReferenceCounter& reference_counter_;
  ObjectDirectory& directory_;
  TaskManager& task_manager_;
  const std::uint64_t budget_;
  absl::btree_map<TaskId, std::uint64_t> task_charges_;
  absl::btree_set<std::pair<ObjectId, TaskId>> actor_tasks_;  // those retained, by actor
  absl::flat_hash_map<const ObjectEntry*, ObjectRecord> object_records_;
  absl::flat_hash_set<const ObjectEntry*> released_values_;
  std::uint64_t bytes_ = 0;
  std::function<void(const ObjectEntry&)> on_unused_group_;
  absl::flat_hash_set<ObjectId> unused_groups_;  // borrowed ones
  DeferredTask deferred_group_eviction_{endpoint_, [this] { EvictTasksOfUnusedGroups(); }};
  DeferredTask deferred_eviction_{endpoint_, [this] { EvictOverBudget(); }};
};

}  // namespace tenure
