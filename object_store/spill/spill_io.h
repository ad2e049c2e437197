#pragma once

// Blocking, checksummed I/O on spill files. Thread-safe.

#include <filesystem>
#include <span>
#include <vector>

#include "object_store/backend/spill_backend.h"
#include "object_store/shared/segmented_mapping.h"

namespace tenure {

// A blob's checksum is the sum of its chunks' checksums, so that several threads can restore it.
inline constexpr std::uint64_t kChecksumChunk = std::uint64_t{256} << 10;

struct SpillFile {
  std::uint32_t number = 0;
  std::filesystem::path path;
  bool direct = false;  // all its blobs are page-aligned, and bypass the page cache
};

// A range of whole checksum chunks within a blob.
struct BlobRange {
  std::byte* blob = nullptr;
  Extent part;
};

// Returns the file space for a blob of `size` bytes. It equals the memory footprint, so a
// page-aligned blob shares no block with another.
std::uint64_t GetFileSpace(std::uint64_t size);

// Writes `extents` of the arena consecutively, starting at file offset `offset`.
SpillBackend::WriteResult WriteBlobs(const SpillFile& file, std::uint64_t offset,
                                     const SegmentedMapping& arena,
                                     std::span<const Extent> extents);

// The space of a file system that spilling may use.
struct DiskBudget {
  std::uint64_t available_bytes = UINT64_MAX;
  std::uint64_t reserve_bytes = 0;  // left free for other files
};

// Returns the budget of the file system of `directory`. The reserve is an eighth of its size, at
// most `max_reserve_bytes`. The budget is unlimited if the file system reports no size.
DiskBudget GetDiskBudget(const std::filesystem::path& directory, std::uint64_t max_reserve_bytes);

// Reads `parts`, which are consecutive from file offset `offset`. Returns each part's contribution
// to its blob's checksum.
std::vector<absl::StatusOr<std::uint64_t>> ReadRanges(const SpillFile& file, std::uint64_t offset,
                                                      std::span<const BlobRange> parts);

// Returns the file space for `part`, including the padding at the end of its blob.
std::uint64_t GetFileSpace(Extent part);

}  // namespace tenure
