#pragma once

#include <absl/container/btree_set.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "common/types/call_site_table.h"
#include "object_store/backend/arena.h"
#include "object_store/backend/spill_backend.h"
#include "object_store/memory/page_allocator.h"
#include "object_store/table/store_observer.h"

namespace tenure {

// Why a blob is in memory, or that it is not. Every live blob is in exactly one state.
enum class BlobState : std::uint8_t {
  kPreallocated,  // an empty buffer that is offered to a client
  kUnsealed,      // being written by a client
  kLoading,       // being restored or pulled
  kRetained,      // retained for a request
  kWriting,       // being spilled
  kRead,          // a client was seen reading it, and will report its release
  // The next three are presumed idle. The raylet checks for readers before it evicts one.
  kSecondary,  // a secondary copy of another node's blob
  kDirty,      // pinned, and only in memory
  kClean,      // pinned, and on disk too
  // The remaining states have no memory.
  kSpilled,
  kAbsent,  // a secondary copy that was evicted or is not yet pulled
  kFree,
};

constexpr bool IsInMemory(BlobState state) { return state < BlobState::kSpilled; }
constexpr bool IsIdle(BlobState state) {
  return state >= BlobState::kSecondary && IsInMemory(state);
}

// Whether an object pins its blobs, or only caches a copy of them.
enum class ReplicaKind : std::uint8_t { kPrimary, kSecondary };

struct Blob {
  Extent extent;  // the offset is valid only while the blob is in memory
  Time last_used{};
  DiskLocation disk;
  Time used_before_write{};  // blobs are spilled in LRU order, so this is their order on disk
  std::uint32_t generation = 0;
  std::uint32_t pins = 0;
  std::uint32_t copies = 0;
  std::uint32_t retain_count = 0;
  std::uint32_t writer = 0;  // the index of the process that writes it, while it is unsealed
  CallSiteId site;
  BlobState state = BlobState::kFree;
  bool being_written = false;
  std::uint8_t loads = 0;  // the number of loads, saturating at 2

  [[nodiscard]] bool on_disk() const { return disk.file != 0; }
};

// Tracks each blob's references, state and location. A blob's disk copy is released with its last
// pin, and the blob is freed once it has no object, request, writer or reader.
class BlobPool {
 public:
  // The blobs in one state, least recently used first. kSpilled blobs are in their order on disk.
  using LruList = absl::btree_set<std::pair<Time, Slot>>;

  // `on_space_freed` is called when memory or disk space is freed or becomes reclaimable.
  // `on_inherited_read` is called when a blob is read by the child of a fork, whose exit must be
  // polled for. Neither may call into this class.
  BlobPool(Arena& arena, SpillBackend& spill_backend, const TimerQueue& clock,
           std::uint64_t capacity, std::function<void()> on_space_freed,
           std::function<void()> on_inherited_read);

  [[nodiscard]] const Blob& operator[](Slot slot) const { return blobs_[slot]; }
  [[nodiscard]] BlobId GetBlobId(Slot slot) const {
    return MakeBlobId(slot, blobs_[slot].generation);
  }
  [[nodiscard]] std::optional<Slot> Find(BlobId blob) const;
  // One past the highest slot ever used.
  [[nodiscard]] Slot slots() const { return static_cast<Slot>(blobs_.size()); }
  // Ensures that `count` more blobs can be added.
  absl::Status ReserveSlots(std::size_t count);

  // Returns whether an AllocationEstimate of `bytes` can be allocated with at most `limit` bytes
  // reserved. May extend the arena's address range.
  bool Fits(std::uint64_t bytes, std::uint64_t limit);
  bool Fits(std::uint64_t bytes) { return Fits(bytes, capacity()); }

  // Allocate a buffer for `writer`. Fits and ReserveSlots must have succeeded.
  Slot AddUnsealed(std::uint64_t size, ProcessId writer, CallSiteId site);
  Slot AddPreallocated(std::uint64_t size, ProcessId writer);
  void ClaimPreallocated(Slot slot, std::uint64_t size, CallSiteId site);
  // Does nothing unless the blob is an unsealed or preallocated buffer of `writer`.
  void ReleaseWriter(Slot slot, ProcessId writer);

