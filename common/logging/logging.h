#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "common/util/status_macros.h"

namespace tenure {

// While it exists, a service's LOG statements go through glog to one file, and FATAL ones also to
// standard error. It is not for libtenure.so, which must not load glog.
//
// Each LOG statement is rate-limited: duplicate lines, and lines past the first few in 30 s, are
// counted and summarized in one line. At `max_bytes` the file is renamed to PATH.1, replacing the
// previous one.
class LogFile {
 public:
  static constexpr std::uint64_t kDefaultMaxBytes = std::uint64_t{8} << 20;
  static constexpr std::size_t kMaxInactiveLogs = 20;

  // Appends to `path`, creating its directory if necessary. At most one LogFile may exist at a
  // time.
  static absl::StatusOr<std::unique_ptr<LogFile>> Open(const std::filesystem::path& path,
                                                       std::uint64_t max_bytes = kDefaultMaxBytes);
  // Opens logs/NAME@HOST.log in `run_directory`. Removes all but the latest kMaxInactiveLogs of the
  // logs there whose services have exited.
  static absl::StatusOr<std::unique_ptr<LogFile>> OpenInRunDirectory(
      const std::filesystem::path& run_directory, const std::string& name);
  virtual ~LogFile() = default;
};

}  // namespace tenure
