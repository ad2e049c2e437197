#include "common/ipc/framing.h"

#include <algorithm>

namespace tenure {
namespace {

constexpr std::size_t kMaxRetainedBufferBytes = std::size_t{16} << 10;

// Returns a copy, because a peer can modify the bytes in a ring after they are validated.
FrameHeader ReadFrameHeader(const std::byte* source) {
  FrameHeader header{};
  std::memcpy(&header, source, sizeof header);
  return header;
}

}  // namespace

std::optional<std::size_t> FrameDecoder::Feed(std::span<const std::byte> bytes,
                                              std::size_t byte_budget, Sink sink) {
  std::span<const std::byte> remaining = bytes;
  while (!remaining.empty() && bytes.size() - remaining.size() < byte_budget) {
    if (!(buffer_.empty() ? DecodeInPlace(remaining, sink) : DecodeBuffered(remaining, sink)))
      return std::nullopt;
  }
  return bytes.size() - remaining.size();
}

bool FrameDecoder::DecodeInPlace(std::span<const std::byte>& bytes, Sink sink) {
  if (bytes.size() < sizeof(FrameHeader)) return DecodeBuffered(bytes, sink);
  const FrameHeader header = ReadFrameHeader(bytes.data());
  if (header.size > max_message_bytes_) return false;
  if (header.size > bytes.size() - sizeof header) return DecodeBuffered(bytes, sink);
  const auto body = bytes.subspan(sizeof header, header.size);
  bytes = bytes.subspan(sizeof header + header.size);
  return sink(MessageType{header.type}, body);
}

bool FrameDecoder::DecodeBuffered(std::span<const std::byte>& bytes, Sink sink) {
  if (!FillBuffer(sizeof(FrameHeader), bytes)) return true;
  const FrameHeader header = ReadFrameHeader(buffer_.data());
  if (header.size > max_message_bytes_) return false;
  if (!FillBuffer(sizeof header + header.size, bytes)) return true;
  const bool is_valid = sink(MessageType{header.type}, std::span(buffer_).subspan(sizeof header));
  buffer_.clear();
  if (buffer_.capacity() > kMaxRetainedBufferBytes) buffer_.shrink_to_fit();
  return is_valid;
}

bool FrameDecoder::FillBuffer(std::size_t size, std::span<const std::byte>& bytes) {
  if (buffer_.size() >= size) return true;
  const auto taken = bytes.first(std::min(size - buffer_.size(), bytes.size()));
  buffer_.insert(buffer_.end(), taken.begin(), taken.end());
  bytes = bytes.subspan(taken.size());
  return buffer_.size() == size;
}

}  // namespace tenure
