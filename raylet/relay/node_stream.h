#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "common/ipc/server/ipc_server.h"
#include "common/util/liveness_token.h"
#include "raylet/gcs_client/membership.h"
#include "raylet/net/peer_server.h"
#include "raylet/relay/relay.h"
#include "raylet/relay/resumable_stream.h"

namespace tenure {

// Carries the ResumableStream to one remote node, reconnecting as needed.
//
// Either end dials when it has unacknowledged bytes and no connection that makes progress. It
// writes on the newest connection and reads from both, so simultaneous dials need no tie-break. An
// idle stream sends nothing, even on a broken path: the GCS detects failures.
class NodeStream {
 public:
  class Owner {
   public:
    // Returns false if `record` is malformed.
    virtual bool OnRecord(NodeId node, MessageType kind, std::span<const std::byte> record) = 0;
    // Requests a call of Flush before the current event ends.
    virtual void ScheduleFlush(NodeId node) = 0;
    virtual void OnUnreachable(NodeId node) = 0;
    // May destroy the stream.
    virtual void OnNodeDead(NodeId node) = 0;

   protected:
    ~Owner() = default;
  };

  // The dependencies that all the streams of a relay share.
  struct Context {
    boost::asio::io_context& io;
    IpcServer& ipc_server;
    PeerServer& peer_server;
    const Membership& membership;
    Owner& owner;
    RelayOptions options;
  };

  NodeStream(const Context& context, NodeId node);
  ~NodeStream();

  // Appends `size` bytes. The caller must fill them immediately.
  std::byte* Append(std::size_t size);
  // Writes as much as the socket accepts, or dials if there is no connection.
  void Flush();
  void Accept(PeerConnection connection) { InstallConnection(accepted_, std::move(connection)); }
  // Abandons the stream, and reports the node as unreachable until the GCS removes it or this node.
  void MarkCorrupt(const std::string& reason);

 private:
  struct Connection;

  void InstallConnection(std::unique_ptr<Connection>& dest, PeerConnection connection);
  void CloseConnection(Connection& connection, const absl::Status& reason);
  void SetWriteConnection(Connection* connection);
  void Dial();
  void AwaitBytes(Connection& connection, PeerConnection::Progress::Wait wait);
  absl::Status Read(Connection& connection);
  bool OnSegment(MessageType type, std::span<const std::byte> segment);
  void Write(Connection& connection);
  void CheckProgress();
  [[nodiscard]] Time Now() const { return context_.ipc_server.endpoint().Now(); }

  const Context& context_;
  const NodeId node_;
  ResumableStream stream_;
  FrameDecoder records_;
  std::unique_ptr<Connection> dialed_;
  std::unique_ptr<Connection> accepted_;
  Connection* writer_ = nullptr;
  int dials_ = 0;  // in progress
  bool corrupt_ = false;
  bool acknowledgement_due_ = false;
  Time last_progress_{};  // the last acknowledgement, or the start of waiting for one
  Time last_attempt_{};   // the last dial or accept
  Time last_report_{};
  Timer acknowledge_timer_;
  Timer check_timer_;
  LivenessToken liveness_token_;
};

}  // namespace tenure
