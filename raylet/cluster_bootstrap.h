#pragma once

#include <memory>
#include <string>

#include "common/grpc/grpc_support.h"
#include "common/security/credentials.h"
#include "common/util/executor.h"
#include "common/util/status_macros.h"
#include "raylet/event_loop/event_loop.h"
#include "raylet/gcs_client/gcs_connection.h"
#include "raylet/net/peer_server.h"

namespace tenure {

// The flags with which a raylet joins a started cluster. Only `gcs_address` is required.
struct ClusterJoinOptions {
  std::string gcs_address;
  bool head = false;
  std::string credentials_file;
  std::string node_ip;
  std::string node_port;
  std::string health_address;
};

// The connections and listeners of a node in a started cluster. A private node has none.
struct ClusterConnections {
  // Blocks until the GCS has allocated a node ID. An error message is one line for the operator.
  // `post` is passed to ConnectToGcs.
  static absl::StatusOr<ClusterConnections> JoinCluster(EventLoop& loop,
                                                        const ClusterJoinOptions& options,
                                                        const RuntimeConfig& config, Executor post);

  std::unique_ptr<GcsConnection> gcs_connection;
  std::unique_ptr<PeerServer> peer_server;
  GrpcServer health;
};

}  // namespace tenure
