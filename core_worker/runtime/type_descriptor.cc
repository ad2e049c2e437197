#include "core_worker/runtime/type_descriptor.h"

#include <absl/strings/str_cat.h>
#include <xxhash.h>

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace tenure {
namespace {

// A descriptor is stored in the GCS, and two of them appear in one error message.
constexpr std::size_t kMaxTypeTextBytes = std::size_t{8} << 10;

std::string TruncateTypeText(std::string_view text) {
  if (text.size() <= kMaxTypeTextBytes) return std::string(text);
  return std::string(text.substr(0, kMaxTypeTextBytes)) + "...";
}

std::string FormatType(const wire::TypeDescriptor& type) {
  if (type.name().empty()) return absl::StrCat("a type with the hash ", absl::Hex(type.hash()));
  return type.layout().empty() ? type.name() : absl::StrCat(type.name(), ", with ", type.layout());
}

// Returns the text around `offset`, from the start of its field or parameter, in quotes.
std::string QuoteDifference(const std::string& text, std::size_t offset) {
  constexpr std::size_t kMaxExcerptBytes = 60;
  const std::size_t delimiter =
      offset == 0 ? std::string::npos : text.find_last_of(",;{(", offset - 1);
  std::size_t begin = delimiter == std::string::npos ? 0 : delimiter + 1;
  if (offset - begin > kMaxExcerptBytes) begin = offset - kMaxExcerptBytes;
  if (begin < offset && text[begin] == ' ') ++begin;
  const std::size_t end =
      std::min(text.find_first_of(",;})", offset + 1), offset + kMaxExcerptBytes);
  return absl::StrCat("`", text.substr(begin, end - begin), "`");
}

}  // namespace

wire::TypeDescriptor MakeTypeDescriptor(const detail::TypeDescription& type) {
  wire::TypeDescriptor descriptor;
  descriptor.set_name(TruncateTypeText(type.name));
  descriptor.set_layout(TruncateTypeText(type.layout));
  descriptor.set_hash(XXH3_64bits_withSeed(type.layout.data(), type.layout.size(),
                                           XXH3_64bits(type.name.data(), type.name.size())));
  return descriptor;
}

std::string FormatTypeMismatch(const std::string& first_description,
                               const wire::TypeDescriptor& first,
                               const std::string& second_description,
                               const wire::TypeDescriptor& second) {
  const std::string first_text = FormatType(first);
  const std::string second_text = FormatType(second);
  std::string message = absl::StrCat("\n  ", first_description, ": ", first_text, "\n  ",
                                     second_description, ": ", second_text);
  // The texts are equal if both were truncated before the difference.
  if (first_text == second_text) return message;
  const auto offset = static_cast<std::size_t>(std::ranges::mismatch(first_text, second_text).in1 -
                                               first_text.begin());
  absl::StrAppend(&message, "\n  first difference: ", QuoteDifference(first_text, offset),
                  " versus ", QuoteDifference(second_text, offset));
  return message;
}

}  // namespace tenure
