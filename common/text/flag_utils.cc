#include "common/text/flag_utils.h"

#include <absl/strings/ascii.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

namespace tenure {
namespace {

// Returns the home directory of `user`, or of the current user if `user` is empty.
absl::StatusOr<std::string> GetHomeDirectory(const std::string& user) {
  const char* const home = std::getenv("HOME");
  if (user.empty() && home != nullptr && *home == '/') return home;
  passwd entry{};
  passwd* result = nullptr;
  std::vector<char> buffer(std::size_t{16} << 10);
  if (user.empty()) {
    getpwuid_r(geteuid(), &entry, buffer.data(), buffer.size(), &result);
  } else {
    getpwnam_r(user.c_str(), &entry, buffer.data(), buffer.size(), &result);
  }
  if (result != nullptr) return result->pw_dir;
  return absl::InvalidArgumentError(
      absl::StrCat("cannot expand \"~", user, "\": no such home directory; give an absolute path"));
}

// Returns why one component of a path is probably a mistake, or null.
const char* FindPathMistake(const std::string& component, bool is_first) {
  if (component.empty()) return nullptr;
  if (component.starts_with('$') || component.find("${") != std::string::npos) {
    return "has an unexpanded variable";
  }
  if (absl::StripAsciiWhitespace(component) != component) return "has whitespace around a name";
  if (!is_first) return nullptr;
  if (component.starts_with('"') || component.starts_with('\'')) return "has a literal quote";
  if (component.starts_with('=')) return "starts with \"=\"";
  return component.ends_with(':') ? "is not a local path" : nullptr;
}

}  // namespace

absl::StatusOr<std::string> ParsePath(const std::string& text) {
  std::string path = text;
  if (text.starts_with('~')) {
    const std::string prefix = text.substr(0, text.find('/'));
    TENURE_ASSIGN_OR_RETURN(home, GetHomeDirectory(prefix.substr(1)));
    path.replace(0, prefix.size(), home);
  }
  std::filesystem::path prefix;
  for (const std::filesystem::path& component : std::filesystem::path(path)) {
    const char* const mistake = FindPathMistake(component, /*is_first=*/prefix.empty());
    prefix /= component;
    std::error_code ignored_error;
    if (mistake != nullptr && !std::filesystem::exists(prefix, ignored_error)) {
      return absl::InvalidArgumentError(absl::StrCat("the path \"", EscapeForTerminal(text), "\" ",
                                                     mistake, "; if you mean it, create it first"));
    }
  }
  return path;
}

std::string ValidateFlagValue(const std::string& value, bool is_path) {
  // Both usually come from a shell variable that was never set, quoted or not.
  if (value.empty()) return "the value is empty (for the default, leave the flag out)";
  if (value.starts_with("--")) return "the value is missing before " + value;
  return is_path ? std::string(ParsePath(value).status().message()) : "";
}

}  // namespace tenure
