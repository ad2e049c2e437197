#pragma once

// What owners, lease holders and raylets all need to know about placement groups.

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "common/types/ids.h"
#include "common/types/node_selector.h"
#include "common/types/scheduling_class.h"
#include "proto/object.pb.h"

namespace tenure {

namespace wire {
class PlacementGroupSpec;
}

// Set in the sequence number of a group's ID, so that a process recognizes a group that it has only
// passed on.
inline constexpr std::uint64_t kPlacementGroupSequenceTag = std::uint64_t{1} << 62;

constexpr bool IsPlacementGroupId(ObjectId id) { return id.sequence >> 62 == 1; }

// In the wait-for graph, the bundle index of a wait for all of a group's bundles to be reserved.
inline constexpr std::int32_t kWholeGroupIndex = -2;

// The owner's raylet, which dies only together with the owner.
constexpr ProcessId GetCoordinatorId(ObjectId group) {
  return GetRayletId(GetNodeId(GetOwnerId(group)));
}

struct BundleSpec {
  ResourceSet resources;
  NodeSelector selector;

  auto operator<=>(const BundleSpec&) const = default;
};

// By index.
std::vector<BundleSpec> GetBundles(const wire::PlacementGroupSpec& spec);

// Whether `capacity` has at least each quantity of `demand`.
bool Covers(const ResourceSet& capacity, const ResourceSet& demand);

// "bundle 2 of placement group 00ab...", or "any bundle of ...".
std::string FormatBundleSelector(const BundleSelector& selector);

// The errors of whatever needs a group that no longer exists.
wire::ErrorInfo MakeGroupRemovedError(ObjectId group);
wire::ErrorInfo MakeGroupOwnerDiedError(ObjectId group);

}  // namespace tenure
