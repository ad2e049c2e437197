#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "object_store/backend/object_puller.h"
#include "object_store/table/blob_pool.h"

namespace tenure {

// Returns the error for a read whose object at `failed_index` has no readable copy.
StoreError MakeObjectLostError(std::size_t failed_index, const std::string& reason);

// Loads blobs into memory from the spill backend or from another node. Concurrent requests for a
// blob share one load.
class BlobLoader {
 public:
  struct Counters {
    std::uint64_t restored_blobs = 0;
    std::uint64_t restored_bytes = 0;
    std::uint64_t pulled_blobs = 0;
    std::uint64_t pulled_bytes = 0;
  };
  using Done = std::function<void(std::optional<StoreError>)>;

  BlobLoader(BlobPool& pool, SpillBackend& spill_backend)
      : pool_(pool), spill_backend_(spill_backend) {}

  // `object_puller` is null in a single-node cluster.
  void SetObjectPuller(ObjectPuller* object_puller) { object_puller_ = object_puller; }
  [[nodiscard]] bool CanPull() const { return object_puller_ != nullptr; }

  // Loads `objects`, whose blobs are concatenated in `slots`. The caller retains the blobs, and has
  // reclaimed space for those not in memory. `done` runs on the first failure or when all are
  // loaded, possibly before this returns.
  void LoadObjects(std::span<const wire::ObjectLocation> objects, std::span<const Slot> slots,
                   bool urgent, Done done);
  // Starts restoring a kSpilled blob. The caller has reclaimed space for it.
  void RestoreBlob(Slot slot);
  void CancelPulls(const ObjectKey& object);

  [[nodiscard]] const Counters& counters() const { return counters_; }

 private:
  struct Batch {
    std::size_t missing = 0;
    Done done;
  };
  struct Waiter {
    std::shared_ptr<Batch> batch;
    std::size_t object_index = 0;
  };

  void PullObject(const wire::ObjectLocation& source, std::span<const Slot> slots, bool urgent);
  void FinishLoad(Slot slot, const std::optional<wire::ErrorInfo>& failure);

  BlobPool& pool_;
  SpillBackend& spill_backend_;
  ObjectPuller* object_puller_ = nullptr;
  absl::flat_hash_map<Slot, std::vector<Waiter>> waiters_;
  std::multimap<ObjectKey, ObjectPuller::PullId> pulls_;
  Counters counters_;
};

}  // namespace tenure
