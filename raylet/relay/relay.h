#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "common/ipc/server/ipc_server.h"
#include "raylet/gcs_client/gcs_client.h"
#include "raylet/net/peer_server.h"

namespace tenure {

struct RelayOptions {
  // Dial another connection when bytes have been unacknowledged for this long.
  Duration redial_after = std::chrono::seconds(2);
  // Report the node to the GCS after this long.
  Duration unreachable_after = std::chrono::seconds(10);
};

// Extends the IpcServer's links to the processes of other nodes, and turns a node's death into a
// Down for each of its processes. Destroy it before the arguments of StartRelay, and only after the
// loop has stopped permanently.
class Relay {
 public:
  virtual ~Relay() = default;
};

// `report_unreachable` is called about once a second for each node that is unreachable.
std::unique_ptr<Relay> StartRelay(boost::asio::io_context& io, IpcServer& ipc_server,
                                  PeerServer& peer_server, Membership& membership,
                                  std::function<void(NodeId)> report_unreachable,
                                  const RelayOptions& options);

// Reports unreachable nodes to `gcs`, and takes its options from the endpoint's configuration.
std::unique_ptr<Relay> StartRelay(boost::asio::io_context& io, IpcServer& ipc_server,
                                  PeerServer& peer_server, GcsClient& gcs);

}  // namespace tenure
