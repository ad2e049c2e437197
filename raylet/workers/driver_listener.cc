#include "raylet/workers/driver_listener.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/socket.h>

#include "common/ipc/packets.h"
#include "common/os/process.h"
#include "common/types/death_info.h"
#include "common/types/protocol_version.h"
#include "common/util/logging.h"
#include "proto/link.pb.h"
#include "proto/worker.pb.h"

namespace tenure {
namespace {

constexpr Duration kAcceptRetryInterval = std::chrono::milliseconds(100);

// Without this packet, the peer would see only a closed socket, and assume that the raylet died.
void SendRejection(const Fd& socket, const absl::Status& error) {
  std::string message(error.message());
  if (absl::IsResourceExhausted(error)) {
    absl::StrAppend(&message, " (its limit is ", GetDescriptorLimit(),
                    " file descriptors; see `ulimit -Hn`, or LimitNOFILE under systemd)");
  }
  LOG(WARNING) << "cannot register a process: " << message;
  wire::Packet packet;
  packet.set_protocol(kProtocolVersion);
  packet.mutable_registration()->set_error(message);
  SendPacket(socket.get(), packet.SerializeAsString(), {});
}

}  // namespace

DriverListener::DriverListener(EventLoop& loop, IpcServer& ipc_server,
                               ClientRegistrar& client_registrar)
    : loop_(loop),
      ipc_server_(ipc_server),
      client_registrar_(client_registrar),
      accept_retry_timer_(ipc_server.endpoint().timers(), [this] { listener_->Resume(); }) {}

void DriverListener::Listen(Fd listener) {
  fcntl(listener.get(), F_SETFL, O_NONBLOCK);
  reserved_fd_ = DuplicateFd(listener.get()).value_or(Fd());
  listener_ = std::make_unique<FdWatcher>(
      loop_, std::move(listener), [this] { ipc_server_.Run([this] { AcceptConnection(); }); });
}

void DriverListener::AcceptConnection() {
  Fd socket(accept4(listener_->fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (socket) {
    RegisterDriver(std::move(socket)).IgnoreError();
  } else if ((errno == EMFILE || errno == ENFILE) && reserved_fd_) {
    RejectForDescriptorLimit(errno);
  } else if (errno != EAGAIN && errno != ECONNABORTED) {
    PLOG(WARNING) << "cannot accept a connection";
    listener_->Pause();  // otherwise the loop would spin on the pending connection
    accept_retry_timer_.FireWithin(kAcceptRetryInterval);
  }
  if (!reserved_fd_) reserved_fd_ = DuplicateFd(listener_->fd()).value_or(Fd());
}

void DriverListener::RejectForDescriptorLimit(int accept_error) {
  reserved_fd_ = Fd();
  const Fd socket(accept4(listener_->fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket) return;
  SendRejection(socket, absl::ErrnoToStatus(accept_error, "cannot accept a connection"));
}

absl::StatusOr<ProcessId> DriverListener::RegisterDriver(Fd socket) {
  absl::StatusOr<ProcessId> id = RegisterPeer(socket);
  if (!id.ok()) SendRejection(socket, id.status());
  return id;
}

absl::StatusOr<ProcessId> DriverListener::RegisterPeer(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return SystemError("cannot identify a driver");
  }
  if (peer.uid != geteuid() && peer.uid != 0) {
    return absl::PermissionDeniedError(
        absl::StrCat("the process has UID ", peer.uid, ", but the raylet has UID ", geteuid()));
  }
  Fd pidfd;
  // The PID of a process outside this PID namespace is 0, so only its socket can be watched.
  if (peer.pid != 0) {
    TENURE_ASSIGN_OR_RETURN(process, Process::Open(peer.pid));
    pidfd = std::move(process).TakePidfd();
  }
  TENURE_ASSIGN_OR_RETURN(socket_copy, DuplicateFd(socket.get()));
  TENURE_ASSIGN_OR_RETURN(id,
                          client_registrar_.RegisterClient(std::move(socket_copy), peer.pid, {}));
  std::unique_ptr<FdWatcher>& watcher = exit_watchers_[id];
  if (pidfd) {
    watcher = std::make_unique<FdWatcher>(loop_, std::move(pidfd), [this, process = id] {
      RemoveDriver(process, MakeDeathInfo(wire::DeathInfo::DRIVER_EXITED));
    });
  }
  return id;
}

void DriverListener::OnConnectionError(ProcessId process, const std::string& reason) {
  RemoveDriver(process, MakeDeathInfo(wire::DeathInfo::CONNECTION_LOST, reason));
}

void DriverListener::RemoveDriver(ProcessId process, const wire::DeathInfo& death) {
  if (exit_watchers_.erase(process) == 0) return;
  ipc_server_.ReportDeath(process, death);
}

}  // namespace tenure
