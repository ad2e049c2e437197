#include "raylet/gcs_client/name_forwarder.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "common/text/escape.h"
#include "common/types/error_info.h"
#include "gcs/name_table.h"

namespace tenure {
namespace {

// Further requests queue here, so that a burst does not delay this node's heartbeats.
constexpr int kMaxInFlightRequests = 256;

wire::ErrorInfo MakeGcsUnreachableError(const wire::NameRequest& request) {
  return MakeErrorInfo(
      wire::ERROR_CONNECTION,
      absl::StrCat("The GCS did not reply to a request for the name \"",
                   EscapeForTerminal(request.name()),
                   "\". Check that it is running, that this node can reach it, and that its "
                   "disk is not full."));
}

}  // namespace

NameForwarder::NameForwarder(Endpoint& endpoint, GcsConnection& connection, Duration timeout)
    : endpoint_(endpoint),
      connection_(connection),
      timeout_(timeout),
      expiry_timer_(endpoint.timers(), [this] { ExpireRequests(); }) {
  handlers_.push_back(endpoint.On<wire::NameRequest>(
      [this](ProcessId from, wire::NameRequest& request) { OnRequest(from, request); }));
  handlers_.push_back(endpoint.OnDown([this](ProcessId process, const wire::DeathInfo&) {
    if (owners_.erase(process) != 0) ReportDeath(process);
  }));
}

void NameForwarder::OnJoined(const wire::Snapshot& snapshot) {
  joined_ = true;
  // Report deaths first, so that a pending request finds a dead owner's names free.
  for (const std::uint64_t owner : snapshot.owners()) WatchOwner({owner});
  last_sent_ = {};
  in_flight_ = 0;
  SendPendingRequests();
}

void NameForwarder::OnReply(wire::NameReply reply) {
  --in_flight_;
  const auto found = pending_.find({reply.request()});
  if (found != pending_.end()) {
    if (const PendingNameRequest& pending = found->second; pending.requester) {
      reply.set_request(pending.request.request());
      endpoint_.Send(pending.requester, reply);
    }
    pending_.erase(found);
  }
  if (pending_.empty()) expiry_timer_.Disarm();
  SendPendingRequests();
}

void NameForwarder::WatchOwner(ProcessId owner) {
  if (endpoint_.IsDown(owner)) {
    ReportDeath(owner);
  } else if (owners_.insert(owner).second) {
    endpoint_.Watch(owner);
  }
}

void NameForwarder::OnRequest(ProcessId from, const wire::NameRequest& request) {
  if (auto error = NameTable::ValidateRequest(request)) {
    SendError(from, request, *std::move(error));
  } else if (pending_.size() >= NameTable::kMaxNames) {
    SendError(from, request, MakeGcsUnreachableError(request));
  } else {
    pending_[last_request_.Next()] = {
        .request = request, .requester = from, .deadline = endpoint_.Now() + timeout_};
    expiry_timer_.FireWithin(timeout_);
    SendPendingRequests();
  }
}

void NameForwarder::SendError(ProcessId requester, const wire::NameRequest& request,
                              wire::ErrorInfo failure) {
  wire::NameReply reply;
  reply.set_request(request.request());
  *reply.mutable_error() = std::move(failure);
  endpoint_.Send(requester, reply);
}

void NameForwarder::SendPendingRequests() {
  for (auto next = pending_.upper_bound(last_sent_);
       joined_ && in_flight_ < kMaxInFlightRequests && next != pending_.end(); ++next) {
    auto& [id, pending] = *next;
    wire::GcsClientMessage message;
    *message.mutable_name() = pending.request;
    message.mutable_name()->set_request(id.value);
    connection_.Send(message);
    pending.sent = true;
    last_sent_ = id;
    ++in_flight_;
  }
}

// A lost report is repeated, because the next Snapshot still lists `owner`.
void NameForwarder::ReportDeath(ProcessId owner) {
  if (!joined_) return;
  wire::GcsClientMessage message;
  message.set_owner_died(owner.value);
  connection_.Send(message);
}

void NameForwarder::ExpireRequests() {
  for (auto oldest = pending_.upper_bound(last_expired_); oldest != pending_.end();
       oldest = pending_.upper_bound(last_expired_)) {
    auto& [id, pending] = *oldest;
    if (pending.deadline > endpoint_.Now()) {
      expiry_timer_.FireWithin(pending.deadline - endpoint_.Now());
      break;
    }
    last_expired_ = id;
    wire::NameRequest& request = pending.request;
    if (pending.requester)
      SendError(std::exchange(pending.requester, {}), request, MakeGcsUnreachableError(request));

    // A failed request must not leave the name bound. So an unbind stays queued until the GCS
    // returns, and a bind that may have been applied is followed by its unbind.
    if (request.write() && !request.has_desired()) continue;
    if (request.write() && pending.sent) {
      request.set_allocated_expected(request.release_desired());
      pending_[last_request_.Next()] = {.request = std::move(request),
                                        .deadline = endpoint_.Now() + timeout_};
    }
    pending_.erase(oldest);
  }
  SendPendingRequests();
}

}  // namespace tenure
