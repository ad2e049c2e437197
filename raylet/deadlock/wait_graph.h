#pragma once

#include <compare>
#include <map>
#include <optional>

#include "common/types/ids.h"
#include "proto/wait_graph.pb.h"
#include "raylet/scheduling/node_resources.h"

namespace tenure {

// What a lease request needs from a node.
struct LeaseDemand {
  ResourceSet resources;
  NodeSelector selector;
  BundleSelector bundle{};  // its index may be kWholeGroupIndex

  auto operator<=>(const LeaseDemand&) const = default;
};

// `edge` must have a lease.
inline LeaseDemand GetLeaseDemand(const wire::WaitEdge& edge) {
  return {ResourcesFromWire(edge.lease().resources()),
          NodeSelectorFromWire(edge.lease().selector()),
          BundleSelectorFromWire(edge.lease().bundle())};
}

// The part of the cluster's wait-for graph that one collection reached. It is not an atomic
// snapshot. Whatever is absent is assumed to be making progress.
struct WaitGraph {
  using Process = wire::GetWaitStateReply;  // with `objects` cleared
  using Thread = wire::GetWaitStateReply::Thread;
  using Object = wire::GetWaitStateReply::Object;
  struct Node {
    ResourceSet totals;
    std::optional<wire::GetAllocationsReply> allocations;  // absent if they were not collected
    StringMap labels;
  };

  // Both return null for an absent vertex.
  [[nodiscard]] const Process* FindProcess(ProcessId id) const {
    const auto found = processes.find(id);
    return found != processes.end() ? &found->second : nullptr;
  }
  [[nodiscard]] const Object* FindObject(ObjectId id) const {
    const auto found = objects.find(id);
    return found != objects.end() ? &found->second : nullptr;
  }

  std::map<ProcessId, Process> processes;
  std::map<ObjectId, Object> objects;
  std::map<NodeId, Node> nodes;  // every node that accepts work
};

}  // namespace tenure
