#pragma once

#include <cstdint>
#include <memory>

#include "common/security/credentials.h"
#include "raylet/net/peer_connection.h"

struct ssl_ctx_st;

namespace tenure {

// Mutual TLS 1.3, in which each end presents the cluster's certificate and trusts no other.
class TlsContext {
 public:
  enum class Role : std::uint8_t { kDialer, kAcceptor };

  static absl::StatusOr<TlsContext> Create(const Credentials& credentials);

  // `socket` must be non-blocking. Does not start the handshake.
  [[nodiscard]] absl::StatusOr<PeerConnection> WrapSocket(Fd socket, Role role) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace tenure
