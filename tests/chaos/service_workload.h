#pragma once

#include <cstdint>

namespace tenure::chaos {

// Replaces a named actor while tasks call it by name, and then stops it. Throws on a failure.
void RunServiceUpgrade(std::uint64_t seed);

}  // namespace tenure::chaos
