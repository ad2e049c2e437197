#pragma once

#include <tenure/detail/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/ipc/framing.h"

namespace tenure {

// One end of a bidirectional byte stream that survives the loss of its connections.
//
// Each segment carries its stream offset and a cumulative acknowledgement. Bytes are buffered until
// acknowledged, a new connection resends from the first unacknowledged byte, and the receiver
// discards duplicates. So connections need no handshake, and may overlap.
class ResumableStream {
 public:
  // Returns a decoder that splits one connection's bytes into segments for Accept.
  static FrameDecoder NewSegmentDecoder();

  // Appends `size` bytes. The caller must fill them immediately.
  std::byte* Append(std::size_t size);
  [[nodiscard]] bool AllAcknowledged() const { return acknowledged_ == end(); }
  [[nodiscard]] std::uint64_t acknowledged() const { return acknowledged_; }

  // Resends from the first unacknowledged byte. Call it when the connection changes.
  void Rewind();
  [[nodiscard]] bool HasUnsent() const { return sent_ < end(); }
  // Whether a segment should be sent even if it has no payload.
  [[nodiscard]] bool IsAcknowledgementPending() const { return acknowledgement_pending_; }
  // Replaces the contents of `segment`.
  void MakeNextSegment(std::vector<std::byte>& segment);

  // Passes the new bytes of `segment` to `sink`. Returns false, with no effect, if it is malformed.
  [[nodiscard]] bool Accept(MessageType type, std::span<const std::byte> segment,
                            detail::FunctionRef<void(std::span<const std::byte>)> sink);

 private:
  [[nodiscard]] std::uint64_t end() const { return buffer_offset_ + buffer_.size(); }
  void Acknowledge(std::uint64_t count);

  std::vector<std::byte> buffer_;  // bounded by the credit of the multiplexed links
  std::uint64_t buffer_offset_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  bool acknowledgement_pending_ = false;
};

}  // namespace tenure
