#include "raylet/inspect/event_buffer.h"

#include "raylet/inspect/store_lister.h"

namespace tenure {
namespace {

using Event = wire::Events::Event;

// Batching bounds the rate of replies that a subscriber causes on a busy node.
constexpr Duration kBatchDelay = std::chrono::milliseconds(10);

}  // namespace

EventBuffer::EventBuffer(Endpoint& endpoint, const StoreManager& store)
    : endpoint_(endpoint), store_(store), batch_timer_(endpoint.timers(), [this] {
        for (auto& [requester, subscriber] : subscribers_) {
          if (subscriber.request != 0 && !subscriber.buffered.events().empty())
            SendReply(requester, subscriber);
        }
      }) {
  handlers_.push_back(endpoint.On<wire::Events>([this](ProcessId, const wire::Events& reported) {
    for (const Event& event : reported.events()) BufferEvent(event);
  }));
  handlers_.push_back(endpoint.OnDown([this](ProcessId process, const wire::DeathInfo&) {
    reporters_.erase(process);
    if (subscribers_.erase(process) != 0 && subscribers_.empty()) SetRecording(false);
  }));
}

void EventBuffer::AddReporter(ProcessId worker) {
  reporters_.insert(worker);
  if (subscribers_.empty()) return;
  wire::RecordEvents record;
  record.set_enabled(true);
  endpoint_.Send(worker, record);
}

void EventBuffer::HandlePollRequest(ProcessId requester, std::uint64_t request) {
  const auto [it, is_new] = subscribers_.try_emplace(requester);
  Subscriber& subscriber = it->second;
  subscriber.request = request;
  if (is_new && subscribers_.size() == 1) SetRecording(true);
  if (is_new || !subscriber.buffered.events().empty()) SendReply(requester, subscriber);
}

void EventBuffer::SetRecording(bool enabled) {
  wire::RecordEvents record;
  record.set_enabled(enabled);
  for (const ProcessId worker : reporters_) endpoint_.Send(worker, record);
  slot_object_ids_ = {};
  if (!enabled) return;
  for (const auto& [key, object] : store_.objects().objects()) OnObjectAdded(key, object);
}

void EventBuffer::OnObjectAdded(const ObjectKey& key, const StoredObject& object) {
  if (subscribers_.empty()) return;
  for (const Slot slot : object.slots()) slot_object_ids_[slot] = ToObjectId(key);
}

void EventBuffer::OnEvicted(const ObjectKey& key, const StoredObject& object) {
  if (subscribers_.empty()) return;
  std::uint64_t size = 0;
  for (const Slot slot : object.slots()) size += store_.blobs()[slot].extent.size;
  RecordEvent(Event::EVICTION, ToObjectId(key), size, object.site());
}

void EventBuffer::OnBlobMoved(Slot slot, StoreObserver::SpillDirection direction) {
  if (subscribers_.empty()) return;
  const Blob& blob = store_.blobs()[slot];
  RecordEvent(direction == StoreObserver::SpillDirection::kToDisk ? Event::SPILL : Event::RESTORE,
              slot_object_ids_[slot], blob.extent.size, blob.site);
}

void EventBuffer::RecordEvent(Event::Kind kind, ObjectId object, std::uint64_t size,
                              CallSiteId site) {
  Event event;
  event.set_kind(kind);
  SetObjectId(*event.mutable_object(), object);
  event.set_size(size);
  event.set_site(store_.sites().GetEncoded(site));
  BufferEvent(event);
}

void EventBuffer::BufferEvent(const Event& event) {
  for (auto& [requester, subscriber] : subscribers_) {
    if (subscriber.buffered.events_size() == kMaxBufferedEvents) {
      subscriber.buffered.set_dropped(subscriber.buffered.dropped() + 1);
      continue;
    }
    *subscriber.buffered.add_events() = event;
    if (subscriber.request != 0) batch_timer_.FireWithin(kBatchDelay);
  }
}

void EventBuffer::SendReply(ProcessId requester, Subscriber& subscriber) {
  wire::InspectReply reply;
  reply.set_request_id(std::exchange(subscriber.request, 0));
  reply.mutable_events()->Swap(&subscriber.buffered);
  endpoint_.Send(requester, reply);
}

}  // namespace tenure
