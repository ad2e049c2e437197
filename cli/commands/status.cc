#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <iostream>
#include <map>

#include "cli/cluster_session.h"
#include "cli/format/json.h"
#include "cli/format/output.h"
#include "cli/format/placement_group_formatter.h"
#include "cli/state/waits.h"
#include "cli/subcommand.h"
#include "common/text/escape.h"
#include "common/text/plural.h"
#include "common/text/sizes.h"
#include "common/text/text_table.h"
#include "common/types/node_death.h"
#include "common/types/node_selector.h"
#include "common/types/resource_quantity.h"

namespace tenure::cli {
namespace {

using WireResources = google::protobuf::RepeatedPtrField<wire::Resource>;
using Tables = google::protobuf::RepeatedPtrField<wire::MetricTable>;

std::map<std::string, double> ToQuantityMap(const WireResources& resources) {
  std::map<std::string, double> amounts;
  for (const wire::Resource& resource : resources) {
    if (resource.name().starts_with(kNodeResourcePrefix)) continue;
    amounts[resource.name()] = ToResourceUnits(static_cast<ResourceQuantity>(resource.amount()));
  }
  return amounts;
}

bool IsAlive(const wire::NodeInfo& node) { return node.state() != wire::NODE_DEAD; }

std::string GetStateName(const wire::NodeInfo& node) {
  if (!IsAlive(node)) return "dead";
  return node.state() == wire::NODE_DRAINING ? "draining" : "alive";
}

// Formats used and total quantities, as in "1/2 CPU, 0/1 tool". Omits unreserved memory.
std::string FormatResourceUsage(const wire::NodeInfo& node, const wire::NodeStats& stats) {
  std::map<std::string, double> free = ToQuantityMap(stats.free());
  std::vector<std::string> parts;
  for (const auto& [name, total] : ToQuantityMap(node.resources())) {
    const double used = total - free[name];
    if (name != kMemory) {
      parts.push_back(absl::StrFormat("%.12g/%.12g %s", used, total, name));
    } else if (used > 0) {
      parts.push_back(absl::StrFormat("%s/%s memory", FormatSize(static_cast<std::uint64_t>(used)),
                                      FormatSize(static_cast<std::uint64_t>(total))));
    }
  }
  return parts.empty() ? "none" : absl::StrJoin(parts, ", ");
}

// A table becomes an object of values by column or, if it has a label, one such object per row.
Json TablesToJson(const Tables& tables) {
  Json all = Json::object();
  for (const wire::MetricTable& table : tables) {
    Json& rows = all[table.name()] = Json::object();
    for (const wire::MetricTable::Row& row : table.rows()) {
      Json& metrics = table.label().empty() ? rows : rows[row.label()];
      for (int i = 0; i < table.columns_size(); ++i) {
        metrics[table.columns(i).name()] = row.values(i);
      }
    }
  }
  return all;
}

class StatusCommand final : public Subcommand {
 public:
  void DeclareFlags(Flags& flags) override {
    ClusterSession::DeclareAddressFlag(flags, address_);
    flags.AddChoice("--format", {"text", "json"}, format_, "json is one line for each node");
    flags.AddSwitch("--verbose", verbose_,
                    "Add each raylet's state: its counters, queues and times");
  }

  absl::Status Run() override {
    TENURE_RETURN_IF_ERROR(CollectState());
    if (!cluster_.gcs_replied()) {
      std::cerr << "The GCS does not answer. Jobs go on, and the nodes are as last heard.\n";
    }
    if (format_ == "json") {
      for (const wire::NodeInfo& node : cluster_.nodes()) {
        std::cout << ToJsonLine(ToJson(node));
      }
    } else {
      PrintNodes();
      PrintJobs();
      PrintPlacementGroups();
      PrintWaits();
      PrintDeadlocks();
      if (verbose_) PrintStates();
    }
    return absl::OkStatus();
  }

