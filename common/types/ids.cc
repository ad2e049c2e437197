#include "common/types/ids.h"

#include <absl/strings/str_format.h>

namespace tenure {

// The first 16 digits are a bijective hash of the sequence number, so that a short prefix
// distinguishes objects.
std::string ObjectId::Hex() const {
  const std::uint64_t head = (sequence + (owner * 0xd6e8feb86659fd93)) * 0x9e3779b97f4a7c15;
  return absl::StrFormat("%016x%016x", head, owner);
}

std::string NodeId::Hex() const { return absl::StrFormat("%08x", value); }

std::string Hex(ProcessId process) { return absl::StrFormat("%016x", process.value); }

}  // namespace tenure
