#pragma once

#include <optional>
#include <vector>

#include "common/rpc/endpoint.h"
#include "raylet/scheduling/cluster_resource_view.h"
#include "raylet/scheduling/lease_table.h"

namespace tenure {

// Applies each request's wire::NodePreference: the node on which it is queued first, and how long
// it waits there. It also serves ListFeasibleNodesRequest.
class NodePreferenceRouter {
 public:
  // Every argument must outlive the router.
  NodePreferenceRouter(Endpoint& endpoint, const ClusterResourceView& view,
                       const LeaseTable& leases);

  // Returns the remote node to which a new `request` must be redirected at once, if there is one.
  std::optional<NodeId> SelectFirstNode(const LeaseRequest& request);
  // Returns the time, possibly kNever, from which a queued `request` may move to a node with free
  // resources. `attainable` caches GetAttainableResources between calls.
  [[nodiscard]] Time GetSpillBackTime(const LeaseRequest& request,
                                      std::optional<NodeResources>& attainable) const;

 private:
  void HandleListFeasibleNodes(ProcessId holder, const wire::ListFeasibleNodesRequest& request);
  [[nodiscard]] bool PrefersLocalNode(const LeaseRequest& request) const;

  Endpoint& endpoint_;
  const ClusterResourceView& view_;
  const LeaseTable& leases_;
  // Round-robin cursors.
  NodeId last_spread_node_;
  NodeId last_first_node_;
  HandlerRegistration handler_;
};

}  // namespace tenure
