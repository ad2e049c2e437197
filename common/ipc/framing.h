#pragma once

// The wire format of a link: each message is a FrameHeader and its Protobuf encoding, unaligned.

#include <tenure/detail/function_ref.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include "common/rpc/endpoint.h"

namespace tenure {

// Senders stay below this limit: large values go through the store, and long lists are split.
inline constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 30;

struct FrameHeader {
  std::uint32_t size;  // of the body
  std::uint32_t type;
};
static_assert(std::endian::native == std::endian::little, "frames are little-endian");

// Writes sizeof(FrameHeader) + `size` bytes to `destination`. `size` must come from a call of
// message.ByteSizeLong() after the last change to `message`.
inline void EncodeFrame(MessageType type, const Message& message, std::size_t size,
                        std::byte* destination) {
  const FrameHeader header{.size = static_cast<std::uint32_t>(size), .type = type.value};
  std::memcpy(destination, &header, sizeof header);
  static_cast<void>(message.SerializeWithCachedSizesToArray(
      reinterpret_cast<std::uint8_t*>(destination + sizeof header)));
}

// Splits a byte stream into frames. A contiguous frame is passed to the sink without copying. Any
// other is buffered, in memory that grows with the bytes received and not with the declared size.
class FrameDecoder {
 public:
  // Returns false if the frame is malformed. The bytes are valid only during the call.
  using Sink = detail::FunctionRef<bool(MessageType, std::span<const std::byte>)>;

  explicit FrameDecoder(std::size_t max_message_bytes = kMaxMessageBytes)
      : max_message_bytes_(max_message_bytes) {}

  // Consumes `bytes`, stopping at the first frame boundary after `byte_budget` bytes. Returns the
  // number consumed, or nullopt if a frame is too large or malformed, which ends the stream.
  std::optional<std::size_t> Feed(std::span<const std::byte> bytes, std::size_t byte_budget,
                                  Sink sink);

 private:
  // These remove a prefix of `bytes`, and return false if the stream is invalid.
  bool DecodeInPlace(std::span<const std::byte>& bytes, Sink sink);
  bool DecodeBuffered(std::span<const std::byte>& bytes, Sink sink);
  // Returns whether `buffer_` has reached `size` bytes.
  bool FillBuffer(std::size_t size, std::span<const std::byte>& bytes);

  std::size_t max_message_bytes_;
  std::vector<std::byte> buffer_;  // an incomplete frame
};

}  // namespace tenure
