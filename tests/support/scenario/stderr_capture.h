#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstddef>
#include <string>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {

// RAII: redirects the standard error of this process, and of those that it starts, to a file.
class StderrCapture {
 public:
  StderrCapture() {
    const int file = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    EXPECT_EQ(dup2(file, STDERR_FILENO), STDERR_FILENO);
    close(file);
  }
  StderrCapture(const StderrCapture&) = delete;
  StderrCapture& operator=(const StderrCapture&) = delete;
  ~StderrCapture() {
    dup2(original_fd_, STDERR_FILENO);
    close(original_fd_);
  }

  [[nodiscard]] std::string ReadText() const { return ReadFile(path_); }
  [[nodiscard]] std::size_t CountOccurrences(const std::string& substring) const {
    const std::string text = ReadText();
    std::size_t count = 0;
    for (std::size_t offset = text.find(substring); offset != std::string::npos;
         offset = text.find(substring, offset + 1)) {
      ++count;
    }
    return count;
  }

 private:
  const std::string path_ = GetScratchDirectory() / "captured_stderr";
  const int original_fd_ = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
};

}  // namespace tenure::scenarios
