#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

namespace tenure {

struct ReceivedTask;
using ReceivedTaskQueue = std::deque<std::unique_ptr<ReceivedTask>>;

// Limits the calls of each of an actor's concurrency groups that are ready or in progress. The
// others wait here, in order, so that they do not delay the calls of other groups.
class ConcurrencyGroups {
 public:
  struct Group {
    std::uint32_t free_slot_count = 0;
    ReceivedTaskQueue waiting;
  };

  // Call it before the actor receives a call. Each limit is positive.
  void SetLimits(std::span<const std::uint32_t> limits);
  // If so, the other methods must not be called for a task.
  [[nodiscard]] bool empty() const { return groups_.empty(); }

  // Appends `task` to `ready`, or to its group's queue if the group is full.
  void AddTask(std::unique_ptr<ReceivedTask> task, ReceivedTaskQueue& ready);
  // For a task that has finished, or has been removed from `ready`. Call AdmitTasks afterwards.
  void ReleaseSlot(const ReceivedTask& task);
  // Appends to `ready` the waiting tasks that now have a slot.
  void AdmitTasks(ReceivedTaskQueue& ready);

  [[nodiscard]] std::span<Group> groups() { return groups_; }
  [[nodiscard]] std::span<const Group> groups() const { return groups_; }

 private:
  Group& GetGroup(const ReceivedTask& task);

  std::vector<Group> groups_;
};

}  // namespace tenure
