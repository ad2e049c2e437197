#pragma once

#include <string>

#include "cli/state/cluster_snapshot.h"

namespace tenure::cli {

// Formats the raylets' metrics in Prometheus's text format. `snapshot` must include the tables.
std::string FormatPrometheusMetrics(const ClusterSnapshot& snapshot);

}  // namespace tenure::cli
