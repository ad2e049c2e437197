#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/util/status_macros.h"

namespace tenure {

// Parses "4096", "2G", "2 GiB", "1.5gb" or "1e9", ignoring case. As in coreutils, K and KiB are
// 1024 bytes and KB is 1000. InvalidArgument quotes `text` and gives examples.
absl::StatusOr<std::uint64_t> ParseSize(std::string_view text);

// Returns text such as "512 B", "1.5 MiB" or "2 GiB".
std::string FormatSize(std::uint64_t bytes);

}  // namespace tenure
