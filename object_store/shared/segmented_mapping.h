#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "common/os/shared_memory.h"
#include "object_store/shared/extent_set.h"

namespace tenure {

// The arena file consists of segments of `capacity` bytes. It starts with one, and gains another
// only when fragmentation leaves no free range for a blob. No blob spans two segments.
inline constexpr std::size_t kMaxSegments = 8;

// Returns the file range of segment `index`. `capacity` is a multiple of the page size. An unused
// page separates the segments, so that an ExtentSet never merges ranges across them.
inline Extent GetSegmentExtent(std::uint64_t capacity, std::size_t index) {
  return {index * (capacity + GetPageSize()), capacity};
}

// Maps the segments of an arena file individually, so that a process uses address space only for
// those that it accesses. A segment's address never changes.
class SegmentedMapping {
 public:
  // `file` must outlive this object.
  SegmentedMapping(const Fd& file, std::uint64_t capacity, Mapping::AccessMode access);

  // Returns the address of file offset `offset`, or null if its segment is not mapped. Thread-safe.
  [[nodiscard]] std::byte* GetAddress(std::uint64_t offset) const {
    const std::size_t index = offset < stride_ ? 0 : offset / stride_;
    std::byte* base = bases_[index].load(std::memory_order_acquire);
    return base == nullptr ? nullptr : base + (offset - (index * stride_));
  }
  // Maps the segment that contains `offset`, unless it is mapped. Calls must not overlap.
  absl::Status MapSegment(std::uint64_t offset);

  // Calls `visit(address, file_range)` for each mapped segment.
  template <class Visitor>
  void ForEachSegment(Visitor visit) const {
    for (std::size_t index = 0; index < kMaxSegments; ++index) {
      std::byte* base = bases_[index].load(std::memory_order_acquire);
      if (base != nullptr) visit(base, Extent{index * stride_, capacity_});
    }
  }

 private:
  const Fd& file_;
  std::uint64_t capacity_;
  std::uint64_t stride_;
  Mapping::AccessMode access_;
  std::array<std::atomic<std::byte*>, kMaxSegments> bases_{};
  std::array<Mapping, kMaxSegments> mappings_;
};

}  // namespace tenure
