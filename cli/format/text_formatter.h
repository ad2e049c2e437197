#pragma once

// Formats reports as text. Control characters in user-supplied text are escaped.

#include <deque>
#include <span>
#include <string>

#include "cli/analysis/leak_detector.h"
#include "cli/analysis/row_aggregator.h"
#include "cli/format/row_writer.h"
#include "cli/state/cluster_snapshot.h"

namespace tenure::cli {

// A longer chain of holders is indented no further.
inline constexpr std::size_t kMaxIndentDepth = 20;

// Rows with every field, in fixed-width columns so that they can be streamed.
std::string FormatRowHeadings();
std::unique_ptr<RowWriter> MakeTextRowWriter(const ClusterSnapshot& snapshot);

// Both drop leading directories of call sites to fit `width` characters, unless it is zero.
std::string FormatBriefRowsAsText(const std::deque<Row>& rows, const ClusterSnapshot& snapshot,
                                  std::size_t width);
std::string FormatGroupsAsText(std::span<const Group> groups, GroupBy group_by, std::size_t width);

// The `max_count` fullest nodes, and the total if there are several.
std::string FormatStatsAsText(const ClusterSnapshot& snapshot, std::size_t max_count);
std::string FormatTreeRowAsText(const ReferenceGraph::TreeRow& tree_row,
                                const ReferenceGraph& graph, const ClusterSnapshot& snapshot);
std::string FormatLeaksAsText(const LeakReport& leaks);
std::string FormatEventAsText(const wire::Events::Event& event, NodeId node,
                              const std::string& time, const ClusterSnapshot& snapshot);

// "0.4s", "12s", "5m", "3h", "2d".
std::string FormatAge(std::uint32_t tenths);
// Returns "-" for zero.
std::string FormatSizeOrDash(std::uint64_t bytes);
// "ref-removed", "eviction", "spill" or "restore".
std::string ToName(wire::Events::Event::Kind kind);

}  // namespace tenure::cli
