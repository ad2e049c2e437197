#include "common/net/address.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <memory>
#include <system_error>

#include "common/os/fd.h"

namespace tenure {
namespace {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  [[nodiscard]] Fd OpenSocket(int type) const {
    return Fd(socket(storage.ss_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  }
  Address ToAddress() {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    getnameinfo(get(), size, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
    return {host.data(), static_cast<std::uint16_t>(std::stoi(port.data()))};
  }
};

absl::StatusOr<SocketAddress> LookUpAddress(const Address& address) {
  // getaddrinfo would read "10.5" as 10.0.0.5, "010.0.0.1" as 8.0.0.1, and a port as an address.
  if (in_addr ignored{}; inet_aton(address.host.c_str(), &ignored) == 1 &&
                         inet_pton(AF_INET, address.host.c_str(), &ignored) != 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", address.host,
        "\" is not an IPv4 address; write four numbers without leading zeros, as in 10.0.0.5"));
  }
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const std::string port = absl::StrCat(address.port);
  if (const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &list)) {
    return absl::NotFoundError(
        absl::StrCat("cannot find the host \"", address.host, "\": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(list, freeaddrinfo);
  const addrinfo* selected = list;
  while (selected != nullptr && selected->ai_family != AF_INET) selected = selected->ai_next;
  if (selected == nullptr) selected = list;
  SocketAddress found{.size = selected->ai_addrlen};
  std::memcpy(&found.storage, selected->ai_addr, selected->ai_addrlen);
  return found;
}

// Returns 0 on success, else an errno value.
int TryConnect(SocketAddress& peer, std::chrono::milliseconds timeout) {
  const Fd probe = peer.OpenSocket(SOCK_STREAM);
  if (!probe) return errno;
  if (connect(probe.get(), peer.get(), peer.size) != 0 && errno != EINPROGRESS) return errno;
  pollfd poll_fd{.fd = probe.get(), .events = POLLOUT};
  if (TEMP_FAILURE_RETRY(poll(&poll_fd, 1, static_cast<int>(timeout.count()))) != 1)
    return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(probe.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

}  // namespace

absl::StatusOr<std::uint16_t> ParsePort(const std::string& text) {
  std::uint32_t port = 0;
  if (!absl::SimpleAtoi(text, &port) || port > std::numeric_limits<std::uint16_t>::max()) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", text, "\" is not a port; give a number up to 65535"));
  }
  return static_cast<std::uint16_t>(port);
}

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  const std::string trimmed(absl::StripAsciiWhitespace({text.data(), text.size()}));
  const std::size_t colon = trimmed.rfind(':');
  std::string host = trimmed.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto is_host_character = [bracketed](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_' ||
           (bracketed && (c == ':' || c == '%'));
  };
  const absl::StatusOr<std::uint16_t> port = ParsePort(trimmed.substr(colon + 1));
  if (colon == std::string::npos || host.empty() || !std::ranges::all_of(host, is_host_character) ||
      !port.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", trimmed, "\" is not an address; write HOST:PORT, as in 10.0.0.5:", kDefaultGcsPort));
  }
  return Address{host, *port};
}

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? absl::StrCat(host, ":", port)
                                             : absl::StrCat("[", host, "]:", port);
}

std::string GetNodeIpAddress(std::string_view relay_address) {
  const absl::StatusOr<Address> address = Address::Parse(relay_address);
  return address.ok() ? address->host : kLoopback;
}

absl::Status CheckNotWildcardAddress(const Address& address) {
  if (address.host != "0.0.0.0" && address.host != "::") return absl::OkStatus();
  return absl::InvalidArgumentError(
      "--node-ip-address must be one address, on which the other nodes can reach this machine");
}

absl::StatusOr<Address> ResolveAddress(const Address& address) {
  TENURE_ASSIGN_OR_RETURN(found, LookUpAddress(address));
  return found.ToAddress();
}

absl::StatusOr<std::string> GetSourceAddressForPeer(const Address& peer) {
  TENURE_ASSIGN_OR_RETURN(remote, LookUpAddress(peer));
  // Connecting a datagram socket selects a route without sending a packet.
  const Fd probe = remote.OpenSocket(SOCK_DGRAM);
  SocketAddress local;
  if (!probe || connect(probe.get(), remote.get(), remote.size) != 0 ||
      getsockname(probe.get(), local.get(), &local.size) != 0) {
    return SystemError("cannot find a route to " + peer.ToString());
  }
  return local.ToAddress().host;
}

absl::StatusOr<Address> CheckCanListen(const Address& address) {
  TENURE_ASSIGN_OR_RETURN(local, LookUpAddress(address));
  const std::string error_prefix = "cannot listen on " + address.ToString();
  const Fd probe = local.OpenSocket(SOCK_STREAM);
  const int enabled = 1;
  if (probe && setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &enabled, sizeof enabled) == 0 &&
      bind(probe.get(), local.get(), local.size) == 0 &&
      getsockname(probe.get(), local.get(), &local.size) == 0) {
    return local.ToAddress();
  }
  if (errno == EADDRINUSE) {
    return absl::AlreadyExistsError(error_prefix +
                                    ": the port is in use; free it, or choose another");
  }
  if (errno == EADDRNOTAVAIL) {
    return absl::InvalidArgumentError(error_prefix +
                                      ": that is not one of this machine's addresses");
  }
  return SystemError(error_prefix);
}

absl::Status CheckCanConnect(const Address& address, std::chrono::milliseconds timeout) {
  TENURE_ASSIGN_OR_RETURN(remote, LookUpAddress(address));
  const int error = TryConnect(remote, timeout);
  if (error == 0) return absl::OkStatus();
  if (error == ECONNREFUSED) {
    return absl::FailedPreconditionError("nothing is listening at " + address.ToString());
  }
  return absl::UnavailableError(absl::StrCat("cannot reach ", address.ToString(), ": ",
                                             std::generic_category().message(error)));
}

}  // namespace tenure
