#include "common/ipc/ring_buffer.h"

#include <cstring>

#include "common/util/math.h"

namespace tenure {
namespace {

// The writer loads the reader's position once per this many bytes.
constexpr std::uint64_t kReserveGranularityBytes = 4096;

}  // namespace

std::size_t RingWriter::GetFreeBytes() {
  const std::uint64_t tail = header_.tail.load();
  if (tail > published_) corrupt_ = true;
  if (corrupt_) return 0;
  consumed_ = std::max(consumed_, tail);
  return kRingBytes - (written_ - consumed_);
}

// Skips to offset 0, so that a link whose reader keeps up uses only its first page. That page stays
// in the CPU cache, and the others are never allocated.
void RingWriter::RewindIfEmpty() {
  if (GetFreeBytes() != kRingBytes || written_ % kRingBytes == 0) return;
  header_.rewound_at.store(written_, std::memory_order_relaxed);
  written_ = published_ = consumed_ = RoundUp(written_, kRingBytes);
}

bool RingWriter::ReserveContiguous(std::size_t size) {
  RewindIfEmpty();
  const std::size_t contiguous = std::min(GetFreeBytes(), kRingBytes - (written_ % kRingBytes));
  if (size > contiguous) return false;
  reserved_until_ =
      std::min(written_ + contiguous, RoundUp(written_ + size, kReserveGranularityBytes));
  return true;
}

std::size_t RingWriter::AppendSome(std::span<const std::byte> bytes) {
  if (bytes.empty()) return 0;
  if (std::byte* destination = Append(bytes.size())) {
    std::memcpy(destination, bytes.data(), bytes.size());
    return bytes.size();
  }
  const std::size_t size = std::min(GetFreeBytes(), bytes.size());
  const std::size_t offset = written_ % kRingBytes;
  const std::size_t before_wrap = std::min(size, kRingBytes - offset);
  std::memcpy(data_ + offset, bytes.data(), before_wrap);
  std::memcpy(data_, bytes.data() + before_wrap, size - before_wrap);
  written_ += size;
  return size;
}

bool RingWriter::RequestSpace() {
  if (header_.space_requested.load() == 0) header_.space_requested.store(1);
  return GetFreeBytes() > 0;
}

bool RingReader::Refresh() {
  const std::uint64_t head = header_.head.load();
  if (head == published_) return true;
  std::uint64_t start = consumed_;
  if (header_.rewound_at.load(std::memory_order_relaxed) == start) {
    start = RoundUp(start, kRingBytes);
  }
  if (head < published_ || head < start || head - start > kRingBytes) return false;
  consumed_ = start;
  published_ = head;
  return true;
}

bool RingReader::Release() {
  if (consumed_ == released_) return false;
  released_ = consumed_;
  header_.tail.store(released_);
  return header_.space_requested.load() != 0 && header_.space_requested.exchange(0) != 0;
}

}  // namespace tenure
