#include "common/os/shared_memory.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>
#include <string>

#include "common/text/sizes.h"

namespace tenure {
namespace {

std::uint64_t GetSoftLimit(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return UINT64_MAX;
  return limit.rlim_cur;
}

// Returns the status for errno after mmap or mremap failed for `size` bytes.
absl::Status MakeMappingError(std::size_t size) {
  const int error = errno;
  const std::string context = absl::StrCat("cannot map ", FormatSize(size), " of shared memory");
  if (error == ENOMEM && GetAddressSpaceLimit() != UINT64_MAX) {
    return absl::ResourceExhaustedError(
        absl::StrCat(context, ": the address space limit (RLIMIT_AS, ulimit -v) is ",
                     FormatSize(GetAddressSpaceLimit())));
  }
  if (error == EAGAIN && GetSoftLimit(RLIMIT_MEMLOCK) != UINT64_MAX) {
    return absl::ResourceExhaustedError(absl::StrCat(
        context, " after mlockall: the locked memory limit (RLIMIT_MEMLOCK, ulimit -l) is ",
        FormatSize(GetSoftLimit(RLIMIT_MEMLOCK))));
  }
  return absl::ErrnoToStatus(error, context);
}

}  // namespace

std::uint64_t GetAddressSpaceLimit() { return GetSoftLimit(RLIMIT_AS); }

std::uint64_t GetFileSizeLimit() { return GetSoftLimit(RLIMIT_FSIZE); }

absl::StatusOr<Fd> CreateSharedMemory(const char* name, std::uint64_t size) {
  Fd file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    return SystemError("cannot create shared memory");
  }
  TENURE_RETURN_IF_ERROR(GrowSharedMemory(file, size));
  return file;
}

absl::Status GrowSharedMemory(const Fd& file, std::uint64_t size) {
  // Checked first, because ftruncate would raise SIGXFSZ.
  if (const std::uint64_t limit = GetFileSizeLimit(); size > limit) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot create ", FormatSize(size),
        " of shared memory: the file size limit (RLIMIT_FSIZE, ulimit -f) is ", FormatSize(limit)));
  }
  if (ftruncate(file.get(), static_cast<off_t>(size)) == 0) return absl::OkStatus();
  return SystemError("cannot set the size of shared memory");
}

absl::StatusOr<Mapping> Mapping::Create(const Fd& file, AccessMode access, std::size_t min_size) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) return SystemError("cannot get the size of shared memory");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size < min_size) {
    return absl::InvalidArgumentError(absl::StrCat("the shared memory is too small: it has ", size,
                                                   " bytes, expected at least ", min_size));
  }
  return MapRange(file, access, 0, size);
}

absl::StatusOr<Mapping> Mapping::CreateSparse(const Fd& file, AccessMode access,
                                              std::uint64_t offset, std::size_t size) {
  // Under MCL_FUTURE, mmap populates the whole range and charges it to RLIMIT_MEMLOCK. So map one
  // page, unlock it, and then extend it, which preserves its flags.
  TENURE_ASSIGN_OR_RETURN(mapping, MapRange(file, access, offset, GetPageSize()));
  munlock(mapping.data_, mapping.size_);
  madvise(mapping.data_, mapping.size_, MADV_DONTDUMP);
  TENURE_RETURN_IF_ERROR(mapping.Resize(size));
  return std::move(mapping);
}

absl::StatusOr<Mapping> Mapping::MapRange(const Fd& file, AccessMode access, std::uint64_t offset,
                                          std::size_t size) {
  const int protection = access == AccessMode::kReadOnly ? PROT_READ : PROT_READ | PROT_WRITE;
  void* data = mmap(nullptr, size, protection, MAP_SHARED | MAP_NORESERVE, file.get(),
                    static_cast<off_t>(offset));
  if (data == MAP_FAILED) return MakeMappingError(size);
  Mapping mapping;
  mapping.data_ = static_cast<std::byte*>(data);
  mapping.size_ = size;
  return mapping;
}

absl::Status Mapping::Resize(std::size_t size) {
  if (size == size_) return absl::OkStatus();
  void* data = mremap(data_, size_, size, MREMAP_MAYMOVE);
  if (data == MAP_FAILED) return MakeMappingError(size);
  data_ = static_cast<std::byte*>(data);
  size_ = size;
  return absl::OkStatus();
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace tenure
