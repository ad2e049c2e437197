#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/ipc/byte_queue.h"
#include "common/ipc/duplex_ring.h"
#include "common/ipc/framing.h"
#include "common/rpc/endpoint.h"

namespace tenure {

// The Endpoint of one process and its links, used by both WorkerEventLoop and IpcServer. Not
// thread-safe. Only Send, Watch and Attach may be called from inside a handler.
class LinkTable final : public Transport {
 public:
  // Callbacks to the table's owner. Neither may deliver messages.
  class Delegate {
   public:
    // Called on the first Send to or Watch of `peer`. Attach or HandlePeerDeath must follow later.
    virtual void OnNewPeer(ProcessId peer) = 0;
    // `peer` violated the protocol or stopped reading. Its link is no longer read or written, and
    // HandlePeerDeath must follow later.
    virtual void OnMalformed(ProcessId peer, const std::string& reason) = 0;

   protected:
    ~Delegate() = default;
  };

  struct DeliveryResult {
    std::size_t message_count = 0;
    SlotSet unfinished_slots = 0;  // slots that still have unread bytes
  };
  static constexpr std::size_t kNoByteLimit = std::numeric_limits<std::size_t>::max();

  LinkTable(ProcessId self, Delegate& delegate) : endpoint_(self, *this), delegate_(delegate) {}

  Endpoint& endpoint() { return endpoint_; }
  // Whether a message handler or a Down handler is running.
  [[nodiscard]] bool delivering() const { return delivering_; }

  void Send(ProcessId to, MessageType type, const Message& message,
            WakeupPolicy wakeup_policy) override;
  void Watch(ProcessId peer) override { GetOrCreateLink(peer); }

  // Attaches the rings of the link to `peer`. They may already hold messages whose notification has
  // been consumed.
  void Attach(ProcessId peer, DuplexRing duplex_ring);
  // Attaches a loopback link, so that this process can send to itself.
  absl::Status AttachSelf(const Fd& own_notifier, const Fd& raylet_event);
  // Delivers the remaining messages from `peer`, removes its link, and delivers its Down.
  void HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death);

  // Delivers messages from the peers in `slots`, stopping for each at the first message boundary
  // after `max_bytes_per_peer`.
  DeliveryResult Deliver(SlotSet slots, std::size_t max_bytes_per_peer);
  // Publishes sent messages, as far as the rings have space, and notifies their receivers.
  // Closes a link whose backlog exceeds the setting `max_link_backlog`.
  void Flush() {
    if (!unflushed_.empty()) FlushLinks();
  }
  [[nodiscard]] bool HasBacklog(ProcessId peer) const;

 private:
  struct Link {
    ProcessId peer;
    std::optional<DuplexRing> duplex_ring;
    ByteQueue backlog;  // frames that follow those in the ring
    FrameDecoder decoder;
    std::optional<WakeupPolicy> unflushed;  // set while it is in `unflushed_`
    bool broken = false;
  };

  Link& GetOrCreateLink(ProcessId peer);
  void MarkUnflushed(Link& link, WakeupPolicy wakeup_policy);
  void FlushLinks();
  void ReceiveMessages(Link& link, std::size_t bytes, DeliveryResult& result);
  void MarkBroken(Link& link, const std::string& reason);

  Endpoint endpoint_;
  Delegate& delegate_;
  absl::flat_hash_map<ProcessId, std::unique_ptr<Link>> links_;
  std::array<std::vector<Link*>, kSlotCount> attached_;
  std::vector<Link*> unflushed_;
  Link* last_used_ = nullptr;
  bool delivering_ = false;
};

}  // namespace tenure
