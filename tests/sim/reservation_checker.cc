#include "tests/sim/reservation_checker.h"

#include <absl/strings/str_cat.h>

namespace tenure::sim {
namespace {

// `unallocated` is `pool` with all its holdings released.
std::string CheckPool(const char* subject, const NodeResources& pool,
                      const NodeResources& unallocated) {
  for (const auto& [name, quantity] : pool.free()) {
    // An unblocked task takes its CPUs back without waiting.
    if (quantity < 0 && name != kCpu) return absl::StrCat(subject, " has overcommitted ", name);
  }
  if (unallocated.free() == pool.totals()) return "";
  return absl::StrCat(subject, " has ", FormatResources(pool.totals()), ", but accounts for ",
                      FormatResources(unallocated.free()));
}

}  // namespace

std::string CheckReservations(const LocalLeaseManager& lease_manager,
                              const PlacementService& placement_service) {
  NodeResources node = lease_manager.resources();
  for (const auto& [key, lease] : lease_manager.leases().all()) {
    if (lease.bundle_resources == nullptr) node.Release(lease.allocation);
  }
  for (const auto& [id, group] : placement_service.bundle_scheduler().groups()) {
    for (const auto& [index, bundle] : group.bundles) {
      if (!bundle.is_committed && !bundle.leases.empty())
        return "an uncommitted bundle has a lease";
      node.Release(bundle.reservation);
      NodeResources unallocated = bundle.resources;
      for (const auto& [key, lease] : bundle.leases) unallocated.Release(lease->allocation);
      std::string violation = CheckPool("a bundle", bundle.resources, unallocated);
      if (!violation.empty()) return violation;
    }
  }
  return CheckPool("the node", lease_manager.resources(), node);
}

}  // namespace tenure::sim
