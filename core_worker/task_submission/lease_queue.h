#pragma once

#include <absl/container/btree_set.h>

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "common/util/backoff.h"
#include "core_worker/task_submission/lease_client.h"
#include "core_worker/task_submission/task_duration_estimator.h"
#include "core_worker/task_submission/task_manager.h"

namespace tenure {

// The ready tasks of one SchedulingClass, and the leases that run them.
//
// A lease is reused while there are tasks, and retained briefly afterwards. Tasks that are expected
// to be short are pipelined, and revoked if the task ahead of them turns out to be slow or blocked.
class LeaseQueue final : private LeaseClient::Listener {
 public:
  // Shared by all the queues of a process.
  struct Context {
    Endpoint& endpoint;
    ReferenceCounter& reference_counter;
    TaskManager& task_manager;
    LeaseClient& lease_client;
    TaskDurationEstimator duration_estimator{};
    // Has every queue that has a lease, and possibly some that no longer do.
    std::vector<LeaseQueue*> queues_with_leases{};
    // Set by the first task with a priority. From then on, every dispatch is deferred, so that
    // tasks that become ready together are dispatched in order of priority.
    bool uses_priorities = false;
    // The queues that await that. The key is the negated priority and a sequence number.
    std::map<std::pair<std::int64_t, std::uint64_t>, LeaseQueue*> dispatch_order{};
    std::uint64_t created_queue_count = 0;
  };

  // `request_template` has the fields of the SchedulingClass.
  LeaseQueue(Context& context, wire::RequestLease request_template);
  ~LeaseQueue() { context_.dispatch_order.erase(dispatch_key_); }

  void AddTask(PendingTask& task);
  // Returns false if this queue has no lease of `task.worker`.
  bool OnTaskLeftWorker(const PendingTask& task);
  // Sends ready tasks, and requests leases for the remainder, as deferred work.
  void ScheduleDispatch();

  // See TaskSubmitter::IsBehindBacklog.
  [[nodiscard]] bool IsBehindBacklog(const PendingTask& task) const;
  [[nodiscard]] bool HasIdleLease() const;
  [[nodiscard]] bool HasLeases() const { return !leases_.empty(); }
  // The queue may be destroyed only if this is false.
  [[nodiscard]] bool HasLeasesOrRequests() const {
    return HasLeases() || !requested_.empty() || dead_node_lease_count_ != 0;
  }
  void ReturnIdleLeasesOn(NodeId node);
  // Returns the idle leases that the raylet has reclaimed, without waiting for their idle timeout.
  void ReturnReclaimedLeases();

 private:
  struct Lease {
    LeaseId id;
    ProcessId worker;
    Time grant_time;
    Time last_progress;  // its last reply, or when it was last sent a task while idle
    std::uint32_t in_flight = 0;
    std::uint64_t window_bytes = 0;  // of the tasks in flight
    Duration backlog{};              // their expected run time
    bool revoke_sent = false;
    bool reclaimed = false;
    bool preempted = false;  // a task with a higher priority waits for its resources
    bool used = false;       // it has been sent a task
    bool exhausted = false;  // its worker has reached `max_calls`
  };

  void OnLeaseGranted(LeaseId lease, ProcessId worker) override;
  void OnLeaseRejected(LeaseId lease, const wire::ErrorInfo& error) override;
  void OnLeaseReclaimed(LeaseId lease, bool preempt) override;
  [[nodiscard]] bool IsLeaseIdle(LeaseId lease) const override;
  void OnNodeLost(LeaseId lease) override;
  void OnWorkerDown(LeaseId lease, const wire::DeathInfo& death) override;

  PendingTask* PeekReadyTask();
  void PreemptLowerPriorities();
  void PreemptLease(Lease& lease);
  void RevokeQueuedTasks(Lease& lease);
  void DispatchInPriorityOrder();
  void DispatchTasks();
  Lease* SelectLease(PendingTask& task);
  void DispatchTask(PendingTask& task, Lease& lease);
  void RequestLeases(const PendingTask& front);
  void FailReadyTasks(const wire::ErrorInfo& error);
  bool RemoveLease(LeaseId lease);
  // Whether `lease` accepts no more tasks, and must be returned once it is idle.
  [[nodiscard]] bool IsExpired(const Lease& lease) const;
  [[nodiscard]] Duration GetIdleTimeout(const Lease& lease) const;
  void OnTimer();
  template <class Predicate>
  void ReturnIdleLeases(const Predicate& should_return);

  Context& context_;
  Endpoint& endpoint_;
  TaskManager& task_manager_;
  LeaseClient& lease_client_;
  const wire::RequestLease request_template_;
  const std::pair<std::int64_t, std::uint64_t> dispatch_key_;  // see Context::dispatch_order
  // Ordered by ID, so a retried task regains its position. May have IDs of finished tasks.
  absl::btree_set<TaskId> ready_;
  std::vector<Lease> leases_;
  std::vector<LeaseId> requested_;
  // Leases that OnNodeLost removed, for which LeaseClient will still call OnWorkerDown.
  std::size_t dead_node_lease_count_ = 0;
  bool has_rejection_ = false;  // a request was rejected while those in `requested_` were pending
  Backoff request_backoff_;
  Timer backoff_timer_;  // no lease is requested while it is armed
  Timer timer_;
  DeferredTask deferred_dispatch_;
};

}  // namespace tenure
