#include "common/discovery/run_directory.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <thread>

#include "common/os/files.h"
#include "common/os/system_info.h"
#include "common/text/flag_utils.h"

namespace tenure {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockName = "lock";
constexpr const char* kLinkName = "linked";
constexpr const char* kRecordName = "record";
constexpr const char* kSocketName = "raylet.sock";

std::string GetDirectoryPrefix(const std::string& kind) { return "tenure-" + kind + "-"; }

// Returns false for a symbolic link.
bool IsOwnedDirectory(const fs::path& path) {
  struct stat file_stat{};
  return lstat(path.c_str(), &file_stat) == 0 && S_ISDIR(file_stat.st_mode) &&
         file_stat.st_uid == geteuid();
}

std::vector<fs::path> ListOwnedDirectories(const fs::path& parent, const std::string& kind) {
  const std::string prefix = GetDirectoryPrefix(kind);
  std::vector<fs::path> directories;
  std::error_code error;
  for (fs::directory_iterator it(parent, error), end; it != end; it.increment(error)) {
    const std::string name = it->path().filename();
    if (name.starts_with(prefix) && name.size() == prefix.size() + 6 &&
        IsOwnedDirectory(it->path())) {
      directories.push_back(it->path());
    }
  }
  return directories;
}

Fd OpenLockFile(const fs::path& directory, int flags = 0) {
  return Fd(open((directory / kLockName).c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600));
}

// Removes the lock file last, so that a partly removed directory is still recognized as abandoned.
void RemoveLockedDirectory(const fs::path& directory, Fd lock) {
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator it(directory, error), end; it != end; it.increment(error)) {
    if (it->path().filename() != kLockName) fs::remove_all(it->path(), ignored);
  }
  unlink((directory / kLockName).c_str());
  lock = Fd();  // NFS does not remove a file that is still open
  rmdir(directory.c_str());
}

void RemoveIfAbandoned(const fs::path& directory) {
  Fd lock = OpenLockFile(directory);
  if (!lock) {
    rmdir(directory.c_str());  // succeeds only if empty; a concurrent Create retries
  } else if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
    std::error_code error;
    const fs::path linked = fs::read_symlink(directory / kLinkName, error);
    if (!error && IsOwnedDirectory(linked)) RemoveIfAbandoned(linked);
    RemoveLockedDirectory(directory, std::move(lock));
  }
}

absl::Status MakeDirectories(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return absl::OkStatus();
  fs::create_directories(path.parent_path(), error);
  if (mkdir(path.c_str(), 0700) == 0) return absl::OkStatus();
  if (errno != EEXIST) return SystemError("cannot create " + path.string());
  if (fs::is_directory(path, error)) return absl::OkStatus();
  return absl::FailedPreconditionError(path.string() + " is not a directory");
}

fs::path ToAbsolutePath(const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  return absolute.has_filename() ? absolute : absolute.parent_path();
}

// `operation` is bind or connect. The path goes through /proc/self/fd, because sun_path holds only
// 107 bytes.
template <class Operation>
absl::StatusOr<Fd> OpenNodeSocket(const fs::path& directory, const std::string& error_prefix,
                                  Operation operation) {
  const Fd handle(open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!handle) return SystemError(error_prefix + directory.string());
  sockaddr_un address{.sun_family = AF_UNIX};
  (GetProcFdPath(handle) / kSocketName)
      .string()
      .copy(address.sun_path, sizeof address.sun_path - 1);
  Fd result(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!result ||
      operation(result.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return SystemError(error_prefix + directory.string());
  }
  return result;
}

std::optional<LocalNode> ReadRecord(const fs::path& directory) {
  const std::vector<std::string> lines =
      absl::StrSplit(ReadFile(directory / kRecordName).value_or(""), '\n');
  LocalNode node{.directory = directory};
  if (lines.size() < 5 || !absl::SimpleHexAtoi(lines[0], &node.id.value) ||
      !absl::SimpleAtoi(lines[1], &node.raylet_pid) ||
      !absl::SimpleAtoi(lines[3], &node.start_time_ns)) {
    return std::nullopt;
  }
  // A network file system shows another machine's lock, but its socket and pid are unusable here.
  if (lines[4] != GetBootId()) return std::nullopt;
  node.gcs_address = lines[2];
  return node;
}

}  // namespace

absl::StatusOr<fs::path> GetRunDirectory() {
  const char* configured_path = std::getenv("TENURE_TMPDIR");
  const bool is_default = configured_path == nullptr || *configured_path == '\0';
  TENURE_ASSIGN_OR_RETURN(
      text, is_default ? absl::StrCat("/tmp/tenure-", geteuid())
                       : PrefixErrorWithFlag("TENURE_TMPDIR", ParsePath(configured_path)));
  fs::path path = ToAbsolutePath(text);
  const auto make_error = [](absl::string_view reason) {
    return absl::FailedPreconditionError(
        absl::StrCat("the run directory is unusable: ", reason,
                     "; set TENURE_TMPDIR to a directory of your own"));
  };
  if (const absl::Status result = MakeDirectories(path); !result.ok())
    return make_error(result.message());

  if (is_default) {
    if (!IsOwnedDirectory(path))
      return make_error(path.string() + " belongs to another user, or is a link");
    if (chmod(path.c_str(), 0700) != 0) return make_error(SystemError(path).message());
    return path;
  }
  // A configured directory keeps its mode, and may be sticky like /tmp: subdirectories are 0700.
  struct stat file_stat{};
  if (stat(path.c_str(), &file_stat) != 0) return make_error(SystemError(path).message());
  if (file_stat.st_uid != geteuid() && file_stat.st_uid != 0) {
    return make_error(path.string() + " belongs to another user");
  }
  if ((file_stat.st_mode & S_IWOTH) != 0 && (file_stat.st_mode & S_ISVTX) == 0) {
    return make_error("any user can replace what is in " + path.string());
  }
  return path;
}

