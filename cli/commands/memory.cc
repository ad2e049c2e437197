// tenure memory

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>

#include "cli/analysis/row_filter.h"
#include "cli/format/json_formatter.h"
#include "cli/format/output.h"
#include "cli/format/text_formatter.h"
#include "cli/state/reference_listing.h"
#include "common/text/durations.h"

namespace tenure::cli {
namespace {

constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();
// A blank line, the headings, the count of omitted rows, and the shell's prompt.
constexpr std::size_t kReservedLineCount = 4;

absl::StatusOr<Duration> ParsePeriod(const std::string& text) {
  if (const auto period = ParseDuration(text, Duration(1), std::chrono::hours(24))) return *period;
  return absl::InvalidArgumentError(
      absl::StrCat("--for ", text, ": expected a duration such as 30s or 5m, of at most 24h"));
}

class MemoryCommand final : public ReportCommand {
  void DeclareReportFlags(Flags& flags) override {
    flags.AddChoice("--group-by", {"site", "node", "worker", "type"}, group_by_,
                    "One line for each group, with its sums");
    flags.AddChoice("--sort-by", {"size", "age"}, sort_by_, "The largest or the oldest first");
    flags.AddRepeated("--filter", "KEY=VALUE", conditions_,
                      "Only these rows, as in type=ACTOR_HANDLE, site=main.cc:12 or min_size=1MB");
    flags.AddSwitch("--stats-only", stats_only_, "Only each node's totals; asks no worker");
    flags.AddSwitch("--leaks", leaks_, "Cycles, and call sites whose bytes keep growing");
    flags.AddText("--for", "TIME", period_text_, "How long --leaks watches");
  }

  absl::Status ValidateFlags() override {
    const bool has_row_flags = !group_by_.empty() || !sort_by_.empty() || !conditions_.empty();
    if (leaks_ && (stats_only_ || has_row_flags)) {
      return absl::InvalidArgumentError(
          "--leaks cannot be combined with --stats-only, --group-by, --sort-by or --filter");
    }
    if (stats_only_ && !conditions_.empty()) {
      return absl::InvalidArgumentError(
          "--stats-only lists no rows to filter; for the sums of some rows, use --group-by node");
    }
    TENURE_ASSIGN_OR_RETURN(filter, RowFilter::Parse(conditions_));
    TENURE_ASSIGN_OR_RETURN(period, ParsePeriod(period_text_));
    filter_ = std::move(filter);
    period_ = period;
    return absl::OkStatus();
  }

  absl::Status WriteReport(InspectClient& client, Output& output) override {
    if (leaks_) {
      TENURE_ASSIGN_OR_RETURN(leaks, FindLeaks(client, period_));
      output.Write(as_json() ? FormatLeaksAsJson(leaks) : FormatLeaksAsText(leaks));
      return FinishReport(client, leaks.snapshot, output);
    }
    TENURE_ASSIGN_OR_RETURN(snapshot, TakeSnapshot(client, {.processes = !stats_only_}));
    if (stats_only_) {
      output.Write(as_json() ? FormatStatsAsJson(snapshot)
                             : FormatStatsAsText(snapshot, kUnlimited));
    } else if (!as_json() && output.terminal_size()) {
      WriteTerminalSummary(client, snapshot, output);
    } else {
      if (!as_json()) output.Write(FormatStatsAsText(snapshot, kUnlimited) + "\n");
      if (group_by_.empty()) {
        WriteRows(client, snapshot, output);
      } else {
        WriteGroups(client, snapshot, output);
      }
    }
    return FinishReport(client, snapshot, output);
  }

  static absl::Status FinishReport(const InspectClient& client, const ClusterSnapshot& snapshot,
                                   Output& output) {
    TENURE_RETURN_IF_ERROR(output.Flush());
    PrintUnresponsiveProcesses(client, snapshot);
    return absl::OkStatus();
  }

