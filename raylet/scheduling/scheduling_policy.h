#pragma once

#include <optional>

#include "common/types/scheduling_class.h"
#include "raylet/scheduling/cluster_resource_view.h"

namespace tenure {

struct SchedulingRequest {
  const SchedulingClass& scheduling_class;
  bool for_actor = false;
  // Whether the local node would grant the lease now: its resources are available, are not reserved
  // for an older request, and the job is not throttled.
  bool is_locally_admissible = false;
};

// Chooses the node for a lease request. LocalLeaseManager consults it before it grants a request,
// before it redirects one, and when the local node cannot run one at all.
class SchedulingPolicy {
 public:
  virtual ~SchedulingPolicy() = default;

  // A pure function of its arguments. Returns the local node to grant or queue the request there, a
  // key of `view.remote_nodes()` to redirect it, or nullopt if no node is feasible. A node that it
  // returns must be feasible.
  [[nodiscard]] virtual std::optional<NodeId> SelectNode(const SchedulingRequest& request,
                                                         const ClusterResourceView& view) const = 0;
};

// Selects, in order: the local node if it can grant the request now; a remote node that can; the
// local node if it is feasible; a feasible remote node. Among remote nodes it takes the preferred
// node, or else the one with free capacity for the most such requests.
class LocalFirstSchedulingPolicy final : public SchedulingPolicy {
 public:
  [[nodiscard]] std::optional<NodeId> SelectNode(const SchedulingRequest& request,
                                                 const ClusterResourceView& view) const override;
};

}  // namespace tenure
