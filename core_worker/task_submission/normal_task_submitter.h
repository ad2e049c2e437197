#pragma once

#include <map>
#include <memory>

#include "common/types/scheduling_class.h"
#include "core_worker/task_submission/lease_queue.h"

namespace tenure {

// Submits normal (non-actor) tasks. It assigns each to the LeaseQueue for its resources and for the
// node that stores its arguments, and retries it if its worker dies.
class NormalTaskSubmitter {
 public:
  NormalTaskSubmitter(Endpoint& endpoint, ReferenceCounter& reference_counter,
                      TaskManager& task_manager, LeaseClient& lease_client, bool single_node);
  ~NormalTaskSubmitter();

  // Returns the submitter for tasks with the job and resources of `request`. Unused submitters are
  // deleted: this one is valid until the next call, and then for as long as it has tasks.
  TaskSubmitter& GetSubmitter(const wire::RequestLease& request);
  // Returns the idle leases that other processes wait for. Call it when a worker's own task ends.
  void ReturnReclaimedLeases();
  // Whether the task that produces `result` is queued behind milliseconds of work on every leased
  // worker.
  [[nodiscard]] static bool IsBehindBacklog(const ObjectEntry& result);
  [[nodiscard]] std::size_t class_count() const { return class_submitters_.size(); }

 private:
  class ClassSubmitter;

  [[nodiscard]] NodeId GetPreferredNode(const PendingTask& task) const;
  void DeleteUnusedSubmitters();

  LeaseQueue::Context context_;
  const bool single_node_;
  // Only PreferNode sets a key's preferred node. A submitter has a queue for each preferred node.
  std::map<SchedulingClass, std::unique_ptr<ClassSubmitter>> class_submitters_;
  const ClassSubmitter* last_returned_ = nullptr;
  Timer cleanup_timer_;
};

}  // namespace tenure
