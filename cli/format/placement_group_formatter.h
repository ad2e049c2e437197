#pragma once

#include <string>
#include <vector>

#include "cli/format/json.h"
#include "proto/placement_group.pb.h"

namespace tenure::cli {

// The table of `tenure status`, followed by the reason of each group that waits.
std::string FormatPlacementGroups(const std::vector<wire::PlacementGroupInfo>& groups);
Json PlacementGroupToJson(const wire::PlacementGroupInfo& group);

}  // namespace tenure::cli
