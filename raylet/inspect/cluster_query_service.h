#pragma once

#include <functional>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/rpc/pending_requests.h"
#include "proto/cluster.pb.h"
#include "raylet/gcs_client/membership.h"
#include "raylet/scheduling/local_lease_manager.h"

namespace tenure {

// Serves proto/cluster.proto.
//
// The free resources that nodes report through the GCS are stale, and exclude the idle leases that
// holders retain. So a query asks each node, which asks the holders of its leases.
class ClusterQueryService {
 public:
  // Every argument must outlive the service.
  ClusterQueryService(Endpoint& endpoint, const Membership& membership,
                      const LocalLeaseManager& lease_manager);

 private:
  using AvailableCallback = std::function<void(const WireResources&)>;

  void HandleGetNodes(ProcessId requester, const wire::GetNodesRequest& request);
  void HandleGetAssignedResources(ProcessId worker,
                                  const wire::GetAssignedResourcesRequest& request);
  // Each calls `done` once, possibly before it returns. A node that does not reply is represented
  // by its last report.
  void MeasureNode(NodeId node, AvailableCallback done);
  void MeasureLocalNode(AvailableCallback done);
  [[nodiscard]] WireResources GetAvailableResources(const std::vector<LeaseKey>& idle_leases) const;

  Endpoint& endpoint_;
  const Membership& membership_;
  const LocalLeaseManager& lease_manager_;
  PendingRequests<wire::GetAvailableResourcesReply> node_requests_{endpoint_};
  PendingRequests<wire::ListIdleLeasesReply> holder_requests_{endpoint_};
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
