#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/rpc/endpoint.h"
#include "common/security/credentials.h"
#include "common/util/executor.h"
#include "common/util/status_macros.h"
#include "proto/gcs.pb.h"

namespace tenure {

// A raylet's transport to the GCS: gRPC, in-process or simulated. It is created first, because it
// allocates the node's ID; after that only GcsClient uses it.
class GcsConnection {
 public:
  // Called on the endpoint's thread, and never from inside a method of the connection.
  class Receiver {
   public:
    virtual void OnConnected() = 0;
    virtual void OnMessage(const wire::GcsServerMessage& message) = 0;
    // Messages already sent may or may not have arrived. The connection keeps reconnecting.
    virtual void OnDisconnected() = 0;
    // The GCS's machine responds but the GCS does not, so this node is not partitioned.
    virtual void OnGcsAbsent() = 0;

   protected:
    ~Receiver() = default;
  };

  virtual ~GcsConnection() = default;

  [[nodiscard]] virtual const wire::AllocateNodeIdReply& node_allocation() const = 0;
  [[nodiscard]] NodeId node() const { return {node_allocation().node()}; }

  virtual void Open(Endpoint& endpoint, Receiver& receiver) = 0;
  // Stops calling the receiver.
  virtual void Close() = 0;
  // Never blocks. Messages arrive in order within a session, and are dropped between sessions.
  virtual void Send(const wire::GcsClientMessage& message) = 0;
  // Abandons an unresponsive session, and opens another.
  virtual void Reconnect() = 0;
};

// Runs a private cluster's GCS on the raylet's endpoint, with no database, port or heartbeat.
std::unique_ptr<GcsConnection> MakeInProcessGcsConnection();

// Blocks, for a few seconds at most, until the GCS at `address` (HOST:PORT) has allocated a node
// ID. An error message is one line for the operator. `post` is called on another thread, and must
// run its argument on the endpoint's. The destructor waits briefly for queued messages to be sent.
absl::StatusOr<std::unique_ptr<GcsConnection>> ConnectToGcs(const std::string& address,
                                                            const Credentials& credentials,
                                                            Executor post);

}  // namespace tenure
