#include "object_store/spill/spill_manager.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/config/runtime_config.h"
#include "common/text/sizes.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

using namespace std::chrono_literals;
using enum BlobState;

constexpr Duration kBurstGap = 1s;

constexpr std::size_t kBatchBlobs = 4096;

// The number of blobs too large for `disk_limit_` to skip in search of one that fits.
constexpr int kMaxSkippedBlobs = 64;

}  // namespace

SpillManager::SpillManager(BlobPool& pool, BufferPreallocator& preallocator,
                           SpillBackend& spill_backend, const TimerQueue& clock,
                           const RuntimeConfig& config, std::uint64_t disk_limit,
                           std::function<void()> on_written)
    : pool_(pool),
      preallocator_(preallocator),
      spill_backend_(spill_backend),
      clock_(clock),
      config_(config),
      disk_limit_(disk_limit),
      on_written_(std::move(on_written)) {}

SpillManager::ReclaimResult SpillManager::ReclaimSpace(std::uint64_t bytes) {
  if (!pool_.Fits(bytes)) preallocator_.RevokeAll();
  const ReclaimResult reclaim_result = ReclaimBytes(bytes, pool_.capacity());
  if (reclaim_result == ReclaimResult::kAvailable && bytes != 0) shortfall_since_.reset();
  if (reclaim_result == ReclaimResult::kAvailable || reclaim_result == ReclaimResult::kPending)
    WriteAhead();
  StartWrite();
  return reclaim_result;
}

SpillManager::ReclaimResult SpillManager::ReclaimIdleBlobs(std::uint64_t bytes) {
  ReclaimResult result = ReclaimResult::kInUse;
  std::uint64_t bytes_in_use = 0;
  do {  // again whenever an eviction discovers a reader
    bytes_in_use = GetBytesInUse();
    result = ReclaimBytes(bytes, std::max(pool_.capacity(), bytes_in_use + bytes));
  } while (result == ReclaimResult::kInUse && GetBytesInUse() > bytes_in_use);
  StartWrite();
  return result;
}

bool SpillManager::SpillOvercommit() {
  if (pool_.allocator().reserved() <= pool_.capacity() || WritesAreFailing() ||
      !FindColdestWritable()) {
    return false;
  }
  return ReclaimSpace(GetPageSize()) == ReclaimResult::kPending;
}

SpillManager::ReclaimResult SpillManager::ReclaimBytes(std::uint64_t bytes, std::uint64_t limit) {
  while (!pool_.Fits(bytes, limit)) {
    if (bytes + GetBytesInUse() > limit) return ReclaimResult::kInUse;
    if (DropColdest(kSecondary)) continue;

    const std::uint64_t writing = pool_.footprint(kWriting);
    const bool writes_suffice =
        writing != 0 && pool_.allocator().reserved() + bytes <= limit + writing;
    if (writes_suffice || unwritten_bytes_ >= config_.max_spill_in_flight) {
      const auto& lru_list = pool_.lru_list(kWriting);
      if (lru_list.empty() || !HasCleanAsColdAs(lru_list.rbegin()->second))
        return ReclaimResult::kPending;
      DropColdest(kClean);
      continue;
    }

    const std::optional<Slot> dirty = FindColdestWritable();
    if (HasCleanAsColdAs(dirty)) {
      DropColdest(kClean);
    } else if (dirty) {
      if (!pool_.ConfirmIdle(*dirty)) continue;
      if (!HasSpillDelayElapsed()) return ReclaimResult::kPending;
      QueueWrite(*dirty);
    } else if (unwritten_bytes_ != 0) {
      return ReclaimResult::kPending;
    } else if (pool_.lru_list(kDirty).empty()) {
      return ReclaimResult::kInUse;
    } else if (!DropRedundantDiskCopy()) {
      return ReclaimResult::kDiskFull;
    }
  }
  return ReclaimResult::kAvailable;
}

bool SpillManager::ReclaimWithoutWriting(std::uint64_t bytes) {
  while (!pool_.Fits(bytes)) {
    if (!HasCleanAsColdAs(FindColdestWritable())) return false;
    DropColdest(kClean);
  }
  return true;
}

void SpillManager::ReclaimOvercommit() {
  while (pool_.allocator().reserved() > pool_.capacity()) {
    if (!DropColdest(kSecondary) && !DropColdest(kClean)) return;
  }
}

std::uint64_t SpillManager::GetBytesInUse() const {
  std::uint64_t bytes = 0;
  for (const BlobState state : {kPreallocated, kUnsealed, kLoading, kRetained, kRead}) {
    bytes += pool_.footprint(state);
  }
  return bytes;
}

std::string SpillManager::DescribeDiskError() const {
  if (!write_error_.ok()) return std::string(write_error_.message());
  return absl::StrCat("the spill files hold ", FormatSize(pool_.disk_bytes()),
                      " and max_spill_bytes is ", FormatSize(disk_limit_));
}

bool SpillManager::DropColdest(BlobState state) {
  if (pool_.lru_list(state).empty()) return false;
  const Slot slot = pool_.lru_list(state).begin()->second;
  if (pool_.ConfirmIdle(slot)) pool_.DropMemory(slot);
  return true;
}

