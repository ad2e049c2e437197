#include "common/os/system_info.h"

#include <absl/algorithm/container.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <optional>

#include "common/os/files.h"

namespace tenure {
namespace {

namespace fs = std::filesystem;
using Tokens = std::vector<std::string>;

Tokens SplitTokens(const std::string& text, const char* separators) {
  return absl::StrSplit(text, absl::ByAnyChar(separators), absl::SkipEmpty());
}

Tokens ReadTokens(const fs::path& file) {
  return SplitTokens(ReadFile(file).value_or(""), " \t\n");
}

Tokens ReadLines(const fs::path& file) { return SplitTokens(ReadFile(file).value_or(""), "\n"); }

std::optional<std::uint64_t> ParseNumberAt(const Tokens& tokens, std::size_t index) {
  std::uint64_t number = 0;
  if (index < tokens.size() && absl::SimpleAtoi(tokens[index], &number)) return number;
  return std::nullopt;
}

std::optional<std::uint64_t> ReadKeyedNumber(const fs::path& file, const char* key) {
  return FindKeyedNumber(ReadFile(file).value_or(""), key);
}

bool ContainsListItem(const std::string& comma_separated, const std::string& item) {
  return absl::c_linear_search(SplitTokens(comma_separated, ","), item);
}

// Appends the directory of `cgroup` under one mount, followed by those of its ancestors.
void AppendCgroupAncestors(const fs::path& mount_point, const fs::path& mount_root,
                           const fs::path& cgroup, std::vector<fs::path>& directories) {
  // A container may see its cgroup's full name and yet have only that cgroup mounted.
  fs::path relative_path = cgroup.lexically_relative(mount_root);
  if (relative_path.empty() || *relative_path.begin() == ".." || relative_path == ".") {
    relative_path.clear();
  }
  for (; !relative_path.empty(); relative_path = relative_path.parent_path()) {
    directories.push_back(mount_point / relative_path);
  }
  directories.push_back(mount_point);
}

// CUDA stops at the first entry that names no device, such as "", "-1" or "NoDevFiles", and sees
// no device at all if one is repeated. It reads an index as strtoul does, and does not mix indexes
// with UUIDs. A `device_count` of 0 means unknown: WSL has no /dev/nvidiaN.
Tokens ParseCudaVisibleDevices(const std::string& value, std::size_t device_count) {
  const std::string prefix = value.substr(0, 4);
  const bool has_uuids = prefix == "GPU-" || prefix == "MIG-";
  Tokens gpus;
  for (std::string entry : Tokens(absl::StrSplit(value, ','))) {
    if (!has_uuids) {
      char* end = nullptr;
      const long index = std::strtol(entry.c_str(), &end, 10);
      if (end == entry.c_str() || index < 0) break;
      if (device_count > 0 && static_cast<std::size_t>(index) >= device_count) break;
      entry = std::to_string(index);
    } else if (!entry.starts_with(prefix)) {
      break;
    }
    if (absl::c_linear_search(gpus, entry)) return {};
    gpus.push_back(std::move(entry));
  }
  return gpus;
}

}  // namespace

std::string GetHostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string GetHostNameForFiles() {
  std::string name = GetHostName();
  std::ranges::replace(name, '/', '_');
  return name;
}

std::string GetBootId() {
  const std::string line = ReadFile("/proc/sys/kernel/random/boot_id").value_or("");
  return line.substr(0, line.find('\n'));
}

SystemInfo::SystemInfo(fs::path root) : root_(std::move(root)) {}

std::vector<fs::path> SystemInfo::FindCgroupDirectories(const std::string& controller) const {
  std::optional<fs::path> v1_path;
  std::optional<fs::path> v2_path;
  for (const std::string& line : ReadLines(root_ / "proc/self/cgroup")) {
    const Tokens fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (fields[1].empty()) v2_path = fields[2];
    if (ContainsListItem(fields[1], controller)) v1_path = fields[2];
  }

  std::vector<fs::path> directories;
  for (const std::string& line : ReadLines(root_ / "proc/self/mountinfo")) {
    // ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS... - TYPE SOURCE SUPER_OPTIONS
    const Tokens fields = SplitTokens(line, " ");
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    const fs::path mount_point = root_ / fs::path(fields[4]).relative_path();
    if (v1_path && type == "cgroup" && ContainsListItem(fields.back(), controller)) {
      AppendCgroupAncestors(mount_point, fields[3], *v1_path, directories);
    } else if (v2_path && !v1_path && type == "cgroup2") {
      AppendCgroupAncestors(mount_point, fields[3], *v2_path, directories);
    }
  }
  return directories;
}

int SystemInfo::GetCpuCount() const {
  std::array<cpu_set_t, 8> mask{};  // 8,192 CPUs, the kernel's maximum NR_CPUS
  sched_getaffinity(0, sizeof mask, mask.data());
  auto cpus = static_cast<std::uint64_t>(CPU_COUNT_S(sizeof mask, mask.data()));
  for (const fs::path& cgroup : FindCgroupDirectories("cpu")) {
    Tokens limit = ReadTokens(cgroup / "cpu.max");
    if (limit.empty()) {
      limit = ReadTokens(cgroup / "cpu.cfs_quota_us");
      for (std::string& token : ReadTokens(cgroup / "cpu.cfs_period_us")) limit.push_back(token);
    }
    const std::optional<std::uint64_t> quota = ParseNumberAt(limit, 0);
    const std::uint64_t period = ParseNumberAt(limit, 1).value_or(0);
    if (quota && period > 0) cpus = std::min(cpus, (*quota + period - 1) / period);
  }
  return std::max(1, static_cast<int>(cpus));
}

std::uint64_t SystemInfo::GetPhysicalMemoryBytes() const {
  return ReadKeyedNumber(root_ / "proc/meminfo", "MemTotal:").value_or(0) * 1024;
}

std::uint64_t SystemInfo::GetMemoryLimitBytes() const {
  std::uint64_t bytes = GetPhysicalMemoryBytes();
  for (const fs::path& cgroup : FindCgroupDirectories("memory")) {
    for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      bytes = std::min(bytes, ReadNumber(cgroup / file).value_or(bytes));
    }
  }
  return bytes;
}

std::vector<std::string> SystemInfo::GetVisibleGpus() const {
  std::size_t device_count = 0;
  std::error_code error;
  for (const fs::directory_entry& device : fs::directory_iterator(root_ / "dev", error)) {
    const std::string name = device.path().filename();
    absl::string_view suffix = name;
    unsigned minor = 0;
    if (absl::ConsumePrefix(&suffix, "nvidia") && absl::SimpleAtoi(suffix, &minor)) ++device_count;
  }
  if (const char* value = std::getenv("CUDA_VISIBLE_DEVICES")) {
    return ParseCudaVisibleDevices(value, device_count);
  }
  Tokens gpus;
  while (gpus.size() < device_count) gpus.push_back(std::to_string(gpus.size()));
  return gpus;
}

std::uint64_t SystemInfo::GetOomKillCount() const {
  for (const fs::path& cgroup : FindCgroupDirectories("memory")) {
    for (const char* file : {"memory.events", "memory.oom_control"}) {
      if (const auto kill_count = ReadKeyedNumber(cgroup / file, "oom_kill")) return *kill_count;
    }
  }
  return ReadKeyedNumber(root_ / "proc/vmstat", "oom_kill").value_or(0);
}

}  // namespace tenure