 private:
  absl::Status CollectState() {
    TENURE_ASSIGN_OR_RETURN(session, ClusterSession::Open(address_));
    TENURE_ASSIGN_OR_RETURN(cluster, session->GetClusterInfo());
    cluster_ = std::move(cluster);
    gcs_address_ = session->node().gcs_address;

    InspectClient client(*session);
    TENURE_ASSIGN_OR_RETURN(
        snapshot, TakeSnapshot(client, {.processes = true, .waits = true, .tables = verbose_}));
    snapshot_ = std::move(snapshot);
    waits_ = CollectWaits(client, snapshot_);
    deadlocks_ = CollectDeadlocks(snapshot_);
    PrintUnresponsiveProcesses(client, snapshot_);
    return absl::OkStatus();
  }

  [[nodiscard]] const wire::NodeStats* FindNodeStats(const wire::NodeInfo& node) const {
    const auto found = snapshot_.nodes.find({node.id()});
    return found != snapshot_.nodes.end() && found->second.stats ? &*found->second.stats : nullptr;
  }

  // The raylet's tables, and the sum of the pubsub counts of its node's live processes.
  [[nodiscard]] Tables GetNodeTables(NodeId node, const wire::NodeStats& stats) const {
    wire::MetricTable sum;
    for (const auto& [id, process] : snapshot_.processes) {
      if (GetNodeId(id) != node) continue;
      const wire::MetricTable& process_table = process.state.pubsub();
      if (sum.rows().empty()) {
        sum = process_table;
        continue;
      }
      for (int row = 0; row < process_table.rows_size(); ++row) {
        auto& values = *sum.mutable_rows(row)->mutable_values();
        std::ranges::transform(values, process_table.rows(row).values(), values.begin(),
                               std::plus());
      }
    }
    sum.set_name("workers_pubsub");
    Tables tables = stats.tables();
    tables.Add(std::move(sum));
    return tables;
  }

  [[nodiscard]] Json ToJson(const wire::NodeInfo& node) const {
    const wire::NodeStats* const stats = FindNodeStats(node);
    Json row = {{"node_id", NodeId{node.id()}.Hex()},
                {"alive", IsAlive(node)},
                {"state", GetStateName(node)},
                {"head", node.head()},
                {"hostname", node.hostname()},
                {"address", node.relay_address()},
                {"health_address", node.health_address()},
                {"gcs_address", gcs_address_},
                {"raylet_pid", node.raylet_pid()},
                {"resources", ToQuantityMap(node.resources())},
                {"labels", StringMapFromWire(node.labels())},
                {"store_capacity", node.store_capacity()},
                {"answered", stats != nullptr}};
    if (!IsAlive(node)) row["death_cause"] = FormatNodeDeathCause(node);
    if (stats == nullptr) return row;

    std::map<std::string, double> free = ToQuantityMap(stats->free());
    for (const auto& [name, total] : ToQuantityMap(node.resources())) free.try_emplace(name);
    row["resources_free"] = free;
    row["store_bytes"] = stats->store().store_bytes();
    row["spilled_bytes"] = stats->store().spilled_bytes();
    row["objects"] = stats->store().objects();
    row["placement_groups"] = Json::array();
    for (const wire::PlacementGroupInfo& group : stats->placement_groups()) {
      row["placement_groups"].push_back(PlacementGroupToJson(group));
    }
    Json& waiting = row["waiting"] = Json::array();
    for (const wire::WaitInfo& wait : waits_) {
      const ProcessId process{wait.process()};
      if (GetNodeId(process).value != node.id()) continue;
      waiting.push_back({{"waiter", wait.waiter()},
                         {"count", wait.count()},
                         {"pid", snapshot_.GetPid(process)},
                         {"reason", ToName(wait.reason())},
                         {"waits_for", wait.detail()},
                         {"deadlocked", IsDeadlocked(wait)}});
    }
    if (verbose_) row["tables"] = TablesToJson(GetNodeTables({node.id()}, *stats));
    return row;
  }

  [[nodiscard]] bool IsDeadlocked(const wire::WaitInfo& wait) const {
    return deadlocks_.waiters.contains({{wait.process()}, wait.waiter()});
  }

