#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tenure::detail {

// Immutable bytes, 64-byte aligned, that stay valid while any copy of `data` lives.
struct SharedBytes {
  std::shared_ptr<const std::byte> data;
  std::size_t size = 0;
  std::uint64_t blob = 0;  // the BlobId in the store; zero for bytes on the heap
};

// Bytes that are still being written. Sealing turns them into `sealed` without a copy.
struct WritableBytes {
  std::byte* data = nullptr;
  SharedBytes sealed;
};

}  // namespace tenure::detail
