#include "common/os/memory_sampler.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>
#include <string>

#include "common/os/files.h"

namespace tenure {
namespace {

constexpr std::uint64_t kNoMemoryLimit = std::numeric_limits<std::uint64_t>::max();

// The counters are read at different times, so a difference may be negative.
std::uint64_t SubtractSaturating(std::uint64_t left, std::uint64_t right) {
  return left - std::min(left, right);
}

}  // namespace

void MemorySampler::RefreshLimits() {
  cgroups_.clear();
  const std::uint64_t machine_bytes = system_info_.GetPhysicalMemoryBytes();
  for (const std::filesystem::path& directory : system_info_.FindCgroupDirectories("memory")) {
    const std::optional<std::uint64_t> v1_limit = ReadNumber(directory / "memory.limit_in_bytes");
    // A cgroup above memory.high is throttled until it frees memory, possibly forever.
    const std::uint64_t limit_bytes =
        v1_limit ? *v1_limit
                 : std::min(ReadNumber(directory / "memory.max").value_or(kNoMemoryLimit),
                            ReadNumber(directory / "memory.high").value_or(kNoMemoryLimit));
    if (limit_bytes < machine_bytes) {
      cgroups_.push_back({directory, limit_bytes, v1_limit.has_value()});
    }
  }
}

// The file LRU lists exclude shared memory and tmpfs, which cannot be dropped.
std::uint64_t MemorySampler::ReadUnreclaimableBytes(const LimitedCgroup& cgroup) {
  const std::string stat = ReadFile(cgroup.directory / "memory.stat").value_or("");
  if (stat.empty()) return 0;
  const auto get_stat = [&](const char* key) { return FindKeyedNumber(stat, key).value_or(0); };
  const auto read_counter = [&](const char* name) {
    return ReadNumber(cgroup.directory / name).value_or(0);
  };
  if (!cgroup.is_v1) {
    return SubtractSaturating(
        read_counter("memory.current"),
        get_stat("active_file") + get_stat("inactive_file") + get_stat("slab_reclaimable"));
  }
  // Version 1 does not separate dentry and inode caches from other kernel memory.
  return SubtractSaturating(read_counter("memory.usage_in_bytes"),
                            get_stat("total_active_file") + get_stat("total_inactive_file") +
                                read_counter("memory.kmem.usage_in_bytes"));
}

std::uint64_t MemorySampler::ReadSwapAllowance(const LimitedCgroup& cgroup) {
  const auto read_headroom = [&](const char* limit_name, const char* usage_name) {
    return SubtractSaturating(ReadNumber(cgroup.directory / limit_name).value_or(kNoMemoryLimit),
                              ReadNumber(cgroup.directory / usage_name).value_or(0));
  };
  if (!cgroup.is_v1) return read_headroom("memory.swap.max", "memory.swap.current");
  // The memsw counters cover memory and swap together.
  return SubtractSaturating(
      read_headroom("memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"),
      read_headroom("memory.limit_in_bytes", "memory.usage_in_bytes"));
}

std::optional<MemoryUsage> MemorySampler::ReadUsage() const {
  const std::string meminfo = ReadFile(system_info_.root() / "proc/meminfo").value_or("");
  const std::optional<std::uint64_t> total_kib = FindKeyedNumber(meminfo, "MemTotal:");
  const std::optional<std::uint64_t> available_kib = FindKeyedNumber(meminfo, "MemAvailable:");
  if (!total_kib || !available_kib) return std::nullopt;
  const std::uint64_t free_swap_bytes = FindKeyedNumber(meminfo, "SwapFree:").value_or(0) << 10;

  MemoryUsage tightest{
      SubtractSaturating(*total_kib << 10, (*available_kib << 10) + free_swap_bytes),
      *total_kib << 10};
  for (const LimitedCgroup& cgroup : cgroups_) {
    const std::uint64_t swap_bytes =
        free_swap_bytes == 0 ? 0 : std::min(free_swap_bytes, ReadSwapAllowance(cgroup));
    const MemoryUsage usage{
        std::min(cgroup.limit_bytes,
                 SubtractSaturating(ReadUnreclaimableBytes(cgroup), swap_bytes)),
        cgroup.limit_bytes};
    if (usage.available_bytes() < tightest.available_bytes()) tightest = usage;
  }
  return tightest;
}

std::uint64_t ReadPrivateMemoryBytes(pid_t pid) {
  const std::string status = ReadFile(absl::StrCat("/proc/", pid, "/status")).value_or("");
  return FindKeyedNumber(status, "RssAnon:").value_or(0) << 10;
}

}  // namespace tenure
