// An external sort of 100-byte records that take eight times the store. Nothing here touches a
// disk: the store spills the blocks that no task is using, and restores them when one is.

#include <tenure/tenure.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <functional>
#include <iomanip>
#include <iostream>
#include <random>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "../support.h"

namespace {

std::size_t store_bytes = 128 << 20;

constexpr std::size_t kBlockCount = 64;  // so each is an eighth of the store
// A task holds a block and makes another, so three fit in the store together.
constexpr std::size_t kMaxRunning = 3;

using Key = std::array<std::uint8_t, 10>;
struct Record {
  Key key;
  std::array<std::uint8_t, 90> value;
};
using Block = tenure::Array<Record>;

// A checksum that does not depend on the order of the records.
struct Digest {
  void Add(const Block& block) {
    count += block.size();
    for (const Record& record : block) {
      sum +=
          std::hash<std::string_view>{}({reinterpret_cast<const char*>(&record), sizeof(Record)});
    }
  }
  bool operator==(const Digest&) const = default;

  std::uint64_t count = 0;
  std::uint64_t sum = 0;
};

// The tasks.

Block Generate(std::uint64_t seed, std::size_t count) {
  std::mt19937_64 random(seed);
  std::array<std::uint64_t, sizeof(Record) / 8 + 1> words{};
  tenure::ArrayBuilder<Record> block(count);
  for (Record& record : block) {
    std::ranges::generate(words, std::ref(random));
    std::memcpy(&record, words.data(), sizeof(Record));
  }
  return std::move(block).Seal();
}

// Splits a block by ranges of keys. The keys are uniform, so equal ranges get equal shares.
std::vector<Block> Partition(const Block& block) {
  std::vector<std::vector<Record>> ranges(kBlockCount);
  for (const Record& record : block) ranges[record.key[0] * kBlockCount / 256].push_back(record);
  std::vector<Block> partitions;
  partitions.reserve(kBlockCount);
  for (const auto& range : ranges) partitions.emplace_back(range);
  return partitions;
}

Block SortRange(const std::vector<Block>& partitions) {
  std::vector<std::pair<Key, const Record*>> order;
  for (const Block& partition : partitions) {
    for (const Record& record : partition) order.emplace_back(record.key, &record);
  }
  std::ranges::sort(order, {}, [](const auto& entry) -> const Key& { return entry.first; });
  tenure::ArrayBuilder<Record> sorted(order.size());
  std::ranges::transform(order, sorted.begin(), [](const auto& entry) { return *entry.second; });
  return std::move(sorted).Seal();
}

// The driver.

void ShowProgress(std::string_view stage, std::size_t done) {
  if (isatty(STDERR_FILENO) == 0) return;
  std::cerr << '\r' << std::left << std::setw(10) << stage << '[' << std::string(done / 2, '#')
            << std::string(kBlockCount / 2 - done / 2, ' ') << "] " << done * 100 / kBlockCount
            << '%' << (done == kBlockCount ? "\n" : "");
}

// Calls submit(i) for each block, a few at a time, and waits for the refs that it returns.
template <class Submit>
void RunStage(std::string_view stage, Submit submit) {
  std::vector<tenure::ObjectRef<Block>> running;
  for (std::size_t submitted = 0, done = 0; done < kBlockCount; ShowProgress(stage, ++done)) {
    while (submitted < kBlockCount && running.size() < kMaxRunning) {
      running.push_back(submit(submitted++));
    }
    running = tenure::Wait(std::move(running), 1).pending;
  }
}

void Run(int argc, char** argv) {
  const std::size_t records_per_block = store_bytes * 8 / kBlockCount / sizeof(Record) + 1;
  const auto runtime = tenure::Init(argc, argv, {.object_store_bytes = store_bytes});
  const auto start = std::chrono::steady_clock::now();

  std::vector<tenure::ObjectRef<Block>> blocks(kBlockCount);
  RunStage("generate", [&](std::size_t i) {
    return blocks[i] = tenure::Task<Generate>().Remote(i, records_per_block);
  });

  // Each stage drops its inputs as it goes, so that they are freed and not spilled.
  Digest input;
  std::vector<std::vector<tenure::ObjectRef<Block>>> ranges(kBlockCount);
  RunStage("partition", [&](std::size_t i) {
    const auto block = std::move(blocks[i]);
    const auto partitions = tenure::Task<Partition>().Returns(kBlockCount).Remote(block);
    input.Add(tenure::Get(block));
    for (std::size_t range = 0; range < kBlockCount; ++range)
      ranges[range].push_back(partitions[range]);
    return partitions.back();
  });
  RunStage("sort", [&](std::size_t i) {
    return blocks[i] = tenure::Task<SortRange>().Remote(std::exchange(ranges[i], {}));
  });

  Digest output;
  Key previous{};
  for (std::size_t i = 0; i < kBlockCount; ShowProgress("verify", ++i)) {
    const Block block = tenure::Get(std::exchange(blocks[i], {}));
    for (const Record& record : block) {
      example::Require(std::exchange(previous, record.key) <= record.key, "a key is out of order");
    }
    output.Add(block);
  }
  example::Require(output == input && output.count == kBlockCount * records_per_block,
                   "the output's records are not the input's");

  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << "Sorted and verified " << output.count << " records (" << (8 * store_bytes >> 20)
            << " MiB) in " << std::setprecision(3) << time.count() << " s; "
            << (tenure::ClusterMemory().total_spilled_bytes >> 20) << " MiB were spilled.\n";
}

}  // namespace

int main(int argc, char** argv) {
  return example::Main(argc, argv, "Sorts random records that take eight times the store.",
                       {{"--store", "The store's size", example::Size{&store_bytes, 8 << 20}}},
                       Run);
}
