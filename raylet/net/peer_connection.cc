#include "raylet/net/peer_connection.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/util/active_clock.h"

namespace tenure {
namespace {

using Progress = PeerConnection::Progress;
using Wait = Progress::Wait;

absl::Status MakeClosedError() {
  return absl::UnavailableError("the other end closed the connection");
}

absl::StatusOr<Progress> ToPlainProgress(ssize_t result, Wait wait) {
  if (result > 0) return Progress{.bytes = static_cast<std::size_t>(result)};
  if (result == 0) return MakeClosedError();
  if (errno == EAGAIN) return Progress{.wait = wait};
  return SystemError("the connection broke");
}

// `call` wraps an OpenSSL I/O function, and takes the pointer for its byte count.
template <class Call>
absl::StatusOr<Progress> CallTls(SSL* tls, Call call) {
  ERR_clear_error();
  errno = 0;
  std::size_t bytes = 0;
  switch (SSL_get_error(tls, call(&bytes))) {
    case SSL_ERROR_NONE:
      return Progress{.bytes = bytes};
    case SSL_ERROR_WANT_READ:
      return Progress{.wait = Wait::kReadable};
    case SSL_ERROR_WANT_WRITE:
      return Progress{.wait = Wait::kWritable};
    case SSL_ERROR_SSL: {
      const char* reason = ERR_reason_error_string(ERR_peek_last_error());
      ERR_clear_error();
      return absl::UnauthenticatedError(reason != nullptr ? reason : "TLS failed");
    }
    default:
      return errno == 0 ? MakeClosedError() : SystemError("the connection broke");
  }
}

template <class Bytes, class Attempt>
absl::Status TransferAll(int socket, Bytes bytes, Duration timeout, Attempt attempt) {
  while (!bytes.empty()) {
    TENURE_ASSIGN_OR_RETURN(progress, attempt(bytes));
    if (progress.wait == Wait::kNone) {
      bytes = bytes.subspan(progress.bytes);
      continue;
    }
    pollfd ready{.fd = socket, .events = POLLIN};
    if (progress.wait == Wait::kWritable) ready.events = POLLOUT;
    const bool is_ready = WaitWithActiveTimeout(
        timeout, [&ready](Time deadline) { return poll(&ready, 1, ToPollTimeout(deadline)) > 0; });
    if (!is_ready) return absl::DeadlineExceededError("the connection has stalled");
  }
  return absl::OkStatus();
}

}  // namespace

void FreeTls::operator()(ssl_st* tls) const { SSL_free(tls); }

absl::StatusOr<Progress> PeerConnection::ReadSome(std::span<std::byte> bytes) {
  if (!tls_) return ToPlainProgress(recv(socket(), bytes.data(), bytes.size(), 0), Wait::kReadable);
  return CallTls(tls_.get(), [&](std::size_t* count) {
    return SSL_read_ex(tls_.get(), bytes.data(), bytes.size(), count);
  });
}

absl::StatusOr<Progress> PeerConnection::WriteSome(std::span<const std::byte> bytes) {
  if (!tls_) {
    return ToPlainProgress(send(socket(), bytes.data(), bytes.size(), MSG_NOSIGNAL),
                           Wait::kWritable);
  }
  TENURE_ASSIGN_OR_RETURN(progress, CallTls(tls_.get(), [&](std::size_t* count) {
                            return SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), count);
                          }));
  records_since_key_update_ +=
      (progress.bytes + SSL3_RT_MAX_PLAIN_LENGTH - 1) / SSL3_RT_MAX_PLAIN_LENGTH;
  // OpenSSL accepts a key update only when no write is pending, and sends it with the next call.
  // Each end updates only the key that it writes with.
  if (progress.wait == Wait::kNone && records_since_key_update_ >= key_update_interval_ &&
      SSL_key_update(tls_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) == 1) {
    records_since_key_update_ = 0;
    ++key_update_count_;
  }
  return progress;
}

absl::Status PeerConnection::ReadAll(std::span<std::byte> bytes, Duration timeout) {
  return TransferAll(socket(), bytes, timeout, [this](auto rest) { return ReadSome(rest); });
}

absl::Status PeerConnection::WriteAll(std::span<const std::byte> bytes, Duration timeout) {
  return TransferAll(socket(), bytes, timeout, [this](auto rest) { return WriteSome(rest); });
}

absl::StatusOr<Progress> PeerConnection::Handshake() {
  return CallTls(tls_.get(), [this](std::size_t*) { return SSL_do_handshake(tls_.get()); });
}

}  // namespace tenure
