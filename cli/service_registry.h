#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "common/os/process.h"
#include "common/util/status_macros.h"

namespace tenure::cli {

struct ServiceRecord {
  // In shutdown order, so that each service can still deregister from those after it.
  enum class Role : std::uint8_t { kNode, kHead, kGcs };

  Role role;
  Process process;
  // From the settings that the service was started with, which `tenure stop` may not share.
  std::chrono::milliseconds stop_timeout;
};

// Sends SIGTERM, and SIGKILL after `stop_timeout`. Returns when all of `services` have exited.
absl::Status StopServices(const std::vector<ServiceRecord>& services);

// The services and databases that `tenure start` created on this machine, as recorded in the run
// directory's started/. Records of other machines that share the directory are ignored.
class ServiceRegistry {
 public:
  static absl::StatusOr<ServiceRegistry> Open(const std::filesystem::path& run_directory);

  // Starts `command` in a new session, waits until it reports readiness, and records it.
  [[nodiscard]] absl::StatusOr<ServiceRecord> LaunchService(ServiceRecord::Role role,
                                                            Command command) const;
  // Returns the recorded services that still run. A process that reuses a recorded pid is excluded.
  [[nodiscard]] std::vector<ServiceRecord> ListRunningServices() const;
  // Removes the records of this machine's services that have exited.
  void RemoveStaleRecords() const;

  // Registers `database`, an absolute path, for removal by `tenure stop`. Returns whether the
  // record is new, or FailedPrecondition if another machine has recorded that database.
  [[nodiscard]] absl::StatusOr<bool> RecordDatabase(const std::filesystem::path& database) const;
  void RemoveDatabaseRecord(const std::filesystem::path& database) const;
  // Removes the recorded databases (or just `only`), except those that a GCS has open or that
  // another machine has also recorded. `list_files` returns the files of one database.
  using ListDatabaseFiles = std::vector<std::filesystem::path> (*)(const std::filesystem::path&);
  void RemoveIdleDatabases(ListDatabaseFiles list_files,
                           const std::filesystem::path& only = {}) const;

 private:
  explicit ServiceRegistry(std::filesystem::path directory) : directory_(std::move(directory)) {}

  std::filesystem::path directory_;
};

}  // namespace tenure::cli
