#pragma once

// Self-verifying arrays for the workloads.

#include <tenure/array.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace tenure::chaos {

using Words = Array<std::uint64_t>;

// The seed determines the size (inline, or in the object store) and every word.
inline std::size_t GetArraySize(std::uint64_t seed) {
  return seed % 3 == 0 ? 1 + (seed % 100) : 20'000 + (seed % 9000);
}
inline std::uint64_t GetPatternWord(std::uint64_t seed, std::size_t index) {
  return seed + (index * 0x9e3779b9);
}

inline Words MakeWords(std::uint64_t seed) {
  ArrayBuilder<std::uint64_t> words(GetArraySize(seed));
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = GetPatternWord(seed, i);
  return std::move(words).Seal();
}

inline bool Matches(const Words& words, std::uint64_t seed) {
  if (words.size() != GetArraySize(seed)) return false;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i] != GetPatternWord(seed, i)) return false;
  }
  return true;
}

}  // namespace tenure::chaos
