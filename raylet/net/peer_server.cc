#include "raylet/net/peer_server.h"

#include <absl/strings/str_cat.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <list>
#include <map>

#include "common/net/address.h"
#include "common/util/logging.h"
#include "raylet/net/async_peer_connection.h"
#include "raylet/net/tls_context.h"

namespace tenure {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Role = TlsContext::Role;
using Wait = AsyncPeerConnection::Wait;

constexpr Duration kAcceptRetryDelay = std::chrono::milliseconds(100);
// Beyond this many inbound handshakes the oldest is closed, so that idle clients cannot block
// peers.
constexpr std::size_t kMaxPendingHandshakes = 256;

enum class HandshakeStatus : std::uint8_t {
  kAccepted,
  kWrongVersion,
  kWrongNode,
  kDead,
  kUnsupportedType
};

// Each end sends one after the TLS handshake, the dialer first. Its size and its first field must
// be the same in every protocol version.
struct HandshakeMessage {
  std::uint32_t version;
  std::uint32_t from;
  std::uint32_t to;
  ConnectionType type;
  std::uint8_t allow_plaintext;      // nonzero if this end permits plaintext
  HandshakeStatus handshake_status;  // set by the acceptor
  std::uint8_t unused;
};
static_assert(sizeof(HandshakeMessage) == 16);

absl::Status ToStatus(HandshakeStatus handshake_status, const HandshakeMessage& local,
                      const HandshakeMessage& remote) {
  switch (handshake_status) {
    case HandshakeStatus::kAccepted:
      return absl::OkStatus();
    case HandshakeStatus::kWrongVersion:
      return absl::FailedPreconditionError(absl::StrCat(
          "the other node speaks protocol version ", remote.version, " and this one version ",
          local.version, "; install the same release of Tenure on every node"));
    case HandshakeStatus::kWrongNode:
      return absl::NotFoundError("the port belongs to another node");
    case HandshakeStatus::kDead:
      return absl::PermissionDeniedError("the dialing node has been declared dead");
    default:
      return absl::UnimplementedError("the port does not serve this connection type");
  }
}

bool IsLocalConnection(int socket) {
  tcp::endpoint local_endpoint;
  tcp::endpoint remote_endpoint;
  auto local_size = static_cast<socklen_t>(local_endpoint.capacity());
  auto remote_size = local_size;
  return getsockname(socket, local_endpoint.data(), &local_size) == 0 &&
         getpeername(socket, remote_endpoint.data(), &remote_size) == 0 &&
         (remote_endpoint.address().is_loopback() ||
          remote_endpoint.address() == local_endpoint.address());
}

// Performs the TLS handshake and the exchange of HandshakeMessages on a new connection.
class Handshake {
 public:
  using Validator = std::function<HandshakeStatus(const HandshakeMessage& remote)>;
  // Called once, from the loop. It may destroy the Handshake.
  using Done = std::function<void(absl::StatusOr<PeerConnection>, const HandshakeMessage& remote)>;

  Handshake(asio::io_context& io, PeerConnection connection, const HandshakeMessage& local,
            Duration timeout)
      : connection_(io, std::move(connection)), timeout_timer_(io, timeout), local_(local) {}

  // `validator` is null for the dialer.
  void Start(Validator validator, Done done) {
    validator_ = std::move(validator);
    done_ = std::move(done);
    timeout_timer_.async_wait(liveness_token_.BindWhileAlive([this](boost::system::error_code) {
      Finish(absl::DeadlineExceededError("the handshake timed out"));
    }));
    AsyncWait(Wait::kWritable);  // the connect has succeeded or failed
  }

 private:
  void AsyncWait(Wait wait) {
    connection_.AsyncWait(wait, [this](const absl::Status& ready) {
      const absl::StatusOr<Wait> next = ready.ok() ? Advance() : ready;
      if (!next.ok()) {
        Finish(next.status());
      } else if (*next == Wait::kNone) {
        Finish(ToStatus(validator_ ? local_.handshake_status : remote_.handshake_status, local_,
                        remote_));
      } else {
        AsyncWait(*next);
      }
    });
  }

  // Makes all the progress that is possible without blocking.
  absl::StatusOr<Wait> Advance() {
    if (!secured_) {
      TENURE_ASSIGN_OR_RETURN(progress, connection_->Handshake());
      if (progress.wait != Wait::kNone) return progress.wait;
      secured_ = true;
      if (!IsLocalConnection(connection_->socket())) local_.allow_plaintext = 0;
    }
    while (!unsent_.empty() || !unread_.empty()) {
      const bool reading = validator_ ? !unread_.empty() : unsent_.empty();
      std::span<std::byte>& rest = reading ? unread_ : unsent_;
      TENURE_ASSIGN_OR_RETURN(progress,
                              reading ? connection_->ReadSome(rest) : connection_->WriteSome(rest));
      if (progress.wait != Wait::kNone) return progress.wait;
      rest = rest.subspan(progress.bytes);
      if (validator_ && reading && rest.empty()) local_.handshake_status = validator_(remote_);
    }
    return Wait::kNone;
  }

