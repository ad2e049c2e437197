#include "raylet/relay/relay.h"

#include <absl/strings/str_cat.h>

#include <map>
#include <vector>

#include "common/config/runtime_config.h"
#include "common/types/node_death.h"
#include "common/util/logging.h"
#include "raylet/relay/link_multiplexer.h"
#include "raylet/relay/node_stream.h"

namespace tenure {
namespace {

class TcpRelay final : public Relay,
                       private RemoteTransport,
                       private LinkMultiplexer::Streams,
                       private NodeStream::Owner {
 public:
  TcpRelay(boost::asio::io_context& io, IpcServer& ipc_server, PeerServer& peer_server,
           Membership& membership, std::function<void(NodeId)> report_unreachable,
           const RelayOptions& options)
      : context_{io, ipc_server, peer_server, membership, *this, options},
        local_transport_(ipc_server.local_transport()),
        report_unreachable_(std::move(report_unreachable)),
        multiplexer_(GetNodeId(ipc_server.endpoint().self()), local_transport_, *this,
                     ipc_server.endpoint().timers()) {
    local_transport_.SetRemoteTransport(this);
    peer_server.RejectDeadNodes([&membership](NodeId node) { return membership.IsDead(node); });
    peer_server.SetAcceptHandler(
        ConnectionType::kRelay,
        liveness_token_.BindWhileAlive([this](NodeId from, PeerConnection connection) {
          context_.ipc_server.Run([&] {
            if (!IsDead(from)) GetOrCreateStream(from).Accept(std::move(connection));
          });
        }));
    membership.OnNode(liveness_token_.BindWhileAlive([this](const wire::NodeInfo& info) {
      const NodeId node{info.id()};
      if (info.state() == wire::NODE_DEAD) {
        OnNodeDead(node);
      } else {
        ScheduleFlush(node);  // bytes may be waiting for its address
      }
    }));
  }

  ~TcpRelay() override { local_transport_.SetRemoteTransport(nullptr); }

 private:
  [[nodiscard]] bool IsDead(NodeId node) const { return context_.membership.IsDead(node); }

  [[nodiscard]] wire::DeathInfo MakeNodeDeathInfo(NodeId node) const {
    wire::DeathInfo death;
    for (const wire::NodeInfo& info : context_.membership.recently_dead()) {
      if (info.id() != node.value) continue;
      death.set_detail(FormatNodeDeathCause(info));
      const wire::NodeDeath::Reason reason = info.death().reason();
      if (reason == wire::NodeDeath::DRAINED || reason == wire::NodeDeath::STOPPED) {
        death.set_reason(wire::DeathInfo::NODE_STOPPED);
      }
    }
    death.set_node(node.value);
    death.set_node_died(true);
    return death;
  }

  NodeStream& GetOrCreateStream(NodeId node) {
    return streams_.try_emplace(node, context_, node).first->second;
  }

  void OpenLink(ProcessId local, ProcessId remote) override {
    if (!IsDead(GetNodeId(remote))) {
      multiplexer_.Open(local, remote);
    } else if (!multiplexer_.HasLink(local,
                                     remote)) {  // else the Down follows the bytes already received
      local_transport_.NotifyPeerDown(local, remote, MakeNodeDeathInfo(GetNodeId(remote)));
    }
  }

  // A Down means a death, so closing the link requires killing one end: a worker, if either is one.
  void ReportProtocolError(ProcessId local, ProcessId remote, const std::string& reason) override {
    multiplexer_.ReportProtocolError(local, remote, reason);
    if (!IsRaylet(remote) || IsDead(GetNodeId(remote)) || !multiplexer_.HasLink(local, remote))
      return;
    if (IsRaylet(local)) {
      GetOrCreateStream(GetNodeId(remote)).MarkCorrupt(reason);
    } else {
      local_transport_.DisconnectClient(
          local, absl::StrCat("lost its link to the raylet of node ", GetNodeId(remote).Hex(),
                              ", which ", reason));
    }
  }

  void OnLocalDeath(ProcessId local, const wire::DeathInfo& death) override {
    multiplexer_.OnLocalDeath(local, death);
  }

  void ProcessSlots(SlotSet slots) override { multiplexer_.ProcessSlots(slots); }

  void Flush() override {
    for (const NodeId node : unflushed_) {
      if (const auto found = streams_.find(node); found != streams_.end()) found->second.Flush();
    }
    unflushed_.clear();
  }

  std::byte* Append(NodeId node, std::size_t size) override {
    return GetOrCreateStream(node).Append(size);
  }

  bool OnRecord(NodeId node, MessageType kind, std::span<const std::byte> record) override {
    return multiplexer_.OnRecord(node, kind, record);
  }

  void ScheduleFlush(NodeId node) override {
    if (unflushed_.empty() || unflushed_.back() != node) unflushed_.push_back(node);
  }

  void OnUnreachable(NodeId node) override {
    LOG(WARNING) << "node " << node.Hex() << " is unreachable; reporting it to the GCS";
    report_unreachable_(node);
  }

  void OnNodeDead(NodeId node) override {
    multiplexer_.OnNodeDeath(node, MakeNodeDeathInfo(node));
    streams_.erase(node);
  }

  const NodeStream::Context context_;
  LocalTransport& local_transport_;
  const std::function<void(NodeId)> report_unreachable_;
  LinkMultiplexer multiplexer_;
  std::map<NodeId, NodeStream> streams_;
  std::vector<NodeId> unflushed_;
  LivenessToken liveness_token_;
};

}  // namespace

std::unique_ptr<Relay> StartRelay(boost::asio::io_context& io, IpcServer& ipc_server,
                                  PeerServer& peer_server, Membership& membership,
                                  std::function<void(NodeId)> report_unreachable,
                                  const RelayOptions& options) {
  return std::make_unique<TcpRelay>(io, ipc_server, peer_server, membership,
                                    std::move(report_unreachable), options);
}

std::unique_ptr<Relay> StartRelay(boost::asio::io_context& io, IpcServer& ipc_server,
                                  PeerServer& peer_server, GcsClient& gcs) {
  return StartRelay(io, ipc_server, peer_server, gcs.membership(),
                    [&gcs](NodeId node) { gcs.ReportUnreachable(node); },
                    {.unreachable_after = ipc_server.endpoint().config().peer_unreachable_timeout});
}

}  // namespace tenure
