#include "raylet/inspect/cluster_query_service.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <utility>

namespace tenure {
namespace {

// The leases of a holder that does not reply, such as a stopped process, count as in use.
constexpr Duration kHolderReplyTimeout = std::chrono::seconds(1);
constexpr Duration kNodeReplyTimeout = std::chrono::seconds(2);

}  // namespace

ClusterQueryService::ClusterQueryService(Endpoint& endpoint, const Membership& membership,
                                         const LocalLeaseManager& lease_manager)
    : endpoint_(endpoint), membership_(membership), lease_manager_(lease_manager) {
  handlers_.push_back(endpoint.On<wire::GetNodesRequest>(
      std::bind_front(&ClusterQueryService::HandleGetNodes, this)));
  handlers_.push_back(endpoint.On<wire::GetAssignedResourcesRequest>(
      std::bind_front(&ClusterQueryService::HandleGetAssignedResources, this)));
  handlers_.push_back(endpoint.On<wire::GetAvailableResourcesRequest>(
      [this](ProcessId requester, const wire::GetAvailableResourcesRequest& request) {
        MeasureLocalNode([this, requester, id = request.request()](const WireResources& available) {
          wire::GetAvailableResourcesReply reply;
          reply.set_request(id);
          *reply.mutable_available() = available;
          endpoint_.Send(requester, reply);
        });
      }));
}

void ClusterQueryService::HandleGetNodes(ProcessId requester,
                                         const wire::GetNodesRequest& request) {
  struct Query {
    wire::GetNodesReply reply;
    std::size_t pending_count = 0;
  };
  const auto query = std::make_shared<Query>();
  query->reply.set_request(request.request());
  std::vector<wire::GetNodesReply::Node*> measured_nodes;
  for (const auto& [id, node] : membership_.nodes()) {
    wire::GetNodesReply::Node* entry = query->reply.add_nodes();
    *entry->mutable_info() = node.info;
    if (request.measure_available() && node.info.state() == wire::NODE_ALIVE) {
      measured_nodes.push_back(entry);
    }
  }
  for (const wire::NodeInfo& info : membership_.recently_dead()) {
    *query->reply.add_nodes()->mutable_info() = info;
  }
  if (measured_nodes.empty()) endpoint_.Send(requester, query->reply);
  query->pending_count = measured_nodes.size();
  for (wire::GetNodesReply::Node* entry : measured_nodes) {
    MeasureNode({entry->info().id()}, [=, this](const WireResources& available) {
      *entry->mutable_available() = available;
      --query->pending_count;
      if (query->pending_count == 0) endpoint_.Send(requester, query->reply);
    });
  }
}

void ClusterQueryService::HandleGetAssignedResources(
    ProcessId worker, const wire::GetAssignedResourcesRequest& request) {
  wire::GetAssignedResourcesReply reply;
  reply.set_request(request.request());
  if (const Lease* lease = lease_manager_.leases().FindByWorker(worker)) {
    ResourcesToWire(lease->request().demand(), *reply.mutable_resources());
  }
  endpoint_.Send(worker, reply);
}

void ClusterQueryService::MeasureNode(NodeId node, AvailableCallback done) {
  if (GetRayletId(node) == endpoint_.self()) {
    MeasureLocalNode(std::move(done));
    return;
  }
  const auto handle_reply =
      [this, node, done = std::move(done)](const wire::GetAvailableResourcesReply* reply) {
        if (reply != nullptr) {
          done(reply->available());
          return;
        }
        const Membership::Node* member = membership_.FindNode(node);
        done(member != nullptr ? member->free.resources() : WireResources());
      };
  wire::GetAvailableResourcesRequest request;
  node_requests_.Send(GetRayletId(node), request, handle_reply, kNodeReplyTimeout);
}

void ClusterQueryService::MeasureLocalNode(AvailableCallback done) {
  struct Query {
    AvailableCallback done;
    std::set<ProcessId> pending_holders;
    std::vector<LeaseKey> idle_leases;
  };
  const auto query = std::make_shared<Query>();
  query->done = std::move(done);
  for (const auto& [key, lease] : lease_manager_.leases().task_leases()) {
    query->pending_holders.insert(key.holder);
  }
  if (query->pending_holders.empty()) query->done(GetAvailableResources({}));
  for (const ProcessId holder : query->pending_holders) {
    const auto handle_reply = [this, query, holder](const wire::ListIdleLeasesReply* reply) {
      if (reply != nullptr) {
        for (const std::uint64_t id : reply->leases()) query->idle_leases.push_back({holder, {id}});
      }
      query->pending_holders.erase(holder);
      if (query->pending_holders.empty()) query->done(GetAvailableResources(query->idle_leases));
    };
    wire::ListIdleLeasesRequest request;
    holder_requests_.Send(holder, request, handle_reply, kHolderReplyTimeout);
  }
}

WireResources ClusterQueryService::GetAvailableResources(
    const std::vector<LeaseKey>& idle_leases) const {
  NodeResources available = lease_manager_.resources();
  const LeaseTable::LeaseIndex& leases = lease_manager_.leases().task_leases();
  for (const LeaseKey key : idle_leases) {
    const auto found = leases.find(key);
    if (found == leases.end()) continue;
    const Lease& lease = *found->second;
    // A placement group retains the resources that its leases release.
    if (lease.bundle_resources == nullptr) available.Release(lease.allocation);
  }
  WireResources result;
  ResourcesToWire(available.free(), result);
  return result;
}

}  // namespace tenure
