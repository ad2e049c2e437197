#pragma once

// The generators and readers that the stream scenarios share.

#include <tenure/tenure.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <vector>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {

inline constexpr int kEndless = 2'000'000'000;

inline Generator<int> YieldSequence(int item_count) {
  for (int index = 0; index < item_count; ++index) co_yield index;
}

// Records each index before yielding it.
inline Generator<int> YieldAndRecord(const FileBarrier& indexes, int item_count) {
  for (int index = 0; index < item_count; ++index) {
    indexes.Record(index);
    co_yield index;
  }
}

// Records its process ID at the start of each attempt. An item's seed is its index.
inline Generator<Data> YieldData(const FileBarrier& runs, int item_count, std::size_t size) {
  runs.Record(getpid());
  for (int index = 0; index < item_count; ++index) co_yield MakeData(index, size);
}

// Records its process ID when its local variables are destroyed.
inline Generator<int> YieldUntilDestroyed(const FileBarrier& destructions) {
  struct DestructionRecorder {
    ~DestructionRecorder() { barrier.Record(getpid()); }
    const FileBarrier& barrier;
  };
  const DestructionRecorder recorder{destructions};
  for (int index = 0; index < kEndless; ++index) co_yield index;
}

class StreamSource {
 public:
  Generator<int> YieldAndCount(int item_count) {
    for (int index = 0; index < item_count; ++index) {
      ++yielded_count_;
      co_yield index;
    }
  }
  Generator<int> YieldEndlessly(const FileBarrier& destructions) {
    return YieldUntilDestroyed(destructions);
  }
  Generator<Data> YieldBlocks(const FileBarrier& runs, int item_count) {
    return YieldData(runs, item_count, kLarge);
  }
  int GetYieldedCount() { return yielded_count_; }

 private:
  std::atomic<int> yielded_count_ = 0;
};

// Throws if the stream has ended.
template <class T>
ObjectRef<T> AwaitItem(const ObjectRefGenerator<T>& stream) {
  return stream.Next(kTestTimeout).value();
}

template <class T>
std::vector<ObjectRef<T>> AwaitItems(const ObjectRefGenerator<T>& stream, int item_count) {
  std::vector<ObjectRef<T>> items;
  for (int index = 0; index < item_count; ++index) items.push_back(AwaitItem(stream));
  return items;
}

template <class T>
std::vector<ObjectRef<T>> AwaitRemainingItems(const ObjectRefGenerator<T>& stream) {
  std::vector<ObjectRef<T>> items;
  while (const auto item = stream.Next(kTestTimeout)) items.push_back(*item);
  return items;
}

}  // namespace tenure::scenarios
