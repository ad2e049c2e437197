#include "raylet/workers/keeper_locator.h"

#include <utility>

#include "common/types/error_info.h"

namespace tenure {
namespace {

// Lets the membership catch up with the death of the head.
constexpr Duration kLocateRetryDelay = std::chrono::milliseconds(100);
constexpr const char* kKeeperName = "keeper";

}  // namespace

KeeperLocator::KeeperLocator(Endpoint& endpoint, WorkerPool& worker_pool, Membership& membership)
    : endpoint_(endpoint),
      worker_pool_(worker_pool),
      membership_(membership),
      retry_timer_(endpoint.timers(), [this] { LocateKeeper(); }),
      head_requests_(endpoint),
      name_requests_(endpoint),
      request_handler_(endpoint.On<wire::LocateKeeperRequest>(
          [this](ProcessId from, const wire::LocateKeeperRequest& request) {
            requesters_.push_back({from, request.request()});
            LocateKeeper();
          })) {}

ProcessId KeeperLocator::GetLocalKeeper() const {
  const bool is_local = GetNodeId(keeper_) == GetNodeId(endpoint_.self());
  return is_local && !endpoint_.IsDown(keeper_) ? keeper_ : ProcessId{};
}

void KeeperLocator::LocateKeeper() {
  if (requesters_.empty() || is_locating_) return;
  if (keeper_ && !endpoint_.IsDown(keeper_)) return ReplyWithKeeper(keeper_);
  // A request from a raylet is never forwarded again, so that requests cannot form a cycle.
  const ProcessId head = IsRaylet(requesters_.back().process)
                             ? endpoint_.self()
                             : GetRayletId(membership_.GetHeadNodeId());
  if (!head || endpoint_.IsDown(head)) return retry_timer_.FireWithin(kLocateRetryDelay);
  is_locating_ = true;
  if (head == endpoint_.self()) return SendNameRequest({}, {});

  wire::LocateKeeperRequest request;
  head_requests_.Send(head, request, [this](const wire::LocateKeeperReply* reply) {
    if (reply != nullptr) return ReplyToAll(*reply);
    is_locating_ = false;
    LocateKeeper();
  });
}

void KeeperLocator::SendNameRequest(ProcessId candidate, ProcessId expected) {
  wire::NameRequest request;
  request.set_space(wire::NAMES_SYSTEM);
  request.set_name(kKeeperName);
  if (candidate) {
    request.set_write(true);
    request.mutable_desired()->set_owner(candidate.value);
    if (expected) request.mutable_expected()->set_owner(expected.value);
  }
  // This raylet's NameForwarder always replies.
  name_requests_.Send(endpoint_.self(), request, [this, candidate](const wire::NameReply* reply) {
    if (reply != nullptr) OnNameReply(candidate, *reply);
  });
}

void KeeperLocator::OnNameReply(ProcessId candidate, const wire::NameReply& reply) {
  const ProcessId owner{reply.binding().owner()};
  const bool has_keeper = owner && !endpoint_.IsDown(owner);
  if (reply.has_error() || has_keeper) {
    if (candidate && candidate != owner) worker_pool_.RetireWorker(candidate, /*abandoned=*/false);
    if (reply.has_error()) return ReplyWithError(reply.error());
    keeper_ = owner;
    endpoint_.Watch(keeper_);
    return ReplyWithKeeper(keeper_);
  }
  if (candidate && !endpoint_.IsDown(candidate)) return SendNameRequest(candidate, owner);
  worker_pool_.PopWorker(
      {}, /*require_unused=*/true, [this, owner](const absl::StatusOr<ProcessId>& worker) {
        if (worker.ok()) return SendNameRequest(*worker, owner);
        ReplyWithError(
            MakeErrorInfo(wire::ERROR_CONNECTION, std::string(worker.status().message())));
      });
}

void KeeperLocator::ReplyWithKeeper(ProcessId keeper) {
  wire::LocateKeeperReply reply;
  reply.set_keeper(keeper.value);
  ReplyToAll(reply);
}

void KeeperLocator::ReplyWithError(const wire::ErrorInfo& error) {
  wire::LocateKeeperReply reply;
  *reply.mutable_error() = error;
  ReplyToAll(reply);
}

void KeeperLocator::ReplyToAll(wire::LocateKeeperReply reply) {
  is_locating_ = false;
  for (const Requester& requester : std::exchange(requesters_, {})) {
    reply.set_request(requester.request);
    endpoint_.Send(requester.process, reply);
  }
}

}  // namespace tenure