  void WriteRows(InspectClient& client, ClusterSnapshot& snapshot, Output& output) const {
    const auto writer = as_json() ? MakeJsonRowWriter(snapshot) : MakeTextRowWriter(snapshot);
    if (!as_json()) output.Write(FormatRowHeadings());
    const auto write = [&](const Row& row) { output.Write(writer->FormatRow(row)); };
    if (sort_by_.empty()) {
      ListMatchingRows(client, snapshot, write);
    } else {
      std::ranges::for_each(SortRows(client, snapshot, kUnlimited).Finish(), write);
    }
  }

  void WriteGroups(InspectClient& client, ClusterSnapshot& snapshot, Output& output) const {
    const std::vector<Group> groups = AggregateRows(client, snapshot);
    if (!as_json()) return output.Write(FormatGroupsAsText(groups, grouping(), 0));
    for (const Group& group : groups) output.Write(FormatGroupAsJson(group, grouping()));
  }

  // Groups by call site, unless --sort-by or --filter selects rows.
  void WriteTerminalSummary(InspectClient& client, ClusterSnapshot& snapshot,
                            Output& output) const {
    const auto [lines, columns] = *output.terminal_size();
    const std::string stats = FormatStatsAsText(snapshot, std::max<std::size_t>(lines / 4, 1));
    const std::size_t used = std::ranges::count(stats, '\n') + kReservedLineCount;
    const std::size_t max_rows = std::max(lines, used + 1) - used;
    output.Write(stats + "\n");
    std::size_t omitted_count = 0;
    if (group_by_.empty() && (!sort_by_.empty() || !conditions_.empty())) {
      SortedRows rows = SortRows(client, snapshot, max_rows);
      output.Write(FormatBriefRowsAsText(rows.Finish(), snapshot, columns));
      omitted_count = rows.omitted_count();
    } else {
      const std::vector<Group> groups = AggregateRows(client, snapshot);
      omitted_count = groups.size() - std::min(groups.size(), max_rows);
      output.Write(FormatGroupsAsText(std::span(groups).first(groups.size() - omitted_count),
                                      grouping(), columns));
    }
    if (omitted_count != 0) {
      output.Write(absl::StrCat("... and ", omitted_count, " more. Piped output is complete.\n"));
    }
  }

  void ListMatchingRows(InspectClient& client, ClusterSnapshot& snapshot,
                        detail::FunctionRef<void(const Row&)> consume_row) const {
    ListRows(client, snapshot, [&](const Row& row) {
      if (filter_.MatchesRow(row, snapshot)) consume_row(row);
    });
  }

  SortedRows SortRows(InspectClient& client, ClusterSnapshot& snapshot,
                      std::size_t max_count) const {
    SortedRows rows(order(), max_count);
    ListMatchingRows(client, snapshot, [&](const Row& row) { rows.AddRow(row); });
    return rows;
  }

  std::vector<Group> AggregateRows(InspectClient& client, ClusterSnapshot& snapshot) const {
    RowAggregator groups(grouping());
    ListMatchingRows(client, snapshot, [&](const Row& row) { groups.AddRow(row); });
    return groups.GetSortedGroups(order(), snapshot);
  }

  [[nodiscard]] SortBy order() const { return sort_by_ == "age" ? SortBy::kAge : SortBy::kSize; }
  [[nodiscard]] GroupBy grouping() const {
    if (group_by_ == "node") return GroupBy::kNode;
    if (group_by_ == "worker") return GroupBy::kWorker;
    return group_by_ == "type" ? GroupBy::kType : GroupBy::kSite;
  }

  std::string group_by_;
  std::string sort_by_;
  std::vector<std::string> conditions_;
  bool stats_only_ = false;
  bool leaks_ = false;
  std::string period_text_ = "3s";
  RowFilter filter_;
  Duration period_{};
};

}  // namespace

std::unique_ptr<Subcommand> MakeMemoryCommand() { return std::make_unique<MemoryCommand>(); }

}  // namespace tenure::cli
