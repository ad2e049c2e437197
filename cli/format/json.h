#pragma once

// Slow to compile: include it in few files, and in no header.

#include <nlohmann/json.hpp>
#include <string>

namespace tenure::cli {

using Json = nlohmann::ordered_json;

// Returns one line of ASCII, with control characters escaped. Invalid UTF-8 becomes U+FFFD.
inline std::string ToJsonLine(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace tenure::cli
