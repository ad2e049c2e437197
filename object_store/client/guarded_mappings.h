#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <tuple>

#include "common/os/shared_memory.h"
#include "object_store/shared/extent_set.h"

namespace tenure {

// Lets AddressSanitizer check accesses to blobs. Blobs are adjacent in the arena, so an overflow
// there hits valid memory. This class maps each blob separately between poisoned guard pages, and
// keeps the addresses inaccessible for a while after the blob is released. Not thread-safe.
class GuardedMappings {
 public:
  using AccessMode = Mapping::AccessMode;

  // Returns whether the host program has AddressSanitizer. This library need not be instrumented.
  static bool IsSanitizerLoaded();

  // `file` must outlive this object.
  explicit GuardedMappings(const Fd& file) : file_(file) {}
  GuardedMappings(const GuardedMappings&) = delete;
  GuardedMappings& operator=(const GuardedMappings&) = delete;
  ~GuardedMappings();

  // Returns the address of `extent` of the file, which is the same for concurrent acquisitions.
  // Returns null if `extent` is not page-aligned or cannot be mapped.
  std::byte* AcquireExtent(Extent extent, AccessMode access);
  // Call it once for each successful AcquireExtent.
  void ReleaseExtent(Extent extent, AccessMode access);

  // Calls `visit(address, extent, access)` for each mapping.
  template <class Visitor>
  void ForEachMapping(Visitor visit) const {
    for (const auto& [key, entry] : entries_) {
      const auto [offset, size, access] = key;
      visit(entry.data, Extent{offset, size}, access);
    }
  }

 private:
  using Key = std::tuple<std::uint64_t, std::uint64_t, AccessMode>;  // offset, size and access

  struct Entry {
    std::span<std::byte> region;  // including the guard pages
    std::byte* data = nullptr;
    std::size_t ref_count = 0;
  };

  const Fd& file_;
  std::map<Key, Entry> entries_;
  std::deque<std::span<std::byte>> quarantine_;  // released regions, oldest first
};

}  // namespace tenure
