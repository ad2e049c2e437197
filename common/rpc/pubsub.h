#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "common/rpc/endpoint.h"
#include "proto/pubsub.pb.h"

namespace tenure {

// The sequence number of an object that one end of the link owns, and a channel-specific number
// (see proto/pubsub.proto).
struct Topic {
  std::uint64_t sequence = 0;
  std::uint32_t number = 0;

  bool operator==(const Topic&) const = default;

  template <class Hash>
  friend Hash AbslHashValue(Hash hash, Topic topic) {
    return Hash::combine(std::move(hash), topic.sequence, topic.number);
  }
};

// Publish/subscribe over links, batched per peer. A subscription lasts for one event, or until it
// is cancelled or either end dies. Subscribing watches the publisher, so its death is delivered as
// a Down. Not thread-safe.
class Pubsub {
 public:
  using Subscribers = absl::InlinedVector<ProcessId, 2>;
  // `result` is null on channels that carry none.
  using EventHandler = std::function<void(ProcessId publisher, Topic, wire::ObjectResult* result)>;
  // Runs after the subscriber is added, so that it can be sent the current state.
  using SubscribeHandler = std::function<void(ProcessId subscriber, Topic)>;

  // Called for each received event, before its handler.
  using EventObserver = std::function<void(ProcessId publisher, Topic)>;

  struct Counters {
    std::uint64_t published = 0;
    std::uint64_t received = 0;
    std::uint64_t subscriptions = 0;  // currently served by this process
  };

  explicit Pubsub(Endpoint& endpoint);

  void OnEvent(wire::Channel channel, EventHandler handler);
  void SetEventObserver(wire::Channel channel, EventObserver observer) {
    channels_[channel].observer = std::move(observer);
  }
  void Subscribe(wire::Channel channel, ProcessId publisher, Topic topic);
  void Unsubscribe(wire::Channel channel, ProcessId publisher, Topic topic);

  void OnSubscribe(wire::Channel channel, SubscribeHandler handler);
  // Adds a subscriber on its behalf, as an owner does for the raylet that pins its object.
  void AddSubscriber(wire::Channel channel, ProcessId subscriber, Topic topic);
  [[nodiscard]] Subscribers GetSubscribers(wire::Channel channel, Topic topic) const;
  // Sends the event to every subscriber and ends their subscriptions. `fill_result` fills in the
  // result for each.
  void Publish(wire::Channel channel, Topic topic,
               const std::function<void(ProcessId, wire::ObjectResult&)>& fill_result = nullptr);
  // Sends the event to `subscriber`, even if it is not subscribed, and ends its subscription.
  void PublishTo(wire::Channel channel, ProcessId subscriber, Topic topic);

  // Sends the batch for `peer` now, ahead of later messages. Otherwise batches are sent as deferred
  // work, except that ref-removed events wait up to 1 ms to form a larger batch.
  void Flush(ProcessId peer);
  void FlushAll();
  [[nodiscard]] bool HasBatches() const { return !batches_.empty(); }

  [[nodiscard]] const Counters& counters(wire::Channel channel) const {
    return channels_[channel].counters;
  }

 private:
  struct ChannelState {
    EventHandler on_event;
    EventObserver observer;
    SubscribeHandler on_subscribe;
    absl::flat_hash_map<Topic, Subscribers> subscribers;
    Counters counters;
  };
  struct Batch {
    std::array<wire::Publications, wire::Channel_ARRAYSIZE> events;
    std::vector<wire::Subscriptions> subscriptions;  // in order, since a cancel may follow
    std::size_t result_bytes = 0;
  };

  bool HandleBatch(ProcessId from, wire::Publications& events);
  bool HandleBatch(ProcessId from, const wire::Subscriptions& subscriptions);
  void RemovePeer(ProcessId peer);
  void RemoveSubscriber(wire::Channel channel, ProcessId subscriber, Topic topic);
  void QueueSubscription(wire::Channel channel, ProcessId publisher, Topic topic, bool cancel);
  void QueueEvent(wire::Channel channel, ProcessId subscriber, Topic topic,
                  wire::ObjectResult* result);
  void SendBatch(ProcessId peer, Batch& batch);

  Endpoint& endpoint_;
  std::array<ChannelState, wire::Channel_ARRAYSIZE> channels_;
  std::map<ProcessId, Batch> batches_;  // ordered, so that simulations are deterministic
  Timer flush_timer_;
  DeferredTask flush_task_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
