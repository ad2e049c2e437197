#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <string>

#include "common/rpc/timers.h"
#include "common/types/ids.h"
#include "common/util/status_macros.h"
#include "gcs/failure_detector.h"
#include "gcs/name_table.h"
#include "gcs/node_update_publisher.h"
#include "gcs/storage/gcs_storage.h"
#include "proto/gcs.pb.h"

namespace tenure {

// Identifies one connection from a raylet. Never reused.
using SessionId = StrongId<struct SessionTag>;

// The global control service: the tables of the cluster's nodes, jobs and names. It has no socket,
// thread or clock. Its server must commit the changes in `storage` before it delivers any message
// that was sent after them.
class Gcs {
 public:
  static constexpr std::size_t kMaxNodes = 10'000;
  static constexpr std::size_t kMaxDeadNodeRecords = 100;

  // Neither method may call back into the Gcs.
  class SessionSender {
   public:
    virtual void Send(SessionId to, std::shared_ptr<const wire::GcsServerMessage> message) = 0;
    // Closes `session` after the messages already sent. The Gcs has already removed it.
    virtual void Close(SessionId session) = 0;

   protected:
    ~SessionSender() = default;
  };

  Gcs(const GcsState& state, const FailureDetectorOptions& options, TimerQueue& timers,
      GcsStorage& storage, SessionSender& sender);

  // Allocates the ID of a new node. An error message is one line for that node's operator.
  absl::StatusOr<wire::AllocateNodeIdReply> AllocateNodeId(
      const wire::AllocateNodeIdRequest& request);
  // The first message of a session must be a RegisterNodeRequest. An invalid message closes it.
  void OnMessage(SessionId session, const wire::GcsClientMessage& message);
  // A closed session does not mark its node dead: the node may reconnect.
  void OnClosed(SessionId session);

 private:
  struct Node {
    wire::NodeInfo info;
    wire::FreeResources free;  // its node is 0 until the first report
    std::map<JobId, wire::JobInfo> jobs;
    SessionId session;  // the latest, which may be closed
  };

  void RegisterNode(SessionId session, const wire::RegisterNodeRequest& request);
  void SetHeadNode(NodeId head);
  // Returns the reason to reject `request`, or an empty string.
  [[nodiscard]] std::string ValidateRegistration(const wire::RegisterNodeRequest& request) const;
  [[nodiscard]] wire::GcsServerMessage MakeSnapshot(NodeId node) const;
  [[nodiscard]] bool HandleMessage(Node& node, const wire::GcsClientMessage& message);
  void HandleNameRequest(const Node& requester, const wire::NameRequest& request);
  void ListJobs(const Node& requester);
  void AddJob(Node& node, const wire::JobInfo& job);
  void SaveAndPublishNode(const wire::NodeInfo& info);
  void MarkNodeDead(NodeId id, const wire::NodeDeath& death);
  void RejectSession(SessionId session, const std::string& reason);
  void Close(SessionId session);
  void Send(const Node& to, wire::GcsServerMessage message);
  std::size_t Broadcast(wire::NodeChanges changes);

  GcsStorage& storage_;
  SessionSender& sender_;
  std::uint64_t cluster_;
  std::uint32_t heartbeat_millis_;
  NodeId last_node_;
  std::map<NodeId, Node> nodes_;  // all that are not dead
  std::deque<wire::NodeInfo> dead_;
  std::map<SessionId, NodeId> sessions_;
  NameTable names_;
  FailureDetector failure_detector_;
  NodeUpdatePublisher publisher_;
};

}  // namespace tenure
