#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "common/os/fd.h"
#include "common/util/status_macros.h"

namespace tenure {

// Returns the content of a small file. It reads until EOF, so it works in /proc and /sys too.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Returns the unsigned integer that a file contains, or nullopt if it is unreadable or has other
// content, such as the "max" of an unlimited cgroup.
std::optional<std::uint64_t> ReadNumber(const std::filesystem::path& path);

// Returns the number after `key` in lines of the form "KEY NUMBER [UNIT]", as in /proc/meminfo.
std::optional<std::uint64_t> FindKeyedNumber(std::string_view text, std::string_view key);

// Replaces `path` by a file with `content` and mode 0600. Readers never see partial content.
absl::Status ReplaceFileAtomically(const std::filesystem::path& path, std::string_view content);

// Writes all of `bytes` to `fd`. Blocks until it is writable, even if it is non-blocking.
absl::Status WriteAll(int fd, std::string_view bytes);

// Returns PermissionDenied if `path` belongs to another non-root user and is in a world-writable
// directory such as /tmp. A symbolic link is not followed. Returns OK if `path` does not exist.
absl::Status CheckFileOwner(const std::filesystem::path& path);

// Returns /proc/self/fd/N, which is short and stays valid if the file is renamed or unlinked.
std::filesystem::path GetProcFdPath(const Fd& fd);

}  // namespace tenure
