#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "raylet/placement/group_placer.h"

namespace tenure {

// Selects the node for each lease request of one group. For requests that may use any bundle, it
// estimates the bundles' free resources from BundleUsage, and moves a request that waits on one
// node when a bundle on another has become free.
class BundleRouter {
 public:
  BundleRouter(Endpoint& endpoint, ObjectId group_id, std::size_t bundle_count);

  void AddBundles(const BundlesByNode& added);
  void RemoveNode(NodeId node);
  // Returns zero if the bundle is not reserved.
  [[nodiscard]] NodeId GetNode(BundleIndex index) const;
  // Returns zero if no bundle that `index` selects is both reserved and large enough for `demand`.
  NodeId SelectNode(std::int32_t index, const ResourceSet& demand);
  void HandleUsage(NodeId node, const wire::BundleUsage& usage);

 private:
  struct RoutedBundle {
    NodeId node;
    ResourceSet totals;
    NodeResources reported;
    NodeResources estimated;  // `reported` minus the requests routed to it since
  };

  // Subtracts `demand` from the estimate of a bundle in which it is available, and returns its
  // node. Returns zero if every such bundle is on `excluded_node`.
  NodeId AllocateFromAnyBundle(const ResourceSet& demand, NodeId excluded_node);
  void MoveWaitingRequests();
  void ResetEstimates();

  Endpoint& endpoint_;
  const ObjectId group_id_;
  std::vector<std::optional<RoutedBundle>> bundles_;
  std::size_t next_index_ = 0;  // for round robin
  std::map<NodeId, std::vector<ResourceSet>> waiting_demands_;
  std::set<std::size_t> estimated_indexes_;  // where `estimated` may differ from `reported`
  Timer estimate_timer_;
};

}  // namespace tenure
