#pragma once

#include <vector>

#include "raylet/placement/group_coordinator.h"
#include "raylet/placement/reservation_service.h"

namespace tenure {

// Everything that a raylet does for placement groups: it coordinates those of its own processes,
// and hosts bundles for any coordinator. It attaches itself to `lease_manager` for its lifetime.
class PlacementService final : private BundleSchedulerInterface {
 public:
  PlacementService(Endpoint& endpoint, Membership& membership, LocalLeaseManager& lease_manager,
                   GroupCoordinator::Options options);
  PlacementService(const PlacementService&) = delete;
  PlacementService& operator=(const PlacementService&) = delete;
  ~PlacementService();

  [[nodiscard]] const BundleScheduler& bundle_scheduler() const { return bundle_scheduler_; }
  [[nodiscard]] const GroupCoordinator& coordinator() const { return coordinator_; }

 private:
  void AddRequest(LeaseRequest request) override;
  void CancelRequest(LeaseKey key) override;
  void OnLeaseChanged(const Lease& lease) override;
  void OnLeaseRemoved(const Lease& lease) override;
  void RunSchedulingPass() override;
  [[nodiscard]] const ResourceSet& GetClaimedResources() const override;
  [[nodiscard]] bool IsContended(const Lease& lease) const override;
  [[nodiscard]] bool HasDeniedRequest(JobId job) const override;
  [[nodiscard]] bool IsOutranked(const Lease& lease) const override;
  void ListPendingLeases(std::vector<PendingLease>& pending) const override;
  void DescribeGroups(wire::NodeStats& stats) const override;
  void DescribeReservations(wire::GetAllocationsReply& reply) const override;

  Endpoint& endpoint_;
  LocalLeaseManager& lease_manager_;
  BundleScheduler bundle_scheduler_;
  ReservationService reservation_service_;
  GroupCoordinator coordinator_;
  HandlerRegistration down_handler_;
};

}  // namespace tenure
