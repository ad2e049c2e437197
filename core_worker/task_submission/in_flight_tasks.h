#pragma once

#include <absl/container/btree_set.h>

#include <algorithm>
#include <deque>
#include <vector>

#include "common/types/task_ids.h"

namespace tenure {

// The tasks that have been sent to one worker and have no reply. Removal takes constant time for
// replies in order, and amortized logarithmic time for those of concurrent or suspended tasks.
class InFlightTasks {
 public:
  [[nodiscard]] bool empty() const { return queued_.empty() && overtaken_.empty(); }

  void Add(TaskId id) { queued_.push_back(id); }
  // For a normal task that has started, and whose reply may follow those of later tasks.
  void MarkSuspended(TaskId id) {
    Remove(id, /*is_actor_task=*/false);
    overtaken_.insert(id);
  }
  void Remove(TaskId id, bool is_actor_task) {
    if (!queued_.empty() && queued_.front() == id) {
      queued_.pop_front();
      return;
    }
    if (overtaken_.erase(id) != 0) return;
    const auto position = std::ranges::find(queued_, id);
    // The order of normal tasks determines which one pays for a crash, so it is kept.
    const auto first = is_actor_task ? queued_.begin() : position;
    overtaken_.insert(first, position);
    queued_.erase(first, position + 1);
  }

  // The overtaken and suspended tasks by ID, and then the others in the order of sending.
  [[nodiscard]] std::vector<TaskId> List() const {
    std::vector<TaskId> ids(overtaken_.begin(), overtaken_.end());
    ids.insert(ids.end(), queued_.begin(), queued_.end());
    return ids;
  }

 private:
  std::deque<TaskId> queued_;
  absl::btree_set<TaskId> overtaken_;
};

}  // namespace tenure
