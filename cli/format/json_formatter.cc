#include "cli/format/json_formatter.h"

#include <absl/strings/str_cat.h>

#include "cli/format/json.h"
#include "cli/format/text_formatter.h"

namespace tenure::cli {
namespace {

// Returns the fields of `object` without the braces, followed by a comma.
std::string FormatJsonFields(const Json& object) {
  const std::string line = ToJsonLine(object);
  return line.substr(1, line.rfind('}') - 1) + ",";
}

std::string ToHexOrEmpty(ObjectId id) { return id != ObjectId{} ? id.Hex() : ""; }

// User-supplied text is escaped by the JSON library, once for each site or process. Numbers and
// constants are concatenated directly: a Json value for each row takes five times as long.
class JsonRowFormatter final : public RowWriter {
 public:
  explicit JsonRowFormatter(const ClusterSnapshot& snapshot) : snapshot_(snapshot) {}

  const std::string& FormatRow(const Row& row) override {
    line_ = R"({"object_id":")";
    line_.append(ToHexOrEmpty(row.object))
        .append(R"(","reference_type":")")
        .append(ToName(row.type));
    line_ += R"(","size":)";
    if (row.has_size) {
      absl::StrAppend(&line_, row.is_overhead() ? 0 : row.size, ",");
    } else {
      absl::StrAppend(&line_, "null,");
    }
    line_ += GetOrFormat(sites_, row.site, [&] {
      return FormatJsonFields({{"call_site", snapshot_.sites.GetText(row.site)}});
    });
    line_ += GetOrFormat(holders_, {row.holder, row.pid}, [&] {
      return FormatJsonFields({{"pid", row.pid},
                               {"node_id", GetNodeId(row.holder).Hex()},
                               {"holder", snapshot_.GetRole(row.holder)}});
    });
    if (row.is_overhead()) {
      absl::StrAppend(&line_, R"("overhead_bytes":)", row.size, ",");
    } else {
      AppendOwnerAndOrigin(row);
    }
    line_.append(R"("location":")").append(ToName(row.location)).append(R"(",)");
    if (row.stored_on != NodeId{}) {
      absl::StrAppend(&line_, R"("stored_on":")", row.stored_on.Hex(), R"(",)");
    }
    absl::StrAppend(&line_, R"("store_bytes":)", row.store_bytes, R"(,"disk_bytes":)",
                    row.disk_bytes, R"(,"inline_bytes":)", row.inline_bytes, "}\n");
    return line_;
  }

 private:
  void AppendOwnerAndOrigin(const Row& row) {
    const ProcessId owner = row.object != ObjectId{} ? GetOwnerId(row.object) : row.holder;
    line_ += GetOrFormat(owners_, owner, [&] {
      const std::uint32_t pid = snapshot_.GetPid(owner);
      return FormatJsonFields({{"owner_pid", pid != 0 ? Json(pid) : Json()},
                               {"owner_node_id", GetNodeId(owner).Hex()}});
    });
    line_.append(R"("origin":")").append(ToName(row.origin));
    absl::StrAppend(&line_, R"(","age_seconds":)", row.age_tenths / 10, ".", row.age_tenths % 10,
                    ",");
  }

  const ClusterSnapshot& snapshot_;
  std::string line_;
  absl::flat_hash_map<CallSiteId, std::string> sites_;
  absl::flat_hash_map<std::pair<ProcessId, std::uint32_t>, std::string> holders_;
  absl::flat_hash_map<ProcessId, std::string> owners_;
};

