#include "raylet/relay/resumable_stream.h"

#include <algorithm>
#include <cstring>

namespace tenure {
namespace {

constexpr MessageType kSegment{0x746e6553};
constexpr std::size_t kMaxSegmentBytes = std::size_t{64} << 10;

struct SegmentHeader {
  std::uint64_t offset;    // of the payload in the sender's stream
  std::uint64_t received;  // bytes that the sender has received
};

}  // namespace

FrameDecoder ResumableStream::NewSegmentDecoder() {
  return FrameDecoder(sizeof(SegmentHeader) + kMaxSegmentBytes);
}

std::byte* ResumableStream::Append(std::size_t size) {
  buffer_.resize(buffer_.size() + size);
  return buffer_.data() + buffer_.size() - size;
}

void ResumableStream::Rewind() {
  sent_ = acknowledged_;
  acknowledgement_pending_ = received_ > 0;  // the last one may have been lost
}

void ResumableStream::MakeNextSegment(std::vector<std::byte>& segment) {
  const std::size_t size = std::min(end() - sent_, kMaxSegmentBytes);
  const struct {
    FrameHeader frame;
    SegmentHeader segment;
  } headers{
      {.size = static_cast<std::uint32_t>(sizeof(SegmentHeader) + size), .type = kSegment.value},
      {.offset = sent_, .received = received_}};
  segment.resize(sizeof headers + size);
  std::memcpy(segment.data(), &headers, sizeof headers);
  std::ranges::copy(std::span(buffer_).subspan(sent_ - buffer_offset_, size),
                    segment.data() + sizeof headers);
  sent_ += size;
  acknowledgement_pending_ = false;
}

bool ResumableStream::Accept(MessageType type, std::span<const std::byte> segment,
                             detail::FunctionRef<void(std::span<const std::byte>)> sink) {
  SegmentHeader header{};
  if (type != kSegment || segment.size() < sizeof header) return false;
  std::memcpy(&header, segment.data(), sizeof header);
  if (header.offset > received_ || header.received > end()) return false;
  Acknowledge(header.received);

  const auto bytes = segment.subspan(sizeof header);
  if (!bytes.empty()) acknowledgement_pending_ = true;
  const std::uint64_t repeated = received_ - header.offset;
  if (repeated < bytes.size()) {
    received_ = header.offset + bytes.size();
    sink(bytes.subspan(repeated));
  }
  return true;
}

void ResumableStream::Acknowledge(std::uint64_t count) {
  acknowledged_ = std::max(acknowledged_, count);
  sent_ = std::max(sent_, acknowledged_);
  // Compact only when half is acknowledged, for an amortized constant cost for each byte.
  const std::size_t acknowledged_bytes = acknowledged_ - buffer_offset_;
  if (acknowledged_bytes < buffer_.size() - acknowledged_bytes) return;
  buffer_.erase(buffer_.begin(), buffer_.begin() + static_cast<std::ptrdiff_t>(acknowledged_bytes));
  buffer_offset_ = acknowledged_;
  if (buffer_.empty() && buffer_.capacity() > kMaxSegmentBytes) buffer_.shrink_to_fit();
}

}  // namespace tenure
