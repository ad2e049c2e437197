#pragma once

#include <tenure/detail/export.h>

#include <compare>
#include <cstdint>
#include <string>

namespace tenure {

// Identifies an object or an actor for the lifetime of its cluster. All zero for a null ref.
struct ObjectId {
  std::uint64_t owner{};     // the owning process
  std::uint64_t sequence{};  // assigned by the owner, starting at 1

  [[nodiscard]] TENURE_API std::string Hex() const;
  auto operator<=>(const ObjectId&) const = default;
};

// Identifies one raylet process. Zero is the null ID.
struct NodeId {
  std::uint32_t value{};

  [[nodiscard]] TENURE_API std::string Hex() const;
  auto operator<=>(const NodeId&) const = default;
};

}  // namespace tenure

template <>
struct std::hash<tenure::ObjectId> {
  std::size_t operator()(const tenure::ObjectId& id) const noexcept {
    return (id.owner * 0x9e3779b97f4a7c15) ^ id.sequence;
  }
};

template <>
struct std::hash<tenure::NodeId> {
  std::size_t operator()(const tenure::NodeId& id) const noexcept { return id.value; }
};
