#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "raylet/gcs_client/membership.h"
#include "raylet/placement/bundle_scheduler.h"

namespace tenure {

// A node's side of the reservation protocol of proto/placement_group.proto. It reserves and
// releases bundles, honours claims, and reports the node's resources to the coordinators that watch
// them. Whatever a coordinator has on this node ends when that coordinator dies.
class ReservationService {
 public:
  ReservationService(Endpoint& endpoint, const Membership& membership,
                     LocalLeaseManager& lease_manager, BundleScheduler& bundle_scheduler);

  // Serves the pending ReserveBundles. It runs after the node's queued lease requests have been
  // admitted, so that a stream of groups does not starve them.
  void RunSchedulingPass();
  void OnLeaseRemoved(const Lease& lease);

  // The resources of the claim with the lowest ticket. Empty if there is no claim.
  [[nodiscard]] const ResourceSet& GetClaimedResources() const;
  // Whether `lease`, which is in no bundle, holds a resource of which that claim has too little.
  [[nodiscard]] bool IsContended(const Lease& lease) const;

 private:
  struct Claim {
    std::uint64_t ticket = 0;
    ResourceSet resources;
  };
  struct Watcher {
    std::vector<wire::ReserveBundles> pending_requests;
    std::string last_report;  // serialized, without `reserve_results`
    bool has_report = false;
  };

  void HandleWatch(ProcessId coordinator, bool enabled);
  void HandleEndClaim(ProcessId coordinator, bool has_expired);
  void HandleRayletDeath(ProcessId coordinator);
  bool ReserveBundles(const wire::ReserveBundles& request);
  void ReleaseBundles(ObjectId group_id, wire::ReleaseBundles::Mode mode);
  void MarkLongLivedHoldings(const ResourceSet& claimed);
  [[nodiscard]] bool HoldsShortResource(const Allocation& allocation,
                                        const ResourceSet& claimed) const;
  [[nodiscard]] const Claim* FindSeniorClaim() const;
  [[nodiscard]] bool IsDraining() const;
  [[nodiscard]] wire::ResourceReport MakeReport() const;

  Endpoint& endpoint_;
  const Membership& membership_;
  LocalLeaseManager& lease_manager_;
  BundleScheduler& bundle_scheduler_;
  std::map<ProcessId, Watcher> watchers_;
  std::map<ProcessId, Claim> claims_;
  std::map<ObjectId, std::uint64_t> partial_group_tickets_;
  std::uint64_t max_ticket_ = 0;
  // The holdings that have outlived a claim, and the node's totals without them.
  std::map<LeaseKey, Allocation> long_lived_leases_;
  std::map<ObjectId, std::map<BundleIndex, Allocation>> long_lived_bundles_;
  NodeResources attainable_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
