#include "object_store/spill/spill_io.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <xxhash.h>

#include <algorithm>
#include <climits>

#include "common/os/fd.h"
#include "object_store/memory/page_allocator.h"

namespace tenure {
namespace {

struct IoResult {
  std::uint64_t bytes = 0;
  int error = 0;  // also zero if a read reached the end of the file
};

// `call` is preadv or pwritev.
IoResult TransferBuffers(decltype(preadv)* call, const SpillFile& spill, int flags,
                         std::uint64_t offset, std::span<iovec> runs) {
  const Fd file(open(spill.path.c_str(), flags | O_CLOEXEC, 0600));
  if (!file) return {.error = errno};
  // If the file system does not support O_DIRECT, this fails and the I/O is buffered.
  if (spill.direct) fcntl(file.get(), F_SETFL, O_DIRECT);

  IoResult io_result;
  while (!runs.empty()) {
    const int count = static_cast<int>(std::min<std::size_t>(runs.size(), IOV_MAX));
    const ssize_t result =
        call(file.get(), runs.data(), count, static_cast<off_t>(offset + io_result.bytes));
    if (result < 0 && errno == EINTR) continue;
    if (result < 0) io_result.error = errno;
    if (result <= 0) break;
    io_result.bytes += result;
    auto left = static_cast<std::size_t>(result);
    for (; !runs.empty() && runs.front().iov_len <= left; runs = runs.subspan(1)) {
      left -= runs.front().iov_len;
    }
    if (left == 0) continue;
    runs.front() = {static_cast<std::byte*>(runs.front().iov_base) + left,
                    runs.front().iov_len - left};
  }
  return io_result;
}

std::uint64_t ComputeChecksum(const std::byte* blob, Extent part) {
  std::uint64_t sum = 0;
  for (std::uint64_t at = part.offset; at < part.end(); at += kChecksumChunk) {
    sum += XXH3_64bits_withSeed(blob + at, std::min(kChecksumChunk, part.end() - at), at);
  }
  return sum;
}

}  // namespace

std::uint64_t GetFileSpace(std::uint64_t size) { return PageAllocator::GetFootprint(size); }

std::uint64_t GetFileSpace(Extent part) { return GetFileSpace(part.end()) - part.offset; }

SpillBackend::WriteResult WriteBlobs(const SpillFile& file, std::uint64_t offset,
                                     const SegmentedMapping& arena,
                                     std::span<const Extent> extents) {
  std::vector<iovec> runs;
  runs.reserve(extents.size());
  for (const Extent& blob : extents)
    runs.push_back({arena.GetAddress(blob.offset), GetFileSpace(blob.size)});
  const IoResult io_result = TransferBuffers(pwritev, file, O_WRONLY | O_CREAT, offset, runs);

  SpillBackend::WriteResult result;
  const std::uint64_t end = offset + io_result.bytes;
  for (const Extent& blob : extents) {
    if (offset + GetFileSpace(blob.size) > end) {
      result.status = absl::ErrnoToStatus(io_result.error != 0 ? io_result.error : ENOSPC,
                                          "cannot write " + file.path.string());
      break;
    }
    result.locations.push_back(
        {offset, ComputeChecksum(arena.GetAddress(blob.offset), {0, blob.size}), file.number});
    offset += GetFileSpace(blob.size);
  }
  return result;
}

DiskBudget GetDiskBudget(const std::filesystem::path& directory, std::uint64_t max_reserve_bytes) {
  // Enough for the GCS's write-ahead log, even on a tiny file system.
  constexpr std::uint64_t kMinReserveBytes = std::uint64_t{4} << 20;
  struct statvfs status{};
  if (statvfs(directory.c_str(), &status) != 0 || status.f_blocks == 0) return {};
  const std::uint64_t total_bytes = status.f_blocks * status.f_frsize;
  const std::uint64_t free_bytes = status.f_bavail * status.f_frsize;
  const std::uint64_t reserve_bytes =
      std::min(max_reserve_bytes, std::clamp(kMinReserveBytes, total_bytes / 8, total_bytes / 4));
  return {free_bytes - std::min(free_bytes, reserve_bytes), reserve_bytes};
}

std::vector<absl::StatusOr<std::uint64_t>> ReadRanges(const SpillFile& file, std::uint64_t offset,
                                                      std::span<const BlobRange> parts) {
  std::vector<iovec> runs;
  runs.reserve(parts.size());
  for (const auto& [blob, part] : parts) runs.push_back({blob + part.offset, GetFileSpace(part)});
  const IoResult io_result = TransferBuffers(preadv, file, O_RDONLY, offset, runs);

  std::vector<absl::StatusOr<std::uint64_t>> sums;
  std::uint64_t end = 0;
  for (const BlobRange& part : parts) {
    const std::uint64_t start = std::exchange(end, end + GetFileSpace(part.part));
    if (end <= io_result.bytes) {
      sums.emplace_back(ComputeChecksum(part.blob, part.part));
    } else if (io_result.error == 0) {
      sums.emplace_back(absl::DataLossError(file.path.string() + " is truncated"));
    } else if (parts.size() == 1) {
      sums.emplace_back(absl::ErrnoToStatus(io_result.error, "cannot read " + file.path.string()));
    } else {
      // Retry this part alone, so that a bad block does not fail the adjacent blobs.
      sums.push_back(ReadRanges(file, offset + start, {&part, 1}).front());
    }
  }
  return sums;
}

}  // namespace tenure
