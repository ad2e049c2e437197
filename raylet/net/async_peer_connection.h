#pragma once

#include <boost/asio/posix/stream_descriptor.hpp>
#include <functional>

#include "common/util/liveness_token.h"
#include "raylet/net/peer_connection.h"

namespace tenure {

// A PeerConnection whose readiness an Asio loop reports.
class AsyncPeerConnection {
 public:
  using Wait = PeerConnection::Progress::Wait;

  AsyncPeerConnection(boost::asio::io_context& io, PeerConnection connection)
      : connection_(std::move(connection)), descriptor_(io) {
    boost::system::error_code ignored_error;
    descriptor_.assign(connection_.socket(), ignored_error);
  }
  ~AsyncPeerConnection() { descriptor_.release(); }

  PeerConnection* operator->() { return &connection_; }

  // Calls `ready` from the loop when the socket is ready, unless this object is destroyed first.
  // The wake-up may be spurious.
  void AsyncWait(Wait wait, std::function<void(const absl::Status&)> ready) {
    using Descriptor = boost::asio::posix::stream_descriptor;
    descriptor_.async_wait(
        wait == Wait::kWritable ? Descriptor::wait_write : Descriptor::wait_read,
        liveness_token_.BindWhileAlive([ready = std::move(ready)](boost::system::error_code error) {
          ready(error ? absl::UnavailableError(error.message()) : absl::OkStatus());
        }));
  }

  // After this, only the destructor may be called.
  PeerConnection Release() {
    descriptor_.release();
    return std::move(connection_);
  }

 private:
  PeerConnection connection_;
  boost::asio::posix::stream_descriptor descriptor_;
  LivenessToken liveness_token_;
};

}  // namespace tenure
