#pragma once

#include <cstdint>

namespace tenure::chaos {

// Reads streams of a task and of a method, whole and in part, and checks each index and byte.
void RunStreams(std::uint64_t seed);

}  // namespace tenure::chaos
