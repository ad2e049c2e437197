#pragma once

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "raylet/gcs_client/membership.h"
#include "raylet/scheduling/node_resources.h"

namespace tenure {

// One raylet's view of the resources of every node that accepts work. The local node's are exact;
// those of remote nodes are their last reports, minus the requests redirected to them since.
class ClusterResourceView {
 public:
  struct RemoteNode {
    NodeResources reported;
    NodeResources resources;         // `reported` minus reservations
    std::set<JobId> throttled_jobs;  // see WorkerThrottle
    StringMap labels;
  };

  ClusterResourceView(NodeId local_node_id, NodeResources local_resources)
      : local_node_id_(local_node_id), local_resources_(std::move(local_resources)) {}

  [[nodiscard]] NodeId local_node_id() const { return local_node_id_; }
  [[nodiscard]] const NodeResources& local_resources() const { return local_resources_; }
  NodeResources& local_resources() { return local_resources_; }
  [[nodiscard]] bool is_local_node_draining() const { return is_local_node_draining_; }
  // Excludes draining nodes.
  [[nodiscard]] const std::map<NodeId, RemoteNode>& remote_nodes() const { return remote_nodes_; }
  // A node is feasible if it accepts work, matches the selector, and its totals cover the demand.
  [[nodiscard]] bool IsLocallyFeasible(const SchedulingClass& scheduling_class) const;
  // False unless `node_id` is one of remote_nodes().
  [[nodiscard]] bool IsRemotelyFeasible(NodeId node_id,
                                        const SchedulingClass& scheduling_class) const;
  // Ascending, and including the local node.
  [[nodiscard]] std::vector<NodeId> ListFeasibleNodes(
      const SchedulingClass& scheduling_class) const;

  // Replaces the remote nodes. A node whose report is unchanged keeps its reservations.
  void Update(const Membership& membership);
  // Counts `demand` as allocated on a remote node until its next report, or ClearReservations.
  void Reserve(NodeId node_id, const ResourceSet& demand);
  void ClearReservations();

 private:
  NodeId local_node_id_;
  NodeResources local_resources_;
  StringMap local_labels_;
  bool is_local_node_draining_ = false;
  std::map<NodeId, RemoteNode> remote_nodes_;
};

}  // namespace tenure
