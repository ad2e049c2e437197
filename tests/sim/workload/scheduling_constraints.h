#pragma once

#include <cstdint>
#include <map>

#include "common/types/scheduling_class.h"
#include "tests/sim/invariant_checker.h"

namespace tenure::sim {

// The key of the label whose value is a node's zone name.
inline constexpr const char* kZoneLabel = "zone";

// Adds random scheduling options to lease requests, and checks that each task runs only in a worker
// that they allow.
class SchedulingConstraints {
 public:
  explicit SchedulingConstraints(SimulatedCluster& cluster);

  void DrawOptions(ProcessId submitter, wire::RequestLease& lease);
  // `label` is that of a normal task or an actor.
  void RecordSubmission(Label label, const wire::RequestLease& lease) { leases_[label] = lease; }
  void CheckTaskStart(ProcessId worker, Label label);

 private:
  NodeId DrawNode(ProcessId submitter);
  void CheckNode(ProcessId worker, const wire::RequestLease& lease);

  SimulatedCluster& cluster_;
  const std::uint32_t option_odds_;  // for Random::OneIn, of each kind of option
  std::map<Label, wire::RequestLease> leases_;
  std::map<ProcessId, std::uint32_t> start_counts_;  // by worker
};

}  // namespace tenure::sim
