#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "common/rpc/endpoint.h"
#include "object_store/store_manager.h"
#include "proto/transfer.pb.h"
#include "raylet/transfer/bulk_transport.h"

namespace tenure {

// Pulls objects from other nodes into this node's store, and serves their pulls.
//
// The nodes that pull one large object form a binary tree in the order of their requests: the
// origin serves the first two, and each of those serves two more. A node whose parent fails retries
// at the origin.
class ObjectTransferManager final : public ObjectPuller {
 public:
  struct Counters {
    std::uint64_t sends = 0;  // started
    std::uint64_t sent_bytes = 0;
    std::uint64_t redirects = 0;
  };

  // Registers itself as the ObjectPuller of `store`.
  ObjectTransferManager(Endpoint& endpoint, StoreManager& store, BulkTransport& transport);

  PullId Pull(const wire::ObjectLocation& source, std::vector<Part> parts, bool urgent,
              std::function<void(std::optional<wire::ErrorInfo>)> done) override;
  void Cancel(PullId pull) override;

  [[nodiscard]] std::size_t pulls_in_progress() const { return pulls_.size(); }
  [[nodiscard]] std::size_t sends_in_progress() const { return sends_.size(); }
  [[nodiscard]] const Counters& counters() const { return counters_; }

 private:
  struct IncomingPull {
    wire::PullObject request;  // `request.pull` is the ID of the current attempt
    std::vector<Extent> into;
    std::function<void(std::optional<wire::ErrorInfo>)> done;
    NodeId from;
  };
  using SendKey = std::pair<NodeId, PullId>;

  void StartAttempt(PullId pull, NodeId node, bool may_redirect);
  void EndAttempt(IncomingPull& incoming);
  void OnPullRejected(NodeId from, const wire::PullRejected& rejected);
  // Retries at the origin, or fails the pull if the origin itself failed.
  void OnAttemptFailed(PullId pull, wire::ErrorInfo failure);
  void FinishPull(PullId pull, std::optional<wire::ErrorInfo> failure);

  bool OnPull(NodeId to, const wire::PullObject& request);
  std::optional<NodeId> SelectParent(NodeId requester, const wire::ObjectLocation& object);
  [[nodiscard]] bool IsPullingFromElsewhere(const wire::ObjectLocation& object) const;
  void StartSending(SendKey send, const wire::PullObject& request,
                    StoreManager::ServeResult served);
  void RejectSend(SendKey send, wire::ErrorInfo failure);
  void EndSend(SendKey send);
  void OnNodeDown(NodeId node);

  Endpoint& endpoint_;
  StoreManager& store_;
  BulkTransport& transport_;
  PullId last_id_;
  std::map<PullId, IncomingPull> pulls_;
  std::map<PullId, PullId> pull_by_attempt_;
  std::map<SendKey, StoreRequestId> sends_;
  std::map<ObjectKey, std::vector<NodeId>> trees_;  // each local object's requesters, in order
  Counters counters_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
