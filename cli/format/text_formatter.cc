#include "cli/format/text_formatter.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "common/text/escape.h"
#include "common/text/sizes.h"
#include "common/text/text_table.h"

namespace tenure::cli {
namespace {

constexpr auto kRight = TextTable::Align::kRight;
constexpr std::size_t kBriefIdDigits = 10;
// Bounds the output for one cycle.
constexpr std::size_t kMaxCycleObjectsShown = 20;

struct Field {
  std::string_view heading;
  std::size_t width;
  bool align_right = false;
};
constexpr std::array kFields{
    Field{"OBJECT ID", 32},  Field{"TYPE", 20},  Field{"SIZE", 10, true}, Field{"STORE", 10, true},
    Field{"DISK", 10, true}, Field{"WHERE", 20}, Field{"AGE", 4, true},   Field{"OWNER", 7, true},
    Field{"PID", 7, true},   Field{"NODE", 8},   Field{"HOLDER", 16},     Field{"ORIGIN", 13}};

void AppendFields(const std::array<std::string_view, kFields.size()>& cells, std::string& line) {
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const std::size_t padding = kFields[i].width - std::min(kFields[i].width, cells[i].size());
    line.append(kFields[i].align_right ? padding : 0, ' ').append(cells[i]);
    line.append(kFields[i].align_right ? 2 : padding + 2, ' ');
  }
}

std::string FormatIdOrDash(ObjectId id) { return id != ObjectId{} ? id.Hex() : "-"; }
std::string FormatRowSize(const Row& row) { return row.has_size ? FormatSize(row.size) : "?"; }

class TextRowFormatter final : public RowWriter {
 public:
  explicit TextRowFormatter(const ClusterSnapshot& snapshot) : snapshot_(snapshot) {}

  const std::string& FormatRow(const Row& row) override {
    const ProcessId owner = GetOwnerId(row.object);
    std::string location(ToName(row.location));
    if (row.stored_on != NodeId{}) location += "@" + row.stored_on.Hex();
    line_.clear();
    AppendFields(
        {FormatIdOrDash(row.object), ToName(row.type), FormatRowSize(row),
         FormatSizeOrDash(row.is_overhead() ? row.size : row.store_bytes),
         FormatSizeOrDash(row.disk_bytes), location,
         row.is_overhead() ? "-" : FormatAge(row.age_tenths),
         GetOrFormat(owners_, owner, [&] { return FormatPidOrDash(owner); }), absl::StrCat(row.pid),
         GetOrFormat(nodes_, row.holder, [&] { return GetNodeId(row.holder).Hex(); }),
         GetOrFormat(holders_, row.holder,
                     [&] { return EscapeForTerminal(snapshot_.GetRole(row.holder)); }),
         row.is_overhead() ? "-" : ToName(row.origin)},
        line_);
    line_ += GetOrFormat(sites_, row.site,
                         [&] { return EscapeForTerminal(snapshot_.sites.GetText(row.site)); });
    return line_ += '\n';
  }

 private:
  [[nodiscard]] std::string FormatPidOrDash(ProcessId process) const {
    return snapshot_.GetPid(process) != 0 ? absl::StrCat(snapshot_.GetPid(process)) : "-";
  }

