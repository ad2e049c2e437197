#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/util/status_macros.h"
#include "gcs/storage/gcs_storage.h"

namespace tenure {

// Stores the GCS's state in an SQLite database. Changes are buffered in memory until Commit writes
// them in one transaction, so a crash leaves the state of some Commit. Not thread-safe.
class SqliteStorage : public GcsStorage {
 public:
  // Raised when an older release could not use the file. Open migrates older versions.
  static constexpr int kFormatVersion = 2;

  // Returns the default path of the database of the GCS that listens on `port`.
  static std::filesystem::path GetDefaultPath(const std::filesystem::path& run_directory,
                                              std::uint16_t port) {
    return run_directory / ("gcs-" + std::to_string(port) + ".db");
  }
  // Returns the files that the database at `path` may consist of, with `path` last.
  static std::vector<std::filesystem::path> ListFiles(const std::filesystem::path& path);

  // Creates a new cluster's database if `path` does not exist. Fails, without changing the file, if
  // it is in use (AlreadyExists), damaged (DataLoss), of a newer format, another program's, or
  // another user's in a world-writable directory.
  static absl::StatusOr<std::unique_ptr<SqliteStorage>> Open(const std::filesystem::path& path);

  // Returns the committed state.
  virtual absl::StatusOr<GcsState> Load() = 0;
  // Allocates disk blocks that later commits reuse, so that they succeed on a full disk until the
  // state has grown by about 1 MiB. Has no effect on a copy-on-write file system.
  virtual absl::Status ReserveDiskSpace() = 0;
  // Returns when the buffered changes are durable, and does no I/O if there are none. Returns
  // ResourceExhausted if the disk is full or a write fails: the changes then stay buffered, and
  // Commit may be retried.
  virtual absl::Status Commit() = 0;
};

}  // namespace tenure
