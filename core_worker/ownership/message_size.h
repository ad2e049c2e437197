#pragma once

// Upper bounds on the serialized size of values, for senders that must bound a message's size.

#include <cstdint>

#include "core_worker/ownership/object_entry.h"

namespace tenure {

// Less than a link's maximum message size, by a margin for the message's other fields.
inline constexpr std::uint64_t kMaxWireBytes = std::uint64_t{1000} << 20;

// Covers a value's or a location's fixed fields, and a SmallValue's payload.
inline constexpr std::uint64_t kFramingBytes = 48;

inline std::uint64_t EstimateWireBytes(const wire::ObjectLocation& location) {
  return kFramingBytes + location.site().size() + (2 * sizeof(BlobId) * location.blobs_size());
}

inline std::uint64_t EstimateWireBytes(const ObjectValue& value) {
  return value.payload.size() + (value.refs.size() * sizeof(ObjectId)) +
         (value.location ? EstimateWireBytes(*value.location) : kFramingBytes);
}

inline std::uint64_t EstimateWireBytes(const ObjectEntry& entry) {
  return entry.value() != nullptr ? EstimateWireBytes(*entry.value()) : kFramingBytes;
}

}  // namespace tenure
