#include "common/ipc/packets.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "common/util/logging.h"

namespace tenure {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxPacketDescriptors * sizeof(int))> bytes{};
};

std::vector<Fd> ExtractDescriptors(msghdr& message) {
  std::vector<Fd> descriptors;
  for (cmsghdr* control_header = CMSG_FIRSTHDR(&message); control_header != nullptr;
       control_header = CMSG_NXTHDR(&message, control_header)) {
    if (control_header->cmsg_level != SOL_SOCKET || control_header->cmsg_type != SCM_RIGHTS)
      continue;
    for (std::size_t offset = 0; CMSG_LEN(offset) < control_header->cmsg_len;
         offset += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(control_header) + offset, sizeof descriptor);
      descriptors.emplace_back(descriptor);
    }
  }
  return descriptors;
}

}  // namespace

absl::StatusOr<Fd> DuplicateFd(int descriptor) {
  Fd copy(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  if (!copy) return SystemError("cannot duplicate a descriptor");
  return copy;
}

int SendPacket(int socket, const std::string& bytes, std::span<const int> descriptors) {
  CHECK_LE(bytes.size(), kMaxPacketBytes);
  CHECK_LE(descriptors.size(), kMaxPacketDescriptors);
  iovec data{.iov_base = const_cast<char*>(bytes.data()), .iov_len = bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (!descriptors.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    const cmsghdr control_header{.cmsg_len = CMSG_LEN(descriptors.size_bytes()),
                                 .cmsg_level = SOL_SOCKET,
                                 .cmsg_type = SCM_RIGHTS};
    std::memcpy(control.bytes.data(), &control_header, sizeof control_header);
    std::memcpy(&control.bytes[CMSG_LEN(0)], descriptors.data(), descriptors.size_bytes());
  }
  return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno : 0;
}

absl::StatusOr<ReceivedPacket> ReceivePacket(int socket) {
  std::array<char, kMaxPacketBytes> bytes;  // not zeroed, so that unused pages are not faulted in
  iovec data{.iov_base = bytes.data(), .iov_len = bytes.size()};
  ControlBuffer control;
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  ssize_t size = 0;
  while ((size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC)) < 0) {
    if (errno == ECONNRESET) return absl::UnavailableError("has ended");
    if (errno != EAGAIN)
      return SystemError(absl::StrCat("is unreachable: recvmsg on descriptor ", socket, " failed"));
    pollfd readable{.fd = socket, .events = POLLIN};
    poll(&readable, 1, -1);
  }
  if (size == 0) return absl::UnavailableError("has ended");
  ReceivedPacket packet{std::string(bytes.data(), size), ExtractDescriptors(message)};
  if ((message.msg_flags & MSG_TRUNC) != 0) return absl::DataLossError("sent an oversized packet");
  if ((message.msg_flags & MSG_CTRUNC) != 0) {
    return absl::ResourceExhaustedError(
        "could not pass a descriptor to this process, which has too many open (see ulimit -n)");
  }
  return packet;
}

int SendDescriptorPacket(int socket, int descriptor) {
  return SendPacket(socket, std::string(1, '\0'), std::span(&descriptor, 1));
}

DescriptorPacket ReceiveDescriptorPacket(int socket) {
  using Status = DescriptorPacket::Status;
  char byte = 0;
  iovec data{.iov_base = &byte, .iov_len = 1};
  ControlBuffer control;
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  const ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return {errno == EAGAIN ? Status::kWouldBlock : Status::kClosed};
  std::vector<Fd> descriptors = ExtractDescriptors(message);
  if (size == 0) return {Status::kClosed};
  if (descriptors.empty() && (message.msg_flags & MSG_CTRUNC) != 0) {
    return {Status::kDescriptorDropped};
  }
  if (descriptors.size() != 1) return {Status::kMalformed};
  return {Status::kReceived, std::move(descriptors.front())};
}

}  // namespace tenure
