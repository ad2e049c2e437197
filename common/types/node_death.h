#pragma once

#include <string>

namespace tenure {

namespace wire {
class NodeInfo;
}  // namespace wire

// Returns why `node` died, as a predicate whose subject is the node, such as "was drained".
std::string FormatNodeDeathCause(const wire::NodeInfo& node);

}  // namespace tenure
