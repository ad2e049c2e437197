#include "raylet/scheduling/scheduling_policy.h"

#include <algorithm>
#include <limits>

namespace tenure {
namespace {

// How many times `demand` fits in the free resources of `node`; negative if it is over-reserved.
double ComputeCapacityScore(const NodeResources& node, const ResourceSet& demand) {
  double score = std::numeric_limits<double>::max();
  for (const auto& [name, quantity] : demand) {
    score = std::min(
        score, static_cast<double>(GetQuantity(node.free(), name)) / static_cast<double>(quantity));
  }
  return score;
}

std::optional<NodeId> SelectRemoteNode(const SchedulingRequest& request,
                                       const ClusterResourceView& view, bool require_available) {
  const JobId job = request.scheduling_class.job;
  const ResourceSet& demand = request.scheduling_class.resources;
  const NodeId preferred_node = request.scheduling_class.preferred_node;
  std::optional<NodeId> best_node;
  double best_score = std::numeric_limits<double>::lowest();
  for (const auto& [node_id, node] : view.remote_nodes()) {
    if (!view.IsRemotelyFeasible(node_id, request.scheduling_class)) continue;
    const bool is_throttled = !request.for_actor && node.throttled_jobs.contains(job);
    if (require_available && (is_throttled || !node.resources.IsAvailable(demand))) continue;
    if (node_id == preferred_node) return node_id;
    const double score = ComputeCapacityScore(node.resources, demand);
    if (score > best_score) {
      best_node = node_id;
      best_score = score;
    }
  }
  return best_node;
}

}  // namespace

std::optional<NodeId> LocalFirstSchedulingPolicy::SelectNode(
    const SchedulingRequest& request, const ClusterResourceView& view) const {
  if (request.is_locally_admissible) return view.local_node_id();
  if (const auto node = SelectRemoteNode(request, view, /*require_available=*/true)) return node;
  if (view.IsLocallyFeasible(request.scheduling_class)) return view.local_node_id();
  return SelectRemoteNode(request, view, /*require_available=*/false);
}

}  // namespace tenure