  void Finish(const absl::Status& status) {
    const Done done = std::move(done_);
    const HandshakeMessage remote = remote_;
    if (absl::IsUnauthenticated(status)) {
      done(absl::UnauthenticatedError(
               absl::StrCat("the two ends do not have the same credentials (", status.message(),
                            "); give every node a copy of the head's credentials file")),
           remote);
    } else if (!status.ok()) {
      done(status, remote);
    } else {
      if (local_.allow_plaintext != 0 && remote.allow_plaintext != 0) connection_->StopEncrypting();
      done(connection_.Release(), remote);
    }
  }

  AsyncPeerConnection connection_;
  asio::steady_timer timeout_timer_;
  LivenessToken liveness_token_;
  Validator validator_;
  Done done_;
  bool secured_ = false;
  HandshakeMessage local_;
  HandshakeMessage remote_{};
  std::span<std::byte> unsent_ = std::as_writable_bytes(std::span(&local_, 1));
  std::span<std::byte> unread_ = std::as_writable_bytes(std::span(&remote_, 1));
};

class TlsPeerServer final : public PeerServer {
 public:
  TlsPeerServer(asio::io_context& io, NodeId self, TlsContext tls, const PeerServerOptions& options)
      : io_(io),
        self_(self),
        tls_(std::move(tls)),
        options_(options),
        acceptor_(io),
        retry_timer_(io) {}

  absl::Status Listen(const std::string& host) {
    boost::system::error_code error;
    tcp::endpoint endpoint(asio::ip::make_address(host, error), options_.port);
    if (error) return absl::InvalidArgumentError(absl::StrCat("'", host, "' is not an IP address"));
    // Asio would open the socket without close-on-exec, and workers would inherit it.
    Fd listener = NewSocket(endpoint);
    const int enabled = 1;
    auto size = static_cast<socklen_t>(endpoint.size());
    if (!listener ||
        setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &enabled, sizeof enabled) != 0 ||
        bind(listener.get(), endpoint.data(), size) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0 ||
        getsockname(listener.get(), endpoint.data(), &size) != 0) {
      return SystemError("cannot listen for other nodes on " + host);
    }
    if (acceptor_.assign(listener.get(), error)) return absl::InternalError(error.message());
    listener.Release();
    address_ = Address{host, endpoint.port()}.ToString();
    AwaitConnection();
    return absl::OkStatus();
  }

  [[nodiscard]] const std::string& address() const override { return address_; }

  void SetAcceptHandler(ConnectionType type, AcceptHandler handler) override {
    handlers_[type] = std::move(handler);
  }

  void RejectDeadNodes(std::function<bool(NodeId)> is_dead) override {
    is_dead_ = std::move(is_dead);
  }

  void Dial(NodeId node, const std::string& address, ConnectionType type,
            DialHandler done) override {
    const auto report = [node, address,
                         done = std::move(done)](absl::StatusOr<PeerConnection> result) {
      if (!result.ok()) {
        result = absl::Status(result.status().code(),
                              absl::StrCat("cannot reach node ", node.Hex(), " at ", address, ": ",
                                           result.status().message()));
      }
      done(std::move(result));
    };
    absl::StatusOr<PeerConnection> connection = Connect(address);
    if (!connection.ok()) {
      asio::post(io_, liveness_token_.BindWhileAlive(
                          [report, status = connection.status()] { report(status); }));
      return;
    }
    const auto handshake =
        outbound_handshakes_.emplace(outbound_handshakes_.end(), io_, *std::move(connection),
                                     MakeHandshakeMessage(node, type), options_.handshake_timeout);
    handshake->Start(nullptr, [this, handshake, report](auto result, const HandshakeMessage&) {
      outbound_handshakes_.erase(handshake);
      report(std::move(result));
    });
  }

