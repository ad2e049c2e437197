#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "common/os/fd.h"
#include "common/util/executor.h"
#include "common/util/status_macros.h"

namespace tenure {

// An open executable file, which can still be run after it is renamed or unlinked.
class Executable : public std::enable_shared_from_this<Executable> {
 public:
  using HashCallback = std::function<void(const absl::StatusOr<std::string>&)>;

  static absl::StatusOr<std::shared_ptr<Executable>> Open(const std::string& path);
  // `name` is for error messages. Returns InvalidArgument unless this process may execute `file`.
  static absl::StatusOr<std::shared_ptr<Executable>> FromDescriptor(Fd file,
                                                                    const std::string& name);
  // Creates an empty memfd, to be filled by Append. Unlike a file, it can be executed where /tmp is
  // mounted noexec, and it cannot outlive the raylet.
  static absl::StatusOr<std::shared_ptr<Executable>> CreateInMemory(const std::string& name);

  Executable(Fd file, std::uint64_t size, bool in_memory)
      : file_(std::move(file)), size_(size), in_memory_(in_memory) {}

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool in_memory() const { return in_memory_; }
  // Returns a path that children of this process can pass to execve.
  [[nodiscard]] std::string GetExecPath() const;
  // Returns the file's current path, according to /proc.
  [[nodiscard]] std::string GetRealPath() const;

  // Returns fewer than `max_bytes` bytes only at the end of the file.
  [[nodiscard]] absl::StatusOr<std::string> Read(std::uint64_t offset, std::size_t max_bytes) const;
  absl::Status Append(const std::string& bytes);
  // Hashes one chunk in each `executor` event, so that a large file does not stall the event loop,
  // and then calls `done` from `executor`. The hash is cached.
  void ComputeHash(const Executor& executor, HashCallback done);
  // Returns DataLoss if the content has changed since ComputeHash. It rehashes the file,
  // synchronously, only if the modification time has changed and the size has not.
  absl::Status CheckUnchanged();

 private:
  struct HashOperation;
  // The size and the modification time. Unlike ctime, they ignore chmod, chown and rename.
  using ModificationStamp = std::tuple<std::int64_t, std::int64_t, std::int64_t>;

  [[nodiscard]] ModificationStamp ReadModificationStamp() const;
  // Returns the hash after the last chunk, and nullopt after any other.
  absl::StatusOr<std::optional<std::string>> HashChunk(HashOperation& operation) const;
  [[nodiscard]] bool ContentMatchesHash() const;
  void ContinueHashing(const std::shared_ptr<HashOperation>& operation);

  Fd file_;
  std::uint64_t size_;
  bool in_memory_;
  std::string hash_;
  ModificationStamp checked_stamp_;
  bool overwritten_ = false;  // as of `checked_stamp_`
  std::weak_ptr<HashOperation> hash_operation_;
};

}  // namespace tenure
