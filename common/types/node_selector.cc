#include "common/types/node_selector.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

namespace tenure {

StringMap StringMapFromWire(const WireStringMap& entries) {
  StringMap result;
  for (const wire::NameValue& entry : entries) result[entry.name()] = entry.value();
  return result;
}

void StringMapToWire(const StringMap& entries, WireStringMap& out) {
  for (const auto& [name, value] : entries) {
    wire::NameValue& entry = *out.Add();
    entry.set_name(name);
    entry.set_value(value);
  }
}

bool NodeSelector::Matches(NodeId node_id, const StringMap& node_labels) const {
  if (node != NodeId{} && node != node_id) return false;
  return std::ranges::all_of(labels, [&](const LabelConstraint& constraint) {
    const auto label = node_labels.find(constraint.key);
    const bool has_value =
        label != node_labels.end() &&
        (constraint.values.empty() || std::ranges::count(constraint.values, label->second) != 0);
    return has_value != constraint.negated;
  });
}

NodeSelector NodeSelectorFromWire(const wire::NodeSelector& selector) {
  NodeSelector result{.node = {selector.node()}};
  for (const wire::NodeSelector::Label& label : selector.labels()) {
    result.labels.push_back({.key = label.key(),
                             .values = {label.values().begin(), label.values().end()},
                             .negated = label.negated()});
  }
  return result;
}

wire::NodeSelector NodeSelectorToWire(const NodeSelector& selector) {
  wire::NodeSelector result;
  result.set_node(selector.node.value);
  for (const LabelConstraint& constraint : selector.labels) {
    wire::NodeSelector::Label& label = *result.add_labels();
    label.set_key(constraint.key);
    for (const std::string& value : constraint.values) label.add_values(value);
    label.set_negated(constraint.negated);
  }
  return result;
}

std::string FormatNodeSelector(const NodeSelector& selector) {
  std::vector<std::string> parts;
  if (selector.node != NodeId{}) parts.push_back("the ID " + selector.node.Hex());
  for (const LabelConstraint& constraint : selector.labels) {
    parts.push_back(absl::StrCat(constraint.negated ? "no" : "the", " label ", constraint.key,
                                 constraint.values.empty() ? "" : "=",
                                 absl::StrJoin(constraint.values, "|")));
  }
  return absl::StrJoin(parts, " and ");
}

}  // namespace tenure
