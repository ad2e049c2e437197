#include "cli/format/placement_group_formatter.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <map>
#include <set>

#include "common/placement/placement_groups.h"
#include "common/text/escape.h"
#include "common/text/text_table.h"

namespace tenure::cli {
namespace {

std::string GetGroupStateName(const wire::PlacementGroupInfo& group) {
  return absl::AsciiStrToLower(wire::PlacementGroupInfo::State_Name(group.state()));
}

std::string GetStrategyName(const wire::PlacementGroupInfo& group) {
  return absl::AsciiStrToLower(wire::PlacementGroupSpec::Strategy_Name(group.spec().strategy()));
}

// "2 x 1 CPU; 1 x 4 CPU and 1 GPU".
std::string SummarizeBundles(const wire::PlacementGroupSpec& spec) {
  constexpr std::size_t kMaxListedCount = 3;
  std::map<ResourceSet, int> counts;
  for (const BundleSpec& bundle : GetBundles(spec)) ++counts[bundle.resources];
  std::vector<std::string> parts;
  for (const auto& [resources, count] : counts) {
    if (parts.size() == kMaxListedCount) return absl::StrJoin(parts, "; ") + "; ...";
    parts.push_back(absl::StrCat(count, " x ", FormatResources(resources)));
  }
  return absl::StrJoin(parts, "; ");
}

}  // namespace

std::string FormatPlacementGroups(const std::vector<wire::PlacementGroupInfo>& groups) {
  TextTable table({{"PLACEMENT GROUP"},
                   {"NAME"},
                   {"STATE"},
                   {"STRATEGY"},
                   {"BUNDLES"},
                   {"NODES"},
                   {"CREATED AT"}});
  std::string reasons;
  for (const wire::PlacementGroupInfo& group : groups) {
    const std::string id = ToObjectId(group).Hex();
    std::set<std::uint32_t> nodes(group.nodes().begin(), group.nodes().end());
    nodes.erase(0);
    table.AddRow({id, group.spec().name(),
                  GetGroupStateName(group) + (group.spec().is_detached() ? ", detached" : ""),
                  GetStrategyName(group), SummarizeBundles(group.spec()),
                  absl::StrCat(nodes.size()), group.spec().site()});
    if (group.reason().empty() || group.state() == wire::PlacementGroupInfo::REMOVED) continue;
    absl::StrAppend(&reasons, "  ", id, ": ", EscapeForTerminal(group.reason()), "\n");
  }
  return table.ToString() + reasons;
}

Json PlacementGroupToJson(const wire::PlacementGroupInfo& group) {
  Json bundles = Json::array();
  for (const BundleSpec& bundle : GetBundles(group.spec())) {
    std::map<std::string, double> amounts;
    for (const auto& [name, quantity] : bundle.resources) amounts[name] = ToResourceUnits(quantity);
    const NodeId node{group.nodes(static_cast<int>(bundles.size()))};
    bundles.push_back(
        {{"resources", amounts}, {"node_id", node != NodeId{} ? Json(node.Hex()) : Json()}});
  }
  return {{"placement_group_id", ToObjectId(group).Hex()},
          {"name", group.spec().name()},
          {"state", GetGroupStateName(group)},
          {"strategy", GetStrategyName(group)},
          {"detached", group.spec().is_detached()},
          {"call_site", group.spec().site()},
          {"reason", group.reason()},
          {"bundles", bundles}};
}

}  // namespace tenure::cli
