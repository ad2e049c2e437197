#pragma once

#include <cstdint>

#include "tests/support/fakes/fake_network.h"

namespace tenure::sim {

// How long the simulated GCS waits for a heartbeat before it declares a node dead.
inline constexpr Duration kDeathTimeout = std::chrono::milliseconds(1800);

// The parameters of one run. Each seed draws its own, so that rare conditions are common in some.
struct Settings {
  static Settings DrawRandom(Random& random);

  NetworkConditions network_conditions;
  Duration death_timeout = kDeathTimeout;
  bool is_private = false;  // one node, and no other can join
  std::uint32_t node_count = 1;
  std::uint32_t cpu_count = 1;
  std::uint64_t store_bytes = 0;
  bool store_is_tight = false;  // so a working set may not fit
  std::uint64_t max_spill_bytes = 0;
  std::uint64_t lineage_budget = 0;
  std::uint64_t submission_budget = std::uint64_t{1} << 30;
  bool has_drain = false;  // besides the other faults
  Duration disk_time{};
  Duration think_time{};  // the maximum that user code computes between API calls
};

}  // namespace tenure::sim
