#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/rpc/endpoint.h"
#include "proto/gcs.pb.h"
#include "proto/lease.pb.h"
#include "raylet/scheduling/bundle_scheduler_interface.h"
#include "raylet/scheduling/cluster_resource_view.h"
#include "raylet/scheduling/gpu_release_tracker.h"
#include "raylet/scheduling/lease_table.h"
#include "raylet/scheduling/node_preference_router.h"
#include "raylet/scheduling/pending_reason.h"
#include "raylet/scheduling/scheduling_policy.h"
#include "raylet/scheduling/worker_throttle.h"
#include "raylet/workers/worker_pool.h"

namespace tenure {

struct LeaseManagerOptions {
  // No node can join, so an infeasible request fails without waiting for `unschedulable_timeout`.
  bool is_private_cluster = false;
  // WorkerThrottle's base limit. Zero selects twice the node's CPUs, and at least 8.
  std::size_t max_blocked_workers = 0;
  std::shared_ptr<const SchedulingPolicy> policy = std::make_shared<LocalFirstSchedulingPolicy>();
};

// The state of a throttled job on one node, from which its StallCauses are determined.
struct StalledJob {
  std::vector<ProcessId> waiting_workers;
  // The holders that have a blocked lease. One whose leases all run will reuse them.
  std::set<ProcessId> throttled_holders;
  bool has_denied_bundle_request = false;
};

// Tells the holder to repeat `request` at `node`. A zero `node` returns a request for a bundle to
// its group's coordinator.
void SendLeaseRedirect(Endpoint& endpoint, const LeaseRequest& request, NodeId node);
void SendLeaseFailure(Endpoint& endpoint, const LeaseRequest& request,
                      const wire::ErrorInfo& error);

// Serves proto/lease.proto for one node: it queues requests, admits them in priority order, assigns
// workers, and redirects requests to the nodes that a SchedulingPolicy selects.
class LocalLeaseManager {
 public:
  // Called after every scheduling pass, whether or not the report has changed.
  using ReportCallback = std::function<void(const wire::FreeResources&)>;
  using StallClassifier = std::function<void(const StalledJob&, WorkerThrottle::StallCallback)>;

  LocalLeaseManager(Endpoint& endpoint, NodeResources resources, WorkerPool& pool,
                    Membership& membership, ReportCallback report_free,
                    const LeaseManagerOptions& options);

  // Without a classifier, every stall has the cause kQueuedTask.
  void SetStallClassifier(StallClassifier classifier) { classify_stall_ = std::move(classifier); }
  // `callback` runs after each scheduling pass that leaves a request queued.
  void SetBacklogCallback(std::function<void()> callback) { on_backlog_ = std::move(callback); }

  [[nodiscard]] const NodeResources& resources() const { return view_.local_resources(); }
  [[nodiscard]] const LeaseTable& leases() const { return leases_; }
  // The task leases, and the workers that have suspended tasks and no lease.
  [[nodiscard]] std::size_t CountTasks() const {
    return leases_.CountLeases(/*for_actor=*/false) + pool_.CountWorkersWithSuspendedTasks();
  }
  [[nodiscard]] std::vector<PendingLease> ListPendingLeases() const;

  // For placement groups. Without a scheduler, a request's bundle is ignored.
  void SetBundleScheduler(BundleSchedulerInterface* scheduler) { bundle_scheduler_ = scheduler; }
  [[nodiscard]] const BundleSchedulerInterface* bundle_scheduler() const {
    return bundle_scheduler_;
  }
  NodeResources& mutable_resources() { return view_.local_resources(); }
  // Allocates the demand of `request` from `bundle`, which must outlive the lease or be detached.
  Lease& AdmitToBundle(LeaseRequest request, std::uint32_t bundle_index, NodeResources& bundle);
  // Allocates the resources of `lease` from the node, to which its bundle has been returned.
  void DetachFromBundle(Lease& lease);
  // Kills the worker of a granted lease, unless it is shared by async tasks. Removes an ungranted
  // one, without a reply to its holder.
  void RevokeLease(Lease& lease, const wire::DeathInfo& cause);
  void SchedulePass() { scheduling_pass_.Schedule(); }
  void SchedulePassAt(Time time);
  [[nodiscard]] bool IsThrottled(const LeaseRequest& request) const;

 private:
  void HandleRequestLease(ProcessId holder, const wire::RequestLease& message);
  void HandleReturnLease(ProcessId holder, const wire::ReturnLease& message);
  void HandleSetBlocked(ProcessId worker, bool blocked);
  void HandleProcessDeath(ProcessId process);
  void HandleWorkerReleased(ProcessId worker);
  void HandleWorkerPopped(LeaseKey key, const absl::StatusOr<ProcessId>& worker);

  // State transitions.
  void AdmitLease(Lease& lease);
  void RequestWorker(Lease& lease);
  void GrantLease(Lease& lease);
  void RedirectLease(Lease& lease, NodeId node);
  void FailLease(Lease& lease, const wire::ErrorInfo& error);
  void RemoveLease(Lease& lease);

  // The steps of a scheduling pass, in order. They are in local_lease_manager_pass.cc.
  void RunSchedulingPass();
  void UpdateClusterView();
  void RedirectInfeasibleRequests();
  void AdmitQueuedRequests();
  void GrantReleasedGpus();
  void SpillBackQueuedRequests();
  void ReclaimLeases();
  void ReportFreeResources();

  // How long `request` may be feasible on no node before it fails, or before its warning.
  [[nodiscard]] Duration GetInfeasibleTimeout(const LeaseRequest& request) const;
  void DispatchRequest(const LeaseRequest& request);
  // The node's or a bundle's.
  NodeResources& GetResourcePool(const Lease& lease);
  [[nodiscard]] bool IsThrottled(const LeaseRequestQueue::GroupKey& group) const;
  [[nodiscard]] PendingReason GetPendingReason(const Lease& lease) const;
  void ClassifyStall(JobId job, WorkerThrottle::StallCallback callback) const;

  Endpoint& endpoint_;
  WorkerPool& pool_;
  const Membership& membership_;
  const ReportCallback report_free_;
  const LeaseManagerOptions options_;
  StallClassifier classify_stall_;
  std::function<void()> on_backlog_;
  BundleSchedulerInterface* bundle_scheduler_ = nullptr;

  ClusterResourceView view_;
  bool is_view_stale_ = true;
  bool has_node_set_changed_ = false;
  LeaseTable leases_;
  NodePreferenceRouter router_{endpoint_, view_, leases_};
  GpuReleaseTracker gpu_tracker_;
  WorkerThrottle throttle_;

  DeferredTask scheduling_pass_;
  Timer pass_timer_;         // for the next time at which a pass may decide differently
  Timer reservation_timer_;  // expires the reservations in `view_`
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
