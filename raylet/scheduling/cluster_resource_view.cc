#include "raylet/scheduling/cluster_resource_view.h"

#include <algorithm>
#include <cstdint>

namespace tenure {

bool ClusterResourceView::IsLocallyFeasible(const SchedulingClass& scheduling_class) const {
  return !is_local_node_draining_ && local_resources_.IsFeasible(scheduling_class.resources) &&
         scheduling_class.selector.Matches(local_node_id_, local_labels_);
}

bool ClusterResourceView::IsRemotelyFeasible(NodeId node_id,
                                             const SchedulingClass& scheduling_class) const {
  const auto found = remote_nodes_.find(node_id);
  return found != remote_nodes_.end() &&
         found->second.resources.IsFeasible(scheduling_class.resources) &&
         scheduling_class.selector.Matches(node_id, found->second.labels);
}

std::vector<NodeId> ClusterResourceView::ListFeasibleNodes(
    const SchedulingClass& scheduling_class) const {
  std::vector<NodeId> nodes;
  if (IsLocallyFeasible(scheduling_class)) nodes.push_back(local_node_id_);
  for (const auto& [node_id, node] : remote_nodes_) {
    if (IsRemotelyFeasible(node_id, scheduling_class)) nodes.push_back(node_id);
  }
  std::ranges::sort(nodes);
  return nodes;
}

void ClusterResourceView::Update(const Membership& membership) {
  std::map<NodeId, RemoteNode> previous_nodes = std::exchange(remote_nodes_, {});
  for (const auto& [node_id, node] : membership.nodes()) {
    if (node_id == local_node_id_) {
      is_local_node_draining_ = node.info.state() == wire::NODE_DRAINING;
      local_labels_ = StringMapFromWire(node.info.labels());
      continue;
    }
    if (node.info.state() != wire::NODE_ALIVE) continue;
    const auto reported = NodeResources::FromWire(node.info.resources(), node.free.resources());
    RemoteNode remote{.reported = reported,
                      .resources = reported,
                      .labels = StringMapFromWire(node.info.labels())};
    const auto previous = previous_nodes.find(node_id);
    if (previous != previous_nodes.end() && previous->second.reported == reported) {
      remote.resources = std::move(previous->second.resources);
    }
    for (const std::uint64_t job : node.free.throttled_jobs()) remote.throttled_jobs.insert({job});
    remote_nodes_.emplace(node_id, std::move(remote));
  }
}

void ClusterResourceView::Reserve(NodeId node_id, const ResourceSet& demand) {
  NodeResources& resources = remote_nodes_.at(node_id).resources;
  // Reservations beyond the free quantity balance queue lengths. The bound prevents overflow.
  const bool is_saturated = std::ranges::any_of(demand, [&](const auto& resource) {
    return GetQuantity(resources.free(), resource.first) <
           -GetQuantity(resources.totals(), resource.first);
  });
  if (!is_saturated) resources.Allocate(demand);
}

void ClusterResourceView::ClearReservations() {
  for (auto& [node_id, node] : remote_nodes_) node.resources = node.reported;
}

}  // namespace tenure