  // Adds a blob with no memory. The caller must call AddReplicaRef immediately.
  Slot AddAbsent(std::uint64_t size, CallSiteId site);
  void AddReplicaRef(Slot slot, ReplicaKind replica_kind);
  void RemoveReplicaRef(Slot slot, ReplicaKind replica_kind);

  // A retained blob is neither freed nor evicted.
  void RetainBlob(Slot slot);
  void ReleaseBlob(Slot slot);
  void Touch(Slot slot);

  // Allocates memory for a blob that has none. Fits must have succeeded.
  void BeginLoad(Slot slot);
  void EndLoad(Slot slot, bool loaded);
  // The blob must be kDirty, and stays readable. An empty `location` means that the write failed.
  void BeginWrite(Slot slot);
  void EndWrite(Slot slot, DiskLocation location);
  // Releases the blob's disk space. A pinned blob must be in memory.
  void DropDiskCopy(Slot slot);

  // Returns whether a blob that is presumed idle has no readers and was not read since `last_used`.
  // Otherwise updates its state or its LRU position.
  bool ConfirmIdle(Slot slot);
  // Evicts a kClean or kSecondary blob, unless a client is reading it.
  void DropMemory(Slot slot);
  // Update the state of kRead blobs that no longer have readers.
  void RecheckReaders(Slot slot);
  void RecheckAllReaders();
  // Moves every idle blob that is being read to kRead.
  void FindReaders();

  [[nodiscard]] const LruList& lru_list(BlobState state) const {
    return lru_lists_[ToIndex(state)];
  }
  // The memory that the blobs in `state` occupy, including padding.
  [[nodiscard]] std::uint64_t footprint(BlobState state) const {
    return footprints_[ToIndex(state)];
  }
  // The size of user data in memory and on disk, without padding.
  [[nodiscard]] std::uint64_t memory_bytes() const { return memory_bytes_; }
  [[nodiscard]] std::uint64_t disk_bytes() const { return disk_bytes_; }
  [[nodiscard]] std::uint64_t created_bytes() const { return created_bytes_; }
  [[nodiscard]] std::uint64_t capacity() const { return allocator_.capacity(); }
  // The part of the capacity that is not allocated.
  [[nodiscard]] std::uint64_t unreserved() const {
    return capacity() - std::min(allocator_.reserved(), capacity());
  }
  [[nodiscard]] PageAllocator& allocator() { return allocator_; }
  [[nodiscard]] const PageAllocator& allocator() const { return allocator_; }

  // `observer` may be null.
  void SetObserver(StoreObserver* observer) { observer_ = observer; }
  [[nodiscard]] StoreObserver* observer() const { return observer_; }

 private:
  static constexpr std::size_t ToIndex(BlobState state) { return static_cast<std::size_t>(state); }
  static constexpr auto kLruListCount = static_cast<std::size_t>(BlobState::kSpilled) + 1;
  static constexpr bool HasLruList(BlobState state) { return ToIndex(state) < kLruListCount; }

  Slot AddInMemory(std::uint64_t size, ProcessId writer, CallSiteId site, BlobState state);
  // Derives the blob's state from its reference counts.
  void UpdateState(Slot slot);
  void SetState(Slot slot, BlobState to);
  [[nodiscard]] LruList::value_type MakeLruKey(BlobState lru_list, Slot slot) const;
  void UpdateLastUsed(Slot slot, Time last_used);
  // Frees the blob's memory and returns true, or marks it kRead if it has readers.
  bool TryFreeMemory(Slot slot);
  void FreeMemory(Slot slot);
  bool HasReaders(Slot slot);

  Arena& arena_;
  SpillBackend& spill_backend_;
  const TimerQueue& clock_;
  std::function<void()> on_space_freed_;
  std::function<void()> on_inherited_read_;
  PageAllocator allocator_;
  std::deque<Blob> blobs_;
  std::vector<Slot> free_slots_;
  std::array<LruList, kLruListCount> lru_lists_;
  std::array<std::uint64_t, kLruListCount> footprints_{};
  std::uint64_t memory_bytes_ = 0;
  std::uint64_t disk_bytes_ = 0;
  std::uint64_t created_bytes_ = 0;
  StoreObserver* observer_ = nullptr;
};

}  // namespace tenure
