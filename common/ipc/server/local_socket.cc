#include "common/ipc/server/local_socket.h"

#include <sys/socket.h>

#include <cstring>
#include <utility>

#include "common/ipc/packets.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

constexpr std::chrono::milliseconds kRetryDelay{10};
// A queued descriptor keeps at least one page of shared memory allocated.
constexpr std::size_t kBytesPerDescriptor = 4096;

}  // namespace

boost::system::error_code LocalSocket::Open(Fd socket, CloseHandler on_close) {
  boost::system::error_code error;
  if (socket_.assign(socket.get(), error)) return error;
  socket.Release();
  on_close_ = std::move(on_close);
  AwaitClose();
  return error;
}

void LocalSocket::ReceivePending() {
  using Status = DescriptorPacket::Status;
  while (close_reason_ == nullptr) {
    DescriptorPacket packet = ReceiveDescriptorPacket(socket_.native_handle());
    if (packet.status == Status::kWouldBlock) return;
    if (packet.status == Status::kClosed) {
      close_reason_ = "closed its socket to the raylet";
    } else if (packet.status == Status::kMalformed || received_descriptor_) {
      close_reason_ = "wrote to its socket to the raylet";
    } else if (packet.status == Status::kReceived) {
      received_descriptor_ = std::move(packet.descriptor);
    } else {
      received_descriptor_ = absl::ResourceExhaustedError(
          "the raylet has too many open files (see its ulimit -n) to receive a descriptor");
    }
  }
}

absl::StatusOr<Fd> LocalSocket::TakeDescriptor() {
  ReceivePending();
  // ReceivePending may have consumed the packet that would have woken AwaitClose.
  if (close_reason_ != nullptr) shutdown(socket_.native_handle(), SHUT_RD);
  if (!received_descriptor_) return absl::NotFoundError("the process passed no descriptor");
  return *std::exchange(received_descriptor_, std::nullopt);
}

void LocalSocket::AwaitClose() {
  const auto on_readable = [this](boost::system::error_code) {
    ReceivePending();
    if (close_reason_ == nullptr) {
      AwaitClose();
      return;
    }
    const CloseHandler on_close = std::move(on_close_);  // it may destroy this
    if (has_overflowed_) {
      on_close("left more than TENURE_CONFIG_MAX_LINK_BACKLOG of the raylet's packets unread");
    } else {
      on_close(close_reason_);
    }
  };
  socket_.async_wait(boost::asio::posix::descriptor_base::wait_read,
                     liveness_token_.BindWhileAlive(on_readable));
}

std::size_t LocalSocket::Packet::EstimateMemoryBytes() const {
  return sizeof(Packet) + bytes.size() + (descriptors.size() * kBytesPerDescriptor);
}

void LocalSocket::Send(std::string bytes, std::vector<SharedFd> descriptors) {
  if (has_overflowed_) return;
  queue_.push_back({std::move(bytes), std::move(descriptors)});
  queued_bytes_ += queue_.back().EstimateMemoryBytes();
  if (queue_.size() == 1) SendQueued();
  if (queued_bytes_ <= max_queued_bytes_) return;
  has_overflowed_ = true;
  queue_.clear();
  shutdown(socket_.native_handle(), SHUT_RDWR);  // AwaitClose reports it
}

void LocalSocket::SendQueued() {
  const auto resume =
      liveness_token_.BindWhileAlive([this](boost::system::error_code) { SendQueued(); });
  for (; !queue_.empty(); queue_.pop_front()) {
    std::vector<int> descriptors;
    for (const SharedFd& file : queue_.front().descriptors) descriptors.push_back(file->get());
    const int error = SendPacket(socket_.native_handle(), queue_.front().bytes, descriptors);
    if (error == 0 || error == EPIPE || error == ECONNRESET) {  // AwaitClose reports a closure
      queued_bytes_ -= queue_.front().EstimateMemoryBytes();
      continue;
    }
    if (error == EAGAIN) {
      socket_.async_wait(boost::asio::posix::descriptor_base::wait_write, resume);
    } else {
      // Too many descriptors are in flight, or memory is low. No event signals the end of either.
      LOG(WARNING) << "sendmsg to a local process failed, and will be retried: "
                   << std::strerror(error);
      retry_timer_.expires_after(kRetryDelay);
      retry_timer_.async_wait(resume);
    }
    return;
  }
}

}  // namespace tenure
