#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "common/util/status_macros.h"
#include "object_store/shared/extent_set.h"

namespace tenure {

// The location of a spilled blob.
struct DiskLocation {
  std::uint64_t offset = 0;
  std::uint64_t checksum = 0;
  std::uint32_t file = 0;  // zero if the blob is not on disk
};

// Storage for spilled blobs. Use it only on the endpoint's thread. Each callback runs there exactly
// once, and never inside the call that received it.
class SpillBackend {
 public:
  // If `status` is an error, `locations` covers only the extents that were written before it.
  // ResourceExhausted means that the storage is full.
  struct WriteResult {
    std::vector<DiskLocation> locations;
    absl::Status status;
  };

  virtual ~SpillBackend() = default;

  // Writes `extents` of the arena, which must stay allocated until `done` runs.
  virtual void Write(std::vector<Extent> extents, std::function<void(WriteResult)> done) = 0;
  // Reads a blob into the arena extent `into`. Succeeds only with the bytes that were written.
  virtual void Read(DiskLocation from, Extent into, std::function<void(absl::Status)> done) = 0;
  // Frees a blob of `size` bytes. No Read of it may be in progress.
  virtual void Release(DiskLocation location, std::uint64_t size) = 0;
};

}  // namespace tenure