absl::StatusOr<fs::path> MakeSubdirectory(const fs::path& run_directory, const std::string& name) {
  fs::path directory = run_directory / name;
  TENURE_RETURN_IF_ERROR(MakeDirectories(directory));
  if (const absl::Status owner_check = CheckFileOwner(directory); !owner_check.ok()) {
    return absl::PermissionDeniedError(absl::StrCat(owner_check.message(), " for TENURE_TMPDIR"));
  }
  return directory;
}

Fd LockAgainstCleanup(const fs::path& directory) {
  Fd file(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // The cleaner holds an exclusive lock while it scans, but any other program might hold one
  // forever.
  constexpr int kMaxAttempts = 100;
  for (int attempt = 0; file && attempt < kMaxAttempts; ++attempt) {
    if (flock(file.get(), LOCK_SH | LOCK_NB) == 0) return file;
    if (errno != EWOULDBLOCK) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return {};
}

std::vector<Fd> LockRunDirectoryAgainstCleanup(const fs::path& run_directory) {
  std::vector<Fd> locks;
  locks.push_back(LockAgainstCleanup(run_directory));
  for (const char* name : {kLogDirectory, kServiceRecordDirectory}) {
    locks.push_back(LockAgainstCleanup(run_directory / name));
  }
  return locks;
}

void MarkAgainstCleanup(const fs::path& file) {
  std::error_code ignored_error;
  fs::permissions(file, fs::perms::sticky_bit, fs::perm_options::add, ignored_error);
}

absl::StatusOr<ScopedTempDirectory> ScopedTempDirectory::Create(const fs::path& parent,
                                                                const std::string& kind) {
  const fs::path absolute_parent = ToAbsolutePath(parent);
  TENURE_RETURN_IF_ERROR(MakeDirectories(absolute_parent));
  for (const fs::path& sibling : ListOwnedDirectories(absolute_parent, kind))
    RemoveIfAbandoned(sibling);

  for (;;) {  // retry if another process removes it as abandoned before it is locked
    std::string path = absolute_parent / (GetDirectoryPrefix(kind) + "XXXXXX");
    if (mkdtemp(path.data()) == nullptr)
      return SystemError("cannot write in " + absolute_parent.string());
    Fd lock = OpenLockFile(path, O_CREAT);
    if (!lock && errno == ENOENT) continue;
    struct stat file_stat{};
    if (!lock || flock(lock.get(), LOCK_EX) != 0 || fstat(lock.get(), &file_stat) != 0) {
      absl::Status error = SystemError("cannot lock a file in " + absolute_parent.string());
      RemoveLockedDirectory(path, std::move(lock));
      return error;
    }
    if (file_stat.st_nlink > 0) return ScopedTempDirectory(path, std::move(lock));
  }
}

absl::Status ScopedTempDirectory::LinkDirectory(const ScopedTempDirectory& other) const {
  if (symlink(other.path_.c_str(), (path_ / kLinkName).c_str()) == 0) return absl::OkStatus();
  return SystemError("cannot write in " + path_.string());
}

void ScopedTempDirectory::Remove() {
  if (lock_) RemoveLockedDirectory(path_, std::move(lock_));
}

absl::StatusOr<Fd> AnnounceNode(const LocalNode& node) {
  TENURE_ASSIGN_OR_RETURN(listener, OpenNodeSocket(node.directory, "cannot listen in ", bind));
  if (listen(listener.get(), SOMAXCONN) != 0) return SystemError("cannot listen");
  TENURE_RETURN_IF_ERROR(ReplaceFileAtomically(
      node.directory / kRecordName,
      absl::StrCat(node.id.Hex(), "\n", node.raylet_pid, "\n", node.gcs_address, "\n",
                   node.start_time_ns, "\n", GetBootId(), "\n")));
  return std::move(listener);
}

std::vector<LocalNode> FindNodes(const fs::path& run_directory) {
  std::vector<LocalNode> nodes;
  for (const fs::path& directory : ListOwnedDirectories(run_directory, kNodeDirectoryKind)) {
    const Fd lock = OpenLockFile(directory);
    if (!lock || flock(lock.get(), LOCK_SH | LOCK_NB) == 0) continue;
    if (std::optional<LocalNode> node = ReadRecord(directory)) nodes.push_back(std::move(*node));
  }
  std::ranges::sort(nodes, {}, &LocalNode::start_time_ns);
  return nodes;
}

absl::StatusOr<Fd> ConnectToNode(const LocalNode& node) {
  return OpenNodeSocket(node.directory, "cannot reach the raylet in ", connect);
}

}  // namespace tenure
