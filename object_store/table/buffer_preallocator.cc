#include "object_store/table/buffer_preallocator.h"

#include <algorithm>

namespace tenure {
namespace {

// Above this size, a round trip is negligible compared with the copy.
constexpr std::uint64_t kMaxPreallocatedBytes = std::uint64_t{8} << 20;
// Rotating through more memory than this would thrash the CPU cache.
constexpr std::uint64_t kBytesPerClient = std::uint64_t{1} << 20;
constexpr std::uint64_t kCapacityDivisor = 16;

}  // namespace

void BufferPreallocator::RecordAllocation(ProcessId client, std::uint64_t size) {
  if (size == 0 || size > kMaxPreallocatedBytes) return;
  Client& size_class = clients_[client];
  const std::uint64_t footprint = PageAllocator::GetFootprint(size);
  if (!IsSuitableBuffer(size_class.size, size)) {
    const bool is_similar = IsSuitableBuffer(footprint, size_class.size);
    RevokeBuffers(client, size_class);
    size_class.size = footprint;
    if (!is_similar) return;
  }
  const std::size_t depth =
      std::clamp<std::uint64_t>(kBytesPerClient / size_class.size, 2, kPreallocatedCellCount);
  const std::uint64_t page_bytes = RoundUp(size_class.size, GetPageSize());
  for (std::size_t cell = 0; cell < depth; ++cell) {
    if (size_class.cells[cell]) continue;
    const std::uint64_t budget = pool_.capacity() / kCapacityDivisor;
    if (pool_.footprint(BlobState::kPreallocated) + page_bytes > budget ||
        !pool_.Fits(page_bytes) || !pool_.ReserveSlots(1).ok()) {
      return;
    }
    size_class.cells[cell] = pool_.GetBlobId(pool_.AddPreallocated(size_class.size, client));
    arena_.OfferBuffer(client, cell, size_class.cells[cell]);
  }
}

bool BufferPreallocator::ClaimBuffer(ProcessId client, BlobId blob, std::uint64_t size,
                                     CallSiteId site) {
  const auto found = clients_.find(client);
  if (!blob || found == clients_.end()) return false;
  auto& cells = found->second.cells;
  auto* const cell = std::ranges::find(cells, blob);
  if (cell == cells.end() || size > pool_[GetSlot(blob)].extent.size) return false;
  *cell = {};
  pool_.ClaimPreallocated(GetSlot(blob), size, site);
  return true;
}

void BufferPreallocator::RevokeBuffers(ProcessId id, Client& client) {
  for (std::size_t cell = 0; cell < kPreallocatedCellCount; ++cell) {
    if (!client.cells[cell] || !arena_.RevokeBuffer(id, cell)) continue;
    pool_.ReleaseWriter(GetSlot(std::exchange(client.cells[cell], {})), id);
  }
}

void BufferPreallocator::RevokeAll() {
  if (pool_.footprint(BlobState::kPreallocated) == 0) return;
  for (auto& [id, client] : clients_) RevokeBuffers(id, client);
}

void BufferPreallocator::RemoveClient(ProcessId client) {
  const auto removed = clients_.extract(client);
  if (!removed) return;
  for (const BlobId blob : removed.mapped().cells) {
    if (blob) pool_.ReleaseWriter(GetSlot(blob), client);
  }
}

}  // namespace tenure
