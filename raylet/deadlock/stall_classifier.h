#pragma once

#include "raylet/deadlock/wait_graph.h"
#include "raylet/scheduling/local_lease_manager.h"

namespace tenure {

// Determines what each waiting worker of a throttled job waits for. `graph` was collected from
// those workers, and `node` is their node's current resources.
StallCauses ClassifyStall(const WaitGraph& graph, const StalledJob& job, const NodeResources& node);

}  // namespace tenure
