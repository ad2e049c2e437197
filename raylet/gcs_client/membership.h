#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "common/types/ids.h"
#include "proto/gcs.pb.h"

namespace tenure {

// One raylet's view of the cluster's nodes, including itself. It lags the GCS, so a node may
// connect before it is known here: FindNode then returns null and IsDead returns false.
class Membership {
 public:
  struct Node {
    wire::NodeInfo info;       // NODE_ALIVE or NODE_DRAINING
    wire::FreeResources free;  // a hint: as last reported, and the totals before any report
  };

  [[nodiscard]] const std::map<NodeId, Node>& nodes() const { return live_; }
  // Returns null unless `node` is alive or draining. The pointer is valid until the next event.
  [[nodiscard]] const Node* FindNode(NodeId node) const;
  // Never reverts to false. Also true of nodes that died before this one joined, which raise no
  // event.
  [[nodiscard]] bool IsDead(NodeId node) const;
  // Returns the node that was started with --head or, if there is none, the oldest node.
  [[nodiscard]] NodeId GetHeadNodeId() const;
  // The most recent dead nodes, oldest first, for `tenure status`.
  [[nodiscard]] const std::vector<wire::NodeInfo>& recently_dead() const { return dead_; }

  // A handler runs after each change of a node's state: NODE_ALIVE, NODE_DRAINING (either may be
  // first) and NODE_DEAD (which may be the only one, and may have only an ID). This node's own
  // death is not reported.
  using NodeHandler = std::function<void(const wire::NodeInfo&)>;
  void OnNode(NodeHandler handler) { node_handlers_.push_back(std::move(handler)); }
  // `handler` runs after the free resources of any node change.
  void OnFreeResources(std::function<void()> handler) {
    free_handlers_.push_back(std::move(handler));
  }

  // Only GcsClient calls these.
  void Apply(const wire::NodeChanges& changes);
  void Apply(const wire::Snapshot& snapshot);

 private:
  void Apply(const wire::NodeInfo& info);
  void ApplyFreeResources(const wire::NodeChanges& changes);
  void AddDeadNode(const wire::NodeInfo& dead);

  std::map<NodeId, Node> live_;
  std::set<NodeId> joining_;
  std::vector<wire::NodeInfo> dead_;
  // IDs are allocated in order, so each ID up to this one that is not live or joining is dead.
  NodeId last_node_id_;
  std::vector<NodeHandler> node_handlers_;
  std::vector<std::function<void()>> free_handlers_;
};

}  // namespace tenure
