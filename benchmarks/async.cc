// tenure-bench-async [CALL_COUNT]: Async calls against plain ones, and the cost of CALL_COUNT
// suspended calls (default: 100000) in one actor.

#include <absl/strings/numbers.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "benchmarks/workload.h"

namespace tenure::bench {
namespace {

constexpr int kBatchSize = 1000;

class AsyncPeer {
 public:
  Async<int> Echo(int value) { co_return value; }
  Async<int> EchoAfterYield(int value) {
    co_await SleepFor(std::chrono::seconds(0));
    co_return value;
  }
  Async<int> EchoAfterRelease(int value) {
    co_await released_;
    co_return value;
  }
  Async<int> EchoAfterRef(int value, ObjectRef<int> ref) { co_return value + co_await ref; }
  void Release() { released_.Set(); }
  [[nodiscard]] double GetResidentBytes() const {
    return ReadMemoryStat("/proc/self/status", "VmRSS");
  }

 private:
  AsyncEvent released_;
};

Async<int> EchoAsync(int value) { co_return value; }

Async<int> ComputeFibonacci(int index) {
  if (index < 2) co_return index;
  const auto first = Task<ComputeFibonacci>().Remote(index - 1);
  const auto second = Task<ComputeFibonacci>().Remote(index - 2);
  const int first_value = co_await first;
  co_return first_value + co_await second;
}

template <class Builder>
void MeasureCallRates(const std::string& name, const Builder& builder) {
  const Run run{name};
  const auto submit = [&](int value) { return builder.Remote(value); };
  run.Report(run.MeasureRate(1, [&] { Check(Get(submit(1)) == 1); }), "ops/s", "round_trip");
  const auto run_batch = [&] { CheckAscending(Get(SubmitAll(kBatchSize, submit))); };
  run.Report(run.MeasureRate(kBatchSize, run_batch), "ops/s", "batch");
}

// `submit(peer, value, gate)` makes a call that is suspended until `gate` is ready, or Release.
template <class Submit>
void MeasureSuspendedCalls(const std::string& name, int call_count, const Submit& submit) {
  const Run run{name};
  const auto gate_peer = Actor<AsyncPeer>().Remote();
  const auto gate = gate_peer.Task<&AsyncPeer::EchoAfterRelease>().Remote(0);
  const auto peer = Actor<AsyncPeer>().MaxConcurrency(call_count + 1).Remote();
  const auto get_resident_bytes = peer.Task<&AsyncPeer::GetResidentBytes>();
  const double initial_bytes = Get(get_resident_bytes.Remote());
  const auto start = Clock::now();
  const auto calls = SubmitAll(call_count, [&](int value) { return submit(peer, value, gate); });
  const double final_bytes = Get(get_resident_bytes.Remote());
  Get(peer.Task<&AsyncPeer::Release>().Remote());
  Get(gate_peer.Task<&AsyncPeer::Release>().Remote());
  CheckAscending(Get(calls));
  run.Report(call_count / SecondsSince(start), "ops/s");
  run.Report((final_bytes - initial_bytes) / call_count, "bytes", "memory");
}

// Runs at least `task_count` tasks.
void MeasureRecursion(int task_count) {
  std::vector<int> numbers{0, 1, 1};
  while ((2 * numbers.back()) - 1 < task_count)
    numbers.push_back(numbers.back() + numbers.end()[-2]);
  const int index = static_cast<int>(numbers.size()) - 2;
  const auto start = Clock::now();
  Check(Get(Task<ComputeFibonacci>().Remote(index)) == numbers[index]);
  Run{"async_fibonacci"}.Report(((2 * numbers.back()) - 1) / SecondsSince(start), "tasks/s");
}

void MeasureAll(int call_count) {
  MeasureCallRates("plain_method", Actor<Peer>().Remote().Task<&Peer::Echo>());
  MeasureCallRates("async_method", Actor<AsyncPeer>().Remote().Task<&AsyncPeer::Echo>());
  MeasureCallRates("suspending_method",
                   Actor<AsyncPeer>().Remote().Task<&AsyncPeer::EchoAfterYield>());
  MeasureCallRates("plain_task", Task<Echo<int>>());
  MeasureCallRates("async_task", Task<EchoAsync>());
  MeasureSuspendedCalls(
      "suspended_on_event", call_count,
      [](const ActorHandle<AsyncPeer>& peer, int value, const ObjectRef<int>& /*gate*/) {
        return peer.Task<&AsyncPeer::EchoAfterRelease>().Remote(value);
      });
  MeasureSuspendedCalls(
      "suspended_on_ref", call_count,
      [](const ActorHandle<AsyncPeer>& peer, int value, const ObjectRef<int>& gate) {
        return peer.Task<&AsyncPeer::EchoAfterRef>().Remote(value, gate);
      });
  MeasureRecursion(call_count);
}

}  // namespace
}  // namespace tenure::bench

int main(int argc, char** argv) try {
  if (tenure::IsWorker()) tenure::RunWorker();
  int call_count = 100'000;
  if (argc > 2 || (argc == 2 && (!absl::SimpleAtoi(argv[1], &call_count) || call_count < 1))) {
    std::cerr << "usage: tenure-bench-async [CALL_COUNT]\n";
    return 2;
  }
  const auto runtime = tenure::Init(argc, argv, {.num_cpus = 2});
  tenure::bench::MeasureAll(call_count);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "tenure-bench-async: " << error.what() << '\n';
  return 1;
}
