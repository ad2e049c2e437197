#pragma once

#include <cstdint>

namespace tenure {

// The source line that created a ref. As a default argument, it captures the caller's location.
struct CallSite {
  explicit constexpr CallSite(const char* file_name = __builtin_FILE(),
                              std::uint32_t line_number = __builtin_LINE())
      : file(file_name), line(line_number) {}

  const char* file;  // must be valid and unchanged until the program exits
  std::uint32_t line;
};

}  // namespace tenure
