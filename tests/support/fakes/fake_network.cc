#include "tests/support/fakes/fake_network.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/unknown_field_set.h>
#include <xxhash.h>

#include <algorithm>

#include "common/util/logging.h"

namespace tenure::sim {
namespace {

constexpr Duration kMaxDeferredWakeupDelay = std::chrono::milliseconds(1);
constexpr std::size_t kMaxTracedMessageBytes = 400;

// By field number, since the messages are built without their descriptors.
std::string FormatFields(const std::string& bytes) {
  google::protobuf::UnknownFieldSet fields;
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  if (fields.ParseFromString(bytes)) printer.PrintUnknownFieldsToString(fields, &text);
  return text.substr(0, kMaxTracedMessageBytes);
}

wire::DeathInfo MakeNodeDeathInfo() {
  wire::DeathInfo death;
  death.set_node_died(true);
  return death;
}

}  // namespace

std::string FormatProcessId(ProcessId process) {
  return absl::StrCat(GetNodeId(process).value, ".", GetProcessIndex(process));
}

void FakeNetwork::Host::Send(ProcessId to, MessageType type, const Message& message,
                             WakeupPolicy wakeup_policy) {
  if (!alive_) return;
  if (!network_.names_.contains(type)) network_.names_.emplace(type, message.GetTypeName());
  Watch(to);
  network_.Push(network_.GetLink(id(), to), {{}, type, message.SerializeAsString()}, wakeup_policy);
}

void FakeNetwork::Host::Watch(ProcessId peer) { network_.Watch(network_.GetLink(peer, id())); }

bool FakeNetwork::Host::HasBacklog(ProcessId peer) const {
  const auto link = network_.links_by_endpoints_.find({id(), peer});
  return link != network_.links_by_endpoints_.end() && link->second->backlog_end > network_.now_;
}

FakeNetwork::Host& FakeNetwork::AddHost(ProcessId id) {
  EnableDchecks();  // so that unit tests have them in every build
  Host& host = hosts_.emplace_back(*this, id);
  CHECK(by_id_.emplace(id, &host).second) << "a process ID was reused";
  host.endpoint_.timers().SetNow(now_);
  return host;
}

FakeNetwork::Link& FakeNetwork::GetLink(ProcessId from, ProcessId to) {
  Link*& link = links_by_endpoints_[{from, to}];
  if (link == nullptr) link = &links_.emplace_back(Link{&GetHost(from), &GetHost(to)});
  return *link;
}

void FakeNetwork::Watch(Link& link) {
  if (!std::exchange(link.watched, true)) CloseIfPeerDead(link);
}

void FakeNetwork::CloseIfPeerDead(Link& link) {
  if (!link.watched || link.ended || (link.from->alive_ && !IsDisconnected(*link.to, *link.from)))
    return;
  Push(link, {});
  link.ended = true;
}

void FakeNetwork::PostOnLink(Host& from, Host& to, std::function<void()> work) {
  if (from.alive_) Push(GetLink(from.id(), to.id()), {.work = std::move(work)});
}

void FakeNetwork::Push(Link& link, Packet packet, WakeupPolicy wakeup_policy) {
  if (link.ended || !link.to->alive_) return;
  if (!packet.IsDown() &&
      (IsDisconnected(*link.to, *link.from) || IsDisconnected(*link.from, *link.to)))
    return;
  Duration delay = random_.UpTo(conditions_.latency);
  if (random_.OneIn(conditions_.stall_odds)) {
    const bool is_late_wakeup = wakeup_policy == WakeupPolicy::kDeferred && random_.OneIn(2);
    const Duration stall =
        is_late_wakeup ? kMaxDeferredWakeupDelay : random_.Skewed(conditions_.stall);
    if (packet.type && !is_late_wakeup && random_.OneIn(2)) {
      link.backlog_end = std::max(link.backlog_end, now_ + stall);
      Post(*link.from, stall, [] {});
    } else {
      delay += stall;
    }
  }
  packet.write_time = std::max(now_, link.backlog_end);
  packet.due = packet.write_time + delay;
  link.packets.push_back(std::move(packet));
  Schedule(link);
}

void FakeNetwork::Schedule(Link& link) {
  if (link.packets.empty() || std::exchange(link.scheduled, true)) return;
  ScheduleAt(link.packets.front().due, nullptr, [this, &link] { Drain(link); });
}

bool FakeNetwork::IsDisconnected(const Host& observer, const Host& dead) const {
  return !disconnected_.empty() &&
         disconnected_.contains({GetNodeId(observer.id()), GetNodeId(dead.id())});
}

bool FakeNetwork::IsPartitioned(NodeId a, NodeId b) const {
  return a != b && (partitions_.contains(std::minmax(a, b)) || partitions_.contains({{}, a}) ||
                    partitions_.contains({{}, b}));
}

bool FakeNetwork::IsBlocked(const Link& link) const {
  if (link.block_count != 0 || link.to->pause_count_ != 0) return true;
  if (partitions_.empty() || IsDisconnected(*link.to, *link.from)) return false;
  return IsPartitioned(GetNodeId(link.from->id()), GetNodeId(link.to->id()));
}

void FakeNetwork::Drain(Link& link) {
  Host& host = *link.to;
  if (host.alive_ && IsBlocked(link)) {
    parked_.push_back({now_, 0, nullptr, [this, &link] { Drain(link); }});
    return;
  }
  host.endpoint_.timers().SetNow(now_);
  while (host.alive_ && !link.packets.empty() && link.packets.front().due <= now_) {
    const Packet packet = std::move(link.packets.front());
    link.packets.pop_front();
    Deliver(link, packet);
    if (random_.OneIn(2)) break;
  }
  link.scheduled = false;
  if (!host.alive_) return;
  Schedule(link);
  if (random_.OneIn(conditions_.late_idle_odds)) {
    Post(host, random_.UpTo(conditions_.latency), [] {});
  } else {
    RunDeferred(host);
  }
}

void FakeNetwork::Deliver(Link& link, const Packet& packet) {
  const ProcessId from = link.from->id();
  const ProcessId to = link.to->id();
  if (packet.work) {
    packet.work();
    return;
  }
  ++delivered_;
  digest_ = XXH3_64bits_withSeed(packet.bytes.data(), packet.bytes.size(),
                                 digest_ + now_.time_since_epoch().count() + to.value);
  if (std::ostream* out = Trace(to)) {
    *out << "<- " << FormatProcessId(from) << ' '
         << (packet.type ? names_[packet.type] + " " + FormatFields(packet.bytes) : "Down")
         << std::endl;
  }
  if (!packet.type) {
    link.to->endpoint_.DeliverDown(
        from, IsDisconnected(*link.to, *link.from) ? MakeNodeDeathInfo() : link.from->death_);
    return;
  }
  Watch(link);
  if (on_delivered) on_delivered(from, to, packet.type, packet.bytes);
  if (link.to->endpoint_.Deliver(from, packet.type, std::as_bytes(std::span(packet.bytes)))) return;
  const std::string what = absl::StrCat(FormatProcessId(to), " rejected a ", names_[packet.type],
                                        " from ", FormatProcessId(from), " as malformed");
  CHECK(on_malformed) << what;
  on_malformed(what);
}

void FakeNetwork::RunDeferred(Host& host) {
  if (host.alive_) host.endpoint_.RunDeferred();
  if (host.alive_ && host.on_idle) host.on_idle();
  if (!host.alive_) return;
  const Time next = host.endpoint_.timers().GetNextDeadline();
  if (next >= host.wake_) return;
  host.wake_ = next;
  ScheduleAt(next, &host, [this, &host] {
    if (host.wake_ <= now_) host.wake_ = kNever;
    host.endpoint_.timers().Advance(now_);
  });
}

void FakeNetwork::RunAllDeferred() {
  for (Host& host : hosts_) Post(host, {}, [] {});
}

void FakeNetwork::ScheduleAt(Time due, Host* host, std::function<void()> work) {
  events_.push_back({std::max(due, now_), ++order_, host, std::move(work)});
  std::push_heap(events_.begin(), events_.end());
}

void FakeNetwork::After(Duration delay, std::function<void()> work) {
  ScheduleAt(now_ + delay, nullptr, std::move(work));
}

void FakeNetwork::Post(Host& host, Duration delay, std::function<void()> work) {
  ScheduleAt(now_ + delay, &host, std::move(work));
}

bool FakeNetwork::Step(Time limit) {
  if (events_.empty() || events_.front().due > limit) return false;
  std::pop_heap(events_.begin(), events_.end());
  Event event = std::move(events_.back());
  events_.pop_back();
  now_ = event.due;
  if (event.host == nullptr) {
    event.work();
  } else if (event.host->alive_ && event.host->pause_count_ != 0) {
    parked_.push_back(std::move(event));
  } else if (event.host->alive_) {
    event.host->endpoint_.timers().SetNow(now_);
    event.work();
    RunDeferred(*event.host);
  }
  return true;
}

void FakeNetwork::RunFor(Duration time) {
  const Time limit = now_ + time;
  while (Step(limit)) {
  }
  now_ = limit;
}

// NOLINTNEXTLINE(readability-make-member-function-const): the link is part of this network
void FakeNetwork::DropPackets(Link& link, std::size_t count) {
  for (; count != 0 && !link.packets.back().IsDown(); --count) {
    const Packet& last = link.packets.back();
    if (on_lost) on_lost(link.from->id(), link.to->id(), last.type, last.bytes);
    link.packets.pop_back();
  }
}

void FakeNetwork::Kill(ProcessId id, Loss loss, const std::string& cause, int signal) {
  Host& host = GetHost(id);
  if (!std::exchange(host.alive_, false)) return;
  if (std::ostream* out = Trace(id)) *out << cause << std::endl;
  host.death_.set_reason(signal != 0 ? wire::DeathInfo::SIGNALED : wire::DeathInfo::UNKNOWN);
  host.death_.set_detail(cause);
  host.death_.set_signal(signal);
  for (Link& link : links_) {
    if (link.from != &host) continue;
    if (loss == Loss::kAllUndelivered) DropPackets(link, link.packets.size());
    if (loss == Loss::kRandomSuffix) {
      const auto is_unwritten = [this](const Packet& packet) { return packet.write_time > now_; };
      DropPackets(link, random_.Below(std::ranges::count_if(link.packets, is_unwritten) + 1));
    }
    CloseIfPeerDead(link);
  }
}

void FakeNetwork::DisconnectNode(NodeId observer, NodeId dead) {
  if (!disconnected_.emplace(observer, dead).second) return;
  for (Link& link : links_) {
    if (GetNodeId(link.to->id()) != observer || GetNodeId(link.from->id()) != dead) continue;
    if (link.ended && link.packets.empty()) continue;
    if (std::exchange(link.ended, false)) link.packets.pop_back();
    DropPackets(link, link.packets.size());
    CloseIfPeerDead(link);
  }
  Unpark();
}

void FakeNetwork::Resume(ProcessId id) {
  --GetHost(id).pause_count_;
  Unpark();
}

void FakeNetwork::BlockLink(ProcessId from, ProcessId to) { ++GetLink(from, to).block_count; }

void FakeNetwork::UnblockLink(ProcessId from, ProcessId to) {
  --GetLink(from, to).block_count;
  Unpark();
}

void FakeNetwork::Heal(NodeId a, NodeId b) {
  partitions_.erase(partitions_.find(std::minmax(a, b)));
  Unpark();
}

// Work that was posted to a host keeps its order.
void FakeNetwork::Unpark() {
  for (Event& event : std::exchange(parked_, {})) {
    const Duration delay = event.host != nullptr ? Duration{} : random_.UpTo(conditions_.latency);
    ScheduleAt(now_ + delay, event.host, std::move(event.work));
  }
}

std::ostream* FakeNetwork::Trace(ProcessId process) {
  if (trace_ == nullptr) return nullptr;
  const std::chrono::duration<double, std::milli> time =
      now_.time_since_epoch() - std::chrono::hours(1);
  return &(*trace_ << absl::StrFormat("%12.3f %-5s", time.count(), FormatProcessId(process)));
}

}  // namespace tenure::sim
