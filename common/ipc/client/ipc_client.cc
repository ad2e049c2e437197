#include "common/ipc/client/ipc_client.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/socket.h>

#include "common/config/runtime_config.h"
#include "common/types/protocol_version.h"
#include "proto/link.pb.h"

namespace tenure {

absl::StatusOr<std::unique_ptr<IpcClient>> IpcClient::Attach(Fd socket) {
  // If a child process inherited the socket, the raylet would not see this process exit.
  if (fcntl(socket.get(), F_SETFD, FD_CLOEXEC) != 0) return SystemError("no socket to the raylet");
  absl::StatusOr<ReceivedPacket> received = ReceivePacket(socket.get());
  if (!received.ok()) {
    return absl::UnavailableError(absl::StrCat("the raylet ", received.status().message()));
  }
  wire::Packet packet;
  const bool parsed = packet.ParseFromString(received->bytes);
  if (parsed) {
    TENURE_RETURN_IF_ERROR(CheckProtocolVersion(packet.protocol(), "the raylet", "this program"));
  }
  if (!packet.registration().error().empty()) {
    return absl::UnavailableError(
        absl::StrCat("the raylet is running, but could not register this process: ",
                     packet.registration().error()));
  }
  if (!parsed || !packet.has_registration() ||
      received->descriptors.size() < kRegistrationDescriptorCount) {
    return absl::DataLossError("the raylet sent a malformed registration packet");
  }
  TENURE_ASSIGN_OR_RETURN(notifier, Notifier::Map(received->descriptors[kOwnNotifier]));
  auto client =
      std::make_unique<IpcClient>(std::move(socket), packet.registration(), std::move(notifier));
  RuntimeConfig& config = client->table().endpoint().mutable_config();
  for (const std::string& assignment : packet.config_overrides()) {
    // Ignores a setting that this build lacks; the raylet has validated the values.
    config.ApplyOverride(assignment).IgnoreError();
  }
  TENURE_RETURN_IF_ERROR(config.ApplyEnvironment());
  config.EnableDiagnostics();
  TENURE_RETURN_IF_ERROR(client->Open(std::move(received->descriptors)));
  return client;
}

IpcClient::IpcClient(Fd socket, wire::RegisterClientReply registration, Notifier notifier)
    : socket_(std::move(socket)),
      registration_(std::move(registration)),
      raylet_(GetRayletId(GetNodeId(ProcessId{registration_.process()}))),
      notifier_(std::move(notifier)),
      table_(ProcessId{registration_.process()}, *this) {}

absl::Status IpcClient::Open(std::vector<Fd> descriptors) {
  raylet_event_ = std::move(descriptors[kRayletEvent]);
  TENURE_RETURN_IF_ERROR(table_.AttachSelf(descriptors[kOwnNotifier], raylet_event_));
  wire::LinkEstablished to_raylet;
  to_raylet.set_peer(raylet_.value);
  to_raylet.set_second_side(true);
  to_raylet.set_slot(GetSlot(table_.endpoint().self()));
  TENURE_RETURN_IF_ERROR(
      AttachLink(to_raylet, descriptors[kRingsToRaylet], descriptors[kRayletNotifier]));
  descriptors.erase(descriptors.begin(), descriptors.begin() + kRegistrationDescriptorCount);
  store_descriptors_ = std::move(descriptors);
  return absl::OkStatus();
}

void IpcClient::OnNewPeer(ProcessId peer) {
  wire::RequestLink request;
  request.set_peer(peer.value);
  table_.endpoint().Send(raylet_, request);
}

void IpcClient::OnMalformed(ProcessId peer, const std::string& reason) {
  if (peer == raylet_) {
    raylet_protocol_error_ = reason;
    StopReceiving();  // OnReceived then delivers the raylet's Down
    return;
  }
  wire::ProtocolErrorReport report;
  report.set_peer(peer.value);
  report.set_reason(reason);
  table_.endpoint().Send(raylet_, report);
}

bool IpcClient::OnReceived(const absl::StatusOr<ReceivedPacket>& received) {
  const absl::Status status = received.ok() ? OnPacket(*received) : received.status();
  if (status.ok()) return true;
  shutdown(socket_.get(), SHUT_RDWR);
  wire::DeathInfo death;
  death.set_reason(wire::DeathInfo::CONNECTION_LOST);
  death.set_detail(raylet_protocol_error_.empty() ? std::string(status.message())
                                                  : raylet_protocol_error_);
  table_.HandlePeerDeath(raylet_, death);
  return false;
}

absl::Status IpcClient::OnPacket(const ReceivedPacket& received) {
  wire::Packet packet;
  const bool parsed = packet.ParseFromString(received.bytes);
  if (parsed && packet.has_down()) {
    table_.HandlePeerDeath(ProcessId{packet.down().peer()}, packet.down().death());
    return absl::OkStatus();
  }
  if (!parsed || !packet.has_link_established() || received.descriptors.size() != 2) {
    return absl::DataLossError("sent a malformed packet");
  }
  absl::Status attached =
      AttachLink(packet.link_established(), received.descriptors[0], received.descriptors[1]);
  if (attached.ok()) return attached;
  return {attached.code(), absl::StrCat("sent a link that cannot be mapped: ", attached.message())};
}

absl::Status IpcClient::AttachLink(const wire::LinkEstablished& link_established, const Fd& rings,
                                   const Fd& notifier) {
  const ProcessId peer{link_established.peer()};
  const DuplexRing::Side side =
      link_established.second_side() ? DuplexRing::Side::kSecond : DuplexRing::Side::kFirst;
  TENURE_ASSIGN_OR_RETURN(notifier_client,
                          NotifierClient::Map(notifier, link_established.slot(), raylet_event_));
  TENURE_ASSIGN_OR_RETURN(duplex_ring, DuplexRing::Map(rings, side, std::move(notifier_client)));
  table_.Attach(peer, std::move(duplex_ring));
  notifier_.MarkPending(GetSlotMask(peer));
  return absl::OkStatus();
}

void IpcClient::StopReceiving() { shutdown(socket_.get(), SHUT_RD); }

void IpcClient::Close() {
  table_.Flush();
  shutdown(socket_.get(), SHUT_RDWR);  // a forked child may hold a copy
}

void IpcClient::AbandonAfterFork() {
  socket_ = Fd();
  raylet_event_ = Fd();
}

}  // namespace tenure
