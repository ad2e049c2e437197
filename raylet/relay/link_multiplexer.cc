#include "raylet/relay/link_multiplexer.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/ipc/server/death_cache.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

constexpr std::size_t kWindowBytes = std::size_t{256} << 10;
constexpr std::size_t kMinCreditBytes = kWindowBytes / 4;
constexpr std::size_t kMaxPayloadBytes = std::size_t{32} << 10;
constexpr Duration kLinkRetryDelay = std::chrono::milliseconds(50);

// The process indices that follow a record's FrameHeader. The stream implies their nodes.
struct Indices {
  std::uint32_t from;
  std::uint32_t to;
};

std::span<const std::byte> AsBytes(const std::string& text) {
  return std::as_bytes(std::span(text));
}

}  // namespace

FrameDecoder LinkMultiplexer::NewRecordDecoder() {
  return FrameDecoder(sizeof(Indices) + kMaxPayloadBytes);
}

void LinkMultiplexer::Open(ProcessId local, ProcessId remote) {
  if (HasLink(local, remote)) return;
  WriteRecord(Kind::kOpen, AddLink({remote, local}).key);
}

void LinkMultiplexer::ReportProtocolError(ProcessId local, ProcessId remote,
                                          const std::string& reason) {
  const auto found = links_.find({remote, local});
  if (found == links_.end()) return;
  RelayedLink& link = found->second;
  link.rejected = true;
  link.received = {};  // never read, so it must not delay the Down
  if (link.death) {
    DeliverToRing(link, WakeupPolicy::kImmediate);
  } else if (!IsRaylet(remote)) {
    WriteRecord(Kind::kProtocolError, link.key, AsBytes(reason));
  }
}

void LinkMultiplexer::OnLocalDeath(ProcessId local, const wire::DeathInfo& death) {
  const auto found = remotes_.find(local);
  if (found == remotes_.end()) return;
  for (const ProcessId remote : std::set(found->second)) {
    RelayedLink& link = links_.at({remote, local});
    if (!link.death) {
      link.credit = kRingBytes;  // its final bytes are sent regardless of credit
      ForwardToStream(link);
      WriteDownRecord(link.key, death);
    }
    RemoveLink(link);
  }
}

void LinkMultiplexer::ProcessSlots(SlotSet slots) {
  for (; slots != 0; slots &= slots - 1) {
    const std::vector<RelayedLink*>& links = by_slot_[std::countr_zero(slots)];
    // Iterate backwards, because DeliverToRing may remove the link.
    for (std::size_t i = links.size(); i-- > 0;) {
      RelayedLink& link = *links[i];
      ForwardToStream(link);
      if (!link.received.empty()) DeliverToRing(link, WakeupPolicy::kImmediate);
    }
  }
}

void LinkMultiplexer::OnNodeDeath(NodeId node, const wire::DeathInfo& death) {
  auto next = links_.lower_bound({GetRayletId(node), {}});
  while (next != links_.end() && GetNodeId(next->first.remote) == node) {
    RelayedLink& link = (next++)->second;
    if (!link.death) link.death = death;
    DeliverToRing(link, WakeupPolicy::kImmediate);
  }
}

LinkMultiplexer::RelayedLink& LinkMultiplexer::AddLink(LinkKey key) {
  RelayedLink& link = links_[key];
  link.key = key;
  link.slot = next_slot_++ % kSlotCount;
  link.credit = kWindowBytes;
  remotes_[key.local].insert(key.remote);
  by_slot_[link.slot].push_back(&link);
  CreateRings(link);
  return link;
}

void LinkMultiplexer::CreateRings(RelayedLink& link) {
  absl::StatusOr<DuplexRing> pipe =
      local_transport_.CreateLink(link.key.local, link.key.remote, link.slot);
  if (pipe.ok()) {
    link.pipe.emplace(*std::move(pipe));
    return;
  }
  LOG(WARNING) << "cannot link to a process of another node yet: " << pipe.status().message();
  link_retry_timer_.FireWithin(kLinkRetryDelay);
}

void LinkMultiplexer::RetryLinks() {
  for (auto next = links_.begin(); next != links_.end();) {
    RelayedLink& link = (next++)->second;
    if (link.pipe) continue;
    CreateRings(link);
    DeliverToRing(link, WakeupPolicy::kImmediate);
  }
}

void LinkMultiplexer::RemoveLink(RelayedLink& link) {
  const LinkKey key = link.key;
  std::erase(by_slot_[link.slot], &link);
  const auto remotes = remotes_.find(key.local);
  remotes->second.erase(key.remote);
  if (remotes->second.empty()) remotes_.erase(remotes);
  links_.erase(key);
}

void LinkMultiplexer::WriteRecord(Kind kind, LinkKey key, std::span<const std::byte> payload) {
  CHECK_LE(payload.size(), kMaxPayloadBytes);
  const struct {
    FrameHeader frame;
    Indices indices;
  } headers{{.size = static_cast<std::uint32_t>(sizeof(Indices) + payload.size()),
             .type = static_cast<std::uint32_t>(kind)},
            {.from = GetProcessIndex(key.local), .to = GetProcessIndex(key.remote)}};
  std::byte* dest = streams_.Append(GetNodeId(key.remote), sizeof headers + payload.size());
  std::memcpy(dest, &headers, sizeof headers);
  std::ranges::copy(payload, dest + sizeof headers);
}

