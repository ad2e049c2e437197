#include "raylet/jobs/executable.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <utility>
#include <vector>

#include "common/os/files.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

constexpr std::size_t kHashChunkBytes = std::size_t{1} << 20;
// MFD_EXEC, which the headers of Linux before 6.3 do not define.
constexpr unsigned kMemfdExecFlag = 0x10;
// memfd_create accepts 249 bytes.
constexpr std::size_t kMaxMemfdNameBytes = 200;

}  // namespace

struct Executable::HashOperation {
  HashOperation() { XXH3_128bits_reset(state.get()); }

  Executor executor;
  std::vector<HashCallback> callbacks;
  std::uint64_t offset = 0;
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state{XXH3_createState(),
                                                                 &XXH3_freeState};
};

absl::StatusOr<std::shared_ptr<Executable>> Executable::Open(const std::string& path) {
  Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) return SystemError("cannot open " + path);
  return FromDescriptor(std::move(file), path);
}

absl::StatusOr<std::shared_ptr<Executable>> Executable::FromDescriptor(Fd file,
                                                                       const std::string& name) {
  struct stat file_stat{};
  if (fstat(file.get(), &file_stat) != 0) return SystemError("cannot stat " + name);
  if (!S_ISREG(file_stat.st_mode) || access(GetProcFdPath(file).c_str(), X_OK) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " is not an executable file for the raylet's user, uid ", getuid()));
  }
  return std::make_shared<Executable>(std::move(file), file_stat.st_size, /*in_memory=*/false);
}

absl::StatusOr<std::shared_ptr<Executable>> Executable::CreateInMemory(const std::string& name) {
  const std::string memfd_name = name.substr(0, kMaxMemfdNameBytes);
  // Under vm.memfd_noexec=1, a memfd is executable only with this flag. Older kernels reject it.
  int descriptor = memfd_create(memfd_name.c_str(), MFD_CLOEXEC | kMemfdExecFlag);
  if (descriptor < 0 && errno == EINVAL) descriptor = memfd_create(memfd_name.c_str(), MFD_CLOEXEC);
  if (descriptor < 0 && errno == EACCES) {
    return absl::PermissionDeniedError(
        "vm.memfd_noexec=2 forbids running a transferred executable. Install the program at the "
        "same path on this node, or set vm.memfd_noexec to 0 or 1");
  }
  if (descriptor < 0) return SystemError("memfd_create for the executable failed");
  Fd file(descriptor);
  return std::make_shared<Executable>(std::move(file), 0, /*in_memory=*/true);
}

std::string Executable::GetExecPath() const {
  // Not getpid(), which names another process if /proc belongs to an ancestor PID namespace.
  std::error_code error;
  const std::string pid = std::filesystem::read_symlink("/proc/self", error);
  return absl::StrCat("/proc/", pid, "/fd/", file_.get());
}

std::string Executable::GetRealPath() const {
  std::error_code error;
  return std::filesystem::read_symlink(GetProcFdPath(file_), error);
}

absl::StatusOr<std::string> Executable::Read(std::uint64_t offset, std::size_t max_bytes) const {
  std::string bytes(std::min<std::uint64_t>(max_bytes, size_ - std::min(size_, offset)), '\0');
  const ssize_t bytes_read =
      pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (bytes_read < 0) return SystemError("cannot read the executable");
  if (static_cast<std::size_t>(bytes_read) < bytes.size()) {
    return absl::DataLossError("the executable was truncated while its job ran");
  }
  return bytes;
}

absl::Status Executable::Append(const std::string& bytes) {
  size_ += bytes.size();
  return WriteAll(file_.get(), bytes);
}

void Executable::ComputeHash(const Executor& executor, HashCallback done) {
  if (!hash_.empty()) {
    const absl::Status unchanged = CheckUnchanged();
    const absl::StatusOr<std::string> hash =
        unchanged.ok() ? absl::StatusOr<std::string>(hash_) : unchanged;
    executor([done = std::move(done), hash] { done(hash); });
    return;
  }
  std::shared_ptr<HashOperation> operation = hash_operation_.lock();
  if (!operation) {
    operation = std::make_shared<HashOperation>();
    hash_operation_ = operation;
    operation->executor = executor;
    checked_stamp_ = ReadModificationStamp();
    executor([self = shared_from_this(), operation] { self->ContinueHashing(operation); });
  }
  operation->callbacks.push_back(std::move(done));
}

absl::StatusOr<std::optional<std::string>> Executable::HashChunk(HashOperation& operation) const {
  TENURE_ASSIGN_OR_RETURN(chunk, Read(operation.offset, kHashChunkBytes));
  XXH3_128bits_update(operation.state.get(), chunk.data(), chunk.size());
  operation.offset += chunk.size();
  if (operation.offset < size_) return std::nullopt;
  const XXH128_hash_t hash = XXH3_128bits_digest(operation.state.get());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

void Executable::ContinueHashing(const std::shared_ptr<HashOperation>& operation) {
  const auto hash = HashChunk(*operation);
  if (hash.ok() && !hash->has_value()) {
    return operation->executor(
        [self = shared_from_this(), operation] { self->ContinueHashing(operation); });
  }
  if (hash.ok()) hash_ = hash->value_or("");
  hash_operation_.reset();
  const absl::StatusOr<std::string> result =
      hash.ok() ? absl::StatusOr<std::string>(hash_) : hash.status();
  for (const HashCallback& done : operation->callbacks) done(result);
}

Executable::ModificationStamp Executable::ReadModificationStamp() const {
  struct stat file_stat{};
  fstat(file_.get(), &file_stat);
  return {file_stat.st_size, file_stat.st_mtim.tv_sec, file_stat.st_mtim.tv_nsec};
}

bool Executable::ContentMatchesHash() const {
  for (HashOperation operation;;) {
    const auto hash = HashChunk(operation);
    if (!hash.ok() || hash->has_value()) return hash.ok() && *hash == hash_;
  }
}

absl::Status Executable::CheckUnchanged() {
  if (hash_.empty()) return absl::OkStatus();
  if (const ModificationStamp now = ReadModificationStamp(); now != checked_stamp_) {
    checked_stamp_ = now;
    overwritten_ = std::cmp_not_equal(std::get<0>(now), size_) || !ContentMatchesHash();
    LOG_IF(WARNING, overwritten_) << GetRealPath()
                                  << " was overwritten; its job cannot start more workers";
  }
  if (!overwritten_) return absl::OkStatus();
  return absl::DataLossError("its executable " + GetRealPath() +
                             " was written over while its job ran. Replace a program by renaming a "
                             "new file onto it, as `install` does");
}

}  // namespace tenure
