#include "common/os/heap_trimmer.h"

#include <malloc.h>
#include <unistd.h>

#include "common/os/memory_sampler.h"

namespace tenure {
namespace {

constexpr std::uint64_t kMinBusyGrowthBytes = std::uint64_t{64} << 20;

}  // namespace

void HeapTrimmer::MaybeTrim(bool is_idle) {
  if (is_idle) {
    backoff_check_count_ = 1;
    checks_to_skip_ = 0;
  } else if (checks_to_skip_ != 0) {
    --checks_to_skip_;
    return;
  } else if (ReadPrivateMemoryBytes(getpid()) < resident_bytes_after_trim_ + kMinBusyGrowthBytes) {
    return;
  } else {
    checks_to_skip_ = backoff_check_count_;
    backoff_check_count_ *= 2;
  }
  malloc_trim(0);
  resident_bytes_after_trim_ = ReadPrivateMemoryBytes(getpid());
}

}  // namespace tenure
