#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <span>

#include "object_store/spill/blob_loader.h"
#include "object_store/spill/spill_manager.h"

namespace tenure {

// Detects sequential scans over spilled blobs, forwards or backwards in their order on disk, and
// prefetches the next blobs. It uses only memory that can be reclaimed without a write.
//
// A read that hits in memory sends no message, so it is not recorded. That is sufficient: a reader
// faster than the disk keeps requesting blobs that are being restored, and a slower one misses once
// for each window.
class ReadAhead {
 public:
  ReadAhead(const BlobPool& pool, SpillManager& spill_manager, BlobLoader& blob_loader,
            const TimerQueue& clock)
      : pool_(pool), spill_manager_(spill_manager), blob_loader_(blob_loader), clock_(clock) {}

  // Records that one request reads `slots`. Call it before the blobs are loaded.
  void RecordRequest(std::span<const Slot> slots);
  // Starts the prefetches for the scan that the last request continued.
  void StartPrefetches();

  [[nodiscard]] std::uint64_t prefetch_count() const { return prefetch_count_; }

 private:
  using DiskOrder = BlobPool::LruList::value_type;

  enum class Direction : std::uint8_t { kUnknown, kForwards, kBackwards };

  struct Prefetch {
    DiskOrder order;
    std::uint64_t bytes = 0;
  };
  // One reader's sequential scan over the spilled blobs.
  struct SequentialScan {
    Direction direction = Direction::kUnknown;  // unknown until the second blob
    int steps = 0;  // requests that continued the scan, up to kMinSequentialSteps
    std::uint64_t last_request = 0;
    DiskOrder front;                  // the last blob restored for it
    std::deque<Prefetch> prefetches;  // restored, and possibly not yet read
    std::uint64_t prefetched_bytes = 0;
    std::uint64_t window = 0;  // the prefetch limit in bytes, which grows with each step
    Time last_access{};

    [[nodiscard]] Direction GetDirectionTo(DiskOrder order) const {
      if (direction != Direction::kUnknown) return direction;
      return order < front ? Direction::kBackwards : Direction::kForwards;
    }
    [[nodiscard]] bool IsAfter(DiskOrder order, DiskOrder other) const {
      return direction == Direction::kBackwards ? order < other : order > other;
    }
  };

  void RecordBlob(Slot slot);
  // Returns the spilled blob that follows `order` in `direction`.
  [[nodiscard]] std::optional<DiskOrder> FindNextSpilled(DiskOrder order,
                                                         Direction direction) const;
  [[nodiscard]] bool ContinuesScan(const SequentialScan& scan, DiskOrder order) const;
  [[nodiscard]] std::uint64_t GetScanMemoryBudget() const;

  const BlobPool& pool_;
  SpillManager& spill_manager_;
  BlobLoader& blob_loader_;
  const TimerQueue& clock_;
  std::list<SequentialScan> scans_;  // most recently used first
  std::uint64_t request_count_ = 0;
  std::uint64_t prefetch_count_ = 0;
};

}  // namespace tenure
