// Scalability on one machine. Each workload also runs at a tenth of its size, to show whether time
// and memory are linear.

#include <unistd.h>

#include <fstream>
#include <numeric>
#include <thread>

#include "benchmarks/programs.h"
#include "benchmarks/workload.h"

namespace tenure::bench {
namespace {

double GetPeakMemory() { return ReadMemoryStat("/proc/self/status", "VmHWM"); }

std::filesystem::path GetProcDirectory(pid_t pid) { return "/proc/" + std::to_string(pid); }

// It waits on a file, because a task that waits in Get releases its CPUs.
void OccupyCpusWhileExists(const std::filesystem::path& barrier_file) {
  std::ofstream(barrier_file) << "closed";
  while (exists(barrier_file)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void QueuedTasks(const Run& run, int count) {
  const auto barrier_file = ValueOrThrow(GetRunDirectory()) / "barrier";
  const auto holder = Task<OccupyCpusWhileExists>().Cpus(2).Remote(barrier_file);
  while (!exists(barrier_file)) {
    Check(Wait({holder}, 1, std::chrono::milliseconds(1)).ready.empty(),
          "the task that occupies the CPUs failed");
  }
  const auto start = Clock::now();
  const auto refs = SubmitAll(count, [](int i) { return Task<Echo<int>>().Remote(i); });
  remove(barrier_file);
  CheckAscending(Get(refs));
  run.Report(SecondsSince(start), "s");
  run.Report(GetPeakMemory(), "bytes", "peak_memory");
}

void ManyDependencies(const Run& run, int count) {
  const auto refs = SubmitAll(count, [](int i) { return Put(i); });
  const auto start = Clock::now();
  CheckAscending(Get(Task<Echo<std::vector<int>>>().Remote(refs)));
  run.Report(SecondsSince(start), "s");
}

void ManyResults(const Run& run, int count) {
  std::vector<int> values(static_cast<std::size_t>(count));
  std::iota(values.begin(), values.end(), 0);
  const auto start = Clock::now();
  CheckAscending(Get(Task<Echo<std::vector<int>>>().Returns(values.size()).Remote(values)));
  run.Report(SecondsSince(start), "s");
}

void GetManyLarge(const Run& run, int count) {
  const auto data = MakePayload(128 * kKiB);
  const auto refs = SubmitAll(count, [&](int /*i*/) { return Put(std::span(data)); });
  const auto start = Clock::now();
  for (const Bytes& bytes : Get(refs)) Check(bytes.back() == data.back());
  run.Report(SecondsSince(start), "s");
}

void LiveRefs(const Run& run, int count) {
  const auto start = Clock::now();
  auto refs = SubmitAll(count, [](int i) { return Put(i); });
  CheckAscending(Get(refs));
  refs.clear();
  run.Report(SecondsSince(start), "s");
  run.Report(GetPeakMemory(), "bytes", "peak_memory");
}

struct IdleActor {
  pid_t GetPid() const { return getpid(); }
};

void LiveActors(const Run& run, int count) {
  const auto start = Clock::now();
  const auto actors = SubmitAll(count, [](int /*i*/) { return Actor<IdleActor>().Remote(); });
  const auto pids = Get(SubmitAll(count, [&](int i) {
    return actors[static_cast<std::size_t>(i)].Task<&IdleActor::GetPid>().Remote();
  }));
  run.Report(SecondsSince(start), "s");

  double bytes = 0;
  for (const pid_t pid : pids) {
    const auto rollup = GetProcDirectory(pid) / "smaps_rollup";
    bytes += ReadMemoryStat(rollup, "Private_Clean") + ReadMemoryStat(rollup, "Private_Dirty");
  }
  run.Report(bytes / count, "bytes", "private_memory_each");
}

double GetRayletCpuSeconds() {
  double seconds = 0;
  for (const LocalNode& node : FindOwnNodes()) {
    clockid_t clock{};
    timespec used{};
    Check(clock_getcpuclockid(node.raylet_pid, &clock) == 0 && clock_gettime(clock, &used) == 0,
          "a raylet has exited");
    seconds += static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
  }
  return seconds;
}

std::size_t GetShardSize(int node) { return 256 * kKiB + static_cast<std::size_t>(node); }

Bytes MakeShard(int node) { return Bytes(MakePayload(GetShardSize(node))); }

bool VerifyShards(const std::vector<Bytes>& shards) {
  int node = 0;
  return std::ranges::all_of(shards, [&node](const Bytes& shard) {
    return std::ranges::equal(shard, MakePayload(GetShardSize(node++)));
  });
}

void AllToAll(const Run& run, int nodes) {
  const auto on = [](auto task, int node) {
    return task.Resource("node" + std::to_string(node), 1);
  };
  const auto start = Clock::now();
  {
    const auto shards = SubmitAll(nodes, [&](int i) { return on(Task<MakeShard>(), i).Remote(i); });
    const auto results =
        Get(SubmitAll(nodes, [&](int i) { return on(Task<VerifyShards>(), i).Remote(shards); }));
    Check(std::count(results.begin(), results.end(), true) == nodes);
  }
  run.Report(SecondsSince(start), "s");

  const std::chrono::duration<double> idle_duration(3 * run.window_seconds);
  std::this_thread::sleep_for(idle_duration);
  const double before = GetRayletCpuSeconds();
  std::this_thread::sleep_for(idle_duration);
  run.Report(100 * (GetRayletCpuSeconds() - before) / idle_duration.count() / nodes, "%",
             "idle_cpu_each");
  Check(ClusterMemory().objects == 0, "objects are left");
}

void SpillMany(const Run& run, int count) {
  PassThroughStore(run, count, 200'000);
  const auto status = GetProcDirectory(FindOwnNodes().at(0).raylet_pid) / "status";
  run.Report(ReadMemoryStat(status, "VmHWM"), "bytes", "raylet_peak_memory");
}

}  // namespace

std::vector<Workload> ScalabilityWorkloads() {
  std::vector<Workload> workloads;
  const auto add = [&](const std::string& name, void (*measure)(const Run&, int), int count,
                       Cluster cluster = {}) {
    for (const int size : {count / 10, count}) {
      if (cluster.started_nodes != 0) cluster.started_nodes = size;
      workloads.push_back({name + "_" + std::to_string(size),
                           [measure, size](const Run& run) { measure(run, size); }, cluster});
    }
  };
  add("queued_tasks", QueuedTasks, 1'000'000);
  add("dependencies", ManyDependencies, 10'000);
  add("results", ManyResults, 3'000);
  add("get_large", GetManyLarge, 10'000);
  add("live_refs", LiveRefs, 10'000'000);
  add("live_actors", LiveActors, 1'000);
  add("all_to_all", AllToAll, 32, {.store_bytes = 128 * kMiB, .started_nodes = 32});
  add("spill_many", SpillMany, 100'000, {.store_bytes = kGiB});
  return workloads;
}

}  // namespace tenure::bench
