#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "raylet/event_loop/event_loop.h"
#include "raylet/workers/client_registrar.h"

namespace tenure {

// Registers the processes that the raylet did not start, drivers and tools, and reports their
// exits.
class DriverListener {
 public:
  DriverListener(EventLoop& loop, IpcServer& ipc_server, ClientRegistrar& client_registrar);

  // Registers each process that connects to `listener`.
  void Listen(Fd listener);
  // Registers the peer of `socket`. On failure, sends it the error.
  absl::StatusOr<ProcessId> RegisterDriver(Fd socket);
  // Reports `process` as dead, if this class registered it.
  void OnConnectionError(ProcessId process, const std::string& reason);

 private:
  void AcceptConnection();
  void RejectForDescriptorLimit(int accept_error);
  absl::StatusOr<ProcessId> RegisterPeer(const Fd& socket);
  void RemoveDriver(ProcessId process, const wire::DeathInfo& death);

  EventLoop& loop_;
  IpcServer& ipc_server_;
  ClientRegistrar& client_registrar_;
  std::unique_ptr<FdWatcher> listener_;
  Timer accept_retry_timer_;
  // Closed when no other descriptor is free, so that a connection can be accepted and rejected.
  Fd reserved_fd_;
  // Watches each pidfd, because a socket outlives its process if a child has a copy of it.
  std::map<ProcessId, std::unique_ptr<FdWatcher>> exit_watchers_;
};

}  // namespace tenure