std::optional<Slot> SpillManager::FindColdestWritable() const {
  if (clock_.Now() < retry_writes_at_) return std::nullopt;
  int skipped = 0;
  for (const auto& [last_used, slot] : pool_.lru_list(kDirty)) {
    const std::uint64_t total = pool_.disk_bytes() + unwritten_bytes_ + pool_[slot].extent.size;
    if (disk_limit_ == 0 || total <= disk_limit_) return slot;
    ++skipped;
    if (skipped == kMaxSkippedBlobs) break;
  }
  return std::nullopt;
}

// A blob that was restored only once counts as cold. Otherwise a scan over more data than the
// store's capacity would spill the objects that it is about to read.
bool SpillManager::HasCleanAsColdAs(std::optional<Slot> other) const {
  const auto& clean = pool_.lru_list(kClean);
  if (clean.empty()) return false;
  const auto& [last_used, slot] = *clean.begin();
  return !other || last_used <= pool_[*other].last_used || pool_[slot].loads == 1;
}

// Frees disk space by dropping the disk copy of a blob that a reader keeps in memory anyway.
bool SpillManager::DropRedundantDiskCopy() {
  const bool disk_is_full = write_error_.ok() || absl::IsResourceExhausted(write_error_);
  if (!disk_is_full) return false;
  for (const auto& [last_used, slot] : pool_.lru_list(kRead)) {
    if (!pool_[slot].on_disk()) continue;
    pool_.DropDiskCopy(slot);
    return true;
  }
  return false;
}

bool SpillManager::HasSpillDelayElapsed() {
  const Time now = clock_.Now();
  if (now < burst_end_ || unwritten_bytes_ != 0) return true;
  // The delay belongs to the shortfall and not to a request, so a retried request does not restart
  // it.
  if (!shortfall_since_ || now - last_shortfall_ > kBurstGap) shortfall_since_ = now;
  last_shortfall_ = now;
  if (now - *shortfall_since_ < config_.spill_delay) return false;
  burst_bytes_ = 0;
  return true;
}

// Spills ahead of demand, so that writes are batched and overlap with the program's copying. The
// target grows with the size of the current burst.
void SpillManager::WriteAhead() {
  if (clock_.Now() >= burst_end_) return;
  const std::uint64_t target_bytes =
      std::min({burst_bytes_ / 4, pool_.capacity() / 8, config_.max_spill_in_flight});
  // Clean blobs that are in frequent use will not be evicted, so they do not count.
  const std::uint64_t clean = HasCleanAsColdAs(FindColdestWritable()) ? pool_.footprint(kClean) : 0;
  const auto get_reclaimable_bytes = [&] {
    return pool_.unreserved() + pool_.footprint(kSecondary) + clean + pool_.footprint(kWriting);
  };
  // Wait until the deficit is large enough for a batch.
  if (get_reclaimable_bytes() > target_bytes - target_bytes / 8) return;
  while (const std::optional<Slot> slot = FindColdestWritable()) {
    if (get_reclaimable_bytes() + pool_[*slot].extent.size > target_bytes) return;
    if (pool_.ConfirmIdle(*slot)) QueueWrite(*slot);
  }
}

void SpillManager::QueueWrite(Slot slot) {
  pool_.BeginWrite(slot);
  batch_.push_back(slot);
  batch_bytes_ += pool_[slot].extent.size;
  unwritten_bytes_ += pool_[slot].extent.size;
  if (batch_bytes_ >= config_.spill_batch_size || batch_.size() >= kBatchBlobs) StartWrite();
}

void SpillManager::StartWrite() {
  if (batch_.empty()) return;
  std::vector<Extent> extents;
  extents.reserve(batch_.size());
  for (const Slot slot : batch_) extents.push_back(pool_[slot].extent);
  batch_bytes_ = 0;
  spill_backend_.Write(std::move(extents), [this, slots = std::exchange(batch_, {})](
                                               const SpillBackend::WriteResult& written) {
    OnWritten(slots, written);
  });
}

void SpillManager::OnWritten(const std::vector<Slot>& slots,
                             const SpillBackend::WriteResult& written) {
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const std::uint64_t size = pool_[slots[i]].extent.size;
    const bool is_written = i < written.locations.size();
    unwritten_bytes_ -= size;
    if (is_written) {
      ++counters_.spilled_blobs;
      counters_.spilled_bytes += size;
      burst_bytes_ += size;
      max_spilled_bytes_ = std::max(max_spilled_bytes_, size);
    }
    pool_.EndWrite(slots[i], is_written ? written.locations[i] : DiskLocation{});
  }
  burst_end_ = clock_.Now() + kBurstGap;
  if (!written.status.ok()) {
    ++counters_.failed_writes;
    write_error_ = written.status;
    retry_writes_at_ = clock_.Now() + config_.spill_retry_delay;
    LOG(WARNING) << "Spilling failed, so the objects stay in memory: " << written.status.message();
  } else if (clock_.Now() >= retry_writes_at_) {
    write_error_ = absl::OkStatus();
  }
  on_written_();
}

}  // namespace tenure
