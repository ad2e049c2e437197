#include "common/os/files.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <array>
#include <charconv>
#include <cstdlib>

namespace tenure {

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return SystemError("cannot open " + path.string());
  std::string content;
  std::array<char, 4096> chunk{};
  for (;;) {
    const ssize_t bytes_read = read(file.get(), chunk.data(), chunk.size());
    if (bytes_read == 0) return content;
    if (bytes_read < 0 && errno != EINTR) return SystemError("cannot read " + path.string());
    if (bytes_read > 0) content.append(chunk.data(), static_cast<std::size_t>(bytes_read));
  }
}

std::optional<std::uint64_t> ReadNumber(const std::filesystem::path& path) {
  std::uint64_t number = 0;
  if (!absl::SimpleAtoi(ReadFile(path).value_or(""), &number)) return std::nullopt;
  return number;
}

std::optional<std::uint64_t> FindKeyedNumber(std::string_view text, std::string_view key) {
  for (std::size_t index = text.find(key); index != std::string_view::npos;
       index = text.find(key, index + 1)) {
    if (index > 0 && text[index - 1] != '\n') continue;
    const std::size_t start = text.find_first_not_of(" \t", index + key.size());
    if (start == std::string_view::npos || start == index + key.size()) continue;
    std::uint64_t number = 0;
    if (std::from_chars(text.begin() + start, text.end(), number).ec == std::errc()) return number;
  }
  return std::nullopt;
}

absl::Status ReplaceFileAtomically(const std::filesystem::path& path, std::string_view content) {
  std::string temp_path = path.string() + ".XXXXXX";
  const Fd file(mkostemp(temp_path.data(), O_CLOEXEC));
  if (file && WriteAll(file.get(), content).ok() && rename(temp_path.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  absl::Status error = SystemError("cannot write " + path.string());
  if (file) unlink(temp_path.c_str());
  return error;
}

absl::Status WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t bytes_written = write(fd, bytes.data(), bytes.size());
    if (bytes_written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(bytes_written));
    } else if (errno == EAGAIN) {
      pollfd poll_fd{.fd = fd, .events = POLLOUT};
      poll(&poll_fd, 1, -1);
    } else if (errno != EINTR) {
      return SystemError("cannot write to descriptor " + std::to_string(fd));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckFileOwner(const std::filesystem::path& path) {
  struct stat file_stat{};
  struct stat directory_stat{};
  if (lstat(path.c_str(), &file_stat) != 0 || file_stat.st_uid == geteuid() ||
      file_stat.st_uid == 0 ||
      (stat((path.parent_path() / ".").c_str(), &directory_stat) == 0 &&
       (directory_stat.st_mode & S_IWOTH) == 0)) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(path.string() +
                                     " belongs to another user, in a directory where anyone may "
                                     "write; use a directory of your own");
}

std::filesystem::path GetProcFdPath(const Fd& fd) {
  return "/proc/self/fd/" + std::to_string(fd.get());
}

}  // namespace tenure