double ToSeconds(Duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

std::unique_ptr<RowWriter> MakeJsonRowWriter(const ClusterSnapshot& snapshot) {
  return std::make_unique<JsonRowFormatter>(snapshot);
}

std::string FormatStatsAsJson(const ClusterSnapshot& snapshot) {
  std::string lines;
  for (const auto& [id, node] : snapshot.nodes) {
    if (!node.stats) continue;
    const wire::StoreUsage& usage = node.stats->store();
    lines += ToJsonLine({{"node_id", id.Hex()},
                         {"objects", usage.objects()},
                         {"store_bytes", usage.store_bytes()},
                         {"spilled_bytes", usage.spilled_bytes()},
                         {"total_spilled_bytes", usage.total_spilled_bytes()},
                         {"store_capacity", usage.capacity()},
                         {"padding_bytes", usage.padding_bytes()},
                         {"warm_bytes", usage.cached_bytes()}});
  }
  return lines;
}

std::string FormatGroupAsJson(const Group& group, GroupBy group_by) {
  constexpr std::array kKeys{"call_site", "node_id", "holder", "reference_type"};
  return ToJsonLine({{kKeys[static_cast<int>(group_by)], group.name},
                     {"references", group.references},
                     {"size", group.retained_bytes},
                     {"store_bytes", group.store_bytes},
                     {"disk_bytes", group.disk_bytes},
                     {"inline_bytes", group.inline_bytes},
                     {"overhead_bytes", group.overhead_bytes},
                     {"age_seconds", group.age_tenths / 10.0}});
}

std::string FormatTreeRowAsJson(const ReferenceGraph::TreeRow& tree_row,
                                const ReferenceGraph& graph, const ClusterSnapshot& snapshot) {
  const ReferenceGraph::Edge& edge = tree_row.edge;
  const ReferenceGraph::Object target = graph.GetObject(edge.target);
  return ToJsonLine(
      {{"depth", tree_row.depth},
       {"object_id", target.id.Hex()},
       {"size", target.size},
       {"created_at", snapshot.sites.GetText(target.site)},
       {"reference_type", ToName(GetRowType(edge, graph))},
       {"count", tree_row.count},
       {"call_site", snapshot.sites.GetText(edge.site)},
       {"pid", snapshot.GetPid(edge.process)},
       {"node_id", GetNodeId(edge.process).Hex()},
       {"holder", edge.process ? snapshot.GetRole(edge.process) : ""},
       {"through_object_id", ToHexOrEmpty(edge.through)},
       {"closes_cycle", tree_row.continuation == ReferenceGraph::TreeRow::Continuation::kCycle}});
}

std::string FormatLeaksAsJson(const LeakReport& leaks) {
  std::string lines;
  for (const std::vector<ObjectId>& cycle : leaks.cycles) {
    Json component = Json::array();
    for (const ObjectId id : cycle) {
      const ReferenceGraph::Object object = leaks.graph.GetObject(id);
      component.push_back({{"object_id", id.Hex()},
                           {"is_actor", object.is_actor},
                           {"size", object.size},
                           {"call_site", leaks.snapshot.sites.GetText(object.site)}});
    }
    lines += ToJsonLine({{"leak", "cycle"}, {"members", std::move(component)}});
  }
  for (const SiteGrowth& growth : leaks.growth) {
    lines += ToJsonLine({{"leak", "growth"},
                         {"call_site", growth.site},
                         {"first_bytes", growth.first_bytes},
                         {"last_bytes", growth.last_bytes},
                         {"seconds", ToSeconds(leaks.sample_duration)}});
  }
  return lines;
}

std::string FormatEventAsJson(const wire::Events::Event& event, NodeId node,
                              const std::string& time, const ClusterSnapshot& snapshot) {
  Json line = {{"time", time},
               {"event", ToName(event.kind())},
               {"object_id", ToObjectId(event.object()).Hex()},
               {"size", event.size()},
               {"call_site", FormatCallSite(DecodeCallSite(event.site()))},
               {"node_id", node.Hex()}};
  if (const ProcessId borrower{event.borrower()}) {
    line["borrower_pid"] = snapshot.GetPid(borrower);
    line["borrower_node_id"] = GetNodeId(borrower).Hex();
  }
  return ToJsonLine(line);
}

std::string FormatDroppedAsJson(std::uint64_t count, NodeId node, const std::string& time) {
  return ToJsonLine(
      {{"time", time}, {"event", "dropped"}, {"count", count}, {"node_id", node.Hex()}});
}

}  // namespace tenure::cli
