#pragma once

#include <cstdlib>
#include <string>

// Under Bazel, the absolute path of one of a test's `data`. CMake knows such paths as it compiles.
inline std::string Runfile(const std::string& path) {
  const char* const root = std::getenv("TEST_SRCDIR");
  return std::string(root != nullptr ? root : "..") + "/tenure/" + path;
}
