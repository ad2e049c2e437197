#include "tests/chaos/scheduling_workload.h"

#include <tenure/tenure.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace tenure::chaos {
namespace {

// Much longer than any recovery or cluster pause.
constexpr std::chrono::seconds kConstrainedTaskTimeout{120};
constexpr const char* kChaosVariable = "CHAOS_VARIABLE";

// An empty `expected_value` means that the variable must not be set.
NodeId CheckVariableAndGetNode(const std::string& expected_value, bool runs_child) {
  const char* value = std::getenv(kChaosVariable);
  if ((value != nullptr ? value : "") != expected_value) {
    throw std::logic_error("a task ran in another task's environment");
  }
  if (runs_child) Get(Task<CheckVariableAndGetNode>().MaxRetries(-1).Remote(expected_value, false));
  return CurrentNode();
}

bool IsNodeAlive(NodeId id) {
  return std::ranges::any_of(GetNodes(),
                             [id](const NodeInfo& node) { return node.id == id && node.alive; });
}

void CheckRequiredNode(const ObjectRef<NodeId>& result, NodeId required_node) {
  try {
    if (Get(result, kConstrainedTaskTimeout) != required_node) {
      throw std::logic_error("a task ran although it requires another node");
    }
  } catch (const UnschedulableError&) {
    if (IsNodeAlive(required_node)) throw;
  }
}

}  // namespace

void RunConstrainedTasks(std::uint64_t seed) {
  std::vector<NodeInfo> nodes = GetNodes();
  std::erase_if(nodes, [](const NodeInfo& node) { return !node.alive; });
  const NodeId target = nodes[seed % nodes.size()].id;
  const std::string value = std::to_string(seed % 5);
  const auto make_task = [] { return Task<CheckVariableAndGetNode>().MaxRetries(-1); };

  const auto required = make_task().OnNode(target).Remote("", false);
  const auto labeled = make_task().NodeLabel("role", "worker").Remote("", false);
  std::vector results{
      make_task().PreferNode(target).Env(kChaosVariable, value).Remote(value, true)};
  for (int index = 0; index < 6; ++index) {
    results.push_back(make_task().Spread().Priority((index % 3) - 1).Remote("", false));
  }
  CheckRequiredNode(required, target);
  // Nodes are in order of ID, and the head is the oldest.
  if (Get(labeled, kConstrainedTaskTimeout) == nodes.front().id) {
    throw std::logic_error("a task ran on a node that lacks its label");
  }
  Get(results, kConstrainedTaskTimeout);
}

}  // namespace tenure::chaos
