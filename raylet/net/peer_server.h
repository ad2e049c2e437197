#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "common/security/credentials.h"
#include "common/types/ids.h"
#include "common/types/protocol_version.h"
#include "common/util/status_macros.h"
#include "raylet/net/peer_connection.h"

namespace boost::asio {
class io_context;  // NOLINT(readability-identifier-naming): Asio's name
}

namespace tenure {

enum class ConnectionType : std::uint8_t { kRelay = 1, kTransfer = 2 };

struct PeerServerOptions {
  std::uint16_t port = 0;       // 0: the kernel selects a port
  bool always_encrypt = false;  // also encrypt connections within this machine
  std::uint32_t protocol_version = kProtocolVersion;
  Duration handshake_timeout = std::chrono::seconds(5);
};

// Accepts and dials the TCP connections between raylets, on one port.
//
// Both ends authenticate by mutual TLS, then check each other's protocol version and node ID. A
// connection within one machine continues in plaintext. Use it on the loop's thread only. Handlers
// run from the loop, outside IpcServer::Run, never from inside a method and never after
// destruction.
class PeerServer {
 public:
  // Listens on `host`, which must be an IP address. Sets SIGPIPE to be ignored in the process.
  static absl::StatusOr<std::unique_ptr<PeerServer>> Open(boost::asio::io_context& io, NodeId self,
                                                          const Credentials& credentials,
                                                          const std::string& host,
                                                          const PeerServerOptions& options = {});
  virtual ~PeerServer() = default;

  // HOST:PORT, for NodeInfo.
  [[nodiscard]] virtual const std::string& address() const = 0;

  // Sets the handler for inbound connections of `type`. A type with no handler is rejected.
  using AcceptHandler = std::function<void(NodeId from, PeerConnection connection)>;
  virtual void SetAcceptHandler(ConnectionType type, AcceptHandler handler) = 0;
  // Rejects all connections from nodes for which `is_dead` returns true.
  virtual void RejectDeadNodes(std::function<bool(NodeId)> is_dead) = 0;

  // Connects to the raylet of `node` at `address`. Calls `done` once, within the handshake timeout.
  using DialHandler = std::function<void(absl::StatusOr<PeerConnection>)>;
  virtual void Dial(NodeId node, const std::string& address, ConnectionType type,
                    DialHandler done) = 0;
};

}  // namespace tenure
