#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "common/os/shared_memory.h"
#include "object_store/backend/arena.h"
#include "object_store/shared/extent_set.h"

namespace tenure {

// Allocates 64-byte aligned extents of the arena, and counts the pages that they reserve. A large
// extent has its own pages, and small extents share a page. Freed pages stay committed ("cached")
// and are reused first, as long as cached and reserved pages together fit the capacity.
class PageAllocator {
 public:
  // Bounds how much a set of allocations adds to reserved().
  class AllocationEstimate {
   public:
    void Add(std::uint64_t size);
    // The upper bound, including the unused ends of shared pages.
    [[nodiscard]] std::uint64_t bytes() const;
    // The sum of the footprints.
    [[nodiscard]] std::uint64_t min_bytes() const { return large_bytes_ + small_bytes_; }

   private:
    std::uint64_t large_bytes_ = 0;
    std::uint64_t small_bytes_ = 0;
    std::uint64_t min_small_footprint_ = UINT64_MAX;
    std::uint64_t max_small_footprint_ = 0;
  };

  PageAllocator(Arena& arena, std::uint64_t capacity);

  static bool SharesPage(std::uint64_t size) { return size <= GetPageSize() / 2; }
  // Returns `size` with its alignment padding.
  static std::uint64_t GetFootprint(std::uint64_t size);

  // Ensures a free address range for the next allocations, whose AllocationEstimate is `bytes`,
  // regardless of the capacity. Extends the arena if necessary, and returns false if it cannot.
  bool ReserveAddresses(std::uint64_t bytes);
  // Returns the offset. The last ReserveAddresses must have covered this allocation.
  std::uint64_t Allocate(std::uint64_t size);
  void Free(Extent extent);
  // Frees the pages of `extent` after its first `size` bytes.
  void Shrink(Extent extent, std::uint64_t size);
  // Returns up to `bytes` of cached pages to the operating system.
  void DecommitBytes(std::uint64_t bytes);

  [[nodiscard]] std::uint64_t capacity() const { return capacity_; }
  [[nodiscard]] std::uint64_t reserved() const { return arena_bytes_ - free_.bytes(); }
  [[nodiscard]] std::uint64_t cached_bytes() const { return cached_.bytes(); }
  // The result of the last attempt to extend the arena.
  [[nodiscard]] const absl::Status& segment_error() const { return segment_error_; }
  // Returns how many cached bytes no allocation has needed since the last call.
  std::uint64_t TakeUnusedCachedBytes() { return std::exchange(min_cached_bytes_, cached_bytes()); }

 private:
  // Returns a free range of `bytes` that is wholly or partly cached.
  [[nodiscard]] std::optional<Extent> FindCachedPages(std::uint64_t bytes) const;
  std::uint64_t AllocatePages(std::uint64_t bytes);
  void FreePages(Extent pages);
  void LimitCachedBytes();

  Arena& arena_;
  std::uint64_t capacity_;
  std::uint64_t arena_bytes_ = 0;
  absl::Status segment_error_;
  ExtentSet free_;
  ExtentSet cached_;  // the committed part of `free_`
  std::uint64_t min_cached_bytes_ = 0;
  std::uint64_t promised_bytes_ = 0;  // the unallocated rest of the last ReserveAddresses
  Extent open_;                       // the free end of the page that serves small extents
  absl::flat_hash_map<std::uint64_t, std::uint32_t> allocation_counts_;  // of each shared page
};

}  // namespace tenure
