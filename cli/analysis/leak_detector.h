#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cli/analysis/reference_graph.h"
#include "cli/state/cluster_snapshot.h"

namespace tenure::cli {

// One sample of the bytes retained by each call site.
using SiteBytes = std::map<std::string, std::uint64_t>;

struct SiteGrowth {
  std::string site;
  std::uint64_t first_bytes = 0;
  std::uint64_t last_bytes = 0;
};

// Returns the sites whose minimum rose from each third of `samples` to the next, and ended above
// the maximum of the first third, which excludes a site that fills and empties. The largest
// increase comes first.
std::vector<SiteGrowth> FindGrowth(const std::vector<SiteBytes>& samples);

struct LeakReport {
  ClusterSnapshot snapshot;  // taken at the end
  ReferenceGraph graph;
  std::vector<std::vector<ObjectId>> cycles;  // present at both the start and the end
  std::vector<SiteGrowth> growth;
  Duration sample_duration{};
};

// Samples the cluster for at least `period`.
absl::StatusOr<LeakReport> FindLeaks(InspectClient& client, Duration period);

}  // namespace tenure::cli
