#pragma once

#include <absl/strings/str_cat.h>

#include <optional>
#include <string_view>

#include "common/types/error_info.h"

namespace tenure {

inline constexpr std::size_t kMaxNameBytes = 4096;

// Returns an error if `name` is not valid for an actor or a published object.
inline std::optional<wire::ErrorInfo> ValidateName(std::string_view name) {
  if (name.size() <= kMaxNameBytes) return std::nullopt;
  return MakeErrorInfo(wire::ERROR_USAGE,
                       absl::StrCat("A name may have at most ", kMaxNameBytes,
                                    " bytes, and this one has ", name.size(), "."));
}

// Returns an error if `name_space` cannot scope names.
inline std::optional<wire::ErrorInfo> ValidateNamespace(std::string_view name_space) {
  if (name_space.size() > kMaxNameBytes) {
    return MakeErrorInfo(wire::ERROR_USAGE,
                         absl::StrCat("A namespace may have at most ", kMaxNameBytes,
                                      " bytes, and this one has ", name_space.size(), "."));
  }
  const std::size_t null_index = name_space.find('\0');
  if (null_index == std::string_view::npos) return std::nullopt;
  return MakeErrorInfo(
      wire::ERROR_USAGE,
      absl::StrCat("A namespace may have no null byte, and this one has one at index ", null_index,
                   "."));
}

}  // namespace tenure
