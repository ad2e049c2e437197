#pragma once

#include <compare>
#include <map>
#include <string>
#include <vector>

#include "common/types/ids.h"
#include "proto/lease.pb.h"

namespace tenure {

// Values by name: a node's labels, or environment variables.
using StringMap = std::map<std::string, std::string>;
using WireStringMap = google::protobuf::RepeatedPtrField<wire::NameValue>;

StringMap StringMapFromWire(const WireStringMap& entries);
// Appends to `out`, in order of name.
void StringMapToWire(const StringMap& entries, WireStringMap& out);

// Requires that a node has the label `key` with one of `values` or, if `negated`, that it does not.
struct LabelConstraint {
  std::string key;
  std::vector<std::string> values;  // empty for any value
  bool negated = false;

  auto operator<=>(const LabelConstraint&) const = default;
};

// The nodes on which a task or an actor may run, apart from their resources.
struct NodeSelector {
  NodeId node;                          // the only one, or zero for any
  std::vector<LabelConstraint> labels;  // all must hold

  auto operator<=>(const NodeSelector&) const = default;

  [[nodiscard]] bool Matches(NodeId node_id, const StringMap& node_labels) const;
};

NodeSelector NodeSelectorFromWire(const wire::NodeSelector& selector);
wire::NodeSelector NodeSelectorToWire(const NodeSelector& selector);

// "the ID 00000002 and the label zone=a", or an empty string if `selector` matches every node.
std::string FormatNodeSelector(const NodeSelector& selector);

}  // namespace tenure
