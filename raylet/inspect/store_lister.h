#pragma once

#include <absl/container/flat_hash_map.h>

#include "common/metrics/metric_table.h"
#include "object_store/store_manager.h"

namespace tenure {

// Lists a store's contents in pages. Each byte of user data is in exactly one item, unless its blob
// has a `shared_id`.
class StoreLister {
 public:
  StoreLister(const StoreManager& store, const Arena& arena, const TimerQueue& clock)
      : store_(store), arena_(arena), clock_(clock) {}

  // Records the ID of an evicted object, to identify those of its blobs that are still being read.
  void OnEvicted(const ObjectKey& key, const StoredObject& object);
  void ListPage(const wire::StoreCursor& from, wire::StorePage& page) const;

 private:
  void ListObjects(const wire::StoreCursor& from, wire::StorePage& page) const;
  void ListUnreferencedBlobs(Slot from, wire::StorePage& page) const;
  void DescribeBlobs(std::span<const Slot> slots, wire::StorePage::Item& item) const;

  const StoreManager& store_;
  const Arena& arena_;
  const TimerQueue& clock_;
  absl::flat_hash_map<BlobId, ObjectId> evicted_object_ids_;  // may include freed blobs
  std::size_t prune_threshold_ = 0;
};

ObjectId ToObjectId(const ObjectKey& key);

}  // namespace tenure
