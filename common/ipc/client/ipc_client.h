#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/ipc/link_table.h"
#include "common/ipc/packets.h"
#include "proto/worker.pb.h"

namespace tenure {

namespace wire {
class LinkEstablished;
}

// The links of a process other than the raylet, and the protocol that establishes them. It has no
// thread or lock: WorkerEventLoop supplies both.
class IpcClient final : private LinkTable::Delegate {
 public:
  // Blocks until the raylet has sent the registration packet.
  static absl::StatusOr<std::unique_ptr<IpcClient>> Attach(Fd socket);

  IpcClient(Fd socket, wire::RegisterClientReply registration, Notifier notifier);

  [[nodiscard]] const wire::RegisterClientReply& registration() const { return registration_; }
  std::vector<Fd> TakeStoreDescriptors() { return std::move(store_descriptors_); }
  LinkTable& table() { return table_; }
  Notifier& notifier() { return notifier_; }

  // Blocks until the raylet sends a packet. Thread-safe.
  [[nodiscard]] absl::StatusOr<ReceivedPacket> Receive() const {
    return ReceivePacket(socket_.get());
  }
  // Handles the result of Receive, which may deliver messages. Returns false once the raylet is
  // down.
  bool OnReceived(const absl::StatusOr<ReceivedPacket>& received);

  // Makes Receive fail from now on. Thread-safe.
  void StopReceiving();
  // Flushes the links and shuts down the socket, which the raylet treats as this process's exit.
  void Close();
  void AbandonAfterFork();

 private:
  void OnNewPeer(ProcessId peer) override;
  void OnMalformed(ProcessId peer, const std::string& reason) override;
  absl::Status Open(std::vector<Fd> descriptors);
  absl::Status OnPacket(const ReceivedPacket& received);
  absl::Status AttachLink(const wire::LinkEstablished& link_established, const Fd& rings,
                          const Fd& notifier);

  Fd socket_;
  Fd raylet_event_;
  const wire::RegisterClientReply registration_;
  const ProcessId raylet_;
  Notifier notifier_;
  LinkTable table_;
  std::vector<Fd> store_descriptors_;
  std::string raylet_protocol_error_;  // set if this process closed the connection
};

}  // namespace tenure
