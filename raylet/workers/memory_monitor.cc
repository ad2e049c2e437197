#include "raylet/workers/memory_monitor.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "common/config/runtime_config.h"

namespace tenure {
namespace {

// An upper estimate of the rate at which one CPU can fault in memory.
constexpr double kMaxGrowthBytesPerCpuSecond = 4e9;
constexpr Duration kMinSampleInterval = std::chrono::milliseconds(2);
constexpr Duration kKilledVictimTimeout = std::chrono::seconds(1);
// Shorter, because a retired worker may linger for its borrowers and free nothing.
constexpr Duration kRetiredVictimTimeout = std::chrono::milliseconds(20);

struct VictimCandidate {
  [[nodiscard]] bool IsIdle() const { return worker->IsIdle(); }
  [[nodiscard]] bool IsRunningTask() const {
    if (worker->MayHaveSuspendedTasks()) return true;
    return worker->state == WorkerPool::State::kInUse && !worker->hosts_actor &&
           worker->activity != wire::WorkerActivity::IDLE;
  }
  [[nodiscard]] bool IsRetryable() const {
    return IsRunningTask() && worker->activity == wire::WorkerActivity::RETRYABLE;
  }
  // The candidate with the greatest key is the victim.
  [[nodiscard]] auto GetSortKey() const {
    const bool retryable = IsRetryable();
    return std::tuple(IsIdle(), retryable, retryable ? worker->state_change_time : Time(), bytes);
  }

  ProcessId id;
  const WorkerPool::WorkerInfo* worker = nullptr;
  std::uint64_t bytes = 0;
};

void KillVictim(WorkerPool& worker_pool, const VictimCandidate& victim,
                const std::vector<VictimCandidate>& survivors, const MemoryUsage& usage) {
  std::set<ProcessId> peers;
  for (const VictimCandidate& survivor : survivors) {
    if (survivor.IsRunningTask() && !survivor.worker->blocked) peers.insert(survivor.id);
  }
  wire::DeathInfo cause = MakeDeathInfo(wire::DeathInfo::MEMORY_MONITOR_KILL);
  cause.mutable_memory()->set_process_bytes(victim.bytes);
  cause.mutable_memory()->set_used_bytes(usage.used_bytes);
  cause.mutable_memory()->set_limit_bytes(usage.limit_bytes);
  cause.mutable_memory()->set_has_large_peers(
      std::ranges::any_of(survivors, [](const VictimCandidate& survivor) {
        return survivor.worker->state == WorkerPool::State::kInUse;
      }));
  worker_pool.KillWorkerForMemory(victim.id, cause, std::move(peers));
}

}  // namespace

MemoryMonitor::MemoryMonitor(Endpoint& endpoint, WorkerPool& worker_pool, MemoryProbe& probe,
                             int cpu_count)
    : endpoint_(endpoint),
      worker_pool_(worker_pool),
      probe_(probe),
      max_growth_bytes_per_second_(kMaxGrowthBytesPerCpuSecond * cpu_count),
      sample_timer_(endpoint.timers(), [this] { OnSampleTimer(); }) {
  if (endpoint.config().memory_monitor_threshold >= 1) return;
  worker_pool.SetActiveCallback([this] { sample_timer_.FireWithin(kMinSampleInterval); });
}

void MemoryMonitor::OnSampleTimer() {
  if (worker_pool_.HasActiveWorkers()) {
    sample_timer_.FireWithin(SampleMemory());
    return;
  }
  // A background thread of an idle worker can allocate memory, but only by using CPU time.
  probe_.WatchWorkerCpuTime(kMinSampleInterval,
                            [this] { sample_timer_.FireWithin(SampleMemory()); });
}

Duration MemoryMonitor::SampleMemory() {
  const RuntimeConfig& config = endpoint_.config();
  const std::optional<MemoryUsage> usage = probe_.ReadNodeMemory();
  if (!usage) return config.memory_monitor_interval;

  const auto threshold_bytes = static_cast<std::uint64_t>(config.memory_monitor_threshold *
                                                          static_cast<double>(usage->limit_bytes));
  std::erase_if(victims_, [this](const auto& entry) {
    return endpoint_.Now() >= entry.second.deadline ||
           worker_pool_.FindWorker(entry.first) == nullptr;
  });
  // Many small tasks can allocate faster than one victim at a time frees memory.
  std::uint64_t exiting_bytes = 0;
  for (const auto& [id, victim] : victims_) exiting_bytes += victim.bytes;
  if (usage->used_bytes > threshold_bytes + exiting_bytes) {
    // If other processes use the memory, killing small workers would only fail their tasks.
    const std::uint64_t min_bytes =
        std::min(usage->limit_bytes - threshold_bytes, usage->limit_bytes / 20);
    // Go well below the threshold, since the survivors may still be allocating.
    const std::uint64_t target_bytes =
        usage->used_bytes - threshold_bytes - exiting_bytes + (2 * min_bytes);
    if (!StopWorkers(*usage, min_bytes, target_bytes)) return config.memory_monitor_interval;
  }
  // Sample again before the available memory can be exhausted.
  const std::chrono::duration<double> time_to_limit(static_cast<double>(usage->available_bytes()) /
                                                    max_growth_bytes_per_second_);
  return std::min(
      config.memory_monitor_interval,
      std::max(kMinSampleInterval, std::chrono::duration_cast<Duration>(time_to_limit)));
}

bool MemoryMonitor::StopWorkers(const MemoryUsage& usage, std::uint64_t min_bytes,
                                std::uint64_t target_bytes) {
  std::vector<VictimCandidate> candidates;
  std::uint64_t total_bytes = 0;
  std::uint64_t max_bytes = 0;
  for (const auto& [id, bytes] : probe_.ReadWorkerMemory()) {
    const WorkerPool::WorkerInfo* worker = worker_pool_.FindWorker(id);
    // The keeper has no job. Its objects could not be reconstructed.
    if (worker == nullptr || !worker->key.job || worker->state == WorkerPool::State::kStarting ||
        worker->state == WorkerPool::State::kKilled || victims_.contains(id)) {
      continue;
    }
    candidates.push_back({id, worker, bytes});
    total_bytes += bytes;
    max_bytes = std::max(max_bytes, bytes);
  }
  if (candidates.empty() || total_bytes < min_bytes) return false;
  std::erase_if(candidates, [&](const auto& candidate) { return candidate.bytes < max_bytes / 4; });
  std::ranges::sort(candidates, {}, &VictimCandidate::GetSortKey);

  if (const VictimCandidate& victim = candidates.back(); victim.IsIdle()) {
    victims_[victim.id] = {victim.bytes, endpoint_.Now() + kRetiredVictimTimeout};
    worker_pool_.RetireWorker(victim.id, /*abandoned=*/false);
    return true;
  }
  std::uint64_t freed_bytes = 0;
  do {
    const VictimCandidate victim = candidates.back();
    candidates.pop_back();
    victims_[victim.id] = {victim.bytes, endpoint_.Now() + kKilledVictimTimeout};
    freed_bytes += victim.bytes;
    KillVictim(worker_pool_, victim, candidates, usage);
  } while (freed_bytes < target_bytes && candidates.size() > 1 && candidates.back().IsRetryable());
  return true;
}

}  // namespace tenure
