#include "object_store/table/object_table.h"

namespace tenure {

StoredObject::StoredObject(std::span<const Slot> slots, ReplicaKind replica_kind, CallSiteId site)
    : site_(site), replica_kind_(replica_kind) {
  if (slots.size() == 1) {
    single_slot_ = slots.front();
  } else {
    multiple_slots_ = std::make_unique<std::vector<Slot>>(slots.begin(), slots.end());
  }
}

std::span<const Slot> StoredObject::slots() const {
  return multiple_slots_ ? std::span<const Slot>(*multiple_slots_) : std::span(&single_slot_, 1);
}

ObjectTable::ObjectTable(Endpoint& endpoint, Pubsub& pubsub, BlobPool& pool,
                         std::function<void(const ObjectKey&)> on_evicted)
    : endpoint_(endpoint), pubsub_(pubsub), pool_(pool), on_evicted_(std::move(on_evicted)) {
  pubsub.OnEvent(wire::CHANNEL_EVICTION, [this](ProcessId owner, Topic topic, wire::ObjectResult*) {
    Evict({owner, topic.sequence, {topic.number}});
  });
  handlers_.push_back(
      endpoint.OnDown([this](ProcessId peer, const wire::DeathInfo&) { EvictOwnedBy(peer); }));
}

bool ObjectTable::Add(const ObjectKey& key, StoredObject object, bool is_subscribed) {
  if (endpoint_.IsDown(key.owner)) return false;
  for (const Slot slot : object.slots()) pool_.AddReplicaRef(slot, object.replica_kind());
  if (object.replica_kind() == ReplicaKind::kPrimary) ++pinned_;
  if (StoreObserver* observer = pool_.observer()) observer->OnObjectAdded(key, object);
  if (const auto found = objects_.find(key); found != objects_.end()) {
    RemoveReplicaRefs(std::exchange(found->second, std::move(object)));
    return true;
  }
  objects_.emplace(key, std::move(object));
  if (!is_subscribed) {
    pubsub_.Subscribe(wire::CHANNEL_EVICTION, key.owner, {key.sequence, key.attempt.value});
  }
  return true;
}

const StoredObject* ObjectTable::Find(const ObjectKey& key) const {
  const auto found = objects_.find(key);
  return found == objects_.end() ? nullptr : &found->second;
}

std::optional<std::vector<Slot>> ObjectTable::Resolve(const wire::ObjectLocation& location) const {
  std::vector<Slot> slots;
  const auto matches = [&] {
    if (std::ssize(slots) != location.sizes_size()) return false;
    for (int i = 0; i < location.sizes_size(); ++i) {
      if (location.sizes(i) > pool_[slots[i]].extent.size) return false;
    }
    return true;
  };
  // Look up the blob IDs first, since they are valid even before the object's pin arrives.
  if (location.node() == GetNodeId(endpoint_.self()).value) {
    for (const std::uint64_t blob : location.blobs()) {
      if (const auto slot = pool_.Find({blob})) slots.push_back(*slot);
    }
    if (matches()) return slots;
  }
  const StoredObject* object = Find(ToObjectKey(location));
  if (object == nullptr) return std::nullopt;
  slots.assign(object->slots().begin(), object->slots().end());
  if (!matches()) return std::nullopt;
  return slots;
}

void ObjectTable::Evict(const ObjectKey& key) {
  const auto evicted = objects_.extract(key);
  if (!evicted) return;
  RemoveReplicaRefs(evicted.mapped());
  if (StoreObserver* observer = pool_.observer())
    observer->OnEvicted(evicted.key(), evicted.mapped());
  on_evicted_(evicted.key());
}

void ObjectTable::EvictOwnedBy(ProcessId owner) {
  while (true) {
    const auto first = objects_.lower_bound(ObjectKey{owner});
    if (first == objects_.end() || first->first.owner != owner) return;
    Evict(ObjectKey(first->first));
  }
}

void ObjectTable::RemoveReplicaRefs(const StoredObject& object) {
  if (object.replica_kind() == ReplicaKind::kPrimary) --pinned_;
  for (const Slot slot : object.slots()) pool_.RemoveReplicaRef(slot, object.replica_kind());
}

}  // namespace tenure
