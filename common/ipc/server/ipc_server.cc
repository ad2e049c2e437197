#include "common/ipc/server/ipc_server.h"

#include <sys/eventfd.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <map>
#include <set>

#include "common/config/runtime_config.h"
#include "common/ipc/link_table.h"
#include "common/ipc/packets.h"
#include "common/ipc/server/death_cache.h"
#include "common/ipc/server/local_socket.h"
#include "common/ipc/server/relay_interface.h"
#include "common/ipc/spin_policy.h"
#include "common/types/protocol_version.h"
#include "common/util/active_clock.h"
#include "common/util/liveness_token.h"
#include "common/util/logging.h"
#include "proto/link.pb.h"

namespace tenure {
namespace {

namespace asio = boost::asio;

// Other events of the loop run after at most this many bytes from each process.
constexpr std::size_t kMaxBytesPerIteration = std::size_t{32} << 10;
constexpr Duration kLinkRetryDelay = std::chrono::milliseconds(50);

SharedFd ShareFd(Fd file) { return std::make_shared<const Fd>(std::move(file)); }

class AsioIpcServer final : public IpcServer, private LinkTable::Delegate, private LocalTransport {
 public:
  AsioIpcServer(asio::io_context& io, NodeId node, BrokenHandler on_broken, Fd notifier_file,
                Notifier notifier)
      : io_(io),
        self_(GetRayletId(node)),
        on_broken_(std::move(on_broken)),
        notifier_file_(ShareFd(std::move(notifier_file))),
        notifier_(std::move(notifier)),
        event_reader_(io),
        wakeup_timer_(io),
        links_(self_, *this),
        link_retry_timer_(endpoint().timers(), [this] { RetryLinks(); }) {
    endpoint().timers().SetNow(Clock::now());
    handlers_.push_back(
        endpoint().On<wire::RequestLink>([this](ProcessId from, const wire::RequestLink& request) {
          EstablishLink(from, ProcessId{request.peer()});
        }));
    handlers_.push_back(endpoint().On<wire::ProtocolErrorReport>(
        [this](ProcessId from, const wire::ProtocolErrorReport& report) {
          OnProtocolErrorReport(from, ProcessId{report.peer()},
                                report.reason().substr(0, kMaxCauseBytes));
        }));
  }

