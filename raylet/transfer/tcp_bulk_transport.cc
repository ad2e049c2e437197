#include "raylet/transfer/tcp_bulk_transport.h"

#include "common/util/logging.h"

namespace tenure {
namespace {

using namespace std::chrono_literals;

constexpr Duration kRedialDelay = 50ms;

}  // namespace

TcpBulkTransport::Peer::Peer(TcpBulkTransport& transport, NodeId node)
    : expected(transport.dependencies_.arena.segments()),
      redial(transport.dependencies_.timers, [&transport, node] { transport.Dial(node); }) {}

TcpBulkTransport::TcpBulkTransport(Dependencies dependencies)
    : dependencies_(std::move(dependencies)) {
  dependencies_.peer_server.SetAcceptHandler(
      ConnectionType::kTransfer,
      [this](NodeId from, PeerConnection connection) { Accept(from, std::move(connection)); });
}

TcpBulkTransport::Peer& TcpBulkTransport::GetPeer(NodeId node) {
  std::shared_ptr<Peer>& peer = peers_[node];
  if (!peer) peer = std::make_shared<Peer>(*this, node);
  return *peer;
}

std::function<void(std::function<void(TcpBulkTransport::Peer&)>)>
TcpBulkTransport::MakePeerExecutor(NodeId node) {
  return [post = dependencies_.post,
          weak = std::weak_ptr(peers_.at(node))](std::function<void(Peer&)> work) {
    post([weak, work = std::move(work)] {
      if (const auto peer = weak.lock()) work(*peer);
    });
  };
}

void TcpBulkTransport::StartReceiving(NodeId from, PullId pull, std::vector<Extent> into,
                                      std::function<void()> done) {
  Peer& peer = GetPeer(from);
  peer.receive_callbacks.emplace(pull, std::move(done));
  peer.expected.Add(pull, std::move(into));
}

void TcpBulkTransport::StopReceiving(NodeId from, PullId pull) {
  Peer& peer = GetPeer(from);
  peer.receive_callbacks.erase(pull);
  peer.expected.Remove(pull);
}

void TcpBulkTransport::Accept(NodeId from, PeerConnection connection) {
  Peer& peer = GetPeer(from);
  // Replacing the receiver closes the previous connection, so only one thread writes a pull's data.
  peer.receiver.emplace(
      std::move(connection), peer.expected, [post = MakePeerExecutor(from)](PullId pull) {
        post([pull](Peer& sender) {
          if (const auto receive_callbacks = sender.receive_callbacks.extract(pull))
            receive_callbacks.mapped()();
        });
      });
}

void TcpBulkTransport::Send(NodeId to, PullId pull, std::vector<Extent> extents, bool urgent,
                            std::function<void(const absl::Status&)> failed) {
  Peer& peer = GetPeer(to);
  if (peer.sender) peer.sender->Add(pull, extents, urgent);
  peer.sends[pull] = {std::move(extents), urgent, std::move(failed)};
  if (!peer.redial.armed()) Dial(to);
}

void TcpBulkTransport::StopSending(NodeId to, PullId pull) {
  Peer& peer = GetPeer(to);
  peer.sends.erase(pull);
  if (peer.sends.empty()) peer.failing_since.reset();
  if (peer.sender) peer.sender->Remove(pull);
}

void TcpBulkTransport::RemovePeer(NodeId node) { peers_.erase(node); }

void TcpBulkTransport::Dial(NodeId node) {
  Peer& peer = GetPeer(node);
  if (peer.sender || peer.sends.empty() || std::exchange(peer.dialing, true)) return;
  const auto dialed = [this, node,
                       post = MakePeerExecutor(node)](absl::StatusOr<PeerConnection> result) {
    post([this, node, shared = std::make_shared<decltype(result)>(std::move(result))](Peer& local) {
      OnDialed(node, local, std::move(*shared));
    });
  };
  const std::optional<std::string> address = dependencies_.get_address(node);
  if (!address) return dialed(absl::NotFoundError("the GCS has not published the node's address"));
  dependencies_.peer_server.Dial(node, *address, ConnectionType::kTransfer, dialed);
}

void TcpBulkTransport::OnDialed(NodeId node, Peer& peer,
                                absl::StatusOr<PeerConnection> connection) {
  peer.dialing = false;
  if (connection.ok()) {
    peer.failing_since.reset();
    peer.sender.emplace(*std::move(connection), dependencies_.arena,
                        [post = MakePeerExecutor(node)] {
                          post([](Peer& local) {
                            local.sender.reset();
                            local.redial.FireWithin(kRedialDelay);
                          });
                        });
    for (const auto& [pull, send] : peer.sends) peer.sender->Add(pull, send.extents, send.urgent);
    return;
  }
  LOG(WARNING) << "Cannot connect to node " << node.Hex()
               << " to send it objects: " << connection.status().message();
  if (peer.sends.empty()) return;
  const Time now = dependencies_.timers.Now();
  if (!peer.failing_since) peer.failing_since = now;
  if (now - *peer.failing_since < dependencies_.connect_timeout)
    return peer.redial.FireWithin(kRedialDelay);
  peer.failing_since.reset();
  for (const auto& [pull, send] : std::exchange(peer.sends, {})) send.failed(connection.status());
}

}  // namespace tenure
