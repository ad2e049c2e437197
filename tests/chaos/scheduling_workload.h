#pragma once

#include <cstdint>

namespace tenure::chaos {

// Runs tasks with each scheduling option, and checks their nodes and environments. Throws on a
// failure.
void RunConstrainedTasks(std::uint64_t seed);

}  // namespace tenure::chaos
