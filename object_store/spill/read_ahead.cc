#include "object_store/spill/read_ahead.h"

#include <algorithm>

namespace tenure {
namespace {

constexpr std::size_t kMaxScans = 16;
constexpr std::uint64_t kMaxWindowBytes = std::uint64_t{32} << 20;
constexpr std::size_t kMaxPrefetches = 4096;
// Random reads sometimes hit an adjacent blob, but rarely this many times in a row.
constexpr int kMinSequentialSteps = 3;
constexpr Duration kScanIdleTimeout = std::chrono::seconds(1);

}  // namespace

void ReadAhead::RecordRequest(std::span<const Slot> slots) {
  ++request_count_;
  for (const Slot slot : slots) RecordBlob(slot);
}

void ReadAhead::RecordBlob(Slot slot) {
  const Blob& blob = pool_[slot];
  const bool is_restoring = blob.state == BlobState::kLoading && blob.on_disk();
  if (blob.state != BlobState::kSpilled && !is_restoring) return;

  const DiskOrder order{blob.used_before_write, slot};
  const auto found = std::ranges::find_if(
      scans_, [&](const SequentialScan& scan) { return ContinuesScan(scan, order); });
  if (found == scans_.end()) {
    if (is_restoring) return;
    if (scans_.size() == kMaxScans) scans_.pop_back();
    scans_.push_front({.last_request = request_count_, .front = order});
    return;
  }
  scans_.splice(scans_.begin(), scans_, found);
  SequentialScan& scan = *found;
  scan.direction = scan.GetDirectionTo(order);
  while (!scan.prefetches.empty() && !scan.IsAfter(scan.prefetches.front().order, order)) {
    scan.prefetched_bytes -= scan.prefetches.front().bytes;
    scan.prefetches.pop_front();
  }
  if (scan.IsAfter(order, scan.front)) scan.front = order;
  // A request counts as one step, however many adjacent blobs it reads.
  if (std::exchange(scan.last_request, request_count_) != request_count_) {
    scan.steps = std::min(scan.steps + 1, kMinSequentialSteps);
    scan.window *= 2;
  }
  if (scan.steps < kMinSequentialSteps) return;
  scan.window =
      std::min(scan.window + PageAllocator::GetFootprint(blob.extent.size), kMaxWindowBytes);
  scan.last_access = clock_.Now();
}

std::optional<ReadAhead::DiskOrder> ReadAhead::FindNextSpilled(DiskOrder order,
                                                               Direction direction) const {
  const BlobPool::LruList& spilled = pool_.lru_list(BlobState::kSpilled);
  if (direction == Direction::kBackwards) {
    const auto after = spilled.lower_bound(order);
    return after != spilled.begin() ? std::optional(*std::prev(after)) : std::nullopt;
  }
  const auto next = spilled.upper_bound(order);
  return next != spilled.end() ? std::optional(*next) : std::nullopt;
}

bool ReadAhead::ContinuesScan(const SequentialScan& scan, DiskOrder order) const {
  if (FindNextSpilled(scan.front, scan.GetDirectionTo(order)) == order) return true;
  if (scan.IsAfter(order, scan.front)) return false;
  return !scan.prefetches.empty() && !scan.IsAfter(scan.prefetches.front().order, order);
}

void ReadAhead::StartPrefetches() {
  if (scans_.empty()) return;
  SequentialScan& scan = scans_.front();
  if (scan.last_request != request_count_ || scan.steps < kMinSequentialSteps) return;
  const std::uint64_t window = std::min(scan.window, GetScanMemoryBudget());
  while (scan.prefetches.size() < kMaxPrefetches) {
    const std::optional<DiskOrder> next = FindNextSpilled(scan.front, scan.direction);
    if (!next) return;
    const DiskOrder order = *next;
    PageAllocator::AllocationEstimate estimate;
    estimate.Add(pool_[order.second].extent.size);
    if (scan.prefetched_bytes + estimate.min_bytes() > window) return;
    if (!spill_manager_.ReclaimWithoutWriting(estimate.bytes())) return;
    blob_loader_.RestoreBlob(order.second);
    ++prefetch_count_;
    scan.front = order;
    scan.prefetches.push_back({order, estimate.min_bytes()});
    scan.prefetched_bytes += estimate.min_bytes();
  }
}

// Active scans share half of the reclaimable memory, so that LRU eviction drops blobs that were
// already read before it drops prefetched ones.
std::uint64_t ReadAhead::GetScanMemoryBudget() const {
  const auto readers = std::ranges::count_if(scans_, [&](const SequentialScan& scan) {
    return scan.window != 0 && clock_.Now() - scan.last_access < kScanIdleTimeout;
  });
  const std::uint64_t memory = pool_.unreserved() + pool_.footprint(BlobState::kClean) +
                               pool_.footprint(BlobState::kLoading);
  return memory / 2 / std::max<std::uint64_t>(readers, 1);
}

}  // namespace tenure
