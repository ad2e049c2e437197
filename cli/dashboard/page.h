#pragma once

// Renders the dashboard, charts included, on the server: the page has no script or subresource.

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "cli/analysis/reference_graph.h"
#include "cli/analysis/row_aggregator.h"

namespace tenure::cli {

inline constexpr Duration kHistorySpan = std::chrono::minutes(5);

struct UsageSample {
  Time time;
  wire::StoreUsage usage;
};
using UsageHistory = std::map<NodeId, std::deque<UsageSample>>;  // oldest first; never empty

// Returns the hash that identifies `site` in a URL.
std::string MakeSiteKey(const std::string& site);

struct OverviewModel {
  const ClusterSnapshot& snapshot;
  const UsageHistory& history;
  std::vector<Group> sites;
  std::string selected_site;  // a key, or empty for all
  const std::deque<Row>& top_rows;
  std::size_t omitted_count = 0;
};

// Each returns a fragment of the page's body.
std::string RenderOverview(const OverviewModel& overview);
std::string RenderHolderTree(const ReferenceGraph::Object& object, const ReferenceGraph& graph,
                             const ClusterSnapshot& snapshot);
std::string RenderNotices(const std::vector<std::string>& notices);

// Returns the complete document, which refreshes itself.
std::string RenderPage(const std::string& body);

}  // namespace tenure::cli
