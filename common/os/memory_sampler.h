#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "common/os/system_info.h"

namespace tenure {

struct MemoryUsage {
  std::uint64_t used_bytes = 0;  // excludes what the kernel can reclaim or swap out
  std::uint64_t limit_bytes = 0;

  [[nodiscard]] std::uint64_t available_bytes() const { return limit_bytes - used_bytes; }
};

// Measures how close this process's cgroups (v1 or v2) and the machine are to an OOM kill.
class MemorySampler {
 public:
  explicit MemorySampler(SystemInfo system_info) : system_info_(std::move(system_info)) {}

  // Finds the cgroups that have a memory limit. Call it before the first ReadUsage, and again to
  // observe changed limits.
  void RefreshLimits();
  // Returns the usage of the cgroup, or the machine, that has the fewest available bytes. Returns
  // nullopt if /proc/meminfo cannot be read.
  [[nodiscard]] std::optional<MemoryUsage> ReadUsage() const;

 private:
  struct LimitedCgroup {
    std::filesystem::path directory;
    std::uint64_t limit_bytes = 0;
    bool is_v1 = false;
  };

  static std::uint64_t ReadUnreclaimableBytes(const LimitedCgroup& cgroup);
  static std::uint64_t ReadSwapAllowance(const LimitedCgroup& cgroup);

  SystemInfo system_info_;
  std::vector<LimitedCgroup> cgroups_;
};

// Returns the resident anonymous memory of a process, or 0 if it does not exist. This excludes the
// object store and mapped files, which its death would not free.
std::uint64_t ReadPrivateMemoryBytes(pid_t pid);

}  // namespace tenure
