#include "object_store/spill/file_spill_backend.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>

#include <algorithm>

#include "common/os/fd.h"
#include "common/text/sizes.h"
#include "common/util/logging.h"
#include "object_store/memory/page_allocator.h"

namespace tenure {
namespace {

constexpr std::uint64_t kMaxFileBytes = std::uint64_t{256} << 20;
constexpr std::uint64_t kBytesPerReader = std::uint64_t{2} << 20;
constexpr std::size_t kReaderThreadCount = 4;

}  // namespace

FileSpillBackend::FileSpillBackend(std::filesystem::path directory, std::uint64_t max_reserve_bytes,
                                   const SegmentedMapping& arena, Executor post)
    : directory_(std::move(directory)),
      max_reserve_bytes_(max_reserve_bytes),
      arena_(arena),
      post_(std::move(post)),
      writers_(write_streams_.size()),
      readers_(kReaderThreadCount),
      deleters_(1) {}

SpillFile FileSpillBackend::GetSpillFile(std::uint32_t file) const {
  return {file, directory_ / absl::StrCat("spill-", file), files_.at(file).direct};
}

void FileSpillBackend::Write(std::vector<Extent> extents, std::function<void(WriteResult)> done) {
  const bool is_page_aligned =
      std::ranges::none_of(extents, PageAllocator::SharesPage, &Extent::size);
  batches_.push_back({std::move(extents), std::move(done), is_page_aligned});
  StartBatches();
}

void FileSpillBackend::StartBatches() {
  for (WriteStream& stream : write_streams_) {
    if (stream.busy) continue;
    const auto is_compatible = [&](const Batch& batch) {
      return batch.is_page_aligned || !stream.direct;
    };
    const auto batch = std::ranges::find_if(batches_, is_compatible);
    if (batch == batches_.end()) continue;
    StartBatch(stream, std::move(*batch));
    batches_.erase(batch);
  }
}

void FileSpillBackend::StartBatch(WriteStream& stream, Batch batch) {
  std::uint64_t batch_bytes = 0;
  for (const Extent& blob : batch.extents) batch_bytes += GetFileSpace(blob.size);
  const auto current = files_.find(stream.file);
  if (current == files_.end() ||
      RoundUp(current->second.end, GetPageSize()) + batch_bytes > file_size_limit_) {
    ++last_file_;
    stream.file = last_file_;
  }
  stream.busy = true;
  File& file = files_[stream.file];
  file.direct = stream.direct;
  const Extent space{RoundUp(file.end, GetPageSize()), batch_bytes};
  file.end = space.end();
  file.used.Add(space);

  writers_.Submit([this, &stream, target = GetSpillFile(stream.file), space,
                   batch = std::move(batch)] {
    WriteResult written = WriteWithinBudget(target, space, batch.extents);
    std::uint64_t written_bytes = 0;
    for (std::size_t i = 0; i < written.locations.size(); ++i)
      written_bytes += GetFileSpace(batch.extents[i].size);
    post_([this, &stream, space, written_bytes, done = batch.done, written = std::move(written)] {
      if (!written.status.ok())
        FreeExtent(stream.file, {space.offset + written_bytes, space.size - written_bytes});
      if (!written.status.ok() || space.end() >= kMaxFileBytes) stream.file = 0;
      stream.busy = false;
      StartBatches();
      done(written);
    });
  });
}

SpillBackend::WriteResult FileSpillBackend::WriteWithinBudget(const SpillFile& file, Extent space,
                                                              std::span<const Extent> extents) {
  // Count the other threads' writes, which the file system may not report yet.
  std::uint64_t required_bytes = in_flight_bytes_.fetch_add(space.size);
  const DiskBudget budget = GetDiskBudget(directory_, max_reserve_bytes_);
  std::size_t count = 0;
  for (const Extent& extent : extents) {
    required_bytes += GetFileSpace(extent.size);
    if (required_bytes > budget.available_bytes) break;
    ++count;
  }
  WriteResult result = WriteBlobs(file, space.offset, arena_, extents.first(count));
  in_flight_bytes_ -= space.size;
  if (result.status.ok() && count < extents.size()) {
    result.status = absl::ResourceExhaustedError(
        absl::StrCat("the file system of ", directory_.string(), " is full, apart from the ",
                     FormatSize(budget.reserve_bytes),
                     " that spilling leaves free (TENURE_CONFIG_SPILL_DISK_RESERVE)"));
  }
  return result;
}

void FileSpillBackend::Read(DiskLocation from, Extent into,
                            std::function<void(absl::Status)> done) {
  // Deferred, so that adjacent blobs that are requested together share one read.
  if (pending_reads_.empty()) post_([this] { StartReads(); });
  pending_reads_.push_back(std::make_shared<PendingRead>(from, into, std::move(done)));
}

void FileSpillBackend::CoalesceRead(const std::shared_ptr<PendingRead>& pending_read,
                                    std::vector<CoalescedRead>& coalesced_reads) const {
  const DiskLocation from = pending_read->from;
  const Extent into = pending_read->into;
  const std::size_t parts =
      std::clamp<std::uint64_t>(into.size / kBytesPerReader, 1, kReaderThreadCount);
  const std::uint64_t share = RoundUp(into.size / parts + 1, kChecksumChunk);
  pending_read->parts_left = parts;

  for (std::size_t index = 0; index < parts; ++index) {
    const Extent part{index * share, std::min(share, into.size - index * share)};
    const Extent space{from.offset + part.offset, GetFileSpace(part)};
    const auto can_append = [&](const CoalescedRead& last) {
      return last.file == from.file && last.space.end() == space.offset &&
             last.space.size + space.size <= kBytesPerReader;
    };
    if (coalesced_reads.empty() || !can_append(coalesced_reads.back())) {
      coalesced_reads.push_back({from.file, {space.offset, 0}});
    }
    CoalescedRead& coalesced_read = coalesced_reads.back();
    coalesced_read.space.size += space.size;
    coalesced_read.parts.push_back({arena_.GetAddress(into.offset), part});
    coalesced_read.pending_reads.push_back(pending_read);
  }
}

void FileSpillBackend::StartReads() {
  std::ranges::sort(pending_reads_, {}, [](const auto& pending_read) {
    return std::pair(pending_read->from.file, pending_read->from.offset);
  });
  std::vector<CoalescedRead> coalesced_reads;
  for (const auto& pending_read : std::exchange(pending_reads_, {}))
    CoalesceRead(pending_read, coalesced_reads);
  for (CoalescedRead& next : coalesced_reads) {
    const SpillFile source = GetSpillFile(next.file);
    readers_.Submit([this, source, coalesced_read = std::move(next)]() mutable {
      auto sums = ReadRanges(source, coalesced_read.space.offset, coalesced_read.parts);
      post_([source, pending_reads = std::move(coalesced_read.pending_reads),
             sums = std::move(sums)] {
        for (std::size_t i = 0; i < sums.size(); ++i) pending_reads[i]->AddPart(source, sums[i]);
      });
    });
  }
}

void FileSpillBackend::PendingRead::AddPart(const SpillFile& source,
                                            const absl::StatusOr<std::uint64_t>& sum) {
  status.Update(sum.status());
  checksum += sum.value_or(0);
  --parts_left;
  if (parts_left != 0) return;
  if (status.ok() && checksum != from.checksum) {
    status = absl::DataLossError(source.path.string() + " is damaged (checksum mismatch)");
  }
  done(status);
}

void FileSpillBackend::Release(DiskLocation location, std::uint64_t size) {
  FreeExtent(location.file, {location.offset, GetFileSpace(size)});
}

void FileSpillBackend::FreeExtent(std::uint32_t file, Extent extent) {
  files_.at(file).used.Remove(extent);
  // Deferred, since evictions arrive in batches, and a file that they empty is simply deleted.
  if (freed_.empty()) post_([this] { PunchFreed(); });
  const std::uint64_t first = extent.offset / GetPageSize() * GetPageSize();
  freed_[file].Add({first, RoundUp(extent.end(), GetPageSize()) - first});
}

void FileSpillBackend::PunchFreed() {
  for (auto& [number, blocks] : std::exchange(freed_, {})) {
    const ExtentSet& used = files_.at(number).used;
    if (used.bytes() == 0) {
      deleters_.Submit([path = GetSpillFile(number).path] { unlink(path.c_str()); });
      files_.erase(number);
      continue;
    }
    std::vector<Extent> holes;
    while (const std::optional<Extent> run = blocks.FindBestFit(1)) {
      blocks.Remove(*run);
      for (std::uint64_t block = run->offset; block < run->end(); block += GetPageSize()) {
        if (used.Overlaps({block, GetPageSize()})) continue;
        if (holes.empty() || holes.back().end() != block) holes.push_back({block, 0});
        holes.back().size += GetPageSize();
      }
    }
    deleters_.Submit([path = GetSpillFile(number).path, holes = std::move(holes)] {
      const Fd file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
      for (const Extent& hole : holes) {
        if (!file ||
            fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      static_cast<off_t>(hole.offset), static_cast<off_t>(hole.size)) != 0) {
          PLOG(WARNING) << "Cannot punch a hole in " << path
                        << ", so its space is freed only when it is deleted";
          return;
        }
      }
    });
  }
}

}  // namespace tenure
