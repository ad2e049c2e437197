#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "common/os/fd.h"
#include "common/rpc/timers.h"
#include "common/util/status_macros.h"

struct ssl_st;

namespace tenure {

struct FreeTls {
  void operator()(ssl_st* tls) const;
};
using Tls = std::unique_ptr<ssl_st, FreeTls>;

// A TCP connection to another raylet, created by PeerServer. It is bound to no event loop, and may
// be used by one thread at a time. It is unusable after an error.
class PeerConnection {
 public:
  // The result of one attempt: the bytes transferred, or the readiness to wait for before a retry.
  struct Progress {
    enum class Wait : std::uint8_t { kNone, kReadable, kWritable };
    std::size_t bytes = 0;
    Wait wait = Wait::kNone;
  };

  // `socket` must be non-blocking. `tls` is null, or is attached to `socket`.
  PeerConnection(Fd socket, Tls tls) : socket_(std::move(socket)), tls_(std::move(tls)) {}

  // For poll and setsockopt, and for a shutdown from another thread, which fails a blocked call.
  // Unless encrypted(), it may also be read and written directly, as by sendfile.
  [[nodiscard]] int socket() const { return socket_.get(); }
  [[nodiscard]] bool encrypted() const { return tls_ != nullptr; }

  // Non-blocking; `bytes` must not be empty. The end of the stream is an error. Wait on the socket
  // only if the result says so. A write that must wait has to be retried with at least the same
  // bytes, though their address may change.
  absl::StatusOr<Progress> ReadSome(std::span<std::byte> bytes);
  absl::StatusOr<Progress> WriteSome(std::span<const std::byte> bytes);

  // Blocking. Return DeadlineExceeded if no byte is transferred for `timeout`.
  absl::Status ReadAll(std::span<std::byte> bytes, Duration timeout);
  absl::Status WriteAll(std::span<const std::byte> bytes, Duration timeout);

  // For PeerServer. Handshake advances the TLS handshake, which is complete when there is nothing
  // to wait for. StopEncrypting switches to plaintext.
  absl::StatusOr<Progress> Handshake();
  void StopEncrypting() { tls_.reset(); }

  // Sets how many TLS records are written with one key.
  void set_key_update_interval(std::uint64_t records) { key_update_interval_ = records; }
  [[nodiscard]] std::uint64_t key_update_count() const { return key_update_count_; }

 private:
  // RFC 8446, section 5.5, limits an AES-GCM key to 2^24.5 records, and OpenSSL does not enforce
  // it.
  std::uint64_t key_update_interval_ = std::uint64_t{1} << 20;
  std::uint64_t records_since_key_update_ = 0;
  std::uint64_t key_update_count_ = 0;
  Fd socket_;
  Tls tls_;
};

}  // namespace tenure
