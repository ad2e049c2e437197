#pragma once

#include <tenure/detail/shared_bytes.h>

#include <cstring>
#include <vector>

#include "tests/sim/random.h"

namespace tenure {

inline constexpr std::uint64_t kMiB = std::uint64_t{1} << 20;

// Returns over 20 MiB of pseudo-random bytes that depend on `seed`.
inline const std::byte* GetPattern(std::uint64_t seed) {
  constexpr std::size_t kStarts = 65521;
  static const std::vector<std::uint64_t> noise = [] {
    sim::Random random(1);
    std::vector<std::uint64_t> words((std::size_t{24} << 20) / 8);
    for (std::uint64_t& word : words) word = random.Next();
    return words;
  }();
  return reinterpret_cast<const std::byte*>(noise.data()) + seed % kStarts;
}

inline bool HasPattern(const detail::SharedBytes& bytes, std::uint64_t seed) {
  return std::memcmp(bytes.data.get(), GetPattern(seed), bytes.size) == 0;
}

}  // namespace tenure
