// tenure dashboard

#include <absl/strings/str_cat.h>

#include <iostream>

#include "cli/analysis/row_filter.h"
#include "cli/dashboard/http_server.h"
#include "cli/dashboard/page.h"
#include "cli/format/prometheus.h"
#include "cli/state/reference_listing.h"
#include "common/text/flag_utils.h"

namespace tenure::cli {
namespace {

using Response = HttpServer::Response;

constexpr Duration kSampleInterval = std::chrono::seconds(1);
constexpr std::size_t kMaxRowsShown = 25;
constexpr const char* kHtml = "text/html; charset=utf-8";
constexpr const char* kMetricsType = "text/plain; version=0.0.4; charset=utf-8";
constexpr unsigned kNotFound = 404;
constexpr unsigned kUnavailable = 503;

class DashboardHandler {
 public:
  explicit DashboardHandler(ClusterSession& session) : client_(session) {}

  [[nodiscard]] bool IsLocalNodeDead() const { return client_.IsLocalNodeDead(); }

  void RecordUsageSample() {
    client_.ClearUnresponsive();
    const absl::StatusOr<ClusterSnapshot> snapshot = TakeSnapshot(client_, {});
    if (!snapshot.ok()) return;
    const Time now = Clock::now();
    for (const auto& [id, node] : snapshot->nodes) {
      if (node.stats) history_[id].push_back({now, node.stats->store()});
    }
    for (auto& [id, samples] : history_) {
      while (!samples.empty() && samples.front().time < now - kHistorySpan) samples.pop_front();
    }
    std::erase_if(history_, [](const auto& node) { return node.second.empty(); });
  }

  Response HandleRequest(const std::string& path) {
    client_.ClearUnresponsive();
    absl::StatusOr<Response> response = RouteRequest(path);
    if (response.ok()) return *std::move(response);
    return {absl::IsUnavailable(response.status()) ? kUnavailable : kNotFound, kHtml,
            RenderPage(RenderNotices({std::string(response.status().message())}))};
  }

 private:
  absl::StatusOr<Response> RouteRequest(const std::string& path) {
    const std::string last_part = path.substr(path.rfind('/') + 1);
    if (path == "/" || path.starts_with("/site/")) return ServeOverview(last_part);
    if (path.starts_with("/object/")) return ServeHolderTree(last_part);
    if (path != "/metrics") return absl::NotFoundError("There is no such page.");
    TENURE_ASSIGN_OR_RETURN(snapshot, TakeSnapshot(client_, {.tables = true}));
    return Response{.content_type = kMetricsType, .body = FormatPrometheusMetrics(snapshot)};
  }

  absl::StatusOr<Response> ServeOverview(const std::string& site_key) {
    TENURE_ASSIGN_OR_RETURN(snapshot, TakeSnapshot(client_, {.processes = true}));
    RowAggregator sites(GroupBy::kSite);
    SortedRows rows(SortBy::kSize, kMaxRowsShown);
    absl::flat_hash_map<CallSiteId, bool> selected;
    ListRows(client_, snapshot, [&](const Row& row) {
      sites.AddRow(row);
      const auto [site, is_new] = selected.try_emplace(row.site, site_key.empty());
      if (is_new && MakeSiteKey(snapshot.sites.GetText(row.site)) == site_key) site->second = true;
      if (site->second && (!row.is_overhead() || !site_key.empty())) rows.AddRow(row);
    });
    return MakePageResponse(
        snapshot,
        RenderOverview({snapshot, history_, sites.GetSortedGroups(SortBy::kSize, snapshot),
                        site_key, rows.Finish(), rows.omitted_count()}));
  }

  absl::StatusOr<Response> ServeHolderTree(const std::string& id) {
    TENURE_ASSIGN_OR_RETURN(prefix, ParseIdPrefix(id));
    TENURE_ASSIGN_OR_RETURN(snapshot, TakeSnapshot(client_, {.processes = true}));
    const ReferenceGraph graph = ReferenceGraph::Read(client_, snapshot);
    TENURE_ASSIGN_OR_RETURN(object, graph.FindByPrefix(prefix));
    return MakePageResponse(snapshot, RenderHolderTree(object, graph, snapshot));
  }

  [[nodiscard]] Response MakePageResponse(const ClusterSnapshot& snapshot,
                                          const std::string& body) const {
    return {.content_type = kHtml,
            .body = RenderPage(RenderNotices(DescribeUnresponsive(client_, snapshot)) + body)};
  }

  InspectClient client_;
  UsageHistory history_;
};

class DashboardCommand final : public Subcommand {
  void DeclareFlags(Flags& flags) override {
    flags.AddText("--host", "HOST", host_,
                  "Where to listen, or 0.0.0.0 for everywhere; there is no login");
    flags.AddText("--port", "PORT", port_, "0 for any that is free");
    ClusterSession::DeclareAddressFlag(flags, address_);
  }

  absl::Status Run() override {
    TENURE_ASSIGN_OR_RETURN(port, PrefixErrorWithFlag("--port", ParsePort(port_)));
    TENURE_ASSIGN_OR_RETURN(session, ClusterSession::Open(address_));
    DashboardHandler site(*session);
    TENURE_ASSIGN_OR_RETURN(
        server, HttpServer::Listen({host_, port},
                                   std::bind_front(&DashboardHandler::HandleRequest, &site)));
    std::cout << "The dashboard is at http://" << server->address().ToString()
              << "/ and its metrics at /metrics. Ctrl-C ends it.\n"
              << std::flush;
    for (site.RecordUsageSample(); !site.IsLocalNodeDead(); site.RecordUsageSample()) {
      server->ServeUntil(Clock::now() + kSampleInterval);
    }
    std::cerr << "The node has ended.\n";
    return absl::OkStatus();
  }

  std::string host_ = kLoopback;
  std::string port_ = "8265";
  std::string address_;
};

}  // namespace

std::unique_ptr<Subcommand> MakeDashboardCommand() { return std::make_unique<DashboardCommand>(); }

}  // namespace tenure::cli