  const ClusterSnapshot& snapshot_;
  std::string line_;
  absl::flat_hash_map<CallSiteId, std::string> sites_;
  absl::flat_hash_map<ProcessId, std::string> holders_;
  absl::flat_hash_map<ProcessId, std::string> nodes_;
  absl::flat_hash_map<ProcessId, std::string> owners_;
};

// Drops leading directories until `site` has at most `max_width` bytes, or has none left.
std::string ShortenCallSite(const std::string& site, std::size_t path_length,
                            std::size_t max_width) {
  std::size_t start = 0;
  for (std::size_t slash = 0; site.size() - start > max_width;) {
    slash = site.find('/', slash);
    if (slash >= path_length) break;
    start = ++slash;
  }
  return site.substr(start);
}

// The last cell of each line is a call site, which starts with a path of `path_lengths[line]`
// bytes.
std::string FormatTableToWidth(const std::vector<TextTable::Column>& columns,
                               const std::vector<std::vector<std::string>>& lines,
                               const std::vector<std::size_t>& path_lengths, std::size_t width) {
  const auto to_text = [&](const auto& format_last_cell) {
    TextTable table(columns);
    for (std::size_t i = 0; i < lines.size(); ++i) {
      std::vector<std::string> cells = lines[i];
      cells.back() = format_last_cell(i);
      table.AddRow(cells);
    }
    return table.ToString();
  };
  if (width == 0) return to_text([&](std::size_t i) { return lines[i].back(); });
  const std::size_t before_site =
      to_text([](std::size_t /*i*/) { return ""; }).rfind(columns.back().heading);
  const std::size_t max_width = width - std::min(width, before_site);
  return to_text(
      [&](std::size_t i) { return ShortenCallSite(lines[i].back(), path_lengths[i], max_width); });
}

std::vector<std::string> MakeStatsCells(const std::string& name, const wire::StoreUsage& usage) {
  return {name,
          absl::StrFormat("%.0f%%", 100.0 * usage.store_bytes() / usage.capacity()),
          FormatSize(usage.store_bytes()),
          FormatSize(usage.capacity()),
          FormatSizeOrDash(usage.cached_bytes()),
          FormatSizeOrDash(usage.spilled_bytes()),
          FormatSizeOrDash(usage.total_spilled_bytes()),
          absl::StrCat(usage.objects())};
}

}  // namespace

std::string FormatAge(std::uint32_t tenths) {
  if (tenths < 100) return absl::StrCat(tenths / 10, ".", tenths % 10, "s");
  const std::uint32_t seconds = tenths / 10;
  if (seconds < 120) return absl::StrCat(seconds, "s");
  if (seconds < 2 * 3600) return absl::StrCat(seconds / 60, "m");
  if (seconds < 48 * 3600) return absl::StrCat(seconds / 3600, "h");
  return absl::StrCat(seconds / (24 * 3600), "d");
}

std::string FormatSizeOrDash(std::uint64_t bytes) { return bytes != 0 ? FormatSize(bytes) : "-"; }

std::string ToName(wire::Events::Event::Kind kind) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(wire::Events::Event::Kind_Name(kind)),
                             {{"_", "-"}});
}

std::string FormatRowHeadings() {
  std::array<std::string_view, kFields.size()> headings;
  std::ranges::transform(kFields, headings.begin(), &Field::heading);
  std::string line;
  AppendFields(headings, line);
  return line + "CALL SITE\n";
}

std::unique_ptr<RowWriter> MakeTextRowWriter(const ClusterSnapshot& snapshot) {
  return std::make_unique<TextRowFormatter>(snapshot);
}

std::string FormatBriefRowsAsText(const std::deque<Row>& rows, const ClusterSnapshot& snapshot,
                                  std::size_t width) {
  std::vector<std::vector<std::string>> lines;
  std::vector<std::size_t> path_lengths;
  lines.reserve(rows.size());
  for (const Row& row : rows) {
    path_lengths.push_back(snapshot.sites.GetInfo(row.site).file().size());
    lines.push_back({FormatIdOrDash(row.object).substr(0, kBriefIdDigits),
                     std::string(ToName(row.type)), FormatRowSize(row), FormatAge(row.age_tenths),
                     absl::StrCat(row.pid), snapshot.sites.GetText(row.site)});
  }
  return FormatTableToWidth(
      {{"OBJECT ID"}, {"TYPE"}, {"SIZE", kRight}, {"AGE", kRight}, {"PID", kRight}, {"CALL SITE"}},
      lines, path_lengths, width);
}

std::string FormatGroupsAsText(std::span<const Group> groups, GroupBy group_by, std::size_t width) {
  constexpr std::array kHeadings{"CALL SITE", "NODE", "HOLDER", "TYPE"};
  std::vector<std::vector<std::string>> lines;
  std::vector<std::size_t> path_lengths;
  for (const Group& group : groups) {
    path_lengths.push_back(group.path_length);
    lines.push_back({FormatSizeOrDash(group.retained_bytes),
                     FormatSizeOrDash(group.store_bytes + group.overhead_bytes),
                     FormatSizeOrDash(group.disk_bytes), absl::StrCat(group.references),
                     FormatAge(group.age_tenths), group.name});
  }
  return FormatTableToWidth({{"HELD", kRight},
                             {"STORE", kRight},
                             {"DISK", kRight},
                             {"REFS", kRight},
                             {"AGE", kRight},
                             {kHeadings[static_cast<int>(group_by)]}},
                            lines, path_lengths, width);
}

