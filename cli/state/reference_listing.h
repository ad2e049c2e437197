#pragma once

#include "cli/state/cluster_snapshot.h"
#include "cli/state/reference_row.h"

namespace tenure::cli {

// Calls `consume_row` for every reference as the pages arrive, and then for the bytes that no
// reference accounts for. `snapshot` must include the process states. Only stored and borrowed
// objects are buffered. The listing is not atomic: a concurrent change may be seen in either state,
// or missed.
void ListRows(InspectClient& client, ClusterSnapshot& snapshot,
              const std::function<void(const Row&)>& consume_row);

}  // namespace tenure::cli
