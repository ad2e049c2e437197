#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "common/rpc/timers.h"
#include "common/types/ids.h"
#include "proto/gcs.pb.h"

namespace tenure {

struct FailureDetectorOptions {
  // A node is dead after this long without a message. Zero disables failure detection.
  Duration death_timeout = std::chrono::milliseconds(4500);

  // One second for the default `death_timeout`.
  [[nodiscard]] Duration GetHeartbeatPeriod() const { return death_timeout * 2 / 9; }
};

// Declares nodes dead, on a heartbeat timeout or to resolve a partition. It counts timer ticks and
// not elapsed time, so a GCS that was paused or starved does not time out healthy nodes.
class FailureDetector {
 public:
  // Called after `node` has been removed from the detector.
  using NodeDeathCallback = std::function<void(NodeId node, const wire::NodeDeath& death)>;
  FailureDetector(TimerQueue& timers, const FailureDetectorOptions& options,
                  NodeDeathCallback on_node_death);

  // Starts monitoring `node`. Its first timeout is doubled, because it has yet to connect.
  void AddNode(NodeId node);
  void RecordHeartbeat(NodeId node);
  void RemoveNode(NodeId node) { missed_ticks_.erase(node); }
  // The head is never the node that is removed to resolve a partition.
  void SetHead(NodeId node) { head_ = node; }
  void ReportUnreachable(NodeId from, NodeId target);

 private:
  void OnTick();
  void ResolvePartitions();
  void MarkDead(NodeId node, const wire::NodeDeath& death);

  FailureDetectorOptions options_;
  NodeDeathCallback on_node_death_;
  std::map<NodeId, int> missed_ticks_;                     // negative before the first heartbeat
  std::set<std::pair<NodeId, NodeId>> unreachable_pairs_;  // the older node first
  NodeId head_;
  Timer tick_timer_;
  Timer partition_timer_;
};

}  // namespace tenure
