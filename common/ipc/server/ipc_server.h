#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/os/fd.h"
#include "common/rpc/endpoint.h"
#include "common/util/status_macros.h"

namespace boost::asio {
class io_context;  // NOLINT(readability-identifier-naming): Asio's name
}

namespace tenure {

namespace wire {
class RegisterClientReply;
}

class LocalTransport;

// The raylet's side of the links. It runs the raylet's Endpoint on an Asio loop, establishes links
// between local processes, and reports their deaths. Use it only on the loop's thread. It is
// abstract only to hide its members; there is one implementation.
class IpcServer {
 public:
  // Called once for a process that closed its socket or violated the protocol. The handler must
  // ensure that the process can send nothing more, and then call ReportDeath.
  using BrokenHandler = std::function<void(ProcessId process, const std::string& reason)>;
  static absl::StatusOr<std::unique_ptr<IpcServer>> Create(boost::asio::io_context& io, NodeId node,
                                                           BrokenHandler on_broken);
  virtual ~IpcServer() = default;

  virtual Endpoint& endpoint() = 0;

  // Takes the raylet's end of a SOCK_SEQPACKET socket, and sends the registration packet:
  // `registration`, which has the process's ID, the endpoint's configuration overrides, and
  // duplicates of `descriptors` for WorkerEventLoop::TakeDescriptors.
  virtual absl::Status AddClient(Fd socket, const wire::RegisterClientReply& registration,
                                 const std::vector<int>& descriptors) = 0;
  // Returns the descriptor that `process` passed with SendDescriptorPacket. If the process sent it
  // before a message, it is available in that message's handler. Returns NotFound if there is none,
  // or ResourceExhausted if the raylet had too many open files to receive it.
  virtual absl::StatusOr<Fd> TakeDescriptor(ProcessId process) = 0;
  // Delivers the remaining messages of `process` and then its Down, to the raylet and to all its
  // peers.
  virtual void ReportDeath(ProcessId process, const wire::DeathInfo& death) = 0;

  // Runs an event that did not come through a link: sets the endpoint's time, runs `event` and
  // deferred work, publishes sent messages, and schedules newly armed timers.
  virtual void Run(const std::function<void()>& event) = 0;
  // Delivers the messages in every ring. It must not be called inside a handler; use
  // Endpoint::Defer.
  virtual void Poll() = 0;

  // For the relay.
  virtual LocalTransport& local_transport() = 0;
};

}  // namespace tenure
