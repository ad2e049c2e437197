#pragma once

// Formats reports as JSON Lines. The output is ASCII with control characters escaped, and invalid
// UTF-8 becomes U+FFFD.

#include <string>

#include "cli/analysis/leak_detector.h"
#include "cli/analysis/row_aggregator.h"
#include "cli/format/row_writer.h"
#include "cli/state/cluster_snapshot.h"

namespace tenure::cli {

std::unique_ptr<RowWriter> MakeJsonRowWriter(const ClusterSnapshot& snapshot);
// One line for each node that replied.
std::string FormatStatsAsJson(const ClusterSnapshot& snapshot);
std::string FormatGroupAsJson(const Group& group, GroupBy group_by);
std::string FormatTreeRowAsJson(const ReferenceGraph::TreeRow& tree_row,
                                const ReferenceGraph& graph, const ClusterSnapshot& snapshot);
std::string FormatLeaksAsJson(const LeakReport& leaks);
std::string FormatEventAsJson(const wire::Events::Event& event, NodeId node,
                              const std::string& time, const ClusterSnapshot& snapshot);
std::string FormatDroppedAsJson(std::uint64_t count, NodeId node, const std::string& time);

}  // namespace tenure::cli
