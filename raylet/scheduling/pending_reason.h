#pragma once

// Why a lease request has not been granted, as text for users and as a metric label.

#include <cstdint>
#include <string>
#include <string_view>

#include "proto/object.pb.h"
#include "proto/task.pb.h"
#include "raylet/scheduling/cluster_resource_view.h"
#include "raylet/scheduling/lease_request_queue.h"

namespace tenure {

enum class PendingReason : std::uint8_t {
  kNoFeasibleNode,
  kResources,
  kOlderRequest,  // the resources are reserved for a starving request
  kWorkerLimit,   // see WorkerThrottle
  kWorkerStart,
  kPlacementGroup,   // its bundle is not reserved yet
  kBundleResources,  // other leases hold its bundle's resources
  kGpuRelease,       // see GpuReleaseTracker
};

struct PendingLease {
  const LeaseRequest* request;  // valid until the raylet's next event
  PendingReason reason;
};

// Returns the value of the metric label `waits_for`, such as "worker_start".
std::string_view ToMetricLabel(PendingReason reason);
// Completes "it waits for ...", for a request that is pending on `node`.
std::string DescribePendingReason(const PendingLease& pending, const NodeResources& node);

// Returns a sentence, with a leading space, if a name in `demand` differs from "CPU", "GPU" or
// "memory" only in case. Otherwise returns an empty string.
std::string SuggestResourceName(const ResourceSet& demand);

// The error for a request that is feasible on no node of `view` after waiting for `timeout`, which
// is zero on a private cluster.
wire::ErrorInfo MakeUnschedulableError(const SchedulingClass& scheduling_class,
                                       const ClusterResourceView& view, Duration timeout);
// The warning for such a request if it waits instead.
wire::ReportWarning MakeInfeasibleWarning(const LeaseRequest& request,
                                          const ClusterResourceView& view);

}  // namespace tenure
