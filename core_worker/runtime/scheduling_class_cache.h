#pragma once

#include <tenure/detail/backend.h>

#include <optional>
#include <string>
#include <vector>

#include "core_worker/core_worker.h"

namespace tenure {

// What the raylet started this process with. Empty in a driver.
struct WorkerEnvironment {
  StringMap variables;  // set by Env; the tasks and actors that this process submits inherit them
  std::vector<std::string> gpu_ids;
};

// The values are those at the time when the library was loaded. Thread-safe.
const WorkerEnvironment& GetWorkerEnvironment();

// Throws UsageError if a resource's name or amount is invalid.
ResourceSet ParseResources(double cpus, const detail::SchedulingParameters& parameters);

// `options` may be null. Throws UsageError if an option is invalid.
wire::RequestLease MakeLeaseRequest(JobId job, double cpus,
                                    const detail::SchedulingOptions* options);

// The scheduling class of the most recent task, since consecutive tasks usually share one.
// Not thread-safe.
class SchedulingClassCache {
 public:
  // The handle is valid until the next call. Throws as MakeLeaseRequest does.
  SchedulingClassHandle GetSchedulingClass(CoreWorker& core_worker,
                                           const detail::TaskOptions& options, bool is_async) {
    if (handle_ && cpus_ == options.cpus && is_async_ == is_async &&
        IsCached(options.scheduling.get())) {
      return *handle_;
    }
    return Update(core_worker, options, is_async);
  }

 private:
  [[nodiscard]] bool IsCached(const detail::SchedulingOptions* options) const {
    if (options == nullptr) return !parameters_;
    return parameters_ && *parameters_ == *options &&
           placement_group_ == options->placement_group.id();
  }
  SchedulingClassHandle Update(CoreWorker& core_worker, const detail::TaskOptions& options,
                               bool is_async);

  double cpus_ = 0;
  bool is_async_ = false;
  std::optional<detail::SchedulingParameters> parameters_;
  ObjectId placement_group_;  // not a Handle, which would prolong the reservation
  std::optional<SchedulingClassHandle> handle_;
};

}  // namespace tenure
