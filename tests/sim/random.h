#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>

#include "common/rpc/timers.h"

namespace tenure::sim {

// SplitMix64. Unlike the standard distributions, its results are the same in every library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t Next() {
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }
  // From 0 to `bound` - 1. `bound` must not be zero.
  std::uint32_t Below(std::uint64_t bound) { return static_cast<std::uint32_t>(Next() % bound); }
  // True with probability 1 / `odds`, or never if `odds` is zero.
  bool OneIn(std::uint32_t odds) { return odds != 0 && Below(odds) == 0; }
  Duration UpTo(Duration limit) { return Duration(Next() % (limit.count() + 1)); }
  // Up to `limit`, with a median of about `limit` / 30.
  Duration Skewed(Duration limit) { return UpTo(limit / (1 << Below(10))); }

  template <class T>
  T OneOf(std::initializer_list<T> choices) {
    return *std::next(choices.begin(), Below(choices.size()));
  }
  // `list` must not be empty.
  template <class List>
  auto& PickFrom(List& list) {
    return *std::next(std::begin(list), Below(std::size(list)));
  }

 private:
  std::uint64_t state_;
};

}  // namespace tenure::sim
