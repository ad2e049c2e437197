#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>

#include "common/os/thread_pool.h"
#include "common/util/executor.h"
#include "object_store/spill/spill_io.h"

namespace tenure {

// Spills to local files. Writer threads append batches to files of bounded size. A released blob's
// blocks are deallocated with FALLOC_FL_PUNCH_HOLE, and a file is deleted with its last blob.
//
// Batches use direct I/O, since a copy in the page cache costs as much memory as the spill frees.
// Buffered I/O is used only for batches with small blobs, or while the direct streams are busy.
class FileSpillBackend final : public SpillBackend {
 public:
  // Extents are those of a PageAllocator over `arena`. Writes leave a reserve of up to
  // `max_reserve_bytes` free on the file system. `post` runs work on the endpoint's thread, and
  // must drop it once this object is destroyed.
  FileSpillBackend(std::filesystem::path directory, std::uint64_t max_reserve_bytes,
                   const SegmentedMapping& arena, Executor post);

  void Write(std::vector<Extent> extents, std::function<void(WriteResult)> done) override;
  void Read(DiskLocation from, Extent into, std::function<void(absl::Status)> done) override;
  void Release(DiskLocation location, std::uint64_t size) override;

 private:
  struct File {
    bool direct = false;
    std::uint64_t end = 0;
    ExtentSet used;  // by spilled blobs and by writes in progress
  };
  // Writes one batch at a time to its own file, since the kernel serializes writers of a file.
  struct WriteStream {
    bool direct = false;
    bool busy = false;
    std::uint32_t file = 0;
  };
  struct Batch {
    std::vector<Extent> extents;
    std::function<void(WriteResult)> done;
    bool is_page_aligned = false;
  };
  // A restore in progress, which may be split over several threads.
  struct PendingRead {
    DiskLocation from;
    Extent into;
    std::function<void(absl::Status)> done;
    std::size_t parts_left = 0;
    std::uint64_t checksum = 0;
    absl::Status status;

    void AddPart(const SpillFile& source, const absl::StatusOr<std::uint64_t>& sum);
  };
  // Adjacent file ranges that one thread reads with one preadv.
  struct CoalescedRead {
    std::uint32_t file = 0;
    Extent space;
    std::vector<BlobRange> parts;
    std::vector<std::shared_ptr<PendingRead>> pending_reads;  // of each part
  };

  [[nodiscard]] SpillFile GetSpillFile(std::uint32_t file) const;
  void StartBatches();
  void StartBatch(WriteStream& stream, Batch batch);
  // Writes the prefix of `extents` that fits the disk budget to `space`. Runs on a writer thread.
  WriteResult WriteWithinBudget(const SpillFile& file, Extent space,
                                std::span<const Extent> extents);
  void StartReads();
  void CoalesceRead(const std::shared_ptr<PendingRead>& pending_read,
                    std::vector<CoalescedRead>& coalesced_reads) const;
  void FreeExtent(std::uint32_t file, Extent extent);
  void PunchFreed();

  std::filesystem::path directory_;
  const std::uint64_t max_reserve_bytes_;
  const std::uint64_t file_size_limit_ = GetFileSizeLimit();
  const SegmentedMapping& arena_;
  Executor post_;
  std::atomic<std::uint64_t> in_flight_bytes_ = 0;  // of the writes in progress
  // Two of each kind, so that one writes while the other computes checksums.
  std::array<WriteStream, 4> write_streams_{
      {{.direct = true}, {.direct = true}, {.direct = false}, {.direct = false}}};
  std::deque<Batch> batches_;
  std::vector<std::shared_ptr<PendingRead>> pending_reads_;  // not yet dispatched to a thread
  std::map<std::uint32_t, File> files_;
  std::uint32_t last_file_ = 0;
  std::map<std::uint32_t, ExtentSet> freed_;  // blocks that may now be unused
  // Declared last, since their jobs use the other members. They are separate pools so that a
  // restore never queues behind writes.
  ThreadPool writers_;
  ThreadPool readers_;
  ThreadPool deleters_;
};

}  // namespace tenure
