#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cli/state/cluster_snapshot.h"

namespace tenure::cli {

// Returns the blocking reason of every pending task and every blocked Get, Wait and Put, sorted by
// process, with equivalent waits merged. `snapshot` must include the process states and the waits.
std::vector<wire::WaitInfo> CollectWaits(InspectClient& client, const ClusterSnapshot& snapshot);

// The deadlocks that the raylets have confirmed.
struct DeadlockSummary {
  std::set<std::pair<ProcessId, std::string>> waiters;  // WaitInfo's `process` and `waiter`
  std::vector<std::string> descriptions;                // one for each distinct deadlock
};
// `snapshot` must include the waits.
DeadlockSummary CollectDeadlocks(const ClusterSnapshot& snapshot);

// The `reason` of the JSON output, such as "dependency" or "resources".
std::string ToName(wire::WaitInfo::Reason reason);

}  // namespace tenure::cli
