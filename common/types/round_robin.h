#pragma once

#include <algorithm>
#include <vector>

#include "common/types/ids.h"

namespace tenure {

// Returns the node that follows `previous` in the cycle of the ascending `nodes`, which need not
// contain it. Returns zero if `nodes` is empty.
inline NodeId GetNextNode(const std::vector<NodeId>& nodes, NodeId previous) {
  if (nodes.empty()) return {};
  const auto next = std::ranges::upper_bound(nodes, previous);
  return next != nodes.end() ? *next : nodes.front();
}

}  // namespace tenure
