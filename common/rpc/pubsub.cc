#include "common/rpc/pubsub.h"

#include <algorithm>

namespace tenure {
namespace {

constexpr Duration kRemovalDelay = std::chrono::milliseconds(1);
// A batch is sent early at either limit, which bounds the message size and lets the receiver start
// on it.
constexpr int kMaxBatchEvents = 2048;
constexpr std::size_t kMaxBatchBytes = std::size_t{128} * 1024;
constexpr std::size_t kMaxQueuedSubscriptionMessages = 16;

template <class Batch>
bool IsWellFormed(const Batch& batch) {
  return wire::Channel_IsValid(batch.channel()) && batch.sequences_size() == batch.numbers_size();
}

}  // namespace

Pubsub::Pubsub(Endpoint& endpoint)
    : endpoint_(endpoint),
      flush_timer_(endpoint.timers(), [this] { FlushAll(); }),
      flush_task_(endpoint, [this] { FlushAll(); }) {
  const auto receive = [this](ProcessId from, auto& batch) { return HandleBatch(from, batch); };
  handlers_.push_back(endpoint.On<wire::Publications>(receive));
  handlers_.push_back(endpoint.On<wire::Subscriptions>(receive));
  handlers_.push_back(
      endpoint.OnDown([this](ProcessId peer, const wire::DeathInfo&) { RemovePeer(peer); }));
}

void Pubsub::OnEvent(wire::Channel channel, EventHandler handler) {
  channels_[channel].on_event = std::move(handler);
}

void Pubsub::OnSubscribe(wire::Channel channel, SubscribeHandler handler) {
  channels_[channel].on_subscribe = std::move(handler);
}

void Pubsub::Subscribe(wire::Channel channel, ProcessId publisher, Topic topic) {
  QueueSubscription(channel, publisher, topic, /*cancel=*/false);
}

void Pubsub::Unsubscribe(wire::Channel channel, ProcessId publisher, Topic topic) {
  QueueSubscription(channel, publisher, topic, /*cancel=*/true);
}

void Pubsub::AddSubscriber(wire::Channel channel, ProcessId subscriber, Topic topic) {
  if (endpoint_.IsDown(subscriber)) return;
  ChannelState& state = channels_[channel];
  Subscribers& topic_subscribers = state.subscribers[topic];
  if (std::ranges::find(topic_subscribers, subscriber) != topic_subscribers.end()) return;
  topic_subscribers.push_back(subscriber);
  ++state.counters.subscriptions;
}

void Pubsub::RemoveSubscriber(wire::Channel channel, ProcessId subscriber, Topic topic) {
  ChannelState& state = channels_[channel];
  if (state.subscribers.empty()) return;
  const auto it = state.subscribers.find(topic);
  if (it == state.subscribers.end()) return;
  Subscribers& topic_subscribers = it->second;
  auto* const subscriber_it = std::ranges::find(topic_subscribers, subscriber);
  if (subscriber_it == topic_subscribers.end()) return;
  topic_subscribers.erase(subscriber_it);
  --state.counters.subscriptions;
  if (topic_subscribers.empty()) state.subscribers.erase(it);
}

Pubsub::Subscribers Pubsub::GetSubscribers(wire::Channel channel, Topic topic) const {
  const auto& subscribers = channels_[channel].subscribers;
  const auto it = subscribers.find(topic);
  return it == subscribers.end() ? Subscribers{} : it->second;
}

void Pubsub::Publish(wire::Channel channel, Topic topic,
                     const std::function<void(ProcessId, wire::ObjectResult&)>& fill_result) {
  ChannelState& state = channels_[channel];
  const auto topic_subscribers = state.subscribers.extract(topic);
  if (!topic_subscribers) return;
  state.counters.subscriptions -= topic_subscribers.mapped().size();
  for (const ProcessId subscriber : topic_subscribers.mapped()) {
    wire::ObjectResult result;
    if (fill_result) fill_result(subscriber, result);
    QueueEvent(channel, subscriber, topic, fill_result ? &result : nullptr);
  }
}

void Pubsub::PublishTo(wire::Channel channel, ProcessId subscriber, Topic topic) {
  RemoveSubscriber(channel, subscriber, topic);
  QueueEvent(channel, subscriber, topic, nullptr);
}

void Pubsub::QueueSubscription(wire::Channel channel, ProcessId publisher, Topic topic,
                               bool cancel) {
  std::vector<wire::Subscriptions>& queued = batches_[publisher].subscriptions;
  if (queued.empty() || queued.back().channel() != channel || queued.back().cancel() != cancel ||
      queued.back().sequences_size() >= kMaxBatchEvents) {
    queued.emplace_back().set_channel(channel);
    queued.back().set_cancel(cancel);
  }
  queued.back().add_sequences(topic.sequence);
  queued.back().add_numbers(topic.number);
  if (queued.size() > kMaxQueuedSubscriptionMessages) {
    Flush(publisher);
  } else {
    flush_task_.Schedule();
  }
}

void Pubsub::QueueEvent(wire::Channel channel, ProcessId subscriber, Topic topic,
                        wire::ObjectResult* result) {
  ++channels_[channel].counters.published;
  Batch& batch = batches_[subscriber];
  wire::Publications& events = batch.events[channel];
  events.add_sequences(topic.sequence);
  events.add_numbers(topic.number);
  if (result != nullptr) {
    batch.result_bytes += result->ByteSizeLong();
    events.add_results()->Swap(result);
  }
  if (events.sequences_size() >= kMaxBatchEvents || batch.result_bytes >= kMaxBatchBytes) {
    Flush(subscriber);
  } else if (channel != wire::CHANNEL_REF_REMOVED) {
    flush_task_.Schedule();
  } else if (!flush_timer_.armed()) {
    flush_timer_.FireWithin(kRemovalDelay);
  }
}

void Pubsub::Flush(ProcessId peer) {
  if (batches_.empty()) return;
  if (auto batch = batches_.extract(peer)) SendBatch(peer, batch.mapped());
}

void Pubsub::FlushAll() {
  for (auto& [peer, batch] : batches_) SendBatch(peer, batch);
  batches_.clear();
}

void Pubsub::SendBatch(ProcessId peer, Batch& batch) {
  for (const wire::Subscriptions& subscriptions : batch.subscriptions) {
    endpoint_.Send(peer, subscriptions);
  }
  for (int index = 0; index < wire::Channel_ARRAYSIZE; ++index) {
    wire::Publications& events = batch.events[index];
    if (events.sequences().empty()) continue;
    events.set_channel(static_cast<wire::Channel>(index));
    endpoint_.Send(
        peer, events,
        index == wire::CHANNEL_REF_REMOVED ? WakeupPolicy::kDeferred : WakeupPolicy::kImmediate);
  }
}

bool Pubsub::HandleBatch(ProcessId from, wire::Publications& events) {
  if (!IsWellFormed(events)) return false;
  ChannelState& state = channels_[events.channel()];
  const bool has_results = events.channel() == wire::CHANNEL_LOCATIONS;
  if (!state.on_event || events.results_size() != (has_results ? events.sequences_size() : 0)) {
    return false;
  }
  state.counters.received += events.sequences_size();
  for (int i = 0; i < events.sequences_size(); ++i) {
    if (state.observer) state.observer(from, {events.sequences(i), events.numbers(i)});
    state.on_event(from, {events.sequences(i), events.numbers(i)},
                   has_results ? events.mutable_results(i) : nullptr);
  }
  return true;
}

bool Pubsub::HandleBatch(ProcessId from, const wire::Subscriptions& subscriptions) {
  if (!IsWellFormed(subscriptions)) return false;
  const wire::Channel channel = subscriptions.channel();
  if (!channels_[channel].on_subscribe) return false;
  for (int i = 0; i < subscriptions.sequences_size(); ++i) {
    const Topic topic{subscriptions.sequences(i), subscriptions.numbers(i)};
    if (subscriptions.cancel()) {
      RemoveSubscriber(channel, from, topic);
    } else {
      AddSubscriber(channel, from, topic);
      channels_[channel].on_subscribe(from, topic);
    }
  }
  return true;
}

void Pubsub::RemovePeer(ProcessId peer) {
  batches_.erase(peer);
  for (int index = 0; index < wire::Channel_ARRAYSIZE; ++index) {
    // Only raylets subscribe to evictions, so skip scanning one subscription per stored object.
    if (index == wire::CHANNEL_EVICTION && !IsRaylet(peer)) continue;
    std::vector<Topic> topics;
    for (const auto& [topic, topic_subscribers] : channels_[index].subscribers) {
      if (std::ranges::find(topic_subscribers, peer) != topic_subscribers.end())
        topics.push_back(topic);
    }
    for (const Topic topic : topics) {
      RemoveSubscriber(static_cast<wire::Channel>(index), peer, topic);
    }
  }
}

}  // namespace tenure
