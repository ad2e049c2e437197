#include "raylet/placement/reservation_service.h"

#include <algorithm>

#include "common/placement/placement_groups.h"

namespace tenure {

ReservationService::ReservationService(Endpoint& endpoint, const Membership& membership,
                                       LocalLeaseManager& lease_manager,
                                       BundleScheduler& bundle_scheduler)
    : endpoint_(endpoint),
      membership_(membership),
      lease_manager_(lease_manager),
      bundle_scheduler_(bundle_scheduler),
      attainable_(lease_manager.resources().totals()) {
  handlers_.push_back(endpoint.On<wire::WatchResources>(
      [this](ProcessId from, const auto& message) { HandleWatch(from, message.enabled()); }));
  handlers_.push_back(
      endpoint.On<wire::ReserveBundles>([this](ProcessId from, wire::ReserveBundles& request) {
        max_ticket_ = std::max(max_ticket_, request.ticket());
        watchers_[from].pending_requests.push_back(std::move(request));
        lease_manager_.SchedulePass();
      }));
  handlers_.push_back(endpoint.On<wire::CommitBundles>([this](ProcessId, const auto& message) {
    bundle_scheduler_.CommitBundles(ToObjectId(message), message.reports_usage());
    if (partial_group_tickets_.erase(ToObjectId(message)) != 0) lease_manager_.SchedulePass();
  }));
  handlers_.push_back(endpoint.On<wire::PartialGroup>([this](ProcessId, const auto& message) {
    if (!bundle_scheduler_.groups().contains(ToObjectId(message))) return;
    partial_group_tickets_[ToObjectId(message)] = message.ticket();
    lease_manager_.SchedulePass();
  }));
  handlers_.push_back(
      endpoint.On<wire::ReleaseBundles>([this](ProcessId from, const auto& message) {
        ReleaseBundles(ToObjectId(message), message.mode());
        // The coordinator has assumed that the resources are free, which remaining leases may
        // refute.
        if (watchers_.contains(from)) watchers_[from].has_report = false;
      }));
  handlers_.push_back(
      endpoint.On<wire::ClaimResources>([this](ProcessId from, const auto& message) {
        max_ticket_ = std::max(max_ticket_, message.ticket());
        claims_[from] = {message.ticket(), ResourcesFromWire(message.resources())};
        lease_manager_.SchedulePass();
      }));
  handlers_.push_back(endpoint.On<wire::EndClaim>([this](ProcessId from, const auto& message) {
    HandleEndClaim(from, message.has_expired());
  }));
  handlers_.push_back(endpoint.OnDown([this](ProcessId process, const wire::DeathInfo&) {
    if (IsRaylet(process)) HandleRayletDeath(process);
  }));
}

void ReservationService::HandleWatch(ProcessId coordinator, bool enabled) {
  if (enabled) {
    watchers_[coordinator].has_report = false;
    lease_manager_.SchedulePass();
  } else {
    watchers_.erase(coordinator);
  }
}

void ReservationService::HandleEndClaim(ProcessId coordinator, bool has_expired) {
  const auto claim = claims_.extract(coordinator);
  if (!claim) return;
  if (has_expired) MarkLongLivedHoldings(claim.mapped().resources);
  lease_manager_.SchedulePass();
}

void ReservationService::HandleRayletDeath(ProcessId coordinator) {
  watchers_.erase(coordinator);
  HandleEndClaim(coordinator, /*has_expired=*/false);
  std::vector<ObjectId> orphans;
  for (const auto& [id, group] : bundle_scheduler_.groups()) {
    if (GetCoordinatorId(id) == coordinator) orphans.push_back(id);
  }
  for (const ObjectId id : orphans) ReleaseBundles(id, wire::ReleaseBundles::OWNER_DIED);
}

void ReservationService::RunSchedulingPass() {
  if (watchers_.empty()) return;
  std::map<ProcessId, std::vector<bool>> results;
  for (auto& [coordinator, watcher] : watchers_) {
    for (const wire::ReserveBundles& request : std::exchange(watcher.pending_requests, {})) {
      results[coordinator].push_back(ReserveBundles(request));
    }
  }
  wire::ResourceReport report = MakeReport();
  const std::string serialized = report.SerializeAsString();
  report.set_max_ticket(max_ticket_);
  for (auto& [coordinator, watcher] : watchers_) {
    const bool is_unchanged = watcher.has_report && watcher.last_report == serialized;
    if (is_unchanged && !results.contains(coordinator)) continue;
    watcher.last_report = serialized;
    watcher.has_report = true;
    report.clear_reserve_results();
    for (const bool is_reserved : results[coordinator]) report.add_reserve_results(is_reserved);
    endpoint_.Send(coordinator, report);
  }
}

bool ReservationService::ReserveBundles(const wire::ReserveBundles& request) {
  if (IsDraining()) return false;
  NodeResources unclaimed = lease_manager_.resources();
  const Claim* claim = FindSeniorClaim();
  if (claim != nullptr && claim->ticket < request.ticket()) unclaimed.Allocate(claim->resources);
  std::map<BundleIndex, Allocation> reservations;
  for (const wire::Bundle& bundle : request.bundles()) {
    const ResourceSet demand = ResourcesFromWire(bundle.resources());
    if (!unclaimed.IsAvailable(demand)) return false;
    reservations[bundle.index()] = unclaimed.Allocate(demand);
  }
  for (auto& [index, reservation] : reservations) {
    lease_manager_.mutable_resources().Acquire(reservation);
    bundle_scheduler_.AddBundle(ToObjectId(request), index, std::move(reservation));
  }
  return true;
}

void ReservationService::ReleaseBundles(ObjectId group_id, wire::ReleaseBundles::Mode mode) {
  bundle_scheduler_.ReleaseBundles(group_id, mode);
  if (!bundle_scheduler_.groups().contains(group_id)) partial_group_tickets_.erase(group_id);
  if (mode == wire::ReleaseBundles::ABORT) return;
  const auto long_lived = long_lived_bundles_.extract(group_id);
  if (!long_lived) return;
  for (const auto& [index, reservation] : long_lived.mapped()) attainable_.Release(reservation);
}

void ReservationService::OnLeaseRemoved(const Lease& lease) {
  const auto long_lived = long_lived_leases_.extract(lease.request().key);
  if (long_lived) attainable_.Release(long_lived.mapped());
}

void ReservationService::MarkLongLivedHoldings(const ResourceSet& claimed) {
  const auto mark = [this](Allocation& marked, const Allocation& current) {
    attainable_.Release(marked);
    marked = current;
    attainable_.Acquire(marked);
  };
  for (const auto& [key, lease] : lease_manager_.leases().all()) {
    if (lease.bundle_resources != nullptr || !HoldsShortResource(lease.allocation, claimed)) {
      continue;
    }
    mark(long_lived_leases_[key], lease.allocation);
  }
  for (const auto& [id, group] : bundle_scheduler_.groups()) {
    for (const auto& [index, bundle] : group.bundles) {
      if (!bundle.is_committed || !HoldsShortResource(bundle.reservation, claimed)) continue;
      mark(long_lived_bundles_[id][index], bundle.reservation);
    }
  }
}

bool ReservationService::HoldsShortResource(const Allocation& allocation,
                                            const ResourceSet& claimed) const {
  return std::ranges::any_of(claimed, [&](const auto& resource) {
    const auto& [name, quantity] = resource;
    if (allocation.cpus_released && name == kCpu) return false;
    return allocation.resources.contains(name) &&
           !lease_manager_.resources().IsAvailable(name, quantity);
  });
}

bool ReservationService::IsContended(const Lease& lease) const {
  return HoldsShortResource(lease.allocation, GetClaimedResources());
}

const ReservationService::Claim* ReservationService::FindSeniorClaim() const {
  const auto senior =
      std::ranges::min_element(claims_, {}, [](const auto& item) { return item.second.ticket; });
  return senior != claims_.end() ? &senior->second : nullptr;
}

const ResourceSet& ReservationService::GetClaimedResources() const {
  static const ResourceSet kNoResources;
  const Claim* claim = FindSeniorClaim();
  return claim != nullptr ? claim->resources : kNoResources;
}

bool ReservationService::IsDraining() const {
  const Membership::Node* self = membership_.FindNode(GetNodeId(endpoint_.self()));
  return self != nullptr && self->info.state() == wire::NODE_DRAINING;
}

wire::ResourceReport ReservationService::MakeReport() const {
  wire::ResourceReport report;
  if (IsDraining()) return report;
  lease_manager_.resources().FreeToWire(*report.mutable_free());
  attainable_.FreeToWire(*report.mutable_attainable());
  for (const auto& [id, ticket] : partial_group_tickets_) {
    wire::PartialGroup& group = *report.add_partial_groups();
    SetObjectId(group, id);
    group.set_ticket(ticket);
    for (const auto& [index, bundle] : bundle_scheduler_.groups().at(id).bundles) {
      AllocationToWire(bundle.reservation, *group.add_bundles()->mutable_resources());
    }
  }
  if (const Claim* claim = FindSeniorClaim()) {
    report.mutable_claim()->set_ticket(claim->ticket);
    ResourcesToWire(claim->resources, *report.mutable_claim()->mutable_resources());
  }
  return report;
}

}  // namespace tenure
