#include "gcs/failure_detector.h"

#include <algorithm>
#include <tuple>
#include <vector>

namespace tenure {
namespace {

constexpr int kTicksPerTimeout = 18;
constexpr int kTicksPerHeartbeat = 4;

}  // namespace

FailureDetector::FailureDetector(TimerQueue& timers, const FailureDetectorOptions& options,
                                 NodeDeathCallback on_node_death)
    : options_(options),
      on_node_death_(std::move(on_node_death)),
      tick_timer_(timers, [this] { OnTick(); }),
      partition_timer_(timers, [this] { ResolvePartitions(); }) {}

void FailureDetector::AddNode(NodeId node) {
  if (options_.death_timeout == Duration::zero()) return;
  missed_ticks_[node] = -kTicksPerTimeout;
  tick_timer_.FireWithin(options_.death_timeout / kTicksPerTimeout);
}

void FailureDetector::RecordHeartbeat(NodeId node) {
  if (const auto found = missed_ticks_.find(node); found != missed_ticks_.end()) found->second = 0;
}

void FailureDetector::ReportUnreachable(NodeId from, NodeId target) {
  if (from == target || !missed_ticks_.contains(target)) return;
  unreachable_pairs_.insert(std::minmax(from, target));
  // Wait for the reports of other nodes, and for a node that has just died to miss heartbeats.
  partition_timer_.FireWithin(options_.GetHeartbeatPeriod() * 2);
}

void FailureDetector::OnTick() {
  std::vector<NodeId> timed_out;
  for (auto& [node, ticks] : missed_ticks_) {
    if (++ticks > kTicksPerTimeout) timed_out.push_back(node);
  }
  for (const NodeId node : timed_out) {
    wire::NodeDeath death;
    death.set_reason(wire::NodeDeath::HEARTBEAT_TIMEOUT);
    death.set_timeout_millis(options_.death_timeout / std::chrono::milliseconds(1));
    MarkDead(node, death);
  }
  if (!missed_ticks_.empty()) tick_timer_.FireWithin(options_.death_timeout / kTicksPerTimeout);
}

// Repeatedly removes the node in the most unreachable pairs, so that one badly connected node does
// not cause the removal of healthy ones.
void FailureDetector::ResolvePartitions() {
  // A pair with an unresponsive node is left to the heartbeat timeout: the other may be healthy.
  const auto is_responsive = [this](NodeId node) {
    const auto found = missed_ticks_.find(node);
    return found != missed_ticks_.end() && found->second >= 0 &&
           found->second <= kTicksPerHeartbeat * 3 / 2;
  };
  std::map<NodeId, std::set<NodeId>> unreachable;
  for (const auto& [older, younger] : std::exchange(unreachable_pairs_, {})) {
    if (!is_responsive(older) || !is_responsive(younger)) continue;
    unreachable[older].insert(younger);
    unreachable[younger].insert(older);
  }
  const auto removal_priority = [this](const auto& entry) {
    return std::tuple(entry.first != head_, entry.second.size(), entry.first);
  };
  while (!unreachable.empty()) {
    const auto selected =
        unreachable.extract(std::ranges::max_element(unreachable, {}, removal_priority));
    for (const NodeId peer : selected.mapped()) {
      unreachable[peer].erase(selected.key());
      if (unreachable[peer].empty()) unreachable.erase(peer);
    }
    wire::NodeDeath death;
    death.set_reason(wire::NodeDeath::PARTITIONED);
    death.set_peer(selected.mapped().begin()->value);
    MarkDead(selected.key(), death);
  }
}

void FailureDetector::MarkDead(NodeId node, const wire::NodeDeath& death) {
  RemoveNode(node);
  on_node_death_(node, death);
}

}  // namespace tenure
