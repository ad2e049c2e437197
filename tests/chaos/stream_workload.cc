#include "tests/chaos/stream_workload.h"

#include <tenure/tenure.h>

#include <optional>
#include <vector>

#include "tests/chaos/words.h"
#include "tests/chaos/workloads.h"

namespace tenure::chaos {
namespace {

constexpr int kStreamItemCount = 24;

Generator<Words> YieldWords(std::uint64_t seed) {
  for (int index = 0; index < kStreamItemCount; ++index) co_yield MakeWords(seed + index);
}

class IndexSource {
 public:
  Generator<int> YieldIndexes(int item_count) {
    for (int index = 0; index < item_count; ++index) co_yield index;
  }
};

// Items are read late, so that some are lost while the stream is open, and some after it is gone.
void ReadTaskStream(std::uint64_t seed, int read_count) {
  auto stream = Task<YieldWords>().MaxRetries(kUnlimited).MaxBuffered(4).Remote(seed);
  std::vector<ObjectRef<Words>> items;
  for (int index = 0; index < read_count; ++index) {
    const std::optional<ObjectRef<Words>> item = stream.Next(kRoundTimeout);
    CheckResult(item.has_value(), "a stream ended early");
    items.push_back(*item);
    CheckResult(Matches(Get(items[index / 2], kRoundTimeout), seed + (index / 2)),
                "an item of an open stream has wrong bytes");
  }
  if (read_count == kStreamItemCount) {
    CheckResult(!stream.Next(kRoundTimeout), "a stream has too many items");
  }
  stream.Reset();
  for (int index = 0; index < read_count; ++index) {
    CheckResult(Matches(Get(items[index], kRoundTimeout), seed + index),
                "an item of a destroyed stream has wrong bytes");
  }
}

void ReadMethodStream() {
  constexpr int kIndexCount = 1000;
  const auto source = Actor<IndexSource>().MaxRestarts(kUnlimited).Remote();
  const auto stream =
      source.Task<&IndexSource::YieldIndexes>().MaxRetries(kUnlimited).Remote(kIndexCount);
  int expected_index = 0;
  while (const auto item = stream.Next(kRoundTimeout)) {
    CheckResult(Get(*item) == expected_index, "a method's stream skipped or repeated an index");
    ++expected_index;
  }
  CheckResult(expected_index == kIndexCount, "a method's stream ended early");
}

}  // namespace

void RunStreams(std::uint64_t seed) {
  ReadTaskStream(seed, kStreamItemCount);
  ReadTaskStream(seed, kStreamItemCount / 2);
  ReadMethodStream();
}

}  // namespace tenure::chaos
