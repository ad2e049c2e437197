#include "core_worker/task_submission/lease_client.h"

#include <algorithm>
#include <vector>

#include "common/placement/placement_groups.h"
#include "common/types/resource_quantity.h"
#include "common/util/logging.h"
#include "proto/worker.pb.h"

namespace tenure {

namespace {

// Lineage does not hold a placement group, so a reconstruction may find it ended.
bool CanLeaveEndedGroup(const wire::RequestLease& request, const wire::ErrorInfo& error) {
  return request.is_reconstruction() && request.has_bundle() &&
         (error.kind() == wire::ERROR_PLACEMENT_GROUP_REMOVED ||
          error.kind() == wire::ERROR_OWNER_DIED);
}

}  // namespace

bool RequiresCpus(const wire::RequestLease& request) {
  return std::ranges::any_of(
      request.resources(), [](const wire::Resource& resource) { return resource.name() == kCpu; });
}

LeaseClient::LeaseClient(Endpoint& endpoint) : endpoint_(endpoint) {
  handlers_.push_back(
      endpoint.On<wire::RequestLeaseReply>(std::bind_front(&LeaseClient::OnReply, this)));
  handlers_.push_back(
      endpoint.On<wire::WorkerStarting>([this](ProcessId, const wire::WorkerStarting& message) {
        const auto found = leases_.find({message.lease()});
        if (found != leases_.end()) found->second.listener->OnWorkerStarting(found->first);
      }));
  handlers_.push_back(
      endpoint.On<wire::ReclaimLease>([this](ProcessId, const wire::ReclaimLease& reclaim) {
        const auto found = leases_.find({reclaim.lease()});
        if (found != leases_.end() && found->second.worker) {
          found->second.listener->OnLeaseReclaimed(found->first, reclaim.preempt());
        }
      }));
  handlers_.push_back(endpoint.On<wire::ListIdleLeasesRequest>(
      std::bind_front(&LeaseClient::ListIdleLeases, this)));
}

void LeaseClient::ListIdleLeases(ProcessId raylet,
                                 const wire::ListIdleLeasesRequest& request) const {
  wire::ListIdleLeasesReply reply;
  reply.set_request(request.request());
  for (const auto& [id, lease] : leases_) {
    if (lease.raylet == raylet && lease.listener->IsLeaseIdle(id)) reply.add_leases(id.value);
  }
  endpoint_.Send(raylet, reply);
}

LeaseId LeaseClient::RequestLease(wire::RequestLease request, Listener& listener) {
  request.set_lease(last_lease_id_.Next().value);
  Lease& lease = leases_[last_lease_id_];
  if (request.has_bundle()) request.clear_preferred_node();
  lease = {std::move(request), &listener};
  // A node that the user named may not exist, which only a raylet knows.
  const bool is_user_node = lease.request.preference() == wire::PREFERENCE_AFFINITY;
  SendRequest(lease, {is_user_node ? 0 : lease.request.preferred_node()});
  return last_lease_id_;
}

void LeaseClient::SendRequest(Lease& lease, NodeId node) {
  if (endpoint_.IsDown(GetRayletId({lease.request.preferred_node()}))) {
    lease.request.clear_preferred_node();
  }
  if (node == NodeId{} || endpoint_.IsDown(GetRayletId(node))) {
    node = GetNodeId(endpoint_.self());
    lease.request.clear_redirect_count();
    if (lease.request.has_bundle()) {
      // If the coordinator has died, the local raylet fails the request.
      const ProcessId coordinator = GetCoordinatorId(ToObjectId(lease.request.bundle()));
      if (!endpoint_.IsDown(coordinator)) node = GetNodeId(coordinator);
    }
  }
  lease.raylet = GetRayletId(node);
  endpoint_.Send(lease.raylet, lease.request);
}

void LeaseClient::ReturnLease(LeaseId id, wire::ReturnLease::Mode mode) {
  const auto lease = leases_.extract(id);
  if (!lease) return;
  wire::ReturnLease message;
  message.set_lease(id.value);
  message.set_mode(mode);
  message.set_call_count(lease.mapped().call_count);
  endpoint_.Send(lease.mapped().raylet, message);
}

void LeaseClient::OnReply(ProcessId raylet, const wire::RequestLeaseReply& reply) {
  const LeaseId id{reply.lease()};
  const auto found = leases_.find(id);
  if (found == leases_.end() || found->second.raylet != raylet || found->second.worker) return;
  Lease& lease = found->second;
  if (reply.has_redirect()) {
    lease.request.set_redirect_count(lease.request.redirect_count() + 1);
    lease.request.set_age_micros(reply.age_micros());
    LOG(DEBUG) << "Node " << GetNodeId(raylet).Hex() << " redirected the lease request for "
               << lease.request.site() << " to node " << NodeId{reply.redirect()}.Hex();
    SendRequest(lease, {reply.redirect()});
  } else if (reply.has_failure() && CanLeaveEndedGroup(lease.request, reply.failure())) {
    lease.request.clear_bundle();
    SendRequest(lease, {});
  } else if (!reply.has_worker()) {
    leases_.extract(found).mapped().listener->OnLeaseRejected(id, reply.failure());
  } else if (endpoint_.IsDown({reply.worker()})) {
    SendRequest(lease, GetNodeId(raylet));
  } else {
    lease.worker = {reply.worker()};
    lease.call_count = reply.call_count();
    endpoint_.Watch(lease.worker);
    lease.listener->OnLeaseGranted(id, lease.worker);
  }
}

void LeaseClient::HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death) {
  std::vector<LeaseId> ended;
  for (auto& [id, lease] : leases_) {
    if (lease.worker && death.node_died() && GetNodeId(lease.worker) == GetNodeId(peer)) {
      lease.listener->OnNodeLost(id);
    }
    if (lease.worker == peer) ended.push_back(id);
    if (!lease.worker && lease.raylet == peer) SendRequest(lease, {});
  }
  for (const LeaseId id : ended) {
    if (const auto lease = leases_.extract(id)) lease.mapped().listener->OnWorkerDown(id, death);
  }
}

}  // namespace tenure
