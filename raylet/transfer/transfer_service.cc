#include "raylet/transfer/transfer_service.h"

#include "common/config/runtime_config.h"
#include "raylet/drain/object_migrator.h"
#include "raylet/gcs_client/membership.h"
#include "raylet/transfer/object_transfer_manager.h"
#include "raylet/transfer/tcp_bulk_transport.h"

namespace tenure {
namespace {

std::optional<std::string> GetAddress(const Membership& membership, NodeId node) {
  const Membership::Node* found = membership.FindNode(node);
  return found == nullptr ? std::nullopt : std::optional(found->info.relay_address());
}

std::vector<NodeId> ListDestinations(const Membership& membership, NodeId self) {
  std::vector<NodeId> nodes;
  for (const auto& [id, node] : membership.nodes()) {
    if (id != self && node.info.state() == wire::NODE_ALIVE) nodes.push_back(id);
  }
  return nodes;
}

class TcpTransferService final : public TransferService {
 public:
  TcpTransferService(Endpoint& endpoint, PeerServer& peer_server, const Membership& membership,
                     Store& store, Executor post)
      : transport_({peer_server, store.arena(), endpoint.timers(),
                    endpoint.config().transfer_connect_timeout,
                    [&membership](NodeId node) { return GetAddress(membership, node); },
                    std::move(post)}),
        transfer_manager_(endpoint, store.manager(), transport_),
        object_migrator_(endpoint, store.manager().objects(),
                         [&membership, self = endpoint.self()] {
                           return ListDestinations(membership, GetNodeId(self));
                         }) {}

  void Drain(std::function<void(absl::Status)> done) override {
    object_migrator_.MigrateObjects(std::move(done));
  }
  [[nodiscard]] std::string DescribeDrain() const override {
    return object_migrator_.DescribeProgress();
  }

 private:
  TcpBulkTransport transport_;
  ObjectTransferManager transfer_manager_;
  ObjectMigrator object_migrator_;
};

}  // namespace

std::unique_ptr<TransferService> TransferService::Start(Endpoint& endpoint, PeerServer& peer_server,
                                                        const Membership& membership, Store& store,
                                                        Executor post) {
  return std::make_unique<TcpTransferService>(endpoint, peer_server, membership, store,
                                              std::move(post));
}

}  // namespace tenure
