#pragma once

// TestNodes connected by relays. The test supplies the membership updates of the GCS.

#include <atomic>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "raylet/relay/relay.h"
#include "tests/support/ipc/test_node.h"

namespace tenure {

// Generated once for the test program.
const Credentials& GetClusterCredentials();

class RelayNode : public TestNode {
 public:
  explicit RelayNode(NodeId node, const PeerServerOptions& server_options = {},
                     const RelayOptions& options = {},
                     const Credentials& credentials = GetClusterCredentials());
  ~RelayNode();

  // Adds a live node to this node's membership.
  void AddPeer(NodeId node, const std::string& address);
  void AddPeer(const RelayNode& other) { AddPeer(other.id(), other.address()); }
  void DeclareDead(NodeId node);

  [[nodiscard]] const std::string& address() const { return peer_server_->address(); }
  // Blocks until the dial completes.
  absl::StatusOr<PeerConnection> Dial(NodeId node, const std::string& address, ConnectionType type);

  // Access these on the node's thread only.
  std::vector<NodeId> unreachable;
  std::vector<PeerConnection> transfers;

 private:
  void Apply(const wire::NodeInfo& info);

  Membership membership_;
  std::unique_ptr<PeerServer> peer_server_;
  std::unique_ptr<Relay> relay_;
};

// Returns a blocking socket.
Fd ConnectTo(const std::string& address);

// A fault-injecting TCP proxy for one loopback port.
class Proxy {
 public:
  explicit Proxy(std::string target);

  [[nodiscard]] const std::string& address() const { return address_; }
  // Closes each new connection after about this many bytes, dropping what is in flight.
  void SetCloseAfterBytes(std::size_t bytes) { close_after_bytes_ = bytes; }
  // While set, drops bytes without closing. A connection that has lost bytes drops all later ones.
  void SetDropBytes(bool drop_bytes) { drop_bytes_ = drop_bytes; }
  [[nodiscard]] int connections() const { return connections_; }
  // Whether any read contained kSecret.
  [[nodiscard]] bool saw_secret() const { return saw_secret_; }
  static constexpr const char* kSecret = "attack at dawn";

 private:
  void Accept(const std::stop_token& stop);
  void ForwardBytes(const std::stop_token& stop, int from, int to);

  std::string target_;
  std::string address_;
  Fd listener_;
  std::atomic<std::size_t> close_after_bytes_ = 0;
  std::atomic<bool> drop_bytes_ = false;
  std::atomic<int> connections_ = 0;
  std::atomic<bool> saw_secret_ = false;
  std::jthread acceptor_;
};

}  // namespace tenure