 private:
  static Fd NewSocket(const tcp::endpoint& endpoint) {
    return Fd(socket(endpoint.protocol().family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  }

  [[nodiscard]] HandshakeMessage MakeHandshakeMessage(NodeId to, ConnectionType type) const {
    return {.version = options_.protocol_version,
            .from = self_.value,
            .to = to.value,
            .type = type,
            .allow_plaintext = static_cast<std::uint8_t>(!options_.always_encrypt)};
  }

  [[nodiscard]] absl::StatusOr<PeerConnection> WrapSocket(Fd socket, Role role) const {
    const int enabled = 1;
    setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled);
    return tls_.WrapSocket(std::move(socket), role);
  }

  [[nodiscard]] absl::StatusOr<PeerConnection> Connect(const std::string& address) const {
    TENURE_ASSIGN_OR_RETURN(parsed, Address::Parse(address));
    boost::system::error_code error;
    const tcp::endpoint endpoint(asio::ip::make_address(parsed.host, error), parsed.port);
    if (error) return absl::InvalidArgumentError("the host is not an IP address");
    Fd socket = NewSocket(endpoint);
    if (!socket) return SystemError("cannot make a socket");
    if (connect(socket.get(), endpoint.data(), static_cast<socklen_t>(endpoint.size())) != 0 &&
        errno != EINPROGRESS) {
      return SystemError("cannot connect");
    }
    return WrapSocket(std::move(socket), Role::kDialer);
  }

  void AwaitConnection() {
    acceptor_.async_wait(
        asio::posix::descriptor_base::wait_read,
        liveness_token_.BindWhileAlive([this](boost::system::error_code) { Accept(); }));
  }

  void Accept() {
    tcp::endpoint from;
    auto size = static_cast<socklen_t>(from.capacity());
    Fd socket(accept4(acceptor_.native_handle(), from.data(), &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket) {
      StartInboundHandshake(std::move(socket), from.address().to_string());
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
      PLOG(WARNING) << "cannot accept a connection from another node";
      retry_timer_.expires_after(kAcceptRetryDelay);
      retry_timer_.async_wait(
          liveness_token_.BindWhileAlive([this](boost::system::error_code) { Accept(); }));
      return;
    }
    AwaitConnection();
  }

  void StartInboundHandshake(Fd socket, const std::string& host) {
    absl::StatusOr<PeerConnection> connection = WrapSocket(std::move(socket), Role::kAcceptor);
    if (!connection.ok()) return;
    if (inbound_handshakes_.size() == kMaxPendingHandshakes) inbound_handshakes_.pop_front();
    const auto handshake =
        inbound_handshakes_.emplace(inbound_handshakes_.end(), io_, *std::move(connection),
                                    MakeHandshakeMessage({}, {}), options_.handshake_timeout);
    handshake->Start([this](const HandshakeMessage& remote) { return ValidateHandshake(remote); },
                     [this, handshake, host](auto result, const HandshakeMessage& remote) {
                       inbound_handshakes_.erase(handshake);
                       if (result.ok()) {
                         handlers_.at(remote.type)(NodeId{remote.from}, *std::move(result));
                       } else {
                         LOG(WARNING) << "refused a connection from " << host << ": "
                                      << result.status().message();
                       }
                     });
  }

  [[nodiscard]] HandshakeStatus ValidateHandshake(const HandshakeMessage& remote) const {
    if (remote.version != options_.protocol_version) return HandshakeStatus::kWrongVersion;
    if (remote.to != self_.value || remote.from == self_.value) return HandshakeStatus::kWrongNode;
    if (is_dead_ && is_dead_(NodeId{remote.from})) return HandshakeStatus::kDead;
    return handlers_.contains(remote.type) ? HandshakeStatus::kAccepted
                                           : HandshakeStatus::kUnsupportedType;
  }

  asio::io_context& io_;
  const NodeId self_;
  const TlsContext tls_;
  const PeerServerOptions options_;
  std::string address_;
  asio::posix::stream_descriptor acceptor_;
  asio::steady_timer retry_timer_;
  LivenessToken liveness_token_;
  std::map<ConnectionType, AcceptHandler> handlers_;
  std::function<bool(NodeId)> is_dead_;
  std::list<Handshake> outbound_handshakes_;
  std::list<Handshake> inbound_handshakes_;  // oldest first
};

}  // namespace

absl::StatusOr<std::unique_ptr<PeerServer>> PeerServer::Open(asio::io_context& io, NodeId self,
                                                             const Credentials& credentials,
                                                             const std::string& host,
                                                             const PeerServerOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);  // OpenSSL writes without MSG_NOSIGNAL
  TENURE_ASSIGN_OR_RETURN(tls, TlsContext::Create(credentials));
  auto peer_server = std::make_unique<TlsPeerServer>(io, self, std::move(tls), options);
  TENURE_RETURN_IF_ERROR(peer_server->Listen(host));
  return peer_server;
}

}  // namespace tenure
