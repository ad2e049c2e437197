#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/os/fd.h"
#include "common/util/mutex.h"
#include "object_store/client/guarded_mappings.h"
#include "object_store/shared/segmented_mapping.h"
#include "object_store/shared/shared_layout.h"

namespace tenure {

// Owns a client's mappings of the store's files, creates them on demand, and makes them safe to
// inherit: the child of a fork keeps the blobs that this process was reading, and its writes are
// private. Thread-safe.
class ArenaMapper {
 public:
  using AccessMode = Mapping::AccessMode;

  // `descriptors` are in the order of StoreDescriptor.
  static absl::StatusOr<std::unique_ptr<ArenaMapper>> Create(std::vector<Fd> descriptors);
  ArenaMapper(const ArenaMapper&) = delete;
  ArenaMapper& operator=(const ArenaMapper&) = delete;
  ~ArenaMapper();

  // Both cover the slots below slot_count(). References stay valid when the tables grow.
  [[nodiscard]] const SharedTable& table() const { return *table_.load(std::memory_order_acquire); }
  [[nodiscard]] ClientPage& page() const { return *page_.load(std::memory_order_acquire); }
  [[nodiscard]] Slot slot_count() const { return slot_count_.load(std::memory_order_acquire); }
  // True in the child of a fork, which must not write to page().
  [[nodiscard]] bool is_inherited() const { return is_inherited_; }

  // Makes table() and page() cover `slot`. Returns false if it does not exist or mapping fails.
  bool MapSlot(Slot slot) { return slot < slot_count() || GrowTables(slot); }
  // Returns the address of arena offset `offset`, or null if its segment is not mapped.
  [[nodiscard]] std::byte* FindAddress(std::uint64_t offset, AccessMode access) const {
    return (access == AccessMode::kReadOnly ? readable_ : writable_).GetAddress(offset);
  }
  // Like FindAddress, but maps the segment if necessary. Returns null if mapping fails.
  std::byte* MapAddress(std::uint64_t offset, AccessMode access) {
    std::byte* address = FindAddress(offset, access);
    return address != nullptr ? address : MapSegment(offset, access);
  }
  // Returns and clears the last error of MapSlot or MapAddress.
  absl::Status TakeError();

  // Returns a new private, writable mapping of `extent`, or null if mapping fails.
  [[nodiscard]] std::shared_ptr<std::byte> MapCopyOnWrite(Extent extent) const;

  // See GuardedMappings.
  std::byte* AcquireGuarded(Extent extent, AccessMode access);
  void ReleaseGuarded(Extent extent, AccessMode access);

 private:
  friend struct ForkHandlers;

  ArenaMapper(std::vector<Fd> descriptors, std::uint64_t capacity);

  absl::Status MapTables(Slot count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool GrowTables(Slot slot);
  std::byte* MapSegment(std::uint64_t offset, AccessMode access);

  // These run in fork handlers, and do not allocate.
  void PrepareFork() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool LockNextForkIndex() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RemapInChild() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::vector<Fd> files_;
  std::atomic<const SharedTable*> table_ = nullptr;
  std::atomic<ClientPage*> page_ = nullptr;
  std::atomic<Slot> slot_count_ = 0;
  bool is_inherited_ = false;
  SegmentedMapping readable_;
  SegmentedMapping writable_;

  Mutex mutex_;  // also guards the creation of mappings
  // Includes superseded mappings, which other threads may be using.
  std::vector<Mapping> table_mappings_ ABSL_GUARDED_BY(mutex_);
  GuardedMappings guarded_ ABSL_GUARDED_BY(mutex_);
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
  std::uint32_t last_fork_index_ ABSL_GUARDED_BY(mutex_) = 0;
  Fd fork_lock_ ABSL_GUARDED_BY(mutex_);  // open during a fork whose child inherits blobs
};

}  // namespace tenure