  void PrintDeadlocks() const {
    for (const std::string& description : deadlocks_.descriptions) {
      std::cout << "\nDeadlock. These waits can end only at a timeout, if they have one:\n"
                << description;
    }
  }

  void PrintNodes() const {
    std::cout << (gcs_address_.empty() ? "A program's private cluster"
                                       : "The cluster at " + EscapeForTerminal(gcs_address_))
              << ": " << FormatCount(std::ranges::count_if(cluster_.nodes(), IsAlive), "live node")
              << "\n\n";
    TextTable table(
        {{"NODE"}, {"STATE"}, {"HOST"}, {"PID"}, {"STORE"}, {"SPILLED"}, {"OBJECTS"}, {"IN USE"}});
    for (const wire::NodeInfo& node : cluster_.nodes()) {
      const bool is_head = node.head() && node.state() == wire::NODE_ALIVE;
      std::vector<std::string> row{NodeId{node.id()}.Hex(), is_head ? "head" : GetStateName(node),
                                   node.hostname(), absl::StrCat(node.raylet_pid())};
      if (const wire::NodeStats* stats = FindNodeStats(node)) {
        const wire::StoreUsage& usage = stats->store();
        row.insert(row.end(),
                   {FormatSize(usage.store_bytes()) + " of " + FormatSize(usage.capacity()),
                    FormatSize(usage.spilled_bytes()), absl::StrCat(usage.objects()),
                    FormatResourceUsage(node, *stats)});
      } else {
        row.push_back(IsAlive(node) ? "did not answer" : FormatNodeDeathCause(node));
      }
      table.AddRow(row);
    }
    std::cout << table.ToString();
  }

  void PrintJobs() const {
    if (cluster_.jobs().empty()) return;
    TextTable table({{"JOB"}, {"DRIVER ON"}, {"PROGRAM"}});
    for (const wire::JobInfo& job : cluster_.jobs()) {
      table.AddRow(
          {absl::StrFormat("%016x", job.id()), GetDriverNodeId({job.id()}).Hex(), job.program()});
    }
    std::cout << '\n' << table.ToString();
  }

  void PrintPlacementGroups() const {
    std::vector<wire::PlacementGroupInfo> groups;
    std::uint64_t total_count = 0;
    for (const auto& [id, node] : snapshot_.nodes) {
      if (!node.stats) continue;
      const auto& listed = node.stats->placement_groups();
      groups.insert(groups.end(), listed.begin(), listed.end());
      total_count += node.stats->placement_group_count();
    }
    if (groups.empty()) return;
    std::cout << '\n' << FormatPlacementGroups(groups);
    if (total_count > groups.size()) {
      std::cout << "... and " << total_count - groups.size() << " more\n";
    }
  }

  void PrintWaits() const {
    std::uint64_t last_process = 0;
    for (const wire::WaitInfo& wait : waits_) {
      if (std::exchange(last_process, wait.process()) != wait.process()) {
        std::cout << "\nIn the " << EscapeForTerminal(snapshot_.DescribeProcess({wait.process()}))
                  << ":\n";
      }
      std::cout << "  " << (wait.count() > 1 ? absl::StrCat(wait.count(), " x ") : "")
                << EscapeForTerminal(wait.waiter()) << (IsDeadlocked(wait) ? "  [DEADLOCKED]" : "")
                << "\n      waits for " << EscapeForTerminal(wait.detail()) << '\n';
    }
  }

  void PrintStates() const {
    for (const auto& [id, node] : snapshot_.nodes) {
      if (!node.stats) continue;
      std::cout << "\nNode " << id.Hex() << '\n'
                << FormatMetricTables(GetNodeTables(id, *node.stats));
    }
  }

  std::string address_;
  std::string format_ = "text";
  bool verbose_ = false;
  std::string gcs_address_;
  wire::GetClusterInfoReply cluster_;
  ClusterSnapshot snapshot_;
  std::vector<wire::WaitInfo> waits_;
  DeadlockSummary deadlocks_;
};

}  // namespace

std::unique_ptr<Subcommand> MakeStatusCommand() { return std::make_unique<StatusCommand>(); }

}  // namespace tenure::cli