  absl::Status Open() {
    event_ = ShareFd(Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
    if (!*event_) return SystemError("cannot create an eventfd");
    TENURE_ASSIGN_OR_RETURN(copy, DuplicateFd(event_->get()));
    boost::system::error_code error;
    if (event_reader_.assign(copy.get(), error)) return absl::InternalError(error.message());
    copy.Release();
    TENURE_RETURN_IF_ERROR(links_.AttachSelf(*notifier_file_, *event_));
    notifier_.SetWaitMode(WaitMode::kOnEventFd);
    AwaitEvent();
    return absl::OkStatus();
  }

  Endpoint& endpoint() override { return links_.endpoint(); }

  absl::Status AddClient(Fd socket, const wire::RegisterClientReply& registration,
                         const std::vector<int>& descriptors) override {
    const ProcessId process{registration.process()};
    CHECK(GetNodeId(process) == GetNodeId(self_) && process != self_ &&
          !clients_.contains(process));
    TENURE_ASSIGN_OR_RETURN(rings, DuplexRing::CreateFile());
    TENURE_ASSIGN_OR_RETURN(notifier, Notifier::CreateFile());
    TENURE_ASSIGN_OR_RETURN(notifier_client,
                            NotifierClient::Map(notifier, GetSlot(self_), *event_));
    TENURE_ASSIGN_OR_RETURN(
        duplex_ring, DuplexRing::Map(rings, DuplexRing::Side::kFirst, std::move(notifier_client)));
    Client client{std::make_unique<LocalSocket>(io_, endpoint().config().max_link_backlog),
                  ShareFd(std::move(notifier))};

    std::vector<SharedFd> files(kRegistrationDescriptorCount);
    files[kRingsToRaylet] = ShareFd(std::move(rings));
    files[kRayletNotifier] = notifier_file_;
    files[kRayletEvent] = event_;
    files[kOwnNotifier] = client.notifier;
    for (const int descriptor : descriptors) {
      TENURE_ASSIGN_OR_RETURN(copy, DuplicateFd(descriptor));
      files.push_back(ShareFd(std::move(copy)));
    }
    const auto error = client.socket->Open(std::move(socket), [this, process](const auto& reason) {
      Run([&] { ReportBroken(process, reason); });
    });
    if (error) return absl::InternalError("cannot watch a process's socket: " + error.message());

    wire::Packet packet;
    packet.set_protocol(kProtocolVersion);
    *packet.mutable_registration() = registration;
    for (const std::string& assignment : endpoint().config().overrides()) {
      packet.add_config_overrides(assignment);
    }
    client.socket->Send(packet.SerializeAsString(), std::move(files));
    clients_.emplace(process, std::move(client));
    links_.Attach(process, std::move(duplex_ring));
    return absl::OkStatus();
  }

  absl::StatusOr<Fd> TakeDescriptor(ProcessId process) override {
    const auto client = clients_.find(process);
    if (client == clients_.end()) return absl::NotFoundError("the process is not on this node");
    return client->second.socket->TakeDescriptor();
  }

  void ReportDeath(ProcessId process, const wire::DeathInfo& death) override {
    if (links_.delivering()) {
      endpoint().Defer([this, process, death] { HandleClientDeath(process, death); });
    } else {
      Run([&] { HandleClientDeath(process, death); });
    }
  }

  void Run(const std::function<void()>& event) override {
    if (in_event_) {
      event();
      return;
    }
    in_event_ = true;
    endpoint().timers().SetNow(clock_.Update(Clock::now()));
    endpoint().timers().set_steady_clock_lag(clock_.suspended());
    event();
    // Flushing may detect a corrupted ring, which defers more work.
    do {
      flush_again_ = false;
      endpoint().RunDeferred();
      links_.Flush();
    } while (flush_again_);
    if (remote_transport_ != nullptr) remote_transport_->Flush();
    in_event_ = false;
    ArmWakeupTimer();
  }

  void Poll() override {
    Run([this] { Deliver(LinkTable::kNoByteLimit); });
  }

  LocalTransport& local_transport() override { return *this; }

 private:
  // A live process of this node.
  struct Client {
    std::unique_ptr<LocalSocket> socket;
    SharedFd notifier;
    std::set<ProcessId> peers;  // the other clients that it has a link to
    bool broken = false;
  };

  // Links within the node.

  void OnNewPeer(ProcessId peer) override {
    if (IsRelayed(peer)) {
      remote_transport_->OpenLink(self_, peer);
      return;
    }
    // A client's link is attached in AddClient, so this peer is dead or unknown.
    endpoint().Defer([this, peer] {
      if (!clients_.contains(peer)) links_.HandlePeerDeath(peer, death_cache_.Get(peer));
    });
  }

  void OnMalformed(ProcessId peer, const std::string& reason) override {
    if (IsRelayed(peer)) {
      remote_transport_->ReportProtocolError(self_, peer, reason);
    } else {
      DisconnectClient(peer, reason);
    }
  }

  void OnProtocolErrorReport(ProcessId from, ProcessId peer, const std::string& reason) {
    const auto client = clients_.find(from);
    if (client == clients_.end()) return;
    if (IsRelayed(peer)) {
      remote_transport_->ReportProtocolError(from, peer, reason);
    } else if (peer == from || client->second.peers.contains(peer)) {
      DisconnectClient(peer, reason);
    }
  }

  void DisconnectClient(ProcessId local, const std::string& reason) override {
    LOG(WARNING) << "process " << Hex(local) << " " << reason;
    endpoint().Defer([this, local, reason] { ReportBroken(local, reason); });
    flush_again_ = true;
  }

  void ReportBroken(ProcessId process, const std::string& reason) {
    const auto client = clients_.find(process);
    if (client != clients_.end() && !std::exchange(client->second.broken, true)) {
      on_broken_(process, reason);
    }
  }

  void EstablishLink(ProcessId requester, ProcessId peer) {
    const auto first = clients_.find(requester);
    if (first == clients_.end() || peer == requester || peer == self_) return;
    if (IsRelayed(peer)) {
      remote_transport_->OpenLink(requester, peer);
      return;
    }
    if (first->second.peers.contains(peer)) return;  // both ends requested it concurrently
    const auto second = clients_.find(peer);
    if (second == clients_.end()) {
      SendDown(first->second, peer, death_cache_.Get(peer));
      return;
    }
    absl::StatusOr<Fd> file = DuplexRing::CreateFile();
    if (!file.ok()) {
      LOG(WARNING) << "Cannot create a link, and will retry: " << file.status().message();
      pending_links_.emplace(requester, peer);
      link_retry_timer_.FireWithin(kLinkRetryDelay);
      return;
    }
    const SharedFd rings = ShareFd(*std::move(file));
    first->second.peers.insert(peer);
    second->second.peers.insert(requester);
    SendLinkEstablished(first->second, peer, DuplexRing::Side::kFirst, GetSlot(requester),
                        {rings, second->second.notifier});
    SendLinkEstablished(second->second, requester, DuplexRing::Side::kSecond, GetSlot(peer),
                        {rings, first->second.notifier});
  }

  void RetryLinks() {
    for (const auto& [requester, peer] : std::exchange(pending_links_, {}))
      EstablishLink(requester, peer);
  }

  static void SendLinkEstablished(Client& client, ProcessId peer, DuplexRing::Side side,
                                  unsigned slot, std::vector<SharedFd> descriptors) {
    wire::Packet packet;
    packet.mutable_link_established()->set_peer(peer.value);
    packet.mutable_link_established()->set_second_side(side == DuplexRing::Side::kSecond);
    packet.mutable_link_established()->set_slot(slot);
    client.socket->Send(packet.SerializeAsString(), std::move(descriptors));
  }

  static void SendDown(Client& client, ProcessId peer, const wire::DeathInfo& death) {
    client.peers.erase(peer);
    wire::Packet packet;
    packet.mutable_down()->set_peer(peer.value);
    *packet.mutable_down()->mutable_death() = death;
    client.socket->Send(packet.SerializeAsString(), {});
  }

  void HandleClientDeath(ProcessId process, const wire::DeathInfo& full_death) {
    if (endpoint().IsDown(process)) return;
    const wire::DeathInfo death = TruncateDeathInfo(full_death);
    death_cache_.Add(process, death);
    if (const auto dead = clients_.extract(process)) {
      for (const ProcessId peer : dead.mapped().peers) SendDown(clients_.at(peer), process, death);
    }
    if (remote_transport_ != nullptr) remote_transport_->OnLocalDeath(process, death);
    links_.HandlePeerDeath(process, death);
  }

  // Links to other nodes.

  [[nodiscard]] bool IsRelayed(ProcessId peer) const {
    return remote_transport_ != nullptr && GetNodeId(peer) != GetNodeId(self_);
  }

  void SetRemoteTransport(RemoteTransport* remote_transport) override {
    remote_transport_ = remote_transport;
  }

  [[nodiscard]] std::optional<wire::DeathInfo> GetDeathInfo(ProcessId local) const override {
    if (local == self_ || clients_.contains(local)) return std::nullopt;
    return death_cache_.Get(local);
  }

  absl::StatusOr<DuplexRing> CreateLink(ProcessId local, ProcessId remote, unsigned slot) override {
    const Fd& notifier = local == self_ ? *notifier_file_ : *clients_.at(local).notifier;
    TENURE_ASSIGN_OR_RETURN(rings, DuplexRing::CreateFile());
    TENURE_ASSIGN_OR_RETURN(notifier_client,
                            NotifierClient::Map(notifier, GetSlot(remote), *event_));
    TENURE_ASSIGN_OR_RETURN(
        relay_end, DuplexRing::Map(rings, DuplexRing::Side::kSecond, std::move(notifier_client)));
    if (local == self_) {
      TENURE_ASSIGN_OR_RETURN(own_notifier_client, NotifierClient::Map(notifier, slot, *event_));
      TENURE_ASSIGN_OR_RETURN(raylet_end, DuplexRing::Map(rings, DuplexRing::Side::kFirst,
                                                          std::move(own_notifier_client)));
      links_.Attach(remote, std::move(raylet_end));
    } else {
      SendLinkEstablished(clients_.at(local), remote, DuplexRing::Side::kFirst, slot,
                          {ShareFd(std::move(rings)), notifier_file_});
    }
    return std::move(relay_end);
  }

  void NotifyPeerDown(ProcessId local, ProcessId remote,
                      const wire::DeathInfo& full_death) override {
    const wire::DeathInfo death = TruncateDeathInfo(full_death);
    if (local == self_) {
      endpoint().Defer([this, remote, death] { links_.HandlePeerDeath(remote, death); });
    } else {
      SendDown(clients_.at(local), remote, death);
    }
  }

  // The loop.

  void Deliver(std::size_t max_bytes_per_peer) {
    const SlotSet pending_slots = notifier_.TakePending();
    if (remote_transport_ != nullptr) remote_transport_->ProcessSlots(pending_slots);
    const SlotSet unfinished_slots =
        links_.Deliver(pending_slots, max_bytes_per_peer).unfinished_slots;
    if (unfinished_slots != 0) notifier_.MarkPending(unfinished_slots);
  }

  void AwaitEvent() {
    const auto on_event = [this](boost::system::error_code, std::size_t) {
      if (StartPolling()) PollOnce();
      AwaitEvent();
    };
    event_reader_.async_read_some(asio::buffer(&event_count_, sizeof event_count_),
                                  liveness_token_.BindWhileAlive(on_event));
  }

  void ExtendPolling() override {
    spin_policy_.EndWait(endpoint().Now());
    spin_policy_.BeginWait(endpoint().Now());
    if (StartPolling()) SchedulePoll();
  }

  // Returns false if the loop is already polling. Otherwise PollOnce must follow.
  bool StartPolling() {
    if (std::exchange(polling_, true)) return false;
    notifier_.SetWaitMode(WaitMode::kPolling);
    return true;
  }

  void SchedulePoll() {
    asio::post(io_, liveness_token_.BindWhileAlive([this] { PollOnce(); }));
  }

  // Checks the notifier once, and reschedules itself until the spin policy says to sleep.
  void PollOnce() {
    Time now = Clock::now();
    if (!notifier_.HasPending() && !spin_policy_.SpinOnce(now)) {
      polling_ = false;
      notifier_.SetWaitMode(WaitMode::kOnEventFd);
      if (!notifier_.HasPending()) return;
      StartPolling();
    }
    if (notifier_.HasPending()) {
      spin_policy_.EndWait(now);
      Run([this] { Deliver(kMaxBytesPerIteration); });
      spin_policy_.BeginWait(Clock::now());
    }
    SchedulePoll();
  }

  void ArmWakeupTimer() {
    const Time next = clock_.PlanWakeup(endpoint().timers().GetNextDeadline());
    if (next >= wakeup_time_) return;
    wakeup_time_ = next;
    wakeup_timer_.expires_at(next);
    wakeup_timer_.async_wait(
        liveness_token_.BindWhileAlive([this](boost::system::error_code cancelled) {
          if (cancelled) return;
          wakeup_time_ = kNever;
          Run([this] { endpoint().timers().Advance(endpoint().Now()); });
        }));
  }

  asio::io_context& io_;
  const ProcessId self_;
  const BrokenHandler on_broken_;
  LivenessToken liveness_token_;
  RemoteTransport* remote_transport_ = nullptr;

  const SharedFd notifier_file_;
  Notifier notifier_;
  SharedFd event_;
  asio::posix::stream_descriptor event_reader_;
  eventfd_t event_count_ = 0;
  ActiveClock clock_;
  asio::steady_timer wakeup_timer_;
  Time wakeup_time_ = kNever;
  SpinPolicy spin_policy_;
  bool polling_ = false;
  bool in_event_ = false;
  bool flush_again_ = false;

  LinkTable links_;
  std::map<ProcessId, Client> clients_;
  DeathCache death_cache_;
  std::set<std::pair<ProcessId, ProcessId>>
      pending_links_;  // failed for lack of descriptors or memory
  Timer link_retry_timer_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<IpcServer>> IpcServer::Create(asio::io_context& io, NodeId node,
                                                             BrokenHandler on_broken) {
  TENURE_ASSIGN_OR_RETURN(file, Notifier::CreateFile());
  TENURE_ASSIGN_OR_RETURN(notifier, Notifier::Map(file));
  auto ipc_server = std::make_unique<AsioIpcServer>(io, node, std::move(on_broken), std::move(file),
                                                    std::move(notifier));
  TENURE_RETURN_IF_ERROR(ipc_server->Open());
  return ipc_server;
}

}  // namespace tenure
