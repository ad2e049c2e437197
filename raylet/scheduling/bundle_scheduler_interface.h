#pragma once

#include <vector>

#include "raylet/scheduling/lease_table.h"
#include "raylet/scheduling/pending_reason.h"

namespace tenure {

namespace wire {
class GetAllocationsReply;
class NodeStats;
}  // namespace wire

// What LocalLeaseManager needs from the placement groups of raylet/placement.
class BundleSchedulerInterface {
 public:
  // Takes over a request that selects a bundle, until LocalLeaseManager::AdmitToBundle.
  virtual void AddRequest(LeaseRequest request) = 0;
  // Ignores an unknown `key`.
  virtual void CancelRequest(LeaseKey key) = 0;
  // These two are called for every lease: after it blocks or unblocks, and before its removal.
  virtual void OnLeaseChanged(const Lease& lease) = 0;
  virtual void OnLeaseRemoved(const Lease& lease) = 0;
  // Runs in each scheduling pass, after the node's own queue has been served.
  virtual void RunSchedulingPass() = 0;

  // The node's resources that are kept for a waiting group, and so must not be leased.
  [[nodiscard]] virtual const ResourceSet& GetClaimedResources() const = 0;
  // Whether a group, or a request in one, waits for the resources of the task lease `lease`.
  [[nodiscard]] virtual bool IsContended(const Lease& lease) const = 0;
  // Whether a request of `job` waits only for the WorkerThrottle.
  [[nodiscard]] virtual bool HasDeniedRequest(JobId job) const = 0;
  // Whether a request with a higher priority waits for `lease`, which must be in a bundle.
  [[nodiscard]] virtual bool IsOutranked(const Lease& lease) const = 0;
  virtual void ListPendingLeases(std::vector<PendingLease>& pending) const = 0;
  // These two set the fields that concern placement groups.
  virtual void DescribeGroups(wire::NodeStats& stats) const = 0;
  virtual void DescribeReservations(wire::GetAllocationsReply& reply) const = 0;

 protected:
  ~BundleSchedulerInterface() = default;
};

}  // namespace tenure
