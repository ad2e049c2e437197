#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "object_store/table/blob_pool.h"

namespace tenure {

// Offers preallocated buffers to each client that repeatedly allocates similar sizes, so that its
// next Create needs no round trip. They use only free memory, and are reclaimed first.
class BufferPreallocator {
 public:
  BufferPreallocator(Arena& arena, BlobPool& pool) : arena_(arena), pool_(pool) {}

  // Records that `client` allocated `size` bytes, and refills its cells if the previous size was
  // similar.
  void RecordAllocation(ProcessId client, std::uint64_t size);
  // Converts a buffer that `client` took into an unsealed one. Returns false if `blob` was not
  // offered to it or is smaller than `size`.
  bool ClaimBuffer(ProcessId client, BlobId blob, std::uint64_t size, CallSiteId site);
  // Frees every preallocated buffer that no client has taken.
  void RevokeAll();
  void RemoveClient(ProcessId client);

 private:
  struct Client {
    std::array<BlobId, kPreallocatedCellCount> cells{};
    std::uint64_t size = 0;  // of the buffers to preallocate
  };

  void RevokeBuffers(ProcessId id, Client& client);

  Arena& arena_;
  BlobPool& pool_;
  std::map<ProcessId, Client> clients_;
};

}  // namespace tenure
