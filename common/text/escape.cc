#include "common/text/escape.h"

#include <absl/strings/str_format.h>

#include <array>
#include <bit>

namespace tenure {
namespace {

bool IsSafeCodePoint(char32_t code) {
  const auto in_range = [code](char32_t first, char32_t last) {
    return code >= first && code <= last;
  };
  const bool is_control = code < 0x20 || in_range(0x7f, 0x9f);
  const bool reorders = code == 0x61c || in_range(0x200e, 0x200f) || in_range(0x2028, 0x202e) ||
                        in_range(0x2066, 0x2069);
  return !is_control && !reorders && !in_range(0xd800, 0xdfff) && code <= 0x10ffff;
}

// Returns the byte length of the first character of `text`, or 0 if it must be escaped.
std::size_t GetSafePrefixLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return IsSafeCodePoint(lead) ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<char32_t, 5> kMinCodePointByLength{0, 0, 0x80, 0x800, 0x10000};
  return code >= kMinCodePointByLength[length] && IsSafeCodePoint(code) ? length : 0;
}

}  // namespace

std::string EscapeForTerminal(std::string_view text) {
  std::string escaped;
  escaped.reserve(text.size());
  while (!text.empty()) {
    const std::size_t length = GetSafePrefixLength(text);
    if (length == 0) {
      absl::StrAppendFormat(&escaped, "\\x%02x", static_cast<unsigned char>(text.front()));
    }
    escaped += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return escaped;
}

}  // namespace tenure
