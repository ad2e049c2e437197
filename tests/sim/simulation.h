#pragma once

#include <cstdint>
#include <ostream>
#include <string>

#include "tests/sim/coverage.h"

namespace tenure::sim {

struct SimulationResult {
  std::string violation;  // empty if every invariant held
  std::uint64_t messages = 0;
  std::uint64_t digest = 0;  // the same for every run of the seed
};

// Runs one cluster: a workload under faults, then recovery, then a check for leaks.
// `trace` may be null.
SimulationResult Simulate(std::uint64_t seed, Coverage& coverage, std::ostream* trace);

}  // namespace tenure::sim
