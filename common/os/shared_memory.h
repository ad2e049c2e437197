#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "common/os/fd.h"
#include "common/util/status_macros.h"

namespace tenure {

inline std::size_t GetPageSize() {
  static const auto page_size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return page_size;
}

// This process's `ulimit -v` and `ulimit -f` in bytes, or UINT64_MAX if unlimited.
std::uint64_t GetAddressSpaceLimit();
std::uint64_t GetFileSizeLimit();

// The functions below name the limit and the size if they fail because of a resource limit.

// Returns a sparse memfd that is sealed against shrinking, so that no peer can truncate it under a
// mapping.
absl::StatusOr<Fd> CreateSharedMemory(const char* name, std::uint64_t size);
// Extends a file from CreateSharedMemory to `size` bytes.
absl::Status GrowSharedMemory(const Fd& file, std::uint64_t size);

// Owns a shared mapping of a file.
class Mapping {
 public:
  enum class AccessMode : std::uint8_t { kReadOnly, kReadWrite };

  // Maps the whole file. Fails if it is smaller than `min_size`.
  static absl::StatusOr<Mapping> Create(const Fd& file, AccessMode access,
                                        std::size_t min_size = 1);
  // Maps `size` bytes from `offset` of a sparse file. The mapping is excluded from core dumps and
  // from an earlier mlockall(MCL_FUTURE), either of which would allocate every page.
  static absl::StatusOr<Mapping> CreateSparse(const Fd& file, AccessMode access,
                                              std::uint64_t offset, std::size_t size);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  // Changes the mapping's length to `size`, which may change data().
  absl::Status Resize(std::size_t size);

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  static absl::StatusOr<Mapping> MapRange(const Fd& file, AccessMode access, std::uint64_t offset,
                                          std::size_t size);

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace tenure
