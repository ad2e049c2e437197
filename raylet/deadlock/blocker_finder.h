#pragma once

#include <tenure/detail/function_ref.h>

#include <compare>
#include <vector>

#include "raylet/deadlock/wait_graph.h"

namespace tenure {

// A holder of resources: a worker with its lease, or a placement group with its bundles.
struct Blocker {
  ProcessId process;  // the worker, or the group's owner
  ObjectId group;     // zero for a lease

  auto operator<=>(const Blocker&) const = default;
};

// Returns the holders that keep `demand` from being met anywhere in `graph`, considering only those
// for which `is_permanent` is true. Returns none if it can be met, or if it is infeasible and so
// ends in UnschedulableError.
std::vector<Blocker> FindPermanentBlockers(const WaitGraph& graph, const LeaseDemand& demand,
                                           detail::FunctionRef<bool(const Blocker&)> is_permanent);

}  // namespace tenure
