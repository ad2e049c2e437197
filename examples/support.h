#pragma once

// Flag parsing and result checking for the examples.

#include <cstddef>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace example {

struct Count {
  std::size_t* value;
  std::size_t min = 1;
  std::size_t max = 1'000'000;
};

// Such as 42MB or 2GiB.
struct Size {
  std::size_t* bytes;
  std::size_t min = 1024;
};

struct Flag {
  std::string name;
  std::string help;
  std::variant<bool*, Count, Size> target;  // its initial value is the default
};

// Reads the flags and calls `run`. Returns the exit status, having printed any error.
int Main(int argc, char** argv, const std::string& description, const std::vector<Flag>& flags,
         void (*run)(int, char**));

inline void Require(bool condition, const char* error_message) {
  if (!condition) throw std::runtime_error(error_message);
}

}  // namespace example
