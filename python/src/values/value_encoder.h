#pragma once

#include <tenure/detail/backend.h>
#include <tenure/detail/python_value_format.h>
#include <tenure/detail/serialization/byte_stream.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "python/src/interpreter.h"

namespace tenure::python {

// Builds one payload in the format of python_value_format.h. Large bytes are not copied until the
// library has a destination for them. Needs the GIL. The caller keeps the encoded values alive.
class ValueEncoder {
 public:
  // Starts with kValueMagic.
  ValueEncoder();

  void WriteValue(nb::handle value);
  void WriteTag(ValueTag tag) { head_.push_back(static_cast<char>(tag)); }
  void WriteBytes(const void* data, std::size_t size) {
    head_.append(static_cast<const char*>(data), size);
  }
  // Adds an entry to the table of refs, and nothing to the payload.
  void AddRef(detail::RefState* ref) { refs_.Add(ref); }

  // Of the payload and the large arrays.
  [[nodiscard]] std::size_t total_bytes() const { return GetPayloadSize() + array_bytes_; }

  // Returns send(OutgoingValue), which runs in a CoreCall.
  template <class Sender>
  auto Send(const Sender& send) const {
    const auto write = [this](std::byte* payload) { WritePayload(payload); };
    CoreCall call;
    if (total_bytes() > kMaxBytesCopiedWithGil) call.ReleaseGil();
    return send(detail::OutgoingValue{GetPayloadSize(), write, refs_.span(), arrays_});
  }

 private:
  static constexpr std::size_t kMaxBytesCopiedWithGil = std::size_t{256} << 10;

  // Bytes that belong before `head_[head_offset]`.
  struct Segment {
    std::size_t head_offset;
    std::span<const std::byte> bytes;
  };

  // Each of these returns false, and writes nothing, if `value` needs another encoding.
  bool TryWriteScalar(nb::handle value);
  bool TryWriteFlatSequence(nb::handle value);
  bool TryWriteArray(nb::handle value);
  void WritePickle(nb::handle value);

  void WriteSizedBytes(ValueTag tag, std::span<const std::byte> bytes);
  // `bytes` must stay valid while this encoder lives.
  void WriteSegment(std::span<const std::byte> bytes);
  void WriteBuffer(nb::object memory_view);
  void WritePayload(std::byte* payload) const;
  [[nodiscard]] std::size_t GetPayloadSize() const { return head_.size() + segment_bytes_; }

  std::string head_;
  std::vector<Segment> segments_;
  std::size_t segment_bytes_ = 0;
  detail::RefList refs_;
  std::vector<detail::SharedBytes> arrays_;
  std::size_t array_bytes_ = 0;
  std::vector<nb::object> retained_;  // they own segments, arrays and refs
};

}  // namespace tenure::python
