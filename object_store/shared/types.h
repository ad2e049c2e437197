#pragma once

// Types that the store and its clients share.

#include <compare>
#include <cstddef>
#include <cstdint>

#include "common/types/ids.h"
#include "proto/object.pb.h"

namespace tenure {

// A blob's index in the shared tables. After the blob is freed, it is reused with a new generation.
using Slot = std::uint32_t;
inline constexpr Slot kMaxSlots = Slot{1} << 25;

// Generations start at one, so no blob's ID is zero.
constexpr BlobId MakeBlobId(Slot slot, std::uint32_t generation) {
  return {std::uint64_t{generation} << 32 | slot};
}
constexpr Slot GetSlot(BlobId blob) { return static_cast<Slot>(blob.value); }
constexpr std::uint32_t GetGeneration(BlobId blob) {
  return static_cast<std::uint32_t>(blob.value >> 32);
}

// The maximum number of preallocated buffers that one client is offered at a time.
inline constexpr std::size_t kPreallocatedCellCount = 16;

// Returns whether a buffer of `preallocated` bytes may serve a request for `size` bytes.
constexpr bool IsSuitableBuffer(std::uint64_t preallocated, std::uint64_t size) {
  return size <= preallocated && size > preallocated / 2;
}

// Tasks with at most this many bytes of stored arguments run without admission.
constexpr std::uint64_t GetAdmissionThreshold(std::uint64_t capacity) { return capacity / 16; }

// Identifies the value that one attempt of a task produced for an object.
struct ObjectKey {
  ProcessId owner;
  std::uint64_t sequence = 0;
  Attempt attempt;

  auto operator<=>(const ObjectKey&) const = default;

  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const ObjectKey& key) {
    return Hash::combine(std::move(hash), key.owner, key.sequence, key.attempt);
  }
};

inline ObjectKey ToObjectKey(const wire::ObjectLocation& location) {
  return {{location.owner()}, location.sequence(), {location.attempt()}};
}

}  // namespace tenure
