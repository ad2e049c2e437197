#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/util/status_macros.h"

namespace tenure {

inline constexpr const char* kLoopback = "127.0.0.1";
inline constexpr std::uint16_t kDefaultGcsPort = 6380;

// Parses a decimal port from 0 to 65535. InvalidArgument quotes `text`.
absl::StatusOr<std::uint16_t> ParsePort(const std::string& text);

// A TCP address.
struct Address {
  std::string host;  // a name, or an IP address with no brackets
  std::uint16_t port = 0;

  // Parses "HOST:PORT" or "[IPV6]:PORT". InvalidArgument quotes `text` and gives an example.
  static absl::StatusOr<Address> Parse(std::string_view text);
  [[nodiscard]] std::string ToString() const;
  bool operator==(const Address&) const = default;
};

// Returns the host of a node's `relay_address`, or kLoopback for a private node, which has none.
std::string GetNodeIpAddress(std::string_view relay_address);

// Returns InvalidArgument if a resolved --node-ip-address is 0.0.0.0 or ::.
absl::Status CheckNotWildcardAddress(const Address& address);

// The functions below may block on name resolution.

// Replaces the host with its IP address, preferring IPv4.
absl::StatusOr<Address> ResolveAddress(const Address& address);

// Returns this machine's source IP address on the route to `peer`.
absl::StatusOr<std::string> GetSourceAddressForPeer(const Address& peer);

// Binds `address` and closes the socket. Returns the resolved address, with a free port in place of
// port 0. An error message is one line for the operator.
absl::StatusOr<Address> CheckCanListen(const Address& address);

// Opens a TCP connection and closes it. Returns FailedPrecondition if it is refused, NotFound if
// the host does not resolve, and Unavailable otherwise.
absl::Status CheckCanConnect(const Address& address, std::chrono::milliseconds timeout);

}  // namespace tenure
