#include "raylet/placement/placement_service.h"

#include <utility>

#include "common/placement/placement_groups.h"
#include "proto/inspect.pb.h"
#include "proto/wait_graph.pb.h"

namespace tenure {
namespace {

constexpr std::size_t kMaxDescribedGroups = 256;

}  // namespace

PlacementService::PlacementService(Endpoint& endpoint, Membership& membership,
                                   LocalLeaseManager& lease_manager,
                                   GroupCoordinator::Options options)
    : endpoint_(endpoint),
      lease_manager_(lease_manager),
      bundle_scheduler_(endpoint, lease_manager),
      reservation_service_(endpoint, membership, lease_manager, bundle_scheduler_),
      coordinator_(endpoint, membership, bundle_scheduler_, std::move(options)),
      down_handler_(endpoint.OnDown([this](ProcessId process, const wire::DeathInfo&) {
        bundle_scheduler_.CancelRequestsOf(process);
      })) {
  lease_manager.SetBundleScheduler(this);
}

PlacementService::~PlacementService() { lease_manager_.SetBundleScheduler(nullptr); }

void PlacementService::AddRequest(LeaseRequest request) {
  CancelRequest(request.key);
  const ProcessId coordinator = GetCoordinatorId(request.scheduling_class.bundle.group);
  endpoint_.Watch(coordinator);
  if (endpoint_.IsDown(coordinator)) {
    SendLeaseFailure(endpoint_, request,
                     MakeGroupOwnerDiedError(request.scheduling_class.bundle.group));
  } else if (coordinator == endpoint_.self() && request.redirect_count == 0) {
    coordinator_.RouteRequest(std::move(request));
  } else {
    bundle_scheduler_.AddRequest(std::move(request));
  }
}

void PlacementService::CancelRequest(LeaseKey key) {
  coordinator_.CancelRequest(key);
  bundle_scheduler_.CancelRequest(key);
}

void PlacementService::OnLeaseChanged(const Lease& lease) {
  if (lease.bundle_resources != nullptr) bundle_scheduler_.OnLeaseChanged(lease);
}

void PlacementService::OnLeaseRemoved(const Lease& lease) {
  if (lease.bundle_resources != nullptr) {
    bundle_scheduler_.OnLeaseRemoved(lease);
  } else {
    reservation_service_.OnLeaseRemoved(lease);
  }
}

void PlacementService::RunSchedulingPass() {
  reservation_service_.RunSchedulingPass();
  bundle_scheduler_.RunSchedulingPass();
}

const ResourceSet& PlacementService::GetClaimedResources() const {
  return reservation_service_.GetClaimedResources();
}

bool PlacementService::IsContended(const Lease& lease) const {
  if (lease.bundle_resources != nullptr) return bundle_scheduler_.IsContended(lease);
  const bool has_lost_bundle = lease.request().scheduling_class.bundle.group != ObjectId{};
  return has_lost_bundle || reservation_service_.IsContended(lease);
}

bool PlacementService::HasDeniedRequest(JobId job) const {
  return bundle_scheduler_.HasDeniedRequest(job);
}

bool PlacementService::IsOutranked(const Lease& lease) const {
  return bundle_scheduler_.IsOutranked(lease);
}

void PlacementService::DescribeGroups(wire::NodeStats& stats) const {
  stats.set_placement_group_count(coordinator_.group_count());
  for (auto& group : coordinator_.ListGroups(kMaxDescribedGroups, /*only_unplaced=*/false)) {
    *stats.add_placement_groups() = std::move(group);
  }
}

void PlacementService::DescribeReservations(wire::GetAllocationsReply& reply) const {
  for (auto& group : coordinator_.ListGroups(kMaxDescribedGroups, /*only_unplaced=*/true)) {
    *reply.add_unplaced_groups() = std::move(group);
  }
  for (const auto& [id, group] : bundle_scheduler_.groups()) {
    for (const auto& [index, bundle] : group.bundles) {
      if (!bundle.is_committed) continue;
      wire::GetAllocationsReply::Reservation& reservation = *reply.add_reservations();
      SetObjectId(*reservation.mutable_bundle(), id);
      reservation.mutable_bundle()->set_index(static_cast<std::int32_t>(index));
      AllocationToWire(bundle.reservation, *reservation.mutable_resources());
    }
  }
}

void PlacementService::ListPendingLeases(std::vector<PendingLease>& pending) const {
  coordinator_.ListPendingLeases(pending);
  bundle_scheduler_.ListPendingLeases(pending);
}

}  // namespace tenure
