#include "gcs/node_update_publisher.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace tenure {
namespace {

constexpr Duration kBatchIntervalPerNode = std::chrono::microseconds(250);
// Free resources are only hints, so a large, busy cluster publishes them round-robin.
constexpr int kMaxResourceUpdatesPerBatch = 256;

}  // namespace

NodeUpdatePublisher::NodeUpdatePublisher(TimerQueue& timers,
                                         std::function<std::size_t(wire::NodeChanges)> publish)
    : timers_(timers), publish_(std::move(publish)), timer_(timers, [this] { Publish(); }) {}

void NodeUpdatePublisher::Add(const wire::NodeInfo& node) {
  nodes_[NodeId{node.id()}] = node;
  // No process waits for a joining node, so its update is sent with the next batch.
  if (node.state() != wire::NODE_JOINING) SchedulePublish();
}

void NodeUpdatePublisher::Add(const wire::FreeResources& free) {
  const NodeId node{free.node()};
  if (free_.insert_or_assign(node, free).second) free_order_.push_back(node);
  SchedulePublish();
}

void NodeUpdatePublisher::SchedulePublish() {
  timer_.FireWithin(std::max(next_publish_time_ - timers_.Now(), Duration::zero()));
}

void NodeUpdatePublisher::Publish() {
  wire::NodeChanges changes;
  for (auto& [id, node] : std::exchange(nodes_, {})) *changes.add_nodes() = std::move(node);
  for (; !free_order_.empty() && changes.free_size() < kMaxResourceUpdatesPerBatch;
       free_order_.pop_front()) {
    *changes.add_free() = std::move(free_.extract(free_order_.front()).mapped());
  }
  const auto subscriber_count = static_cast<Duration::rep>(publish_(std::move(changes)));
  next_publish_time_ = timers_.Now() + kBatchIntervalPerNode * subscriber_count;
  if (!free_order_.empty()) SchedulePublish();
}

}  // namespace tenure
