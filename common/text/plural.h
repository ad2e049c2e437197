#pragma once

#include <cstddef>
#include <string>

namespace tenure {

// "1 node", "2 nodes".
inline std::string FormatCount(std::size_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

}  // namespace tenure
