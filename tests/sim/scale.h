#pragma once

#include <cstdint>
#include <ostream>

namespace tenure::sim {

// Starts a cluster of `nodes` nodes, has one driver create 20 actors for each node and call each
// once, and then leaves it idle. Does the same at a quarter of the size, and prints both message
// counts. Returns whether they grew at most linearly and the idle cluster sent only heartbeats.
// `nodes` must be at least 256: below 64 nodes, the GCS publishes each join separately.
bool CheckScale(std::uint32_t nodes, std::ostream& out);

}  // namespace tenure::sim
