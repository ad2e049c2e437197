#pragma once

#include "raylet/scheduling/lease_table.h"

namespace tenure {

struct StarvationCheck {
  const LeaseRequest* request = nullptr;  // for which free resources must be reserved now
  Time next_check_time = kNever;          // when the result changes, if no lease does
};

// Finds the oldest queued request that passes `filter`, would fit on `node` if the running tasks
// finished, and whose holder has no equivalent lease.
//
// A permanent reservation could deadlock, since a running task may poll for the effect of a request
// that it holds back. So resources are reserved in windows of doubling length: from 1 s to 1.5 s of
// the request's age, from 2 s to 3 s, from 4 s to 6 s. Some window outlasts any task that finishes.
//
// Only the highest priority that could run is considered. If a request of a lower one is queued,
// the first window starts at the age zero.
StarvationCheck FindStarvingRequest(const LeaseTable& leases, const NodeResources& node, Time now,
                                    LeaseRequestQueue::RequestFilter filter);

// Whether a queued request has a higher priority than `lease`, lacks a resource that `lease` holds,
// and would fit on `node` if the running tasks finished.
bool IsOutranked(const Lease& lease, const LeaseTable& leases, const NodeResources& node);

// Returns `request` if `age` is in one of the windows of FindStarvingRequest.
StarvationCheck CheckStarvationWindow(const LeaseRequest& request, Duration age);

// Returns a copy of `node` in which the task leases that are not blocked or in a bundle have ended.
NodeResources GetAttainableResources(const LeaseTable& leases, const NodeResources& node);

}  // namespace tenure
