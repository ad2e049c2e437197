#include "raylet/scheduling/gpu_release_tracker.h"

#include <absl/strings/str_cat.h>

#include <set>
#include <utility>

#include "common/config/runtime_config.h"

namespace tenure {

GpuReleaseTracker::GpuReleaseTracker(Endpoint& endpoint, WorkerPool& pool,
                                     std::function<void()> on_change)
    : endpoint_(endpoint), pool_(pool), timer_(endpoint.timers(), std::move(on_change)) {}

void GpuReleaseTracker::AddWorker(ProcessId worker, GpuShares shares) {
  workers_[worker] = {.shares = std::move(shares)};
}

bool GpuReleaseTracker::RemoveWorker(ProcessId worker) { return workers_.erase(worker) != 0; }

bool GpuReleaseTracker::ReclaimDevices(ProcessId new_worker, const GpuShares& shares,
                                       const NodeResources& node) {
  const Time now = endpoint_.Now();
  bool is_reclaimed = true;
  std::set<ProcessId> expired_workers;
  for (const auto& [device, share] : shares) {
    ResourceQuantity retained = 0;
    ResourceQuantity unexpired = 0;
    for (const auto& [id, worker] : workers_) {
      if (!worker.shares.contains(device)) continue;
      retained += worker.shares.at(device);
      if (worker.exit_deadline > now) unexpired += worker.shares.at(device);
    }
    if (retained <= node.GetFreeGpuShare(device)) continue;
    if (unexpired > node.GetFreeGpuShare(device)) is_reclaimed = false;
    for (auto& [id, worker] : workers_) {
      if (!worker.shares.contains(device)) continue;
      if (worker.exit_deadline == kNever) {
        worker.exit_deadline = now + endpoint_.config().gpu_release_timeout;
        pool_.RetireWorker(id, /*abandoned=*/false);
      }
      if (worker.exit_deadline > now) {
        timer_.FireWithin(worker.exit_deadline - now);
      } else {
        expired_workers.insert(id);
      }
    }
  }
  if (!is_reclaimed) return false;
  for (const ProcessId id : expired_workers) {
    pool_.PrintWorkerWarning(
        new_worker,
        absl::StrCat(
            "was granted a GPU on which worker ", Hex(id),
            " may still hold memory. That worker has not exited, probably because other "
            "processes borrow its objects (see `tenure memory`). Drop those refs, or raise "
            "TENURE_CONFIG_GPU_RELEASE_TIMEOUT."));
    workers_.erase(id);
  }
  return true;
}

}  // namespace tenure
