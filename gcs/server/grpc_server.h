#pragma once

#include <functional>
#include <memory>

#include "common/net/address.h"
#include "common/security/credentials.h"
#include "common/util/status_macros.h"
#include "gcs/failure_detector.h"
#include "gcs/storage/sqlite/sqlite_storage.h"

namespace tenure {

// Serves a Gcs over gRPC on a dedicated thread, until it is destroyed.
class GcsServer {
 public:
  // The server has exclusive use of `database` until it is destroyed. While the disk is full, it
  // keeps replying to heartbeats, delays the messages that depend on uncommitted changes, and
  // retries. After any other storage error it calls `on_failure` once, on its thread.
  static absl::StatusOr<std::unique_ptr<GcsServer>> Start(const Address& address,
                                                          const Credentials& credentials,
                                                          SqliteStorage& database,
                                                          const FailureDetectorOptions& options,
                                                          std::function<void()> on_failure);
  virtual ~GcsServer() = default;

  [[nodiscard]] virtual const Address& address() const = 0;
};

}  // namespace tenure
