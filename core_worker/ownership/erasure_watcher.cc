#include "core_worker/ownership/erasure_watcher.h"

#include <utility>

namespace tenure {

ErasureWatcher::ErasureWatcher(Endpoint& endpoint, Pubsub& pubsub,
                               ReferenceCounter& reference_counter)
    : endpoint_(endpoint), pubsub_(pubsub) {
  pubsub.OnSubscribe(wire::CHANNEL_ERASURE,
                     [this, &reference_counter](ProcessId subscriber, Topic topic) {
                       if (reference_counter.FindOwned(topic.sequence) != nullptr) {
                         watched_sequences_.insert(topic.sequence);
                       } else {
                         pubsub_.PublishTo(wire::CHANNEL_ERASURE, subscriber, topic);
                       }
                     });
  pubsub.OnEvent(wire::CHANNEL_ERASURE, [this](ProcessId owner, Topic topic, wire::ObjectResult*) {
    const ObjectId id{owner.value, topic.sequence};
    RunCallbacks(id, id);
  });
}

void ErasureWatcher::WatchEntry(const ObjectEntry& entry, std::function<void()> done) {
  const ProcessId owner = GetOwnerId(entry.id);
  if (endpoint_.IsDown(owner)) {
    done();
    return;
  }
  if (entry.is_owned()) {
    watched_sequences_.insert(entry.id.sequence);
  } else if (!callbacks_.contains(entry.id)) {
    pubsub_.Subscribe(wire::CHANNEL_ERASURE, owner, {entry.id.sequence});
  }
  callbacks_.emplace(entry.id, std::move(done));
}

void ErasureWatcher::PublishErasure(ObjectId id) {
  if (watched_sequences_.erase(id.sequence) == 0) return;
  pubsub_.Publish(wire::CHANNEL_ERASURE, {id.sequence});
  RunCallbacks(id, id);
}

void ErasureWatcher::RunCallbacks(ObjectId first, ObjectId last) {
  for (auto next = callbacks_.lower_bound(first); next != callbacks_.end() && next->first <= last;
       next = callbacks_.lower_bound(first)) {
    callbacks_.extract(next).mapped()();
  }
}

}  // namespace tenure
