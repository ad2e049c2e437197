#include "raylet/scheduling/node_preference_router.h"

#include <chrono>
#include <functional>

#include "common/config/runtime_config.h"
#include "common/types/round_robin.h"
#include "raylet/scheduling/starvation.h"

namespace tenure {
namespace {

// How long a spread request waits behind its holder's own tasks. It exceeds a worker's start time,
// so that the first node to have a worker does not take the other nodes' tasks.
constexpr Duration kSpreadBacklogTimeout = std::chrono::seconds(1);

}  // namespace

NodePreferenceRouter::NodePreferenceRouter(Endpoint& endpoint, const ClusterResourceView& view,
                                           const LeaseTable& leases)
    : endpoint_(endpoint),
      view_(view),
      leases_(leases),
      handler_(endpoint.On<wire::ListFeasibleNodesRequest>(
          std::bind_front(&NodePreferenceRouter::HandleListFeasibleNodes, this))) {}

void NodePreferenceRouter::HandleListFeasibleNodes(ProcessId holder,
                                                   const wire::ListFeasibleNodesRequest& request) {
  const std::vector<NodeId> nodes = view_.ListFeasibleNodes(GetSchedulingClass(request.lease()));
  last_first_node_ = GetNextNode(nodes, last_first_node_);
  wire::ListFeasibleNodesReply reply;
  reply.set_request(request.request());
  for (const NodeId node : nodes) reply.add_nodes(node.value);
  reply.set_first_node(last_first_node_.value);
  endpoint_.Send(holder, reply);
}

std::optional<NodeId> NodePreferenceRouter::SelectFirstNode(const LeaseRequest& request) {
  const SchedulingClass& scheduling_class = request.scheduling_class;
  if (request.redirect_count != 0) return std::nullopt;
  NodeId node;
  if (scheduling_class.preference == wire::PREFERENCE_AFFINITY) {
    node = scheduling_class.preferred_node;
  } else if (scheduling_class.preference == wire::PREFERENCE_SPREAD &&
             scheduling_class.preferred_node == NodeId{}) {
    last_spread_node_ = GetNextNode(view_.ListFeasibleNodes(scheduling_class), last_spread_node_);
    node = last_spread_node_;
  }
  if (!view_.IsRemotelyFeasible(node, scheduling_class)) return std::nullopt;
  return node;
}

bool NodePreferenceRouter::PrefersLocalNode(const LeaseRequest& request) const {
  const SchedulingClass& scheduling_class = request.scheduling_class;
  if (scheduling_class.preferred_node != NodeId{}) {
    return scheduling_class.preferred_node == view_.local_node_id();
  }
  // SelectFirstNode selected this node, here or in the holder's raylet.
  return scheduling_class.preference == wire::PREFERENCE_SPREAD && request.redirect_count <= 1;
}

Time NodePreferenceRouter::GetSpillBackTime(const LeaseRequest& request,
                                            std::optional<NodeResources>& attainable) const {
  if (!PrefersLocalNode(request)) return request.arrival_time;
  const wire::NodePreference preference = request.scheduling_class.preference;
  const Duration locality_wait = endpoint_.config().locality_wait;
  const bool has_lease = leases_.HasEquivalentLease(request);
  if (preference == wire::PREFERENCE_LOCALITY) {
    return request.arrival_time + (has_lease ? Duration{} : locality_wait);
  }
  // Actors and blocked tasks may never release their resources.
  if (!attainable) attainable = GetAttainableResources(leases_, view_.local_resources());
  if (!attainable->IsAvailable(request.demand())) return request.arrival_time;
  if (preference == wire::PREFERENCE_AFFINITY) return kNever;
  return request.arrival_time + (has_lease ? kSpreadBacklogTimeout : locality_wait);
}

}  // namespace tenure
