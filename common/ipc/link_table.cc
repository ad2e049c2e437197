#include "common/ipc/link_table.h"

#include <absl/strings/str_format.h>

#include <bit>

#include "common/config/runtime_config.h"
#include "common/text/sizes.h"
#include "common/util/logging.h"

namespace tenure {

LinkTable::Link& LinkTable::GetOrCreateLink(ProcessId peer) {
  if (last_used_ != nullptr && last_used_->peer == peer) return *last_used_;
  std::unique_ptr<Link>& entry = links_[peer];
  if (entry) {
    last_used_ = entry.get();
    return *entry;
  }
  entry = std::make_unique<Link>(Link{.peer = peer, .decoder = FrameDecoder()});
  Link& link = *entry;  // the delegate may rehash `links_`
  delegate_.OnNewPeer(peer);
  return link;
}

void LinkTable::Send(ProcessId to, MessageType type, const Message& message,
                     WakeupPolicy wakeup_policy) {
  Link& link = GetOrCreateLink(to);
  if (link.broken) return;
  const std::size_t size = message.ByteSizeLong();
  CHECK_LE(size, kMaxMessageBytes) << message.GetTypeName() << " should have been split";
  const std::size_t frame_size = sizeof(FrameHeader) + size;
  std::byte* destination = nullptr;
  if (link.duplex_ring && link.backlog.empty()) {
    destination = link.duplex_ring->out().Append(frame_size);
  }
  if (destination == nullptr) destination = link.backlog.Append(frame_size);
  EncodeFrame(type, message, size, destination);
  MarkUnflushed(link, wakeup_policy);
}

bool LinkTable::HasBacklog(ProcessId peer) const {
  if (last_used_ != nullptr && last_used_->peer == peer) return !last_used_->backlog.empty();
  const auto link = links_.find(peer);
  return link != links_.end() && !link->second->backlog.empty();
}

void LinkTable::MarkUnflushed(Link& link, WakeupPolicy wakeup_policy) {
  if (!link.unflushed) unflushed_.push_back(&link);
  if (link.unflushed != WakeupPolicy::kImmediate) link.unflushed = wakeup_policy;
}

void LinkTable::FlushLinks() {
  // By index, because reporting a broken link sends a message on another link.
  for (std::size_t i = 0; i < unflushed_.size(); ++i) {  // NOLINT(*-loop-convert): it grows
    Link& link = *unflushed_[i];
    const WakeupPolicy wakeup_policy =
        std::exchange(link.unflushed, std::nullopt).value_or(WakeupPolicy::kDeferred);
    if (!link.duplex_ring || link.broken) continue;
    if (!link.backlog.empty()) link.duplex_ring->WriteBacklog(link.backlog);
    link.duplex_ring->Publish(wakeup_policy);
    if (link.duplex_ring->out().corrupt()) {
      MarkBroken(link, kCorruptedRingReason);
    } else if (!link.backlog.empty() && link.backlog.size() > endpoint_.config().max_link_backlog) {
      MarkBroken(link, absl::StrFormat("left %s of messages unread, and the limit "
                                       "TENURE_CONFIG_MAX_LINK_BACKLOG is %s",
                                       FormatSize(link.backlog.size()),
                                       FormatSize(endpoint_.config().max_link_backlog)));
    }
  }
  unflushed_.clear();
}

void LinkTable::Attach(ProcessId peer, DuplexRing duplex_ring) {
  std::unique_ptr<Link>& link = links_[peer];
  if (!link) link = std::make_unique<Link>(Link{.peer = peer, .decoder = FrameDecoder()});
  if (link->duplex_ring) return;
  link->duplex_ring.emplace(std::move(duplex_ring));
  attached_[GetSlot(peer)].push_back(link.get());
  MarkUnflushed(*link, WakeupPolicy::kImmediate);
}

absl::Status LinkTable::AttachSelf(const Fd& own_notifier, const Fd& raylet_event) {
  TENURE_ASSIGN_OR_RETURN(file, DuplexRing::CreateFile());
  TENURE_ASSIGN_OR_RETURN(
      notifier_client, NotifierClient::Map(own_notifier, GetSlot(endpoint_.self()), raylet_event));
  TENURE_ASSIGN_OR_RETURN(
      duplex_ring, DuplexRing::Map(file, DuplexRing::Side::kLoopback, std::move(notifier_client)));
  Attach(endpoint_.self(), std::move(duplex_ring));
  return absl::OkStatus();
}

void LinkTable::HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death) {
  CHECK(!delivering_);
  delivering_ = true;
  if (const auto it = links_.find(peer); it != links_.end()) {
    Link& link = *it->second;
    DeliveryResult result;
    ReceiveMessages(link, kNoByteLimit, result);
    std::erase(attached_[GetSlot(peer)], &link);
    std::erase(unflushed_, &link);
    last_used_ = nullptr;
    links_.erase(peer);
  }
  endpoint_.DeliverDown(peer, death);
  delivering_ = false;
}

LinkTable::DeliveryResult LinkTable::Deliver(SlotSet slots, std::size_t max_bytes_per_peer) {
  CHECK(!delivering_);
  delivering_ = true;
  DeliveryResult result;
  for (; slots != 0; slots &= slots - 1) {
    const std::vector<Link*>& links = attached_[std::countr_zero(slots)];
    // By index, because a handler may attach another link.
    for (std::size_t i = 0; i < links.size(); ++i) {  // NOLINT(*-loop-convert): it grows
      Link& link = *links[i];
      ReceiveMessages(link, max_bytes_per_peer, result);
      // The notification may mean that the ring has space. The backlog is already delayed.
      if (!link.backlog.empty()) MarkUnflushed(link, WakeupPolicy::kImmediate);
    }
  }
  delivering_ = false;
  return result;
}

void LinkTable::ReceiveMessages(Link& link, std::size_t bytes, DeliveryResult& result) {
  if (!link.duplex_ring || link.broken) return;
  RingReader& ring = link.duplex_ring->in();
  if (!ring.Refresh()) {
    MarkBroken(link, kCorruptedRingReason);
    return;
  }
  std::optional<MessageType> rejected_type;
  const auto deliver = [&](MessageType type, std::span<const std::byte> body) {
    ++result.message_count;
    if (!endpoint_.Deliver(link.peer, type, body)) rejected_type = type;
    return !rejected_type;
  };
  while (bytes > 0 && !ring.Peek().empty()) {
    const std::optional<std::size_t> consumed = link.decoder.Feed(ring.Peek(), bytes, deliver);
    if (!consumed) {
      MarkBroken(link, rejected_type
                           ? absl::StrFormat("sent a malformed or unexpected message (type %08x)",
                                             rejected_type->value)
                           : "sent a message of more than 1 GiB");
      return;
    }
    ring.Consume(*consumed);
    bytes -= std::min(bytes, *consumed);
  }
  if (!ring.Peek().empty()) result.unfinished_slots |= GetSlotMask(link.peer);
  link.duplex_ring->Release();
}

void LinkTable::MarkBroken(Link& link, const std::string& reason) {
  link.broken = true;
  link.backlog = {};
  delegate_.OnMalformed(link.peer, reason);
}

}  // namespace tenure
