#pragma once

#include <functional>
#include <map>

#include "common/rpc/endpoint.h"
#include "raylet/scheduling/node_resources.h"
#include "raylet/workers/worker_pool.h"

namespace tenure {

// Tracks live workers whose GPU leases have ended. A process keeps its device memory until it
// exits, so its share must not be granted to another process before then, or before the setting
// `gpu_release_timeout` expires.
class GpuReleaseTracker {
 public:
  // `on_change` runs when a timeout may have changed the result of ReclaimDevices.
  GpuReleaseTracker(Endpoint& endpoint, WorkerPool& pool, std::function<void()> on_change);

  // Records that `worker` no longer has a lease on `shares`.
  void AddWorker(ProcessId worker, GpuShares shares);
  // Call when `worker` has exited, or is leased again. Returns false if it was not tracked.
  bool RemoveWorker(ProcessId worker);

  // Returns true if `shares`, which is already allocated in `node`, can be granted to `new_worker`.
  // Tracked workers that overcommit one of its devices are told to exit. If they are still live at
  // the timeout, it returns true, and warns the driver of `new_worker`.
  bool ReclaimDevices(ProcessId new_worker, const GpuShares& shares, const NodeResources& node);

 private:
  struct Worker {
    GpuShares shares;
    Time exit_deadline = kNever;  // set when it is told to exit
  };

  Endpoint& endpoint_;
  WorkerPool& pool_;
  std::map<ProcessId, Worker> workers_;
  Timer timer_;
};

}  // namespace tenure
