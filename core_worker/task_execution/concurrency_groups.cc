#include "core_worker/task_execution/concurrency_groups.h"

#include <cstddef>
#include <utility>

#include "core_worker/task_execution/task_receiver.h"

namespace tenure {

void ConcurrencyGroups::SetLimits(std::span<const std::uint32_t> limits) {
  groups_ = std::vector<Group>(limits.size());
  for (std::size_t i = 0; i < limits.size(); ++i) groups_[i].free_slot_count = limits[i];
}

// A group that the actor does not have means the default one.
ConcurrencyGroups::Group& ConcurrencyGroups::GetGroup(const ReceivedTask& task) {
  const std::uint32_t index = task.message.concurrency_group();
  return groups_[index < groups_.size() ? index : 0];
}

void ConcurrencyGroups::AddTask(std::unique_ptr<ReceivedTask> task, ReceivedTaskQueue& ready) {
  Group& group = GetGroup(*task);
  group.waiting.push_back(std::move(task));
  AdmitTasks(ready);
}

void ConcurrencyGroups::ReleaseSlot(const ReceivedTask& task) {
  if (task.message.kind() == wire::ACTOR_TASK) ++GetGroup(task).free_slot_count;
}

void ConcurrencyGroups::AdmitTasks(ReceivedTaskQueue& ready) {
  for (Group& group : groups_) {
    while (group.free_slot_count != 0 && !group.waiting.empty()) {
      --group.free_slot_count;
      ready.push_back(std::move(group.waiting.front()));
      group.waiting.pop_front();
    }
  }
}

}  // namespace tenure
