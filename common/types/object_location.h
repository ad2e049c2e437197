#pragma once

#include <algorithm>
#include <cstdint>

#include "proto/object.pb.h"

namespace tenure {

// Low enough that sums of blob sizes cannot overflow.
inline constexpr std::uint64_t kMaxBlobBytes = std::uint64_t{1} << 48;

// Returns whether a location received from a peer is safe to pass to the store or its client.
inline bool IsWellFormed(const wire::ObjectLocation& location) {
  return location.owner() != 0 && !location.blobs().empty() &&
         location.blobs_size() == location.sizes_size() &&
         std::ranges::all_of(location.sizes(), [](auto size) { return size <= kMaxBlobBytes; });
}

}  // namespace tenure
