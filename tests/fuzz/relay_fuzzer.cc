// Feeds the relay arbitrary segments and records from another node, interleaved with local events.

#include <fuzzer/FuzzedDataProvider.h>

#include <set>
#include <vector>

#include "common/util/logging.h"
#include "raylet/relay/link_multiplexer.h"
#include "raylet/relay/resumable_stream.h"

namespace tenure {
namespace {

constexpr NodeId kLocalNode{1};
constexpr NodeId kRemoteNode{2};

// Checks that the relay names only processes that are alive.
class FakeNode final : public LocalTransport, public LinkMultiplexer::Streams {
 public:
  void SetRemoteTransport(RemoteTransport*) override {}
  [[nodiscard]] std::optional<wire::DeathInfo> GetDeathInfo(ProcessId local) const override {
    return alive.contains(local) ? std::nullopt : std::optional(wire::DeathInfo());
  }
  absl::StatusOr<DuplexRing> CreateLink(ProcessId local, ProcessId, unsigned slot) override {
    CHECK(alive.contains(local));
    if (out_of_memory) return absl::ResourceExhaustedError("no memory");
    static const Fd notifier_file = Notifier::CreateFile().value();
    return DuplexRing::Map(DuplexRing::CreateFile().value(), DuplexRing::Side::kLoopback,
                           NotifierClient::Map(notifier_file, slot, Fd()).value());
  }
  void NotifyPeerDown(ProcessId local, ProcessId, const wire::DeathInfo&) override {
    CHECK(alive.contains(local));
  }
  void DisconnectClient(ProcessId, const std::string&) override {}
  void ExtendPolling() override {}
  std::byte* Append(NodeId, std::size_t size) override { return stream.Append(size); }

  std::set<ProcessId> alive{GetRayletId(kLocalNode), MakeProcessId(kLocalNode, 1),
                            MakeProcessId(kLocalNode, 2)};
  bool out_of_memory = false;
  ResumableStream stream;
};

void FuzzRelay(FuzzedDataProvider& input) {
  FakeNode node;
  TimerQueue timers;
  LinkMultiplexer multiplexer(kLocalNode, node, node, timers);
  FrameDecoder segments = ResumableStream::NewSegmentDecoder();
  FrameDecoder records = LinkMultiplexer::NewRecordDecoder();
  bool valid = true;
  const auto on_record = [&](MessageType kind, std::span<const std::byte> record) {
    return multiplexer.OnRecord(kRemoteNode, kind, record);
  };
  const auto on_bytes = [&](std::span<const std::byte> bytes) {
    valid = valid && records.Feed(bytes, bytes.size(), on_record);
  };
  const auto on_segment = [&](MessageType type, std::span<const std::byte> segment) {
    return node.stream.Accept(type, segment, on_bytes);
  };
  while (valid && input.remaining_bytes() > 0) {
    const ProcessId local = MakeProcessId(kLocalNode, input.ConsumeIntegralInRange(1, 2));
    const auto action = input.ConsumeIntegralInRange(0, 5);
    auto bytes = input.ConsumeBytes<std::byte>(input.ConsumeIntegral<std::uint8_t>());
    if (action == 0) {
      valid = segments.Feed(bytes, bytes.size(), on_segment) && valid;
    } else if (action == 1) {
      on_bytes(bytes);
    } else if (action == 2 && node.alive.erase(local) == 1) {
      multiplexer.OnLocalDeath(local, {});
    } else if (action == 3 && node.alive.contains(local)) {
      multiplexer.Open(local, MakeProcessId(kRemoteNode, 1));
      if (input.ConsumeBool())
        multiplexer.ReportProtocolError(local, MakeProcessId(kRemoteNode, 1), "fuzzed error");
    } else if (action == 4) {
      node.out_of_memory = !node.out_of_memory;
      timers.Advance(timers.Now() + std::chrono::seconds(1));
    } else {
      multiplexer.ProcessSlots(~SlotSet{0});
      node.stream.MakeNextSegment(bytes);
    }
  }
  multiplexer.OnNodeDeath(kRemoteNode, {});
}

}  // namespace
}  // namespace tenure

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  tenure::FuzzRelay(input);
  return 0;
}
