#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "common/os/memory_sampler.h"
#include "common/rpc/endpoint.h"
#include "raylet/workers/worker_pool.h"

namespace tenure {

// The measurements that MemoryMonitor needs.
class MemoryProbe {
 public:
  // Returns the usage of the tightest memory limit, or nullopt if it is unknown.
  virtual std::optional<MemoryUsage> ReadNodeMemory() = 0;
  // Returns the private bytes of each live worker and its descendants. It is slow.
  virtual std::map<ProcessId, std::uint64_t> ReadWorkerMemory() = 0;
  // Runs `callback` once, when any worker that exists now has used a further `cpu_time`.
  virtual void WatchWorkerCpuTime(Duration cpu_time, std::function<void()> callback) = 0;

 protected:
  ~MemoryProbe() = default;
};

// Kills a worker when memory usage exceeds `memory_monitor_threshold` of the limit. Otherwise the
// kernel would choose the victim, and under memory.oom.group (Kubernetes 1.28 and later) would kill
// the whole container. It samples only while a worker runs tasks or uses CPU time, so that an idle
// node has no timer.
//
// Only workers with at least a quarter of the largest one's memory are candidates, since killing a
// small one frees too little. Of those, it retires an idle one; else kills the retryable task with
// the newest lease, which loses the least work; else kills the largest.
class MemoryMonitor {
 public:
  // `cpu_count` bounds how fast usage can grow, and so determines the sampling interval.
  MemoryMonitor(Endpoint& endpoint, WorkerPool& worker_pool, MemoryProbe& probe, int cpu_count);

 private:
  // A stopped worker, whose `bytes` count as free until it has exited or `deadline` has passed.
  struct Victim {
    std::uint64_t bytes = 0;
    Time deadline;
  };

  void OnSampleTimer();
  // Returns the delay before the next sample.
  Duration SampleMemory();
  // Stops one worker, and then further retryable tasks until the victims have `target_bytes`.
  // Returns false if stopping workers cannot free `min_bytes`.
  bool StopWorkers(const MemoryUsage& usage, std::uint64_t min_bytes, std::uint64_t target_bytes);

  Endpoint& endpoint_;
  WorkerPool& worker_pool_;
  MemoryProbe& probe_;
  const double max_growth_bytes_per_second_;
  std::map<ProcessId, Victim> victims_;
  Timer sample_timer_;
};

}  // namespace tenure
