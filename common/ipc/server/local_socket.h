#pragma once

#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/os/fd.h"
#include "common/util/liveness_token.h"
#include "common/util/status_macros.h"

namespace tenure {

// Shared, because a queued packet keeps its descriptors open.
using SharedFd = std::shared_ptr<const Fd>;

// The raylet's end of the socket to one process. Packets are queued in order while its buffer is
// full.
class LocalSocket {
 public:
  // Called at most once, and never after the socket is destroyed.
  using CloseHandler = std::function<void(const std::string& reason)>;

  // The socket is closed if the queued packets exceed `max_queued_bytes`.
  LocalSocket(boost::asio::io_context& io, std::size_t max_queued_bytes)
      : socket_(io), retry_timer_(io), max_queued_bytes_(max_queued_bytes) {}

  boost::system::error_code Open(Fd socket, CloseHandler on_close);
  void Send(std::string bytes, std::vector<SharedFd> descriptors);
  // See IpcServer::TakeDescriptor.
  absl::StatusOr<Fd> TakeDescriptor();

 private:
  struct Packet {
    std::string bytes;
    std::vector<SharedFd> descriptors;

    [[nodiscard]] std::size_t EstimateMemoryBytes() const;
  };

  // Reads until the socket would block, or until it sets `close_reason_`.
  void ReceivePending();
  void AwaitClose();
  void SendQueued();

  boost::asio::posix::stream_descriptor socket_;
  boost::asio::steady_timer retry_timer_;
  LivenessToken liveness_token_;
  CloseHandler on_close_;
  std::list<Packet> queue_;  // at most two packets for each past or present peer of the process
  std::size_t queued_bytes_ = 0;
  const std::size_t max_queued_bytes_;
  bool has_overflowed_ = false;
  std::optional<absl::StatusOr<Fd>> received_descriptor_;
  const char* close_reason_ = nullptr;
};

}  // namespace tenure
