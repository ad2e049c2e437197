#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace tenure {

std::string GetHostName();
// Returns the host name with '/' replaced, for use in a file name.
std::string GetHostNameForFiles();
// Returns an ID that is unique to one boot of one machine. Containers share their host's.
std::string GetBootId();

// Reads the CPU, memory and GPU limits that apply to this process. Nothing is cached.
class SystemInfo {
 public:
  // `root` is the directory that contains proc, sys and dev.
  explicit SystemInfo(std::filesystem::path root = "/");

  [[nodiscard]] const std::filesystem::path& root() const { return root_; }

  // Returns the size of the affinity mask, or the lowest cgroup quota rounded up if that is less.
  [[nodiscard]] int GetCpuCount() const;
  [[nodiscard]] std::uint64_t GetPhysicalMemoryBytes() const;
  // Returns the size of RAM, or the lowest cgroup limit if that is less.
  [[nodiscard]] std::uint64_t GetMemoryLimitBytes() const;
  // Returns the entries of CUDA_VISIBLE_DEVICES that CUDA would accept or, if it is unset, an index
  // for each NVIDIA device.
  [[nodiscard]] std::vector<std::string> GetVisibleGpus() const;
  // Returns the kernel's count of OOM kills: in this cgroup if it has one, else on the machine.
  [[nodiscard]] std::uint64_t GetOomKillCount() const;
  // Returns the directories of this process's cgroup and its ancestors, innermost first, in the v1
  // or v2 hierarchy that has `controller`.
  [[nodiscard]] std::vector<std::filesystem::path> FindCgroupDirectories(
      const std::string& controller) const;

 private:
  std::filesystem::path root_;
};

}  // namespace tenure
