#pragma once

#include <functional>
#include <vector>

#include "common/rpc/pending_requests.h"
#include "common/types/task_ids.h"
#include "proto/lease.pb.h"

namespace tenure {

// Assigns the ready tasks of one scheduling class to its feasible nodes, in round-robin order.
//
// The owner assigns each task, because a raylet sees only leases, and one lease can run every task.
class TaskSpreader {
 public:
  // The node is zero if none is feasible. The task may have been cancelled.
  using AssignCallback = std::function<void(TaskId, NodeId)>;

  // `endpoint` and `lease_request` must outlive the spreader.
  TaskSpreader(Endpoint& endpoint, const wire::RequestLease& lease_request, AssignCallback assign);

  // Runs the callback for `task` now, or once the list of nodes has been refreshed.
  void AddTask(TaskId task);

 private:
  void HandleReply(const wire::ListFeasibleNodesReply& reply);
  void AssignTask(TaskId task);

  Endpoint& endpoint_;
  const wire::RequestLease& lease_request_;
  const AssignCallback assign_;
  std::vector<NodeId> nodes_;  // ascending
  Time expiry_time_;           // of `nodes_`
  NodeId last_node_;
  std::vector<TaskId> unassigned_;  // a request is pending unless it is empty
  PendingRequests<wire::ListFeasibleNodesReply> requests_;
};

}  // namespace tenure
