#include "raylet/gcs_client/membership.h"

#include <algorithm>

#include "gcs/gcs.h"

namespace tenure {

const Membership::Node* Membership::FindNode(NodeId node) const {
  const auto found = live_.find(node);
  return found == live_.end() ? nullptr : &found->second;
}

bool Membership::IsDead(NodeId node) const {
  return node <= last_node_id_ && !live_.contains(node) && !joining_.contains(node);
}

NodeId Membership::GetHeadNodeId() const {
  for (const auto& [id, node] : live_) {
    if (node.info.head()) return id;
  }
  return live_.empty() ? NodeId{} : live_.begin()->first;
}

void Membership::Apply(const wire::NodeChanges& changes) {
  for (const wire::NodeInfo& info : changes.nodes()) Apply(info);
  ApplyFreeResources(changes);
}

void Membership::Apply(const wire::Snapshot& snapshot) {
  const bool is_first = last_node_id_ == NodeId{};
  std::map<NodeId, wire::NodeInfo> changes;
  const auto mark_dead = [&changes](NodeId node) {
    wire::NodeInfo& info = changes[node];
    info.set_id(node.value);
    info.set_state(wire::NODE_DEAD);
  };
  if (!is_first) {
    for (const auto& [id, node] : live_) mark_dead(id);
    for (const NodeId id : joining_) mark_dead(id);
    for (NodeId id = last_node_id_; id.value < snapshot.last_node();) mark_dead({++id.value});
  }
  for (const wire::NodeInfo& info : snapshot.all().nodes()) {
    if (is_first && info.state() == wire::NODE_DEAD) {
      AddDeadNode(info);
    } else {
      changes[NodeId{info.id()}] = info;
    }
  }
  // Apply in ID order: IsDead is true of any unknown ID below the highest one applied.
  for (const auto& [id, info] : changes) Apply(info);
  last_node_id_ = std::max(last_node_id_, NodeId{snapshot.last_node()});
  ApplyFreeResources(snapshot.all());
}

void Membership::Apply(const wire::NodeInfo& info) {
  const NodeId id{info.id()};
  if (IsDead(id)) return;
  last_node_id_ = std::max(last_node_id_, id);
  const Node* const known = FindNode(id);
  if (known != nullptr && known->info.state() >= info.state()) return;
  if (info.state() == wire::NODE_JOINING) {
    joining_.insert(id);
    return;
  }

  joining_.erase(id);
  if (info.state() == wire::NODE_DEAD) {
    live_.erase(id);
    AddDeadNode(info);
  } else {
    Node& node = live_[id];
    node.info = info;
    if (known == nullptr) {
      node.free.set_node(id.value);
      *node.free.mutable_resources() = info.resources();
    }
  }
  for (const NodeHandler& handler : node_handlers_) handler(info);
}

void Membership::ApplyFreeResources(const wire::NodeChanges& changes) {
  if (changes.free().empty()) return;
  for (const wire::FreeResources& free : changes.free()) {
    const auto found = live_.find(NodeId{free.node()});
    if (found != live_.end()) found->second.free = free;
  }
  for (const auto& handler : free_handlers_) handler();
}

void Membership::AddDeadNode(const wire::NodeInfo& dead) {
  if (dead_.size() == Gcs::kMaxDeadNodeRecords) dead_.erase(dead_.begin());
  dead_.push_back(dead);
}

}  // namespace tenure
