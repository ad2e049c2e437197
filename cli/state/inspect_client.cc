#include "cli/state/inspect_client.h"

#include <absl/strings/str_cat.h>

#include <limits>

namespace tenure::cli {
namespace {

constexpr std::size_t kMaxPagesInFlight = 8;
constexpr std::uint64_t kEventsRequestId = std::numeric_limits<std::uint64_t>::max();

}  // namespace

InspectClient::InspectClient(ClusterSession& session) : session_(session) {
  handlers_.push_back(session.endpoint().On<wire::InspectReply>(
      std::bind_front(&InspectClient::HandleReply, this)));
}

void InspectClient::EnqueueRequest(ProcessId process, wire::InspectRequest request,
                                   Handler handler) {
  queued_.push_back({process, std::move(request), std::move(handler)});
}

void InspectClient::AwaitAllUnbounded() { AwaitAll(std::numeric_limits<std::size_t>::max()); }
void InspectClient::AwaitAllWindowed() { AwaitAll(kMaxPagesInFlight); }

void InspectClient::AwaitAll(std::size_t window) {
  for (FillWindow(window); !in_flight_.empty(); FillWindow(window)) {
    AwaitReply(in_flight_.front());
    PendingRequest oldest = std::move(in_flight_.front());
    in_flight_.pop_front();
    if (oldest.reply) oldest.handler(*oldest.reply);
  }
}

void InspectClient::FillWindow(std::size_t window) {
  for (; !queued_.empty() && in_flight_.size() < window; queued_.pop_front()) {
    if (unresponsive_.contains(queued_.front().process)) continue;
    PendingRequest& pending = in_flight_.emplace_back(std::move(queued_.front()));
    pending.request.set_request_id(++last_request_id_);
    pending.deadline = total_wait_ + kReplyTimeout;
    session_.endpoint().Send(pending.process, pending.request);
  }
}

void InspectClient::AwaitReply(const PendingRequest& pending) {
  if (unresponsive_.contains(pending.process)) return;
  const Endpoint& endpoint = session_.endpoint();
  const Time start = Clock::now();
  session_.WaitUntil([&] { return pending.reply || endpoint.IsDown(pending.process); },
                     start + (pending.deadline - total_wait_));
  total_wait_ += Clock::now() - start;
  if (pending.reply) return;
  const bool exited = endpoint.IsDown(pending.process) || IsLocalNodeDead();
  unresponsive_[pending.process] =
      exited ? "has ended"
             : absl::StrCat("was silent for ", kReplyTimeout / std::chrono::seconds(1),
                            " s, and may be paused");
}

void InspectClient::HandleReply(ProcessId from, wire::InspectReply& reply) {
  if (reply.request_id() == kEventsRequestId) {
    events_.push_back({GetNodeId(from), std::move(*reply.mutable_events())});
    return;
  }
  if (in_flight_.empty()) return;
  // For a late reply the subtraction wraps around, and `index` is out of range.
  const std::uint64_t index = reply.request_id() - in_flight_.front().request.request_id();
  if (index < in_flight_.size() && in_flight_[index].process == from) {
    in_flight_[index].reply = std::move(reply);
  }
}

void InspectClient::PollEvents(NodeId node) {
  wire::InspectRequest request;
  request.set_request_id(kEventsRequestId);
  request.mutable_events();
  session_.endpoint().Send(GetRayletId(node), request);
}

std::vector<InspectClient::NodeEvents> InspectClient::AwaitEvents(Time deadline) {
  session_.WaitUntil([this] { return !events_.empty(); }, deadline);
  return std::exchange(events_, {});
}

}  // namespace tenure::cli
