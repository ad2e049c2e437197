#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/types/ids.h"
#include "raylet/scheduling/lease_table.h"

namespace tenure {

// What one blocked task waits for.
enum class StallCause : std::uint8_t {
  kQueuedTask,      // a task that the throttle keeps queued
  kActorBarrier,    // its own call on a concurrent actor that has free threads for further calls
  kSaturatedActor,  // its own call on a concurrent actor that has none
  kRunningCode,     // anything else
};
// By worker. One that was not in Get or Wait is absent.
using StallCauses = std::map<ProcessId, StallCause>;

// Bounds the worker processes that no resource accounts for, for each job on one node.
//
// A blocked task releases its CPUs, so each would otherwise start another process. A job is
// throttled while its count of blocked tasks is at the limit. A fixed limit could deadlock, so a
// task stops counting while it waits for something that further tasks can supply, or once it has
// stalled for a timeout. That state belongs to its lease, so unrelated tasks neither reset it nor
// wait for it again. docs/internals/scheduler.md has the rules.
//
// Running tasks that demand no resources have a separate, much larger limit.
class WorkerThrottle {
 public:
  using StallCallback = std::function<void(const StallCauses&)>;

  struct Callbacks {
    // Must run its callback exactly once, synchronously or later, unless the throttle is destroyed.
    std::function<void(JobId, StallCallback)> classify_stall;
    // Asks for a call of Update.
    std::function<void()> schedule_update;
    // Prints one line on the standard error of the job's driver.
    std::function<void(JobId, const std::string&)> print_warning;
  };

  // The throttle reads `leases`, and owns the `throttle` field of each.
  WorkerThrottle(Endpoint& endpoint, const LeaseTable& leases, std::size_t base_limit,
                 Callbacks callbacks);

  // The jobs that are at either limit.
  [[nodiscard]] const std::set<JobId>& throttled_jobs() const { return throttled_jobs_; }
  // Whether a request for a task lease of `job` exceeds a limit.
  [[nodiscard]] bool IsAtLimit(JobId job, bool has_demand) const;

  // Recounts every job's leases.
  void Update();

  // The events of a lease. Those of an actor's lease have no effect.
  void RecordAdmission(Lease& lease);
  void RecordGrant(Lease& lease) const;
  void RecordBlocking(Lease& lease) const;
  // Call it before `lease` is removed.
  void RecordReturn(const Lease& lease);

  // A request of `job` has its resources available, and is queued only because of the throttle.
  void RecordDenial(JobId job);

 private:
  // Computed by Update.
  struct Usage {
    std::size_t blocked_count = 0;  // without the exempt leases, and with those on probation
    std::size_t blocked_limit = 0;
    std::size_t zero_demand_count = 0;
  };
  // Exists while requests of a job are being denied.
  struct Denial {
    Time last_denial_time;
    Time last_progress_time;
    Duration check_interval{};
    bool is_classifying = false;
    bool is_zero_demand_limit_raised = false;
    std::unique_ptr<Timer> check_timer;
  };

  // `leases` are all the task leases of `job`.
  void UpdateJob(JobId job, const std::vector<Lease*>& leases);
  // In order of admission.
  [[nodiscard]] std::vector<Lease*> ListBlockedLeases(JobId job) const;
  void CheckStall(JobId job);
  void ApplyStallCauses(JobId job, const StallCauses& causes);
  void WarnOnce(JobId job);

  Endpoint& endpoint_;
  const LeaseTable& leases_;
  const std::size_t base_limit_;
  const std::size_t zero_demand_limit_;
  const Callbacks callbacks_;
  std::map<JobId, Usage> usage_;
  std::set<JobId> throttled_jobs_;
  std::map<JobId, Denial> denials_;
  std::set<JobId> warned_jobs_;
  std::uint64_t last_admission_index_ = 0;
  Timer update_timer_;  // for the next timeout of a throttled job's lease
};

}  // namespace tenure
