#include "cli/dashboard/page.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <xxhash.h>

#include <algorithm>
#include <span>

#include "cli/format/text_formatter.h"
#include "common/text/escape.h"
#include "common/text/sizes.h"

namespace tenure::cli {
namespace {

constexpr double kChartWidth = 360;
constexpr double kChartHeight = 100;
constexpr Duration kMinChartSpan = std::chrono::seconds(30);
constexpr std::size_t kMaxSitesShown = 20;
constexpr std::size_t kMaxTreeRowsShown = 200;
constexpr std::size_t kIdDigits = 12;

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta http-equiv="refresh" content="3">
<meta name="viewport" content="width=device-width"><title>Tenure</title><style>
:root { color-scheme: light dark; --store: #2f7ed8; --disk: #d9730d; --faint: #8884; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 76em; margin: 1.5em auto; padding: 0 1em; }
h1 { font-size: 1.4em; } h1 a { color: inherit; } h2 { font-size: 1.1em; margin: 1.6em 0 .5em; }
a { color: var(--store); text-decoration: none; } a:hover { text-decoration: underline; }
table { border-collapse: collapse; width: 100%; }
th, td { padding: .25em .6em; text-align: left; white-space: nowrap; vertical-align: top;
         border-bottom: 1px solid var(--faint); }
.number { text-align: right; font-variant-numeric: tabular-nums; }
.text, li, figcaption { white-space: normal; overflow-wrap: anywhere; }
.id { font-family: ui-monospace, monospace; } .chosen { background: var(--faint); }
.bar { width: 9em; } .bar div { height: 1.2em; background: var(--store); }
.nodes { display: flex; flex-wrap: wrap; gap: 1.5em; } figure { margin: 0; width: 360px; }
svg text { font-size: 11px; fill: gray; } svg line { stroke: var(--faint); }
polyline { fill: none; stroke: currentColor; stroke-width: 2; }
.store { color: var(--store); } .disk { color: var(--disk); }
.notice { border-left: 4px solid var(--disk); padding: .3em .8em; background: var(--faint); }
ul { list-style: none; padding: 0; } li { padding: .2em 0; }
</style></head><body><h1><a href="/">Tenure: who holds the memory</a></h1>
)";

// All text in the page must pass through this, whether or not a user supplied it.
std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      EscapeForTerminal(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string RenderCell(std::string_view text, const char* style = "") {
  return absl::StrCat("<td class=\"", style, "\">", EscapeHtml(text), "</td>");
}

std::string RenderNumberCell(std::string_view text) { return RenderCell(text, "number"); }

std::string RenderObjectLink(ObjectId id) {
  if (id == ObjectId{}) return "";
  return absl::StrCat(R"(<a class="id" href="/object/)", id.Hex(), "\">",
                      id.Hex().substr(0, kIdDigits), "</a>");
}

std::string RenderNode(NodeId id, const std::deque<UsageSample>& samples,
                       const ClusterSnapshot& snapshot) {
  const auto& [now, last] = samples.back();
  const std::chrono::duration<double> span = std::max(now - samples.front().time, kMinChartSpan);
  std::uint64_t max_bytes = last.capacity();
  for (const auto& [time, usage] : samples) {
    max_bytes = std::max({max_bytes, usage.store_bytes(), usage.spilled_bytes()});
  }
  const auto to_chart_y = [max_bytes](std::uint64_t bytes) {
    return kChartHeight * (1 - (static_cast<double>(bytes) / max_bytes));
  };
  const auto render_curve = [&](const char* style,
                                std::uint64_t (wire::StoreUsage::*bytes)() const) {
    std::string points;
    for (const auto& [time, usage] : samples) {
      absl::StrAppendFormat(&points, "%.1f,%.1f ", kChartWidth * (1 - ((now - time) / span)),
                            to_chart_y((usage.*bytes)()));
    }
    return absl::StrFormat(R"(<polyline class="%s" points="%s"/>)", style, points);
  };
  const auto node = snapshot.nodes.find(id);
  return absl::StrFormat(
      R"(<figure><figcaption><b>Node %s</b> %s<br><span class="store">store %s of %s</span> &nbsp;
<span class="disk">spilled %s</span></figcaption>
<svg width="360" height="134" viewBox="0 -16 360 134" role="img" aria-label="Use over time">
<line x2="360"/><line x2="360" y1="100" y2="100"/><text y="-4">%s</text>
<text y="114">%.0f s ago</text><text x="360" y="114" text-anchor="end">now</text>%s%s</svg></figure>
)",
      id.Hex(), EscapeHtml(node != snapshot.nodes.end() ? node->second.info.hostname() : "(gone)"),
      FormatSize(last.store_bytes()), FormatSize(last.capacity()), FormatSize(last.spilled_bytes()),
      FormatSize(max_bytes), span.count(), render_curve("disk", &wire::StoreUsage::spilled_bytes),
      render_curve("store", &wire::StoreUsage::store_bytes));
}

std::string RenderOmittedNotice(std::size_t count, const char* command) {
  if (count == 0) return "";
  return absl::StrCat("<p>And ", count, " more: <code>", command, "</code> lists them all.</p>\n");
}

std::string RenderSites(std::span<const Group> sites, const std::string& selected) {
  std::string html = R"(<h2>Bytes by call site</h2><table id="sites"><tr><th></th>
<th class="number">Held</th><th class="number">Store</th><th class="number">Disk</th>
<th class="number">Refs</th><th class="number">Oldest</th><th>Call site</th></tr>)";
  const std::size_t shown = std::min(sites.size(), kMaxSitesShown);
  for (const Group& site : sites.first(shown)) {
    const std::string key = MakeSiteKey(site.name);
    absl::StrAppendFormat(
        &html, R"(<tr class="%s"><td class="bar"><div style="width:%.1f%%"></div></td>)",
        key == selected ? "chosen" : "",
        100.0 * site.retained_bytes / std::max<std::uint64_t>(sites[0].retained_bytes, 1));
    absl::StrAppend(&html, RenderNumberCell(FormatSizeOrDash(site.retained_bytes)),
                    RenderNumberCell(FormatSizeOrDash(site.store_bytes + site.overhead_bytes)),
                    RenderNumberCell(FormatSizeOrDash(site.disk_bytes)),
                    RenderNumberCell(absl::StrCat(site.references)),
                    RenderNumberCell(FormatAge(site.age_tenths)),
                    R"(<td class="text"><a href="/site/)", key, "\">", EscapeHtml(site.name),
                    "</a></td></tr>\n");
  }
  return html + "</table>\n" +
         RenderOmittedNotice(sites.size() - shown, "tenure memory --group-by site");
}