void LinkMultiplexer::WriteDownRecord(LinkKey key, const wire::DeathInfo& death) {
  WriteRecord(Kind::kDown, key, AsBytes(TruncateDeathInfo(death).SerializeAsString()));
}

void LinkMultiplexer::ForwardToStream(RelayedLink& link) {
  if (!link.pipe || link.death) return;
  RingReader& ring = link.pipe->in();
  if (!ring.Refresh()) {
    local_transport_.DisconnectClient(link.key.local, kCorruptedRingReason);
    return;
  }
  while (const std::size_t size = std::min({ring.Peek().size(), link.credit, kMaxPayloadBytes})) {
    WriteRecord(ring.wakeup_policy() == WakeupPolicy::kImmediate ? Kind::kImmediateBytes
                                                                 : Kind::kDeferredBytes,
                link.key, ring.Peek().first(size));
    ring.Consume(size);
    link.credit -= size;
  }
  link.pipe->Release();
}

void LinkMultiplexer::DeliverToRing(RelayedLink& link, WakeupPolicy wakeup_policy) {
  if (link.pipe) {
    link.creditable += link.pipe->WriteBacklog(link.received);
    link.pipe->Publish(wakeup_policy);
    if (link.pipe->out().corrupt())
      local_transport_.DisconnectClient(link.key.local, kCorruptedRingReason);
  }
  if (link.death) {
    if (!link.received.empty()) return;
    local_transport_.NotifyPeerDown(link.key.local, link.key.remote, *link.death);
    RemoveLink(link);
  } else if (link.creditable >= kMinCreditBytes) {
    const auto credit = static_cast<std::uint32_t>(std::exchange(link.creditable, 0));
    link.uncredited -= credit;
    WriteRecord(Kind::kCredit, link.key, std::as_bytes(std::span(&credit, 1)));
  }
}

bool LinkMultiplexer::OnRecord(NodeId node, MessageType kind, std::span<const std::byte> record) {
  Indices indices{};
  if (record.size() < sizeof indices) return false;
  std::memcpy(&indices, record.data(), sizeof indices);
  const LinkKey key{MakeProcessId(node, indices.from), MakeProcessId(self_, indices.to)};
  const auto payload = record.subspan(sizeof indices);
  // If there is no link, the local process has died and its Down record has been sent.
  const auto found = links_.find(key);
  const bool live = found != links_.end() && !found->second.death;
  switch (static_cast<Kind>(kind.value)) {
    case Kind::kOpen:
      if (found == links_.end()) OnOpen(key);
      return true;
    case Kind::kDeferredBytes:
      return !live || OnBytes(found->second, payload, WakeupPolicy::kDeferred);
    case Kind::kImmediateBytes:
      return !live || OnBytes(found->second, payload, WakeupPolicy::kImmediate);
    case Kind::kCredit:
      return !live || OnCredit(found->second, payload);
    case Kind::kDown:
      return !live || OnDown(found->second, payload);
    case Kind::kProtocolError:
      if (live) {
        local_transport_.DisconnectClient(
            key.local, {reinterpret_cast<const char*>(payload.data()), payload.size()});
      }
      return true;
  }
  return false;
}

void LinkMultiplexer::OnOpen(LinkKey key) {
  if (const std::optional<wire::DeathInfo> death = local_transport_.GetDeathInfo(key.local)) {
    WriteDownRecord(key, *death);
  } else {
    AddLink(key);
  }
}

bool LinkMultiplexer::OnBytes(RelayedLink& link, std::span<const std::byte> bytes,
                              WakeupPolicy wakeup_policy) {
  link.uncredited += bytes.size();
  if (bytes.empty() || link.uncredited > kWindowBytes + kRingBytes) return false;
  if (link.rejected) return true;
  std::ranges::copy(bytes, link.received.Append(bytes.size()));
  DeliverToRing(link, wakeup_policy);
  return true;
}

bool LinkMultiplexer::OnCredit(RelayedLink& link, std::span<const std::byte> payload) {
  std::uint32_t credit = 0;
  if (payload.size() != sizeof credit) return false;
  std::memcpy(&credit, payload.data(), sizeof credit);
  if (credit > kWindowBytes - link.credit) return false;
  link.credit += credit;
  ForwardToStream(link);
  return true;
}

bool LinkMultiplexer::OnDown(RelayedLink& link, std::span<const std::byte> payload) {
  wire::DeathInfo death;
  // Only the GCS declares a raylet dead.
  if (IsRaylet(link.key.remote) ||
      !death.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) {
    return false;
  }
  link.death = std::move(death);
  DeliverToRing(link, WakeupPolicy::kImmediate);
  return true;
}

}  // namespace tenure
