#include "tests/support/ipc/test_cluster.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <list>
#include <optional>

#include "common/net/address.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

sockaddr_in MakeLoopbackAddress(std::uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// Returns false when `stop` is requested.
bool AwaitReadable(const std::stop_token& stop, int socket) {
  pollfd ready{.fd = socket, .events = POLLIN};
  while (!stop.stop_requested()) {
    if (poll(&ready, 1, 10) == 1) return true;
  }
  return false;
}

}  // namespace

const Credentials& GetClusterCredentials() {
  static const Credentials credentials = Credentials::Generate().value();
  return credentials;
}

RelayNode::RelayNode(NodeId node, const PeerServerOptions& server_options,
                     const RelayOptions& options, const Credentials& credentials)
    : TestNode(node) {
  Call([&] {
    peer_server_ = PeerServer::Open(io(), node, credentials, kLoopback, server_options).value();
    peer_server_->SetAcceptHandler(
        ConnectionType::kTransfer,
        [this](NodeId, PeerConnection connection) { transfers.push_back(std::move(connection)); });
    relay_ = StartRelay(
        io(), ipc_server(), *peer_server_, membership_,
        [this](NodeId peer) { unreachable.push_back(peer); }, options);
  });
}

RelayNode::~RelayNode() { Stop(); }

void RelayNode::Apply(const wire::NodeInfo& info) {
  wire::NodeChanges changes;
  // The GCS announces IDs in order, and Membership treats a skipped ID as dead.
  for (std::uint32_t earlier = 1; earlier < info.id(); ++earlier)
    changes.add_nodes()->set_id(earlier);
  *changes.add_nodes() = info;
  Call([&] { membership_.Apply(changes); });
}

void RelayNode::AddPeer(NodeId node, const std::string& address) {
  wire::NodeInfo info;
  info.set_id(node.value);
  info.set_state(wire::NODE_ALIVE);
  info.set_relay_address(address);
  Apply(info);
}

void RelayNode::DeclareDead(NodeId node) {
  wire::NodeInfo info;
  info.set_id(node.value);
  info.set_state(wire::NODE_DEAD);
  info.mutable_death()->set_reason(wire::NodeDeath::HEARTBEAT_TIMEOUT);
  info.mutable_death()->set_timeout_millis(4000);
  Apply(info);
}

absl::StatusOr<PeerConnection> RelayNode::Dial(NodeId node, const std::string& address,
                                               ConnectionType type) {
  std::optional<absl::StatusOr<PeerConnection>> result;
  Call([&] {
    peer_server_->Dial(node, address, type, [&](auto dialed) { result = std::move(dialed); });
  });
  CHECK(Await([&] { return result.has_value(); }));
  return *std::move(result);
}

Fd ConnectTo(const std::string& address) {
  const sockaddr_in target = MakeLoopbackAddress(Address::Parse(address)->port);
  Fd connection(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  PCHECK(connect(connection.get(), reinterpret_cast<const sockaddr*>(&target), sizeof target) == 0);
  return connection;
}

Proxy::Proxy(std::string target)
    : target_(std::move(target)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in bound = MakeLoopbackAddress(0);
  socklen_t size = sizeof bound;
  auto* const generic = reinterpret_cast<sockaddr*>(&bound);
  PCHECK(bind(listener_.get(), generic, size) == 0 && listen(listener_.get(), SOMAXCONN) == 0 &&
         getsockname(listener_.get(), generic, &size) == 0);
  address_ = Address{kLoopback, ntohs(bound.sin_port)}.ToString();
  acceptor_ = std::jthread([this](const std::stop_token& stop) { Accept(stop); });
}

void Proxy::Accept(const std::stop_token& stop) {
  std::list<Fd> sockets;
  std::list<std::jthread> forwarders;
  while (AwaitReadable(stop, listener_.get())) {
    const int client_socket =
        sockets.emplace_back(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)).get();
    const int server_socket = sockets.emplace_back(ConnectTo(target_)).get();
    ++connections_;
    forwarders.emplace_back([=, this] { ForwardBytes(stop, client_socket, server_socket); });
    forwarders.emplace_back([=, this] { ForwardBytes(stop, server_socket, client_socket); });
  }
  for (const Fd& open : sockets) shutdown(open.get(), SHUT_RDWR);
}

void Proxy::ForwardBytes(const std::stop_token& stop, int from, int to) {
  std::array<char, 20'000> buffer{};
  std::size_t forwarded_bytes = 0;
  bool lost = false;
  while (AwaitReadable(stop, from)) {
    const ssize_t size = recv(from, buffer.data(), buffer.size(), 0);
    if (size <= 0) break;
    if (std::string_view(buffer.data(), size).find(kSecret) != std::string_view::npos)
      saw_secret_ = true;
    lost = lost || drop_bytes_;
    if (lost) continue;
    forwarded_bytes += size;
    if (close_after_bytes_ != 0 && forwarded_bytes > close_after_bytes_) break;
    if (send(to, buffer.data(), size, MSG_NOSIGNAL) != size) break;
  }
  if (lost) return;
  shutdown(from, SHUT_RDWR);
  shutdown(to, SHUT_RDWR);
}

}  // namespace tenure
