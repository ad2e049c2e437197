#pragma once

// The interfaces between IpcServer and the relay. To a local process, including the raylet, a peer
// on another node is an ordinary DuplexRing whose other end the relay holds. Every call is made
// inside IpcServer::Run, and none delivers messages.

#include <optional>
#include <string>

#include "common/ipc/duplex_ring.h"
#include "proto/worker.pb.h"

namespace tenure {

// Implemented by the relay, and called by IpcServer.
class RemoteTransport {
 public:
  // `local` is alive and requests a link to `remote`, which may already exist.
  virtual void OpenLink(ProcessId local, ProcessId remote) = 0;
  // `remote` has violated the protocol on its link to `local`, so one of the two must be
  // terminated.
  virtual void ReportProtocolError(ProcessId local, ProcessId remote,
                                   const std::string& reason) = 0;
  virtual void OnLocalDeath(ProcessId local, const wire::DeathInfo& death) = 0;
  // `slots` were pending in the raylet's notifier.
  virtual void ProcessSlots(SlotSet slots) = 0;
  // Called at the end of each IpcServer::Run.
  virtual void Flush() = 0;

 protected:
  ~RemoteTransport() = default;
};

// Implemented by IpcServer, and called by the relay.
class LocalTransport {
 public:
  // While `remote_transport` is null, every process of another node is reported as down.
  virtual void SetRemoteTransport(RemoteTransport* remote_transport) = 0;
  // Returns nullopt if `local` is alive.
  [[nodiscard]] virtual std::optional<wire::DeathInfo> GetDeathInfo(ProcessId local) const = 0;
  // Gives the live process `local` one end of a new link, on which it notifies `slot` of the
  // raylet's notifier, and returns the other end.
  virtual absl::StatusOr<DuplexRing> CreateLink(ProcessId local, ProcessId remote,
                                                unsigned slot) = 0;
  // Delivers the Down of `remote` to `local`, after the bytes published in their link's ring.
  virtual void NotifyPeerDown(ProcessId local, ProcessId remote, const wire::DeathInfo& death) = 0;
  // Makes the raylet terminate `local` for a protocol error. `reason` completes "its process ...".
  virtual void DisconnectClient(ProcessId local, const std::string& reason) = 0;
  // A reply is expected within microseconds, so the loop should spin instead of sleeping.
  virtual void ExtendPolling() = 0;

 protected:
  ~LocalTransport() = default;
};

}  // namespace tenure