std::string FormatStatsAsText(const ClusterSnapshot& snapshot, std::size_t max_count) {
  std::vector<std::pair<NodeId, wire::StoreUsage>> nodes;
  wire::StoreUsage sum;
  for (const auto& [id, node] : snapshot.nodes) {
    if (!node.stats) continue;
    const wire::StoreUsage& usage = nodes.emplace_back(id, node.stats->store()).second;
    sum.set_objects(sum.objects() + usage.objects());
    sum.set_store_bytes(sum.store_bytes() + usage.store_bytes());
    sum.set_capacity(sum.capacity() + usage.capacity());
    sum.set_cached_bytes(sum.cached_bytes() + usage.cached_bytes());
    sum.set_spilled_bytes(sum.spilled_bytes() + usage.spilled_bytes());
    sum.set_total_spilled_bytes(sum.total_spilled_bytes() + usage.total_spilled_bytes());
  }
  std::ranges::stable_sort(nodes, std::greater{}, [](const auto& node) {
    return static_cast<double>(node.second.store_bytes()) / node.second.capacity();
  });
  TextTable table({{"NODE"},
                   {"FULL", kRight},
                   {"STORE", kRight},
                   {"OF", kRight},
                   {"WARM", kRight},
                   {"DISK", kRight},
                   {"EVER SPILLED", kRight},
                   {"OBJECTS", kRight}});
  for (const auto& [id, usage] : std::span(nodes).first(std::min(max_count, nodes.size()))) {
    table.AddRow(MakeStatsCells(id.Hex(), usage));
  }
  if (nodes.size() > 1) table.AddRow(MakeStatsCells(absl::StrCat("all ", nodes.size()), sum));
  return table.ToString();
}

std::string FormatTreeRowAsText(const ReferenceGraph::TreeRow& tree_row,
                                const ReferenceGraph& graph, const ClusterSnapshot& snapshot) {
  return absl::StrCat(
      std::string(2 * std::min(tree_row.depth, kMaxIndentDepth), ' '),
      tree_row.depth > kMaxIndentDepth ? absl::StrCat("[", tree_row.depth, "] ") : "", "held by ",
      EscapeForTerminal(FormatDescription(tree_row, graph, snapshot)), "\n");
}

std::string FormatLeaksAsText(const LeakReport& leaks) {
  const std::string sample_duration =
      absl::StrFormat("%.1f s", std::chrono::duration<double>(leaks.sample_duration).count());
  if (leaks.cycles.empty() && leaks.growth.empty()) {
    return "No leak found in " + sample_duration +
           ". For slow growth, watch for longer with --for.\n";
  }
  std::string text;
  for (const std::vector<ObjectId>& cycle : leaks.cycles) {
    text += "A cycle that nothing else holds. Kill any one of its actors to free it:\n";
    for (const ObjectId id :
         std::span(cycle).first(std::min(cycle.size(), kMaxCycleObjectsShown))) {
      text += "  " +
              EscapeForTerminal(FormatDescription(leaks.graph.GetObject(id), leaks.snapshot)) +
              "\n";
    }
    if (cycle.size() > kMaxCycleObjectsShown) {
      absl::StrAppend(&text, "  and ", cycle.size() - kMaxCycleObjectsShown, " more\n");
    }
  }
  if (leaks.growth.empty()) return text;
  TextTable table({{"FROM", kRight}, {"TO", kRight}, {"CALL SITE"}});
  for (const SiteGrowth& growth : leaks.growth) {
    table.AddRow({FormatSize(growth.first_bytes), FormatSize(growth.last_bytes), growth.site});
  }
  return absl::StrCat(text, "Call sites whose bytes kept growing for ", sample_duration, ":\n",
                      table.ToString("  "));
}

std::string FormatEventAsText(const wire::Events::Event& event, NodeId node,
                              const std::string& time, const ClusterSnapshot& snapshot) {
  const ProcessId borrower{event.borrower()};
  return absl::StrFormat(
      "%s  %-11s  %s  %10s  node %s  %s%s\n", time, ToName(event.kind()),
      ToObjectId(event.object()).Hex(), FormatSize(event.size()), node.Hex(),
      EscapeForTerminal(FormatCallSite(DecodeCallSite(event.site()))),
      borrower ? "  by " + EscapeForTerminal(snapshot.DescribeProcess(borrower)) : "");
}

}  // namespace tenure::cli
