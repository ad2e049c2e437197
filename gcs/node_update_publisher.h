#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>

#include "common/rpc/timers.h"
#include "common/types/ids.h"
#include "proto/gcs.pb.h"

namespace tenure {

// Batches node updates for broadcast. The interval between batches grows with the number of
// subscribers, which bounds the messages that the GCS sends each second.
class NodeUpdatePublisher {
 public:
  // `publish` sends a batch to every node, and returns the number of recipients.
  NodeUpdatePublisher(TimerQueue& timers, std::function<std::size_t(wire::NodeChanges)> publish);

  void Add(const wire::NodeInfo& node);
  void Add(const wire::FreeResources& free);

 private:
  void SchedulePublish();
  void Publish();

  TimerQueue& timers_;
  std::function<std::size_t(wire::NodeChanges)> publish_;
  std::map<NodeId, wire::NodeInfo> nodes_;
  std::map<NodeId, wire::FreeResources> free_;
  std::deque<NodeId> free_order_;  // the keys of free_, longest waiting first
  Time next_publish_time_{};
  Timer timer_;
};

}  // namespace tenure
