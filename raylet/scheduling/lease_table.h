#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "raylet/scheduling/lease_request_queue.h"
#include "raylet/workers/worker_pool.h"

namespace tenure {

enum class LeaseState : std::uint8_t {
  kInfeasible,  // this node cannot run it, and it has not been redirected yet
  kQueued,
  // From here on, the lease holds resources.
  kAwaitingWorker,
  kAwaitingGpu,  // it has a worker, but a previous user of its GPU has not exited
  kGranted,
  kEnding,  // its worker is being killed, or is destroying its actor
};

// WorkerThrottle's record of one task lease.
struct LeaseThrottleState {
  std::uint64_t admission_index = 0;
  std::size_t admission_rank = 0;    // the job's count of blocked tasks at the admission
  Time probation_end_time = kNever;  // set when the lease is granted
  Time stall_start_time;             // valid if `has_blocked`
  bool has_blocked = false;
  bool is_exempt = false;  // further tasks may end its wait, so it does not count as blocked
};

// A lease, from the arrival of its request. LeaseTable sets the private fields, which it indexes.
class Lease {
 public:
  explicit Lease(LeaseRequest request) : request_(std::move(request)) {}

  [[nodiscard]] const LeaseRequest& request() const { return request_; }
  [[nodiscard]] LeaseState state() const { return state_; }
  // Zero before kAwaitingGpu.
  [[nodiscard]] ProcessId worker() const { return worker_; }

  Allocation allocation;
  // The placement group's bundle of which `allocation` is a part. Null if it is part of the node.
  NodeResources* bundle_resources = nullptr;
  std::uint32_t bundle_index = 0;
  WorkerPool::PopWorkerRequestId pop_request;
  bool is_reclaimed = false;  // ReclaimLease has been sent
  bool is_preempted = false;  // it has been sent with `preempt`
  LeaseThrottleState throttle;

 private:
  friend class LeaseTable;

  LeaseRequest request_;
  LeaseState state_ = LeaseState::kInfeasible;
  ProcessId worker_;
  Time retry_time_;  // in kInfeasible
};

// All the leases and lease requests of one node, with the indexes that follow from their states. A
// reference to a lease is valid until it is removed.
class LeaseTable {
 public:
  using LeaseIndex = std::map<LeaseKey, Lease*>;

  // Assigns the sequence number. `state` is kInfeasible or kQueued, and the key must be new.
  Lease& Add(LeaseRequest request, LeaseState state);
  void Remove(Lease& lease);
  // `worker` is required exactly from kAwaitingGpu on. In kInfeasible, the lease is due for a
  // retry.
  void SetState(Lease& lease, LeaseState state, ProcessId worker = {});
  // For a lease in kInfeasible.
  void SetRetryTime(Lease& lease, Time retry_time);

  [[nodiscard]] const std::map<LeaseKey, Lease>& all() const { return leases_; }
  [[nodiscard]] const LeaseRequestQueue& queue() const { return queue_; }
  // The leases that hold resources and are not for an actor.
  [[nodiscard]] const LeaseIndex& task_leases() const { return task_leases_; }
  [[nodiscard]] const LeaseIndex& awaiting_gpu() const { return awaiting_gpu_; }
  [[nodiscard]] const std::map<ProcessId, Lease*>& by_worker() const { return by_worker_; }

  // Each returns null if there is no such lease.
  Lease* Find(LeaseKey key);
  [[nodiscard]] Lease* FindByWorker(ProcessId worker) const;
  [[nodiscard]] Lease* FindInfeasibleDueBy(Time now) const;
  // The earliest retry time of an infeasible request, or kNever.
  [[nodiscard]] Time GetNextRetryTime() const;
  std::vector<Lease*> ListByHolder(ProcessId holder);
  // Those in kInfeasible or kQueued.
  std::vector<Lease*> ListUnadmitted();

  // These two consider only task_leases().
  [[nodiscard]] bool HasTaskLease(ProcessId holder) const;
  [[nodiscard]] bool HasEquivalentLease(const LeaseRequest& request) const;
  // Whether `lease`, one of task_leases(), occupies a process that neither a resource nor a child
  // task accounts for: it is blocked, and its worker holds no task lease on this node that has
  // resources or is itself blocked.
  [[nodiscard]] bool IsBlockedLeaf(const Lease& lease) const;
  // Whether `lease` holds a resource of which `node` has too little for a queued request, other
  // than one that is equivalent to it.
  [[nodiscard]] bool IsContended(const Lease& lease, const NodeResources& node) const;

  // Counts the leases that hold resources.
  [[nodiscard]] std::size_t CountLeases(bool for_actor) const;
  // The workers that host an actor, or are destroying one.
  [[nodiscard]] std::vector<ProcessId> ListActorWorkers() const;

 private:
  void AddToIndexes(Lease& lease);
  void RemoveFromIndexes(Lease& lease);

  std::map<LeaseKey, Lease> leases_;
  std::uint64_t last_sequence_number_ = 0;
  // The key is the retry time and the sequence number.
  std::map<std::pair<Time, std::uint64_t>, Lease*> infeasible_;
  LeaseRequestQueue queue_;
  LeaseIndex task_leases_;
  LeaseIndex awaiting_gpu_;
  std::map<ProcessId, Lease*> by_worker_;
};

// LeaseTable::IsContended, for the requests of `queue`.
bool IsContendedBy(const LeaseRequestQueue& queue, const Lease& lease, const NodeResources& node);

// Whether a lease granted for `a` would serve the same tasks as one for `b`.
bool AreEquivalent(const LeaseRequest& a, const LeaseRequest& b);

}  // namespace tenure
