#pragma once

// Self-verifying values: each is a byte pattern derived from a seed and its size.

#include <tenure/tenure.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tenure::scenarios {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kSmall = 200;   // passed inline
inline constexpr std::size_t kLarge = kMiB;  // stored in the object store
inline constexpr std::size_t kStoreBytes = 32 * kMiB;

using Data = Array<char>;
using DataRef = ObjectRef<Data>;

// A value that holds refs. Its padding decides whether it is small or large.
struct RefContainer {
  std::vector<DataRef> refs{};
  std::vector<ObjectRef<RefContainer>> containers{};
  std::string padding{};
};

inline constexpr int kCorrupt = -1;

// `size` is zero, or at least that of the seed.
Data MakeData(int seed, std::size_t size);
std::string MakeText(int seed, std::size_t size);

// These return the seed of the pattern, kCorrupt if it does not match, or zero if it is empty.
int GetSeed(const Data& data);
int GetTextSeed(const std::string& text);
std::vector<int> GetSeeds(const std::vector<Data>& values);

// Fetches the value and returns its seed.
int ReadSeed(const DataRef& ref);

DataRef PutData(int seed, std::size_t size);
// Their seeds count up from `first_seed`.
std::vector<DataRef> PutMany(int count, std::size_t size, int first_seed = 0);
std::vector<int> MakeSequence(int count, int first = 0);
// Reads one at a time, so that they need not fit in the store together.
std::vector<int> ReadSeeds(const std::vector<DataRef>& refs);

// Puts and drops three times the store's capacity, so that all freed memory is overwritten.
void OverwriteFreedMemory();
// Briefly fills the store, so that every unused object on this node is spilled or evicted.
void ForceSpill();

}  // namespace tenure::scenarios
