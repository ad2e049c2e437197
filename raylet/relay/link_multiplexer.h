#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/ipc/framing.h"
#include "common/ipc/server/relay_interface.h"

namespace tenure {

// Multiplexes the links between local and remote processes. It copies their bytes, unparsed,
// between rings and one stream of records for each node. It has no socket, thread or clock.
//
// Each link has its own flow-control credit, so a process that does not read stalls only its links.
class LinkMultiplexer {
 public:
  class Streams {
   public:
    // Appends `size` bytes to the stream to `node`. The caller must fill them immediately.
    virtual std::byte* Append(NodeId node, std::size_t size) = 0;

   protected:
    ~Streams() = default;
  };

  // Returns a decoder that splits one node's stream into records for OnRecord.
  static FrameDecoder NewRecordDecoder();

  LinkMultiplexer(NodeId self, LocalTransport& local_transport, Streams& streams,
                  TimerQueue& timers)
      : self_(self),
        local_transport_(local_transport),
        streams_(streams),
        link_retry_timer_(timers, [this] { RetryLinks(); }) {}

  // These implement RemoteTransport. `remote` must not be on a dead node for Open, and
  // ReportProtocolError cannot terminate a raylet.
  void Open(ProcessId local, ProcessId remote);
  void ReportProtocolError(ProcessId local, ProcessId remote, const std::string& reason);
  void OnLocalDeath(ProcessId local, const wire::DeathInfo& death);
  void ProcessSlots(SlotSet slots);

  // Returns false if `record` is malformed.
  [[nodiscard]] bool OnRecord(NodeId node, MessageType kind, std::span<const std::byte> record);
  // Nothing is appended to the stream of `node` after this call.
  void OnNodeDeath(NodeId node, const wire::DeathInfo& death);

  [[nodiscard]] bool HasLink(ProcessId local, ProcessId remote) const {
    return links_.contains({remote, local});
  }

 private:
  enum class Kind : std::uint32_t {
    kOpen = 1,
    kDeferredBytes,
    kImmediateBytes,
    kCredit,
    kDown,
    kProtocolError
  };

  struct LinkKey {
    ProcessId remote;
    ProcessId local;
    auto operator<=>(const LinkKey&) const = default;
  };

  struct RelayedLink {
    LinkKey key;
    unsigned slot = 0;
    std::optional<DuplexRing> pipe;        // empty while creating it fails
    std::size_t credit = 0;                // bytes that may still be sent
    ByteQueue received;                    // waiting for space in the ring
    std::size_t uncredited = 0;            // received bytes not yet returned as credit
    std::size_t creditable = 0;            // the part of those written to the ring
    bool rejected = false;                 // the local process reported a protocol error
    std::optional<wire::DeathInfo> death;  // of the remote; delivered after `received`
  };

  RelayedLink& AddLink(LinkKey key);
  void CreateRings(RelayedLink& link);
  void RetryLinks();
  void RemoveLink(RelayedLink& link);

  void WriteRecord(Kind kind, LinkKey key, std::span<const std::byte> payload = {});
  void WriteDownRecord(LinkKey key, const wire::DeathInfo& death);
  // Copies from the ring to the stream, up to the link's credit.
  void ForwardToStream(RelayedLink& link);
  // Copies from `received` to the ring. Removes `link` once its Down has been delivered.
  void DeliverToRing(RelayedLink& link, WakeupPolicy wakeup_policy);

  void OnOpen(LinkKey key);
  bool OnBytes(RelayedLink& link, std::span<const std::byte> bytes, WakeupPolicy wakeup_policy);
  bool OnCredit(RelayedLink& link, std::span<const std::byte> payload);
  bool OnDown(RelayedLink& link, std::span<const std::byte> payload);

  NodeId self_;
  LocalTransport& local_transport_;
  Streams& streams_;
  std::map<LinkKey, RelayedLink> links_;
  std::map<ProcessId, std::set<ProcessId>> remotes_;  // keyed by local process
  std::array<std::vector<RelayedLink*>, kSlotCount> by_slot_;
  unsigned next_slot_ = 0;
  Timer link_retry_timer_;
};

}  // namespace tenure
