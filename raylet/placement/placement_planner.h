#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "common/placement/placement_groups.h"
#include "proto/placement_group.pb.h"
#include "raylet/scheduling/node_resources.h"

namespace tenure {

using BundleIndex = std::uint32_t;

struct CandidateNode {
  NodeId id;
  NodeResources resources;  // only the free ones are read
  StringMap labels{};
  std::size_t bundle_count = 0;  // of the group that is being placed
};

// Whether `bundle` may be on `node`, and fits in its free resources.
bool CanHost(const CandidateNode& node, const BundleSpec& bundle);

struct PlannedBundle {
  BundleIndex index = 0;
  NodeId node;
  Allocation allocation;
};

struct PlacementPlan {
  // A node must allocate its bundles in this order, on which the fit of GPU fractions depends.
  std::vector<PlannedBundle> bundles;
  // If set, no placement was found, `bundles` is empty, and this is the first bundle with no node.
  std::optional<BundleIndex> failed_index;
};

// Assigns one of `nodes` to each of the `indexes` of `bundles`. Earlier nodes win ties. A pure
// function.
//
// The problem is bin packing, so the search is greedy with a bounded amount of backtracking, and
// may miss a placement of many unequal bundles that leaves almost nothing free.
PlacementPlan PlanPlacement(const std::vector<BundleSpec>& bundles,
                            std::vector<BundleIndex> indexes,
                            wire::PlacementGroupSpec::Strategy strategy,
                            std::vector<CandidateNode> nodes);

}  // namespace tenure
