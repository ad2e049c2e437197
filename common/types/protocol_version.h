#pragma once

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

#include <cstdint>

namespace tenure {

// Increment it with every change to proto/ that an older build would misinterpret.
inline constexpr std::uint32_t kProtocolVersion = 4;

// Returns FailedPrecondition unless `peer_version` is kProtocolVersion. The names are for the
// message, as in "the GCS".
inline absl::Status CheckProtocolVersion(std::uint32_t peer_version, const char* peer_name,
                                         const char* self_name) {
  if (peer_version == kProtocolVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      peer_name, " speaks protocol version ", peer_version, " and ", self_name, " speaks version ",
      kProtocolVersion, "; install the same release of Tenure on every node"));
}

}  // namespace tenure
