#pragma once

#include <absl/container/btree_map.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/rpc/pubsub.h"
#include "object_store/table/blob_pool.h"

namespace tenure {

// An object's blobs, in the order of ObjectLocation.blobs. Kept small, since the raylet has one for
// each object.
class StoredObject {
 public:
  StoredObject(std::span<const Slot> slots, ReplicaKind replica_kind, CallSiteId site);

  [[nodiscard]] std::span<const Slot> slots() const;
  [[nodiscard]] ReplicaKind replica_kind() const { return replica_kind_; }
  [[nodiscard]] CallSiteId site() const { return site_; }

 private:
  std::unique_ptr<std::vector<Slot>> multiple_slots_;  // null if there is exactly one blob
  Slot single_slot_ = 0;
  CallSiteId site_;
  ReplicaKind replica_kind_;
};

// The primary and secondary copies on this node. Each lasts until its owner evicts it or dies.
class ObjectTable {
 public:
  using Objects = absl::btree_map<ObjectKey, StoredObject>;

  // `on_evicted` runs after an object is removed.
  ObjectTable(Endpoint& endpoint, Pubsub& pubsub, BlobPool& pool,
              std::function<void(const ObjectKey&)> on_evicted);

  // Adds `object` under `key`, replacing any earlier entry. Subscribes to its eviction unless
  // `is_subscribed`, which means that the owner registered this raylet itself. Returns false and
  // adds nothing if the owner is down.
  bool Add(const ObjectKey& key, StoredObject object, bool is_subscribed);

  [[nodiscard]] const StoredObject* Find(const ObjectKey& key) const;
  // Returns the local blobs for `location`: those that it lists, or else those of a local copy of
  // the same object.
  [[nodiscard]] std::optional<std::vector<Slot>> Resolve(
      const wire::ObjectLocation& location) const;

  [[nodiscard]] const Objects& objects() const { return objects_; }
  [[nodiscard]] std::uint64_t pinned() const { return pinned_; }

 private:
  void Evict(const ObjectKey& key);
  void EvictOwnedBy(ProcessId owner);
  void RemoveReplicaRefs(const StoredObject& object);

  Endpoint& endpoint_;
  Pubsub& pubsub_;
  BlobPool& pool_;
  std::function<void(const ObjectKey&)> on_evicted_;
  Objects objects_;
  std::uint64_t pinned_ = 0;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
