#pragma once

// The workloads of tenure-bench, and its measurement functions.

#include <tenure/tenure.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace tenure::bench {

using Clock = std::chrono::steady_clock;
using Bytes = Array<std::uint8_t>;

inline constexpr std::size_t kKiB = std::size_t{1} << 10;
inline constexpr std::size_t kMiB = std::size_t{1} << 20;
inline constexpr std::size_t kGiB = std::size_t{1} << 30;

// Every node has two CPUs. Node N of a started cluster has the resource "nodeN".
struct Cluster {
  std::size_t store_bytes = 4 * kGiB;  // zero: the workload needs no Runtime
  int started_nodes = 0;               // by `tenure start`; zero: a private cluster
};

// The context of one workload, which has its own process, cluster and run directory.
struct Run {
  // Prints "tenure NAME[_DETAIL] VALUE UNIT".
  void Report(double value, std::string_view unit, std::string_view detail = {}) const;

  // Returns `per_step` times the steps per second: the median of three windows after a warm-up.
  template <class Step>
  double MeasureRate(double per_step, Step step) const;

  std::string name;
  double window_seconds = 1;
};

struct Workload {
  std::string name;
  std::function<void(const Run&)> run;
  Cluster cluster{};
};

std::vector<Workload> TargetWorkloads();
std::vector<Workload> CallOptionWorkloads();
std::vector<Workload> PlacementGroupWorkloads();
std::vector<Workload> ScalabilityWorkloads();
std::vector<Workload> ServiceWorkloads();
std::vector<Workload> SchedulingWorkloads();
std::vector<Workload> StreamWorkloads();
std::vector<Workload> SweepWorkloads();

// Throws unless `condition`. Results are checked inside the timed steps.
inline void Check(bool condition, const char* error_message = "a result is wrong") {
  if (!condition) throw std::runtime_error(error_message);
}

inline double Gigabytes(std::size_t bytes) { return static_cast<double>(bytes) / 1e9; }

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// The sample that `fraction` of the others lie below.
double Percentile(std::vector<double> samples, double fraction);

// Random bytes: zeros would be read from the shared zero page, and measure too fast.
std::vector<std::uint8_t> MakePayload(std::size_t size);

// The sum of one byte from each page.
std::uint64_t Checksum(std::span<const std::uint8_t> bytes);

// An array that begins with its number, so that reading the wrong array is detected.
struct NumberedObject {
  ObjectRef<Bytes> ref;
  int number;
  std::uint64_t checksum;
};
std::vector<NumberedObject> PutNumbered(int count, std::vector<std::uint8_t> data);
// Gets and checks each in turn.
void GetAndVerify(const std::vector<NumberedObject>& objects);

// Puts `count` arrays of `size` bytes, reads them all back, and reports the rate.
void PassThroughStore(const Run& run, int count, std::size_t size);

// Returns a field such as "VmRSS" from a file such as "/proc/self/status", in bytes.
double ReadMemoryStat(const std::filesystem::path& file, std::string_view name);

template <class T>
T Echo(T value) {
  return value;
}

struct Peer {
  int Echo(int value) const { return value; }
  std::size_t Length(const std::vector<ObjectRef<int>>& refs) const { return refs.size(); }
  std::uint64_t Checksum(const Bytes& bytes) const { return bench::Checksum(bytes); }
};

// The refs of submit(0) to submit(count - 1).
template <class Submit>
auto SubmitAll(int count, Submit submit) {
  std::vector<decltype(submit(0))> refs;
  refs.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) refs.push_back(submit(i));
  return refs;
}

// Throws unless the values count up from zero.
inline void CheckAscending(const std::vector<int>& values) {
  int next = 0;
  Check(std::ranges::all_of(values, [&next](int value) { return value == next++; }));
}

template <class Step>
double Run::MeasureRate(double per_step, Step step) const {
  std::vector<double> rates;
  for (int window = 0; window < 4; ++window) {
    const auto start = Clock::now();
    double steps = 0;
    double elapsed = 0;
    for (; elapsed < window_seconds; elapsed = SecondsSince(start)) {
      step();
      ++steps;
    }
    if (window > 0) rates.push_back(steps * per_step / elapsed);
  }
  return Percentile(rates, 0.5);
}

}  // namespace tenure::bench
