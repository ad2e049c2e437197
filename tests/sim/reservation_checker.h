#pragma once

#include <string>

#include "raylet/placement/placement_service.h"

namespace tenure::sim {

// Checks that a node's resources add up, and that neither it nor a bundle is overcommitted. Returns
// the violation, or an empty string.
std::string CheckReservations(const LocalLeaseManager& lease_manager,
                              const PlacementService& placement_service);

}  // namespace tenure::sim
