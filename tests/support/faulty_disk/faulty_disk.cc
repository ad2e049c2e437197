// For LD_PRELOAD: makes reads and writes of spill files slow, stuck or failing. See DiskControls.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>

#include "tests/support/faulty_disk/disk_controls.h"

namespace {

using tenure::scenarios::DiskControls;

DiskControls& GetControls() {
  static DiskControls* const controls = [] {
    const int file = open(std::getenv(tenure::scenarios::kDiskControlsVariable), O_RDWR);
    void* shared = mmap(nullptr, sizeof(DiskControls), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) std::abort();
    close(file);
    return static_cast<DiskControls*>(shared);
  }();
  return *controls;
}

bool IsSpillFile(int file) {
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(file);
  return readlink(link.c_str(), path.data(), path.size() - 1) > 0 &&
         std::string_view(path.data()).find("/spill/") != std::string_view::npos;
}

template <class... Args>
ssize_t Intercept(const char* name, DiskControls::Direction DiskControls::* which, int file,
                  Args... args) {
  const auto real = reinterpret_cast<ssize_t (*)(int, Args...)>(dlsym(RTLD_NEXT, name));
  if (!IsSpillFile(file)) return real(file, args...);

  DiskControls::Direction& direction = GetControls().*which;
  if (direction.block) {
    ++direction.blocked_count;
    while (direction.block) usleep(1000);
    --direction.blocked_count;
  }
  if (direction.delay_us > 0) usleep(direction.delay_us);
  if (direction.fail) {
    ++direction.failed;
    errno = EIO;
    return -1;
  }
  const ssize_t moved = real(file, args...);
  if (moved > 0) direction.bytes += moved;
  return moved;
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved
extern "C" {

ssize_t pread(int file, void* to, size_t size, off_t offset) {
  return Intercept("pread", &DiskControls::reads, file, to, size, offset);
}

ssize_t preadv(int file, const iovec* to, int count, off_t offset) {
  return Intercept("preadv", &DiskControls::reads, file, to, count, offset);
}

ssize_t pwrite(int file, const void* from, size_t size, off_t offset) {
  return Intercept("pwrite", &DiskControls::writes, file, from, size, offset);
}

ssize_t pwritev(int file, const iovec* from, int count, off_t offset) {
  return Intercept("pwritev", &DiskControls::writes, file, from, count, offset);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop
