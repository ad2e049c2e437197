// Streams. Each workload also runs at ten times its size, to show whether time is linear and memory
// is constant.

#include <string>
#include <vector>

#include "benchmarks/workload.h"

namespace tenure::bench {
namespace {

Generator<int> YieldIndexes(int item_count) {
  for (int index = 0; index < item_count; ++index) co_yield index;
}

// Its last item is the peak memory of its process, in KiB.
Generator<int> YieldIndexesAndPeakMemory(int item_count) {
  for (int index = 0; index < item_count; ++index) co_yield index;
  co_yield static_cast<int>(ReadMemoryStat("/proc/self/status", "VmHWM") / kKiB);
}

Generator<Bytes> YieldArrays(int item_count, std::size_t size) {
  const std::vector<std::uint8_t> data = MakePayload(size);
  for (int index = 0; index < item_count; ++index) co_yield Bytes(std::span(data));
}

void StreamSmallItems(const Run& run, int item_count) {
  Get(Task<Echo<int>>().Remote(0));  // starts a worker
  const auto start = Clock::now();
  const auto stream = Task<YieldIndexesAndPeakMemory>().Remote(item_count);
  for (int index = 0; index < item_count; ++index) Check(Get(stream.Next().value()) == index);
  run.Report(item_count / SecondsSince(start), "items/s");
  run.Report(ReadMemoryStat("/proc/self/status", "VmHWM"), "bytes", "reader_peak_memory");
  run.Report(static_cast<double>(Get(stream.Next().value()) * kKiB), "bytes",
             "producer_peak_memory");
}

void StreamLargeItems(const Run& run, int item_count) {
  const std::uint64_t expected_checksum = Checksum(MakePayload(kMiB));
  Get(Task<Echo<int>>().Remote(0));
  const auto start = Clock::now();
  for (const ObjectRef<Bytes>& item : Task<YieldArrays>().Remote(item_count, kMiB)) {
    Check(Checksum(Get(item)) == expected_checksum);
  }
  run.Report(Gigabytes(item_count * kMiB) / SecondsSince(start), "GB/s");
}

void StreamShortCalls(const Run& run, int stream_count) {
  Get(Task<Echo<int>>().Remote(0));
  const auto start = Clock::now();
  for (int count = 0; count < stream_count; ++count) {
    int sum = 0;
    for (const ObjectRef<int>& item : Task<YieldIndexes>().Remote(3)) sum += Get(item);
    Check(sum == 3);
  }
  run.Report(stream_count / SecondsSince(start), "streams/s");
}

}  // namespace

std::vector<Workload> StreamWorkloads() {
  std::vector<Workload> workloads;
  const auto add_sizes = [&](const std::string& name, void (*measure)(const Run&, int), int size) {
    workloads.push_back({name, [=](const Run& run) { measure(run, size); }});
    workloads.push_back({name + "_10x", [=](const Run& run) { measure(run, 10 * size); }});
  };
  add_sizes("stream_small_items", &StreamSmallItems, 2'000'000);
  add_sizes("stream_large_items", &StreamLargeItems, 2'000);
  add_sizes("stream_short_calls", &StreamShortCalls, 10'000);
  return workloads;
}

}  // namespace tenure::bench
