#pragma once

// Packets with descriptors, on the SOCK_SEQPACKET socket between a raylet and a process.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/os/fd.h"
#include "common/util/status_macros.h"

namespace tenure {

inline constexpr std::size_t kMaxPacketBytes = std::size_t{32} << 10;
inline constexpr std::size_t kMaxPacketDescriptors = 16;

// The order of the descriptors in the registration packet. The store's descriptors follow them.
enum RegistrationDescriptor : std::uint8_t {
  kRingsToRaylet,
  kRayletNotifier,
  kRayletEvent,
  kOwnNotifier,
  kRegistrationDescriptorCount
};

// Returns a close-on-exec copy, for a packet that may outlive the original.
absl::StatusOr<Fd> DuplicateFd(int descriptor);

// Never blocks. Returns 0 on success, or the errno.
int SendPacket(int socket, const std::string& bytes, std::span<const int> descriptors);

struct ReceivedPacket {
  std::string bytes;
  std::vector<Fd> descriptors;
};

// Blocks until a packet arrives. Returns Unavailable if the peer has closed the socket. An error's
// message is a verb phrase whose subject is the raylet.
absl::StatusOr<ReceivedPacket> ReceivePacket(int socket);

// The only packet that a process sends to its raylet: one byte and one descriptor. Never blocks.
// Returns 0 on success, or the errno.
int SendDescriptorPacket(int socket, int descriptor);

struct DescriptorPacket {
  enum class Status : std::uint8_t {
    kReceived,
    kDescriptorDropped,  // the receiver is at its descriptor limit
    kMalformed,
    kWouldBlock,
    kClosed,
  };
  Status status;
  Fd descriptor{};
};

// Never blocks.
DescriptorPacket ReceiveDescriptorPacket(int socket);

}  // namespace tenure
