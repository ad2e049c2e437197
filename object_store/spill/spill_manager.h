#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "object_store/table/blob_pool.h"
#include "object_store/table/buffer_preallocator.h"

namespace tenure {

class RuntimeConfig;

// Reclaims store memory, in this order: preallocated buffers, secondary copies, and then idle
// primary copies in LRU order. A primary copy is spilled first, unless it is already on disk.
class SpillManager {
 public:
  enum class ReclaimResult : std::uint8_t {
    kAvailable,
    kPending,   // retry when a write completes, or after a few milliseconds
    kInUse,     // too much memory is being read or written for spilling to help
    kDiskFull,  // spilling would help, but the disk accepts no more data
  };

  struct Counters {
    std::uint64_t spilled_blobs = 0;
    std::uint64_t spilled_bytes = 0;
    std::uint64_t failed_writes = 0;
  };

  // `disk_limit` is in bytes, and zero means unlimited. `on_written` runs after each write.
  SpillManager(BlobPool& pool, BufferPreallocator& preallocator, SpillBackend& spill_backend,
               const TimerQueue& clock, const RuntimeConfig& config, std::uint64_t disk_limit,
               std::function<void()> on_written);

  // Evicts and starts spills until an allocation of `bytes` fits.
  ReclaimResult ReclaimSpace(std::uint64_t bytes);
  // Like ReclaimSpace, but evicts only blobs that are already on disk and next in eviction order.
  // Returns false if that frees too little.
  bool ReclaimWithoutWriting(std::uint64_t bytes);
  // Evicts blobs that need no write, while the store exceeds its capacity.
  void ReclaimOvercommit();
  // Spills while the store exceeds its capacity and the disk accepts writes. Returns whether it
  // must be called again.
  bool SpillOvercommit();
  // Like ReclaimSpace, for an allocation that will exceed the capacity: evicts all idle blobs.
  ReclaimResult ReclaimIdleBlobs(std::uint64_t bytes);

  // Returns the memory that spilling cannot free.
  [[nodiscard]] std::uint64_t GetBytesInUse() const;
  [[nodiscard]] bool WritesAreFailing() const { return !write_error_.ok(); }
  // Returns the cause of kDiskFull, as a lower-case clause.
  [[nodiscard]] std::string DescribeDiskError() const;
  [[nodiscard]] std::uint64_t max_spilled_bytes() const { return max_spilled_bytes_; }
  [[nodiscard]] const Counters& counters() const { return counters_; }

 private:
  ReclaimResult ReclaimBytes(std::uint64_t bytes, std::uint64_t limit);
  // Tries to evict the least recently used blob in `state`. Returns false if there is none.
  bool DropColdest(BlobState state);
  [[nodiscard]] std::optional<Slot> FindColdestWritable() const;
  [[nodiscard]] bool HasCleanAsColdAs(std::optional<Slot> other) const;
  bool DropRedundantDiskCopy();
  bool HasSpillDelayElapsed();
  void WriteAhead();
  void QueueWrite(Slot slot);
  void StartWrite();
  void OnWritten(const std::vector<Slot>& slots, const SpillBackend::WriteResult& written);

  BlobPool& pool_;
  BufferPreallocator& preallocator_;
  SpillBackend& spill_backend_;
  const TimerQueue& clock_;
  const RuntimeConfig& config_;
  std::uint64_t disk_limit_;
  std::function<void()> on_written_;

  std::vector<Slot> batch_;
  std::uint64_t batch_bytes_ = 0;
  std::uint64_t unwritten_bytes_ = 0;  // queued or being written

  std::optional<Time> shortfall_since_;  // when the spill delay started
  Time last_shortfall_{};
  Time burst_end_{};  // a burst is a series of writes less than kBurstGap apart
  std::uint64_t burst_bytes_ = 0;

  absl::Status write_error_;
  Time retry_writes_at_{};
  std::uint64_t max_spilled_bytes_ = 0;
  Counters counters_;
};

}  // namespace tenure
