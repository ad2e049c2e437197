// A stream must decode to the same frames however it is split into chunks, and corrupt shared
// indices must never make a ring's reader or writer access memory outside it.

#include <fuzzer/FuzzedDataProvider.h>

#include <string>
#include <vector>

#include "common/ipc/framing.h"
#include "common/ipc/ring_buffer.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

struct Decoded {
  std::vector<std::pair<std::uint32_t, std::vector<std::byte>>> frames;
  bool valid = true;
  bool operator==(const Decoded&) const = default;
};

Decoded Decode(std::span<const std::byte> stream, std::size_t chunk_bytes, std::size_t max_bytes) {
  Decoded decoded;
  const auto record_frame = [&](MessageType type, std::span<const std::byte> body) {
    decoded.frames.emplace_back(type.value, std::vector(body.begin(), body.end()));
    return type.value != 0xbad;
  };
  FrameDecoder decoder;
  while (decoded.valid && !stream.empty()) {
    // A copy, so that reading past the chunk is caught.
    const std::vector<std::byte> bytes(
        stream.begin(),
        stream.begin() + static_cast<std::ptrdiff_t>(std::min(chunk_bytes, stream.size())));
    const std::optional<std::size_t> consumed = decoder.Feed(bytes, max_bytes, record_frame);
    decoded.valid = consumed.has_value();
    stream = stream.subspan(consumed.value_or(0));
  }
  return decoded;
}

void FuzzRingIndices(FuzzedDataProvider& input) {
  static std::vector<std::byte> data(kRingBytes);
  static const std::vector<std::byte> filler(2 * kRingBytes);
  RingHeader header{};
  RingWriter writer(header, data.data());
  RingReader reader(header, data.data());
  for (int steps = input.ConsumeIntegralInRange(0, 16); steps > 0; --steps) {
    auto* const ring_index =
        input.PickValueInArray({&header.head, &header.tail, &header.rewound_at});
    *ring_index += input.ConsumeBool() ? input.ConsumeIntegral<std::uint64_t>()
                                       : input.ConsumeIntegralInRange<std::uint64_t>(0, kRingBytes);
    if (!reader.Refresh()) return;
    const std::span<const std::byte> bytes = reader.Peek();
    CHECK(bytes.data() >= data.data() && bytes.size() <= kRingBytes &&
          bytes.data() + bytes.size() <= data.data() + kRingBytes);
    reader.Consume(input.ConsumeIntegralInRange<std::size_t>(0, bytes.size()));
    writer.AppendSome(
        std::span(filler).first(input.ConsumeIntegralInRange<std::size_t>(0, filler.size())));
    if (input.ConsumeBool()) writer.Publish(WakeupPolicy::kDeferred);
  }
}

}  // namespace
}  // namespace tenure

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  const auto chunk_bytes = input.ConsumeIntegralInRange<std::size_t>(1, 64);
  const auto max_bytes = input.ConsumeIntegralInRange<std::size_t>(1, 64);
  tenure::FuzzRingIndices(input);
  const std::vector<std::byte> stream = input.ConsumeRemainingBytes<std::byte>();
  CHECK(tenure::Decode(stream, chunk_bytes, max_bytes) == tenure::Decode(stream, size, size));
  return 0;
}
