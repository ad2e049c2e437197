#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <stdexcept>

namespace tenure::chaos {

inline constexpr int kUnlimited = -1;
// Much longer than any recovery or cluster pause, so a round that exceeds it has hung.
inline constexpr std::chrono::seconds kRoundTimeout{120};

inline void CheckResult(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

// One round of work, which checks its results and throws if one is wrong or times out.
struct Workload {
  const char* name;
  void (*run)(std::uint64_t seed);
  // It has values with no lineage, so a node's death may lose them.
  bool can_lose_values;
};

std::span<const Workload> GetWorkloads();

}  // namespace tenure::chaos
