#pragma once

// gRPC setup for the services. gRPC's own errors, such as failed handshakes, go to the log.

#include <memory>

#include "common/net/address.h"
#include "common/security/credentials.h"
#include "common/util/status_macros.h"

namespace grpc {
class Channel;
class Server;
class ServerBuilder;
}  // namespace grpc

namespace tenure {

// Returns a mutual-TLS channel with a dedicated connection, which ignores proxy settings and
// reconnects at least twice a second. Resolves `address` now, and connects on first use.
absl::StatusOr<std::shared_ptr<grpc::Channel>> CreateTlsChannel(const Address& address,
                                                                const Credentials& credentials);

struct GrpcServer {
  // Releasing the last reference cancels the calls in progress and waits for their handlers.
  std::shared_ptr<grpc::Server> server;
  Address address;  // the bound address, never port 0
};

// Serves the services of `builder` to clients that present `credentials`.
absl::StatusOr<GrpcServer> StartTlsServer(const Address& address, const Credentials& credentials,
                                          grpc::ServerBuilder& builder);

// Serves only grpc.health.v1.Health, without TLS or authentication.
absl::StatusOr<GrpcServer> StartHealthServer(const Address& address);

}  // namespace tenure
