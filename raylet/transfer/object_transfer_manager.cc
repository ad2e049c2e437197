#include "raylet/transfer/object_transfer_manager.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>

#include "common/types/error_info.h"

namespace tenure {
namespace {

// Sending a smaller object takes about as long as a redirection.
constexpr std::uint64_t kMinBroadcastBytes = std::uint64_t{256} << 10;
constexpr std::size_t kBroadcastFanout = 2;

wire::ErrorInfo MakeLostError(const std::string& reason) {
  return MakeErrorInfo(wire::ERROR_OBJECT_LOST, reason);
}

wire::ErrorInfo MakeSourceDiedError(NodeId node) {
  return MakeLostError(absl::StrCat("Node ", node.Hex(), ", which held it, has died."));
}

}  // namespace

ObjectTransferManager::ObjectTransferManager(Endpoint& endpoint, StoreManager& store,
                                             BulkTransport& transport)
    : endpoint_(endpoint), store_(store), transport_(transport) {
  store.SetObjectPuller(this);
  store.OnEvicted([this](const ObjectKey& key) { trees_.erase(key); });
  handlers_.push_back(
      endpoint.On<wire::PullObject>([this](ProcessId from, const wire::PullObject& request) {
        return IsRaylet(from) && OnPull(GetNodeId(from), request);
      }));
  handlers_.push_back(
      endpoint.On<wire::PullRejected>([this](ProcessId from, const wire::PullRejected& rejected) {
        if (IsRaylet(from)) OnPullRejected(GetNodeId(from), rejected);
        return IsRaylet(from);
      }));
  handlers_.push_back(endpoint.On<wire::EndPull>([this](ProcessId from, const wire::EndPull& end) {
    if (IsRaylet(from)) EndSend({GetNodeId(from), {end.pull()}});
    return IsRaylet(from);
  }));
  handlers_.push_back(endpoint.OnDown([this](ProcessId peer, const wire::DeathInfo&) {
    if (IsRaylet(peer)) OnNodeDown(GetNodeId(peer));
  }));
}

ObjectPuller::PullId ObjectTransferManager::Pull(
    const wire::ObjectLocation& source, std::vector<Part> parts, bool urgent,
    std::function<void(std::optional<wire::ErrorInfo>)> done) {
  const PullId pull = last_id_.Next();
  IncomingPull& incoming = pulls_[pull];
  incoming.done = std::move(done);
  *incoming.request.mutable_object() = source;
  incoming.request.mutable_object()->clear_site();
  incoming.request.set_urgent(urgent);
  for (const Part& part : parts) {
    incoming.request.add_parts(part.index);
    incoming.into.push_back(part.into);
  }
  StartAttempt(pull, {source.node()}, /*may_redirect=*/true);
  return pull;
}

void ObjectTransferManager::Cancel(PullId pull) {
  if (pulls_.contains(pull))
    FinishPull(pull, MakeLostError("Its owner evicted it while it was being copied."));
}

void ObjectTransferManager::StartAttempt(PullId pull, NodeId node, bool may_redirect) {
  IncomingPull& incoming = pulls_.at(pull);
  EndAttempt(incoming);
  if (node.value == 0 || endpoint_.IsDown(GetRayletId(node))) {
    if (node.value == incoming.request.object().node())
      return FinishPull(pull, MakeSourceDiedError(node));
    return StartAttempt(pull, {incoming.request.object().node()}, /*may_redirect=*/false);
  }
  const PullId attempt = last_id_.Next();
  pull_by_attempt_.emplace(attempt, pull);
  incoming.from = node;
  incoming.request.set_pull(attempt.value);
  incoming.request.set_may_redirect(may_redirect);
  transport_.StartReceiving(node, attempt, incoming.into,
                            [this, pull] { FinishPull(pull, std::nullopt); });
  endpoint_.Send(GetRayletId(node), incoming.request);
}

void ObjectTransferManager::EndAttempt(IncomingPull& incoming) {
  const PullId attempt{incoming.request.pull()};
  if (pull_by_attempt_.erase(attempt) == 0) return;
  transport_.StopReceiving(incoming.from, attempt);
  wire::EndPull end;
  end.set_pull(attempt.value);
  endpoint_.Send(GetRayletId(incoming.from), end);
}

void ObjectTransferManager::OnPullRejected(NodeId from, const wire::PullRejected& rejected) {
  const auto found = pull_by_attempt_.find({rejected.pull()});
  if (found == pull_by_attempt_.end() || pulls_.at(found->second).from != from) return;
  if (rejected.has_redirect()) return StartAttempt(found->second, {rejected.redirect()}, false);
  OnAttemptFailed(found->second, rejected.failure());
}

void ObjectTransferManager::OnAttemptFailed(PullId pull, wire::ErrorInfo failure) {
  const IncomingPull& incoming = pulls_.at(pull);
  const NodeId origin{incoming.request.object().node()};
  if (incoming.from == origin) return FinishPull(pull, std::move(failure));
  StartAttempt(pull, origin, /*may_redirect=*/false);
}

void ObjectTransferManager::FinishPull(PullId pull, std::optional<wire::ErrorInfo> failure) {
  auto finished = pulls_.extract(pull);
  EndAttempt(finished.mapped());
  endpoint_.Defer(
      [done = std::move(finished.mapped().done), failure = std::move(failure)] { done(failure); });
}

bool ObjectTransferManager::OnPull(NodeId to, const wire::PullObject& request) {
  const SendKey send{to, {request.pull()}};
  const auto is_blob = [&](std::uint32_t part) {
    return std::cmp_less(part, request.object().sizes_size());
  };
  if (sends_.contains(send) || request.parts().empty() ||
      !std::ranges::all_of(request.parts(), is_blob)) {
    return false;
  }
  if (const auto parent =
          request.may_redirect() ? SelectParent(to, request.object()) : std::nullopt) {
    ++counters_.redirects;
    wire::PullRejected rejected;
    rejected.set_pull(request.pull());
    rejected.set_redirect(parent->value);
    endpoint_.Send(GetRayletId(to), rejected);
  } else if (IsPullingFromElsewhere(request.object())) {
    RejectSend(send, MakeLostError("Its primary copy has moved to another node."));
  } else {
    sends_[send] = store_.ServeObject(request.object(),
                                      [this, send, request](StoreManager::ServeResult served) {
                                        StartSending(send, request, std::move(served));
                                      });
  }
  return true;
}

std::optional<NodeId> ObjectTransferManager::SelectParent(NodeId requester,
                                                          const wire::ObjectLocation& object) {
  const std::uint64_t bytes =
      std::accumulate(object.sizes().begin(), object.sizes().end(), std::uint64_t{0});
  if (bytes < kMinBroadcastBytes || store_.objects().Find(ToObjectKey(object)) == nullptr) {
    return std::nullopt;
  }
  // A node keeps its index, so a parent always requested before its children, and waits cannot form
  // a cycle.
  std::vector<NodeId>& tree = trees_[ToObjectKey(object)];
  const auto tree_index =
      static_cast<std::size_t>(std::ranges::find(tree, requester) - tree.begin());
  if (tree_index == tree.size()) tree.push_back(requester);
  if (tree_index < kBroadcastFanout) return std::nullopt;
  return tree[tree_index / kBroadcastFanout - 1];
}

// The trees of two origins have no common order, so a wait across them could form a cycle.
bool ObjectTransferManager::IsPullingFromElsewhere(const wire::ObjectLocation& object) const {
  if (object.node() == GetNodeId(endpoint_.self()).value) return false;
  return std::ranges::any_of(pulls_, [&](const auto& entry) {
    const wire::ObjectLocation& local = entry.second.request.object();
    return local.node() != object.node() && ToObjectKey(local) == ToObjectKey(object);
  });
}

void ObjectTransferManager::StartSending(SendKey send, const wire::PullObject& request,
                                         StoreManager::ServeResult served) {
  if (auto* failure = std::get_if<wire::ErrorInfo>(&served)) {
    return RejectSend(send, std::move(*failure));
  }
  std::vector<Extent> extents;
  for (const std::uint32_t part : request.parts()) {
    extents.push_back(std::get<std::vector<Extent>>(served)[part]);
    counters_.sent_bytes += extents.back().size;
  }
  ++counters_.sends;
  transport_.Send(send.first, send.second, std::move(extents), request.urgent(),
                  [this, send](const absl::Status& reason) {
                    RejectSend(send, MakeRetryableErrorInfo(
                                         wire::ERROR_CONNECTION,
                                         absl::StrCat("Node ", GetNodeId(endpoint_.self()).Hex(),
                                                      " holds it, but cannot connect to node ",
                                                      send.first.Hex(), ": ", reason.message(),
                                                      ". Each raylet's port must be open to "
                                                      "every other.")));
                  });
}

// The blobs stay retained until the receiver sends EndPull, since data may still be in flight.
void ObjectTransferManager::RejectSend(SendKey send, wire::ErrorInfo failure) {
  wire::PullRejected rejected;
  rejected.set_pull(send.second.value);
  *rejected.mutable_failure() = std::move(failure);
  endpoint_.Send(GetRayletId(send.first), rejected);
}

void ObjectTransferManager::EndSend(SendKey send) {
  const auto ended = sends_.extract(send);
  if (!ended) return;
  transport_.StopSending(send.first, send.second);
  store_.EndServe(ended.mapped());
}

void ObjectTransferManager::OnNodeDown(NodeId node) {
  while (true) {
    const auto send = sends_.lower_bound({node, {}});
    if (send == sends_.end() || send->first.first != node) break;
    EndSend(send->first);
  }
  std::vector<PullId> affected_pulls;
  for (const auto& [pull, incoming] : pulls_) {
    if (incoming.from == node) affected_pulls.push_back(pull);
  }
  for (const PullId pull : affected_pulls) OnAttemptFailed(pull, MakeSourceDiedError(node));
  transport_.RemovePeer(node);
}

}  // namespace tenure
