#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "raylet/placement/placement_planner.h"
#include "raylet/scheduling/local_lease_manager.h"

namespace tenure {

// The bundles that are reserved on this node, and the lease requests that wait for them. A bundle
// is scheduled like a small node. A request enters the LeaseTable when it is admitted.
class BundleScheduler {
 public:
  struct Bundle {
    Allocation reservation;   // of the node's resources
    NodeResources resources;  // `reservation`, from which its leases are allocated
    bool is_committed = false;
    std::map<LeaseKey, Lease*> leases{};
    LeaseRequestQueue queue{};
  };
  struct Group {
    std::map<BundleIndex, Bundle> bundles;
    LeaseRequestQueue any_bundle_queue;
    std::set<LeaseKey> queued_keys;  // of the requests in all its queues
    bool reports_usage = false;
    std::set<BundleIndex> changed_indexes;  // since the last BundleUsage
  };

  BundleScheduler(Endpoint& endpoint, LocalLeaseManager& lease_manager);

  // `reservation` must already be allocated from the node.
  void AddBundle(ObjectId group_id, BundleIndex index, Allocation reservation);
  void CommitBundles(ObjectId group_id, bool reports_usage);
  // Returns the reservations to the node, and the queued requests to the coordinator.
  void ReleaseBundles(ObjectId group_id, wire::ReleaseBundles::Mode mode);

  // Returns `request` to its coordinator unless a bundle here could serve it.
  void AddRequest(LeaseRequest request);
  // These ignore requests that are not queued here.
  void CancelRequest(LeaseKey key);
  void CancelRequestsOf(ProcessId holder);

  // `lease` must be in a bundle, for these four.
  [[nodiscard]] bool IsOutranked(const Lease& lease) const;
  void OnLeaseChanged(const Lease& lease);
  void OnLeaseRemoved(const Lease& lease);
  [[nodiscard]] bool IsContended(const Lease& lease) const;

  // Admits the requests that fit, and sends BundleUsage.
  void RunSchedulingPass();
  // Whether a request of `job` fitted in the last pass, and was denied by the WorkerThrottle.
  [[nodiscard]] bool HasDeniedRequest(JobId job) const { return denied_jobs_.contains(job); }
  void ListPendingLeases(std::vector<PendingLease>& pending) const;
  [[nodiscard]] const std::map<ObjectId, Group>& groups() const { return groups_; }

 private:
  static LeaseRequestQueue& GetQueue(Group& group, const LeaseRequest& request);
  static bool IsAvailable(const Group& group, const LeaseRequest& request);

  LeaseRequest TakeRequest(LeaseKey key);
  const LeaseRequest* SelectRequest(const Group& group, const Bundle& bundle);
  const LeaseRequest* FindStarvingRequest(const LeaseRequestQueue& queue, const Bundle& bundle);
  void HandleMoveRequest(const wire::MoveBundleRequest& message);
  void MarkUsageChanged(ObjectId group_id);
  void SendUsage(ObjectId group_id, Group& group);

  Endpoint& endpoint_;
  LocalLeaseManager& lease_manager_;
  std::map<ObjectId, Group> groups_;
  std::map<LeaseKey, LeaseRequest> requests_;
  std::set<ObjectId> backlogged_groups_;  // those with queued requests
  std::set<ObjectId> unreported_groups_;
  std::set<JobId> denied_jobs_;
  std::uint64_t last_sequence_number_ = 0;
  HandlerRegistration handler_;
};

}  // namespace tenure
