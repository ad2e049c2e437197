#pragma once

// The run directory holds the files of one user's nodes, and is how drivers and commands find them.
//
// tenure-node-XXXXXX/ has a live node's socket, record and default spill directory. logs/ has the
// logs of started clusters; a private cluster logs in its node's directory. started/ has the
// records that `tenure stop` reads.
//
// Several machines may share a run directory, and so may several users if it is sticky.

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "common/os/fd.h"
#include "common/types/ids.h"
#include "common/util/status_macros.h"

namespace tenure {

// Returns $TENURE_TMPDIR, else /tmp/tenure-UID, as an absolute path. Creates it with mode 0700 if
// it is missing. Returns FailedPrecondition if another user could replace its entries.
absl::StatusOr<std::filesystem::path> GetRunDirectory();

// Returns `run_directory`/`name`, and creates it with mode 0700 if it is missing. Returns
// PermissionDenied if another user created it.
absl::StatusOr<std::filesystem::path> MakeSubdirectory(const std::filesystem::path& run_directory,
                                                       const std::string& name);
inline constexpr const char* kLogDirectory = "logs";
inline constexpr const char* kServiceRecordDirectory = "started";

// Returns a descriptor that holds a shared flock on `directory` itself, which makes
// systemd-tmpfiles skip it and everything below it. Best effort: the result is empty on failure.
[[nodiscard]] Fd LockAgainstCleanup(const std::filesystem::path& directory);
// Does the same for the run directory and its permanent subdirectories.
[[nodiscard]] std::vector<Fd> LockRunDirectoryAgainstCleanup(
    const std::filesystem::path& run_directory);
// Sets the sticky bit of `file`, which makes systemd-tmpfiles skip it. A file needs this if its
// directory is the top of a cleanup rule, because the lock of that directory is not checked.
void MarkAgainstCleanup(const std::filesystem::path& file);

// A directory of mode 0700, locked against cleanup, that is removed on destruction. It holds a file
// lock, so that if the process is killed, the next Create with the same `parent` and `kind` removes
// the directory.
class ScopedTempDirectory {
 public:
  // Creates `parent`/tenure-KIND-XXXXXX, and `parent` if it is missing.
  static absl::StatusOr<ScopedTempDirectory> Create(const std::filesystem::path& parent,
                                                    const std::string& kind);
  ScopedTempDirectory(ScopedTempDirectory&&) = default;
  ScopedTempDirectory& operator=(ScopedTempDirectory&&) = delete;
  ~ScopedTempDirectory() { Remove(); }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // Makes the process that removes this directory as abandoned remove `other` too.
  absl::Status LinkDirectory(const ScopedTempDirectory& other) const;
  void Remove();

 private:
  ScopedTempDirectory(std::filesystem::path path, Fd lock)
      : path_(std::move(path)), lock_(std::move(lock)), cleanup_lock_(LockAgainstCleanup(path_)) {}

  std::filesystem::path path_;
  Fd lock_;
  Fd cleanup_lock_;
};

inline constexpr const char* kNodeDirectoryKind = "node";

// A node on this machine, as the record in its directory describes it.
struct LocalNode {
  std::filesystem::path directory;
  NodeId id;
  pid_t raylet_pid = 0;
  std::string gcs_address;         // HOST:PORT; empty for a private cluster
  std::int64_t start_time_ns = 0;  // nanoseconds since the machine booted
};

// Listens on a SOCK_SEQPACKET socket in `node.directory`, then writes the record for FindNodes.
absl::StatusOr<Fd> AnnounceNode(const LocalNode& node);

// Returns the live nodes of this machine, oldest first.
std::vector<LocalNode> FindNodes(const std::filesystem::path& run_directory);

// Returns a socket for WorkerEventLoop::Attach. The process registers as a driver, and need not
// start a job.
absl::StatusOr<Fd> ConnectToNode(const LocalNode& node);

}  // namespace tenure
