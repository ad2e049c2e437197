#include "tests/support/tasks/data.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "tests/support/scenario/wait_utils.h"

namespace tenure::scenarios {
namespace {

// The first word is the seed itself; the others depend on their position and on the size too.
std::uint64_t GetPatternWord(int seed, std::size_t size, std::size_t offset) {
  const auto first = static_cast<std::uint64_t>(seed);
  return offset == 0 ? first : ((first << 32) + size + offset) * 0x9e3779b97f4a7c15;
}

constexpr std::size_t kWordBytes = sizeof(std::uint64_t);

void FillPattern(std::span<char> bytes, int seed) {
  std::size_t offset = 0;
  for (; offset + kWordBytes <= bytes.size(); offset += kWordBytes) {
    const std::uint64_t pattern_word = GetPatternWord(seed, bytes.size(), offset);
    std::memcpy(&bytes[offset], &pattern_word, kWordBytes);
  }
  const std::uint64_t tail = GetPatternWord(seed, bytes.size(), offset);
  if (offset < bytes.size()) std::memcpy(&bytes[offset], &tail, bytes.size() - offset);
}

int VerifyPattern(std::span<const char> bytes) {
  if (bytes.empty()) return 0;
  int seed = 0;
  std::memcpy(&seed, bytes.data(), sizeof seed);
  std::size_t offset = 0;
  for (; offset + kWordBytes <= bytes.size(); offset += kWordBytes) {
    const std::uint64_t pattern_word = GetPatternWord(seed, bytes.size(), offset);
    if (std::memcmp(&bytes[offset], &pattern_word, kWordBytes) != 0) return kCorrupt;
  }
  const std::uint64_t tail = GetPatternWord(seed, bytes.size(), offset);
  return std::memcmp(bytes.data() + offset, &tail, bytes.size() - offset) == 0 ? seed : kCorrupt;
}

constexpr int kFillerSeed = 1'000'000;

}  // namespace

Data MakeData(int seed, std::size_t size) {
  ArrayBuilder<char> builder(size);
  FillPattern({builder.data(), size}, seed);
  return std::move(builder).Seal();
}

std::string MakeText(int seed, std::size_t size) {
  std::string text(size, '\0');
  FillPattern(text, seed);
  return text;
}

int GetSeed(const Data& data) { return VerifyPattern({data.data(), data.size()}); }

int GetTextSeed(const std::string& text) { return VerifyPattern(text); }

std::vector<int> GetSeeds(const std::vector<Data>& values) {
  std::vector<int> seeds(values.size());
  std::ranges::transform(values, seeds.begin(), GetSeed);
  return seeds;
}

int ReadSeed(const DataRef& ref) { return GetSeed(Await(ref)); }

DataRef PutData(int seed, std::size_t size) { return Put(MakeData(seed, size)); }

std::vector<DataRef> PutMany(int count, std::size_t size, int first_seed) {
  std::vector<DataRef> refs;
  for (int seed : MakeSequence(count, first_seed)) refs.push_back(PutData(seed, size));
  return refs;
}

std::vector<int> MakeSequence(int count, int first) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::vector<int> ReadSeeds(const std::vector<DataRef>& refs) {
  std::vector<int> seeds(refs.size());
  std::ranges::transform(refs, seeds.begin(), ReadSeed);
  return seeds;
}

void OverwriteFreedMemory() {
  constexpr int kBatchSize = 8;
  for (std::size_t put = 0; put < 3 * kStoreBytes; put += kBatchSize * kLarge) {
    PutMany(kBatchSize, kLarge, kFillerSeed);
  }
}

void ForceSpill() { PutMany(kStoreBytes / kLarge + 4, kLarge, kFillerSeed); }

}  // namespace tenure::scenarios
