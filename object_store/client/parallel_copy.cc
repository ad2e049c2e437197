#include "object_store/client/parallel_copy.h"

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <system_error>
#include <thread>
#include <vector>

#include "common/os/signal_mask.h"
#include "object_store/shared/extent_set.h"

namespace tenure {
namespace {

constexpr std::size_t kMinPartBytes = std::size_t{4} << 20;
constexpr std::size_t kPartAlignment = std::size_t{64} << 10;
// Additional threads only contend for memory bandwidth.
constexpr std::size_t kMaxCopyThreads = 8;

std::size_t GetThreadCount(std::size_t size) {
  cpu_set_t cpus;
  if (size < 2 * kMinPartBytes || sched_getaffinity(0, sizeof cpus, &cpus) != 0) return 1;
  return std::min(
      {size / kMinPartBytes, static_cast<std::size_t>(CPU_COUNT(&cpus)), kMaxCopyThreads});
}

}  // namespace

void ForEachPart(std::size_t size, const std::function<void(std::size_t, std::size_t)>& work) {
  const std::size_t threads = GetThreadCount(size);
  if (threads == 1) return work(0, size);
  const std::size_t part = RoundUp(size / threads, kPartAlignment);
  std::vector<std::jthread> copy_threads;
  copy_threads.reserve(threads);

  std::size_t offset = 0;
  try {
    const ScopedSignalBlocker blocked;
    for (; copy_threads.size() + 1 < threads; offset += part)
      copy_threads.emplace_back(work, offset, part);
  } catch (const std::system_error&) {
    // Thread creation failed, so the calling thread processes the remaining range.
  }
  work(offset, size - offset);
}

void ParallelCopy(std::byte* to, const std::byte* from, std::size_t size) {
  if (size == 0) return;
  if (size < 2 * kMinPartBytes) {
    std::memcpy(to, from, size);
    return;
  }
  ForEachPart(size, [&](std::size_t offset, std::size_t part) {
    std::memcpy(to + offset, from + offset, part);
  });
}

}  // namespace tenure
