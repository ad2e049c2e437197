// Varies the parameters of the target workloads, to find discontinuities. The windows are a fifth
// as long.

#include <future>
#include <map>
#include <random>
#include <thread>

#include "benchmarks/programs.h"
#include "benchmarks/workload.h"

namespace tenure::bench {
namespace {

using std::chrono::microseconds;

Run ShortenWindow(Run run) {
  run.window_seconds /= 5;
  return run;
}

// Put, then an actor reads from each page. "cold" is the first time, on pages not yet touched.
void ValueSizes(const Run& run) {
  const auto peer = Actor<Peer>().Remote();
  Check(Get(peer.Task<&Peer::Echo>().Remote(1)) == 1);
  const auto data = MakePayload(4 * kGiB);
  for (const std::size_t size :
       {0 * kKiB,  std::size_t{64}, kKiB,       4 * kKiB,       16 * kKiB,  32 * kKiB,  64 * kKiB,
        96 * kKiB, 100 * kKiB - 16, 100 * kKiB, 100 * kKiB + 1, 104 * kKiB, 128 * kKiB, 256 * kKiB,
        kMiB,      4 * kMiB,        32 * kMiB,  256 * kMiB,     kGiB,       4 * kGiB}) {
    const auto part = std::span(data).first(size);
    const std::uint64_t expected = Checksum(part);
    const auto step = [&] {
      Check(Get(peer.Task<&Peer::Checksum>().Remote(Put(part))) == expected);
    };
    const auto start = Clock::now();
    step();
    run.Report(1e6 * SecondsSince(start), "us", std::to_string(size) + "_cold");
    run.Report(1e6 / ShortenWindow(run).MeasureRate(1, step), "us", std::to_string(size));
  }
}

struct Order {
  std::int64_t id;
  std::string customer;
  std::vector<std::pair<int, double>> lines;
  bool operator==(const Order&) const = default;
};

// Measures a round trip through a task, in elements per second.
template <class Container, class Make>
void SweepShape(const Run& run, const std::string& shape, Make make) {
  for (const int count : {10, 1'000, 100'000}) {
    Container value;
    for (int i = 0; i < count; ++i) value.insert(value.end(), make(i));
    const auto step = [&] { Check(Get(Task<Echo<Container>>().Remote(value)) == value); };
    run.Report(ShortenWindow(run).MeasureRate(count, step), "elements/s",
               shape + "_" + std::to_string(count));
  }
}

void ValueShapes(const Run& run) {
  const auto text = [](int i) { return "item " + std::to_string(i); };
  SweepShape<std::string>(run, "string", [](int i) { return static_cast<char>(i); });
  SweepShape<std::vector<std::string>>(run, "strings", text);
  SweepShape<std::map<std::string, int>>(run, "map", [&](int i) { return std::pair(text(i), i); });
  SweepShape<std::vector<Order>>(run, "aggregates",
                                 [&](int i) { return Order{i, text(i), {{1, 0.5}, {i, 2}}}; });
  SweepShape<std::vector<ObjectRef<int>>>(run, "refs", [](int i) { return Put(i); });
}

void RunBatch(int count) {
  CheckAscending(Get(SubmitAll(count, [](int i) { return Task<Echo<int>>().Remote(i); })));
}

// The sum of what `count` threads return.
template <class Measure>
double SumInParallel(int count, Measure measure) {
  double sum = 0;
  for (auto& part :
       SubmitAll(count, [&](int) { return std::async(std::launch::async, measure); })) {
    sum += part.get();
  }
  return sum;
}

struct Sleeper {
  void Sleep(double seconds) const {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  }
};

void Threads(const Run& run) {
  for (const int threads : {1, 2, 4, 8, 16}) {
    for (const int batch : {1, 1000}) {
      const auto measure = [&] {
        return ShortenWindow(run).MeasureRate(batch, [&] { RunBatch(batch); });
      };
      run.Report(SumInParallel(threads, measure), "ops/s",
                 std::to_string(threads) + (batch == 1 ? "_sync" : "_async"));
    }
  }
  const auto slow = Actor<Sleeper>().Remote().Task<&Sleeper::Sleep>().Remote(run.window_seconds);
  auto waiting = std::async(std::launch::async, [&] { Get(slow); });
  run.Report(ShortenWindow(run).MeasureRate(1, [] { RunBatch(1); }), "ops/s", "beside_a_long_wait");
  waiting.get();
}

// task_async in several programs at once, on one node.
void Drivers(const Run& run) {
  const auto one_driver = [&run] {
    std::array<int, 2> pipe_fds{};
    Check(pipe(pipe_fds.data()) == 0, "cannot make a pipe");
    const Fd reader(pipe_fds[0]);
    const Fd writer(pipe_fds[1]);
    WaitForSuccess(StartProgram({"tenure-bench", "--here", "--window",
                                 std::to_string(run.window_seconds / 2), "task_async"},
                                writer.get()),
                   "a driver");
    std::string line(128, '\0');
    Check(read(reader.get(), line.data(), line.size()) > 0, "a driver printed nothing");
    return std::stod(line.substr(line.find_first_of("0123456789")));
  };
  for (const int drivers : {1, 2, 4, 8}) {
    run.Report(SumInParallel(drivers, one_driver), "ops/s", std::to_string(drivers));
  }
}

int Spin(microseconds length) {
  for (const auto end = Clock::now() + length; Clock::now() < end;) continue;
  return static_cast<int>(length.count());
}

struct BusyLoopActor {
  int Work(microseconds length) const { return Spin(length); }
};

// One call to every actor, then one Get.
void BusyActors(const Run& run) {
  for (const int count : {2, 8, 64}) {
    const auto actors = SubmitAll(count, [](int /*i*/) { return Actor<BusyLoopActor>().Remote(); });
    for (const int micros : {0, 100}) {
      const auto call = [&](int i) {
        return actors[static_cast<std::size_t>(i)].Task<&BusyLoopActor::Work>().Remote(
            microseconds(micros));
      };
      const auto step = [&] {
        Check(std::ranges::count(Get(SubmitAll(count, call)), micros) == count);
      };
      run.Report(ShortenWindow(run).MeasureRate(count, step), "ops/s",
                 std::to_string(count) + "_" + std::to_string(micros) + "us");
    }
  }
}

// Measures the percentage of two workers' time that is spent in task code.
void TaskLengths(const Run& run) {
  const std::map<std::string, std::vector<int>> patterns{
      {"10us", {10}},
      {"100us", {100}},
      {"1ms", {1000}},
      {"mixed", {10, 10, 100, 10, 10, 2000, 10}}};
  for (const auto& [name, pattern] : patterns) {
    std::vector<int> lengths;
    double total = 0;
    while (total < 200'000) {
      total += lengths.emplace_back(pattern[lengths.size() % pattern.size()]);
    }
    const auto submit = [&](int i) {
      return Task<Spin>().Remote(microseconds(lengths[static_cast<std::size_t>(i)]));
    };
    const auto step = [&] {
      Check(Get(SubmitAll(static_cast<int>(lengths.size()), submit)) == lengths);
    };
    run.Report(ShortenWindow(run).MeasureRate(100 * total / 1e6 / 2, step), "%", name);
  }
}

void Latency(const Run& run) {
  const auto peer = Actor<Peer>().Remote();
  const auto data = MakePayload(kMiB);
  const std::map<std::string, std::function<void()>> steps{
      {"task", [] { RunBatch(1); }},
      {"actor", [&] { Check(Get(peer.Task<&Peer::Echo>().Remote(1)) == 1); }},
      {"on_ready",
       [] {
         auto ready = std::promise<void>();
         const auto called = ready.get_future();
         OnReady(Task<Echo<int>>().Remote(1),
                 [ready = std::move(ready)]() mutable { ready.set_value(); });
         called.wait();
       }},
      {"put_1mib", [&] { Put(std::span(data)); }}};
  for (const auto& [name, step] : steps) {
    step();
    std::vector<double> micros;
    for (const auto window_start = Clock::now(); SecondsSince(window_start) < run.window_seconds;) {
      const auto start = Clock::now();
      step();
      micros.push_back(1e6 * SecondsSince(start));
    }
    run.Report(Percentile(micros, 0.5), "us", name + "_p50");
    run.Report(Percentile(micros, 0.99), "us", name + "_p99");
  }
}

// Puts four times the store's capacity, and then reads it one Get at a time.
void SpilledReads(const Run& run) {
  for (const std::size_t size : {20 * kKiB, 200 * kKiB, 2 * kMiB}) {
    std::vector<NumberedObject> objects =
        PutNumbered(static_cast<int>(kGiB / size), MakePayload(size));
    const auto read_all = [&](const std::string& order) {
      const auto start = Clock::now();
      GetAndVerify(objects);
      run.Report(Gigabytes(objects.size() * size) / SecondsSince(start), "GB/s",
                 std::to_string(size) + "_" + order);
    };
    read_all("forwards");
    std::ranges::reverse(objects);
    read_all("backwards");
    std::ranges::shuffle(objects, std::mt19937(size));
    read_all("random");
  }
}

}  // namespace

std::vector<Workload> SweepWorkloads() {
  return {{"value_sizes", ValueSizes, {.store_bytes = 5 * kGiB}},
          {"value_shapes", ValueShapes},
          {"threads", Threads},
          {"drivers", Drivers, {.store_bytes = kGiB, .started_nodes = 1}},
          {"busy_actors", BusyActors},
          {"task_lengths", TaskLengths},
          {"latency", Latency},
          {"spilled_reads", SpilledReads, {.store_bytes = 256 * kMiB}}};
}

}  // namespace tenure::bench
