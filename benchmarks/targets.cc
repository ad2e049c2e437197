// The workloads that have targets. peers/ray_bench.py defines each of them.

#include <thread>

#include "benchmarks/programs.h"
#include "benchmarks/workload.h"

namespace tenure::bench {
namespace {

std::size_t Length(const Bytes& bytes) { return bytes.size(); }

ObjectRef<int> SubmitEcho(int value) { return Task<Echo<int>>().Remote(value); }
ActorHandle<Peer> CreateRemotePeer() { return Actor<Peer>().Resource("node1", 1).Remote(); }

void PutSmall(const Run& run) {
  run.Report(run.MeasureRate(1, [] { Put(1); }), "ops/s");
}

void GetSmall(const Run& run) {
  const auto ref = Put(1);
  run.Report(run.MeasureRate(1, [&] { Check(Get(ref) == 1); }), "ops/s");
}

template <std::size_t kSize>
void PutLarge(const Run& run) {
  const auto data = MakePayload(kSize);
  run.Report(run.MeasureRate(Gigabytes(kSize), [&] { Put(std::span(data)); }), "GB/s");
  Check(std::ranges::equal(Get(Put(std::span(data))), data));
}

void Get1Mib(const Run& run) {
  const auto data = MakePayload(kMiB);
  const auto refs = SubmitAll(100, [&](int /*i*/) { return Put(std::span(data)); });
  const auto step = [&] {
    for (const auto& ref : refs) Check(Get(ref)[0] == data[0]);
  };
  run.Report(run.MeasureRate(100, step), "ops/s");
}

void Handoff1Mib(const Run& run) {
  const auto peer = Actor<Peer>().Remote();
  const auto data = MakePayload(kMiB);
  const std::uint64_t expected = Checksum(data);
  const auto step = [&] {
    Check(Get(peer.Task<&Peer::Checksum>().Remote(Put(std::span(data)))) == expected);
  };
  run.Report(run.MeasureRate(Gigabytes(kMiB), step), "GB/s");
}

void TaskSync(const Run& run) {
  run.Report(run.MeasureRate(1, [] { Check(Get(SubmitEcho(1)) == 1); }), "ops/s");
}

void TaskAsync(const Run& run) {
  run.Report(run.MeasureRate(1000, [] { CheckAscending(Get(SubmitAll(1000, SubmitEcho))); }),
             "ops/s");
}

void TaskChain(const Run& run) {
  const auto step = [] {
    auto ref = SubmitEcho(1);
    for (int i = 1; i < 200; ++i) ref = Task<Echo<int>>().Remote(ref);
    Check(Get(ref) == 1);
  };
  run.Report(run.MeasureRate(200, step), "ops/s");
}

void Task1MibArg(const Run& run) {
  const auto data = MakePayload(kMiB);
  const auto ref = Put(std::span(data));
  const auto step = [&] {
    const auto lengths =
        Get(SubmitAll(1000, [&](int /*i*/) { return Task<Length>().Remote(ref); }));
    Check(std::ranges::count(lengths, kMiB) == 1000);
  };
  run.Report(run.MeasureRate(1000, step), "ops/s");
}

void MeasureSyncCalls(const Run& run, const ActorHandle<Peer>& peer) {
  run.Report(run.MeasureRate(1, [&] { Check(Get(peer.Task<&Peer::Echo>().Remote(1)) == 1); }),
             "ops/s");
}

std::vector<ObjectRef<int>> CallAThousandTimes(const ActorHandle<Peer>& peer) {
  auto refs = SubmitAll(1000, [&](int i) { return peer.Task<&Peer::Echo>().Remote(i); });
  CheckAscending(Get(refs));
  return refs;
}

void ActorAsync(const Run& run) {
  const auto peer = Actor<Peer>().Remote();
  run.Report(run.MeasureRate(1000, [&] { CallAThousandTimes(peer); }), "ops/s");
}

void Borrow10k(const Run& run) {
  const auto peer = Actor<Peer>().Remote();
  const auto refs = SubmitAll(10'000, [](int i) { return Put(i); });
  const auto step = [&] { Check(Get(peer.Task<&Peer::Length>().Remote(refs)) == refs.size()); };
  run.Report(run.MeasureRate(10'000, step), "refs/s");
}

void Wait1k(const Run& run) {
  const auto step = [] {
    auto pending = SubmitAll(1000, SubmitEcho);
    while (!pending.empty()) {
      WaitResult<int> waited = Wait(std::move(pending), 1);
      Check(waited.ready.size() == 1);
      pending = std::move(waited.pending);
    }
  };
  run.Report(run.MeasureRate(1000, step), "ops/s");
}

void BytesPerRef(const Run& run) {
  const auto peer = Actor<Peer>().Remote();
  CallAThousandTimes(peer);
  const double before = ReadMemoryStat("/proc/self/status", "VmRSS");
  std::vector<ObjectRef<int>> refs;
  for (int i = 0; i < 100; ++i) {
    const auto batch = CallAThousandTimes(peer);
    refs.insert(refs.end(), batch.begin(), batch.end());
  }
  const double grown = ReadMemoryStat("/proc/self/status", "VmRSS") - before;
  run.Report(grown / static_cast<double>(refs.size()), "bytes");
}

void RemoteTransfer(const Run& run) {
  const auto peer = CreateRemotePeer();
  const auto data = MakePayload(256 * kMiB);
  const std::uint64_t expected = Checksum(data);
  std::vector<double> rates;
  for (int round = 0; round < 8; ++round) {
    auto ref = Put(std::span(data));
    const auto start = Clock::now();
    Check(Get(peer.Task<&Peer::Checksum>().Remote(ref)) == expected);
    if (round >= 3) rates.push_back(Gigabytes(data.size()) / SecondsSince(start));
    ref.Reset();
    std::this_thread::sleep_for(std::chrono::duration<double>(1.2 * run.window_seconds));
  }
  run.Report(Percentile(rates, 0.5), "GB/s");
}

void StartToExit(const Run& run) {
  std::vector<double> times;
  for (int round = 0; round < 3; ++round) {
    const auto start = Clock::now();
    WaitForSuccess(StartProgram({"tenure-bench-one-task"}), "tenure-bench-one-task");
    times.push_back(SecondsSince(start));
  }
  run.Report(Percentile(times, 0.5), "s");
}

}  // namespace

void PassThroughStore(const Run& run, int count, std::size_t size) {
  auto data = MakePayload(size);
  const auto start = Clock::now();
  const std::vector<NumberedObject> objects = PutNumbered(count, std::move(data));
  GetAndVerify(objects);
  run.Report(Gigabytes(objects.size() * size) / SecondsSince(start), "GB/s");
}

std::vector<Workload> TargetWorkloads() {
  const Cluster two_nodes{.started_nodes = 2};
  return {
      {"put_small", PutSmall},
      {"get_small", GetSmall},
      {"put_1mib", PutLarge<kMiB>},
      {"put_256mib", PutLarge<256 * kMiB>},
      {"get_1mib", Get1Mib},
      {"handoff_1mib", Handoff1Mib},
      {"task_sync", TaskSync},
      {"task_async", TaskAsync},
      {"task_chain", TaskChain},
      {"task_1mib_arg", Task1MibArg},
      {"actor_sync", [](const Run& run) { MeasureSyncCalls(run, Actor<Peer>().Remote()); }},
      {"actor_async", ActorAsync},
      {"borrow_10k", Borrow10k},
      {"wait_1k", Wait1k},
      {"bytes_per_ref", BytesPerRef},
      {"far_actor_sync", [](const Run& run) { MeasureSyncCalls(run, CreateRemotePeer()); },
       two_nodes},
      {"far_transfer", RemoteTransfer, two_nodes},
      {"spill_round_trip",
       [](const Run& run) { PassThroughStore(run, 256, 16 * kMiB); },
       {.store_bytes = 512 * kMiB}},
      {"start_to_exit", StartToExit, {.store_bytes = 0}},
  };
}

}  // namespace tenure::bench
