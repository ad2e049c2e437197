#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "common/util/executor.h"
#include "raylet/net/peer_server.h"
#include "raylet/transfer/bulk_stream.h"
#include "raylet/transfer/bulk_transport.h"

namespace tenure {

// Keeps one TCP connection to each node that this node sends objects to, and one from each node
// that it receives from. When a connection fails, the sender reconnects and restarts its unfinished
// sends.
class TcpBulkTransport final : public BulkTransport {
 public:
  struct Dependencies {
    PeerServer& peer_server;
    const SharedArena& arena;
    TimerQueue& timers;
    // Longer than the GCS takes to declare a node dead, so it applies to a live, unreachable node.
    Duration connect_timeout;
    // Returns the address of a node's peer server, or nullopt while the node is unknown.
    std::function<std::optional<std::string>(NodeId)> get_address;
    // Runs its argument asynchronously on the endpoint's thread. Thread-safe.
    Executor post;
  };

  explicit TcpBulkTransport(Dependencies dependencies);

  void StartReceiving(NodeId from, PullId pull, std::vector<Extent> into,
                      std::function<void()> done) override;
  void StopReceiving(NodeId from, PullId pull) override;
  void Send(NodeId to, PullId pull, std::vector<Extent> extents, bool urgent,
            std::function<void(const absl::Status&)> failed) override;
  void StopSending(NodeId to, PullId pull) override;
  void RemovePeer(NodeId node) override;

 private:
  struct OutgoingTransfer {
    std::vector<Extent> extents;
    bool urgent = false;
    std::function<void(const absl::Status&)> failed;
  };
  struct Peer {
    Peer(TcpBulkTransport& transport, NodeId node);

    std::map<PullId, std::function<void()>> receive_callbacks;
    InboundPullTable expected;
    std::optional<StreamReceiver> receiver;

    std::map<PullId, OutgoingTransfer> sends;
    std::optional<StreamSender> sender;
    bool dialing = false;
    std::optional<Time> failing_since;
    Timer redial;
  };

  Peer& GetPeer(NodeId node);
  // Returns a thread-safe function that posts work to the event loop. The work is dropped if the
  // peer has been removed by then.
  std::function<void(std::function<void(Peer&)>)> MakePeerExecutor(NodeId node);
  void Accept(NodeId from, PeerConnection connection);
  void Dial(NodeId node);
  void OnDialed(NodeId node, Peer& peer, absl::StatusOr<PeerConnection> connection);

  Dependencies dependencies_;
  std::map<NodeId, std::shared_ptr<Peer>> peers_;
};

}  // namespace tenure