std::string RenderRows(const OverviewModel& overview) {
  std::string html = absl::StrCat(
      "<h2>The largest references", overview.selected_site.empty() ? "" : " of that call site",
      R"(</h2><table id="rows"><tr><th>Object</th><th class="number">Size</th><th>Type</th>
<th>Where</th><th class="number">Age</th><th>Holder</th><th>Call site</th></tr>)");
  for (const Row& row : overview.top_rows) {
    absl::StrAppend(&html, "<tr><td>", RenderObjectLink(row.object), "</td>",
                    RenderNumberCell(row.has_size ? FormatSize(row.size) : "?"),
                    RenderCell(ToName(row.type)), RenderCell(ToName(row.location)),
                    RenderNumberCell(FormatAge(row.age_tenths)),
                    RenderCell(overview.snapshot.DescribeProcess(row.holder), "text"),
                    RenderCell(overview.snapshot.sites.GetText(row.site), "text"), "</tr>\n");
  }
  return html + "</table>\n" + RenderOmittedNotice(overview.omitted_count, "tenure memory | less");
}

}  // namespace

std::string MakeSiteKey(const std::string& site) {
  return absl::StrFormat("%016x", XXH64(site.data(), site.size(), 0));
}

std::string RenderOverview(const OverviewModel& overview) {
  std::string html = R"(<h2>Store and spill use</h2><div class="nodes">)";
  for (const auto& [id, samples] : overview.history)
    html += RenderNode(id, samples, overview.snapshot);
  return html + "</div>\n" + RenderSites(overview.sites, overview.selected_site) +
         RenderRows(overview);
}

std::string RenderHolderTree(const ReferenceGraph::Object& object, const ReferenceGraph& graph,
                             const ClusterSnapshot& snapshot) {
  std::string html = absl::StrCat(R"(<h2>Why it is alive</h2><ul id="chain"><li><b>)",
                                  EscapeHtml(FormatDescription(object, snapshot)), "</b></li>\n");
  const std::vector<ReferenceGraph::TreeRow> tree_rows = graph.BuildHolderTree(object.id);
  const std::size_t shown = std::min(tree_rows.size(), kMaxTreeRowsShown);
  for (const ReferenceGraph::TreeRow& tree_row : std::span(tree_rows).first(shown)) {
    absl::StrAppend(&html, R"(<li style="margin-left:)",
                    2 * std::min(tree_row.depth, kMaxIndentDepth), R"(em">held by )",
                    EscapeHtml(FormatDescription(tree_row, graph, snapshot)), " ",
                    RenderObjectLink(tree_row.edge.through), "</li>\n");
  }
  return html + "</ul>\n" + RenderOmittedNotice(tree_rows.size() - shown, "tenure why");
}

std::string RenderNotices(const std::vector<std::string>& notices) {
  std::string html;
  for (const std::string& notice : notices)
    html += "<p class=\"notice\">" + EscapeHtml(notice) + "</p>\n";
  return html;
}

std::string RenderPage(const std::string& body) { return kHead + body + "</body></html>\n"; }

}  // namespace tenure::cli
