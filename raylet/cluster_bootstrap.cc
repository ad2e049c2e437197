#include "raylet/cluster_bootstrap.h"

#include <absl/strings/str_cat.h>

#include "common/config/runtime_config.h"
#include "common/discovery/run_directory.h"
#include "common/net/address.h"
#include "common/text/flag_utils.h"

namespace tenure {
namespace {

absl::StatusOr<Credentials> LoadCredentials(const ClusterJoinOptions& options) {
  if (!options.credentials_file.empty()) return Credentials::Load(options.credentials_file);
  TENURE_ASSIGN_OR_RETURN(run_directory, GetRunDirectory());
  return Credentials::Load(run_directory / Credentials::kFileName);
}

// Returns the IP address at which other nodes connect to this one.
absl::StatusOr<std::string> SelectHost(const ClusterJoinOptions& options, const Address& gcs) {
  if (options.node_ip.empty()) return GetSourceAddressForPeer(gcs);
  TENURE_ASSIGN_OR_RETURN(
      address, PrefixErrorWithFlag("--node-ip-address", CheckCanListen({.host = options.node_ip})));
  TENURE_RETURN_IF_ERROR(CheckNotWildcardAddress(address));
  return address.host;
}

// Returns 0 to let the kernel select a port.
absl::StatusOr<std::uint16_t> SelectPort(const ClusterJoinOptions& options,
                                         const std::string& host) {
  if (options.node_port.empty()) return std::uint16_t{0};
  TENURE_ASSIGN_OR_RETURN(port, ParsePort(options.node_port));
  TENURE_RETURN_IF_ERROR(CheckCanListen({host, port}).status());
  return port;
}

}  // namespace

absl::StatusOr<ClusterConnections> ClusterConnections::JoinCluster(
    EventLoop& loop, const ClusterJoinOptions& options, const RuntimeConfig& config,
    Executor post) {
  // Validate everything local first, so that a bad flag leaves no dead node in the GCS.
  TENURE_ASSIGN_OR_RETURN(gcs,
                          PrefixErrorWithFlag("--address", Address::Parse(options.gcs_address)));
  TENURE_ASSIGN_OR_RETURN(credentials, LoadCredentials(options));
  TENURE_ASSIGN_OR_RETURN(host, SelectHost(options, gcs));
  TENURE_ASSIGN_OR_RETURN(node_port, PrefixErrorWithFlag("--node-port", SelectPort(options, host)));
  TENURE_ASSIGN_OR_RETURN(
      health_address,
      PrefixErrorWithFlag("--health-address", options.health_address.empty()
                                                  ? Address{.host = kLoopback}
                                                  : Address::Parse(options.health_address)));
  TENURE_ASSIGN_OR_RETURN(
      health, PrefixErrorWithFlag("--health-address", StartHealthServer(health_address)));

  TENURE_ASSIGN_OR_RETURN(connection,
                          ConnectToGcs(options.gcs_address, credentials, std::move(post)));
  TENURE_ASSIGN_OR_RETURN(
      port,
      PeerServer::Open(loop.io(), connection->node(), credentials, host,
                       {.port = node_port, .handshake_timeout = config.peer_handshake_timeout}));
  return ClusterConnections{std::move(connection), std::move(port), std::move(health)};
}

}  // namespace tenure
