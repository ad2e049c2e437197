// The members of LocalLeaseManager that run a scheduling pass: they decide which requests to admit,
// redirect or fail, and which leases to reclaim.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "common/config/runtime_config.h"
#include "raylet/scheduling/local_lease_manager.h"
#include "raylet/scheduling/starvation.h"

namespace tenure {
namespace {

using GroupKey = LeaseRequestQueue::GroupKey;

// Resource reports are stale, so a request that has been redirected this often is delayed.
constexpr std::uint32_t kMaxImmediateRedirects = 3;
constexpr Duration kRedirectDelay = std::chrono::milliseconds(100);
// Bounds how far this raylet's membership lags another's.
constexpr Duration kMembershipLagTimeout = std::chrono::seconds(1);

Time GetEarliestRedirectTime(const LeaseRequest& request) {
  const bool is_delayed = request.redirect_count >= kMaxImmediateRedirects;
  return request.arrival_time + (is_delayed ? kRedirectDelay : Duration{});
}

}  // namespace

// Deferred, so that priorities apply across a whole batch of messages.
void LocalLeaseManager::RunSchedulingPass() {
  pass_timer_.Disarm();
  UpdateClusterView();
  RedirectInfeasibleRequests();
  throttle_.Update();
  // The resources that a placement group has claimed count as allocated while requests are served.
  const Allocation claimed = view_.local_resources().Allocate(
      bundle_scheduler_ != nullptr ? bundle_scheduler_->GetClaimedResources() : ResourceSet{});
  AdmitQueuedRequests();
  SpillBackQueuedRequests();
  view_.local_resources().Release(claimed);
  if (bundle_scheduler_ != nullptr) bundle_scheduler_->RunSchedulingPass();
  GrantReleasedGpus();
  ReclaimLeases();
  ReportFreeResources();
  if (on_backlog_ && !leases_.queue().by_age().empty()) on_backlog_();
}

void LocalLeaseManager::UpdateClusterView() {
  if (is_view_stale_) view_.Update(membership_);
  is_view_stale_ = false;
  if (!has_node_set_changed_) return;
  has_node_set_changed_ = false;
  for (Lease* lease : leases_.ListUnadmitted()) {
    if (!view_.IsLocallyFeasible(lease->request().scheduling_class)) {
      leases_.SetState(*lease, LeaseState::kInfeasible);
    }
  }
}

Duration LocalLeaseManager::GetInfeasibleTimeout(const LeaseRequest& request) const {
  if (options_.is_private_cluster) return {};
  const Duration timeout = endpoint_.config().unschedulable_timeout;
  const NodeId required_node = request.scheduling_class.selector.node;
  if (required_node == NodeId{} && !request.scheduling_class.waits_if_infeasible) return timeout;
  // A node's totals and labels never change, and its ID is never reused.
  const bool is_known =
      required_node != NodeId{} &&
      (membership_.IsDead(required_node) || membership_.FindNode(required_node) != nullptr);
  return is_known ? Duration{} : std::min(timeout, kMembershipLagTimeout);
}

void LocalLeaseManager::RedirectInfeasibleRequests() {
  const Time now = endpoint_.Now();
  while (Lease* lease = leases_.FindInfeasibleDueBy(now)) {
    const LeaseRequest& request = lease->request();
    const SchedulingClass& scheduling_class = request.scheduling_class;
    const Duration timeout = GetInfeasibleTimeout(request);
    const std::optional<NodeId> node =
        options_.policy->SelectNode({request.scheduling_class, request.for_actor}, view_);
    const Time due_time = node ? GetEarliestRedirectTime(request) : request.arrival_time + timeout;
    if (due_time > now) {
      leases_.SetRetryTime(*lease, due_time);
    } else if (node == view_.local_node_id()) {
      leases_.SetState(*lease, LeaseState::kQueued);  // it arrived before this node's labels
    } else if (node) {
      RedirectLease(*lease, *node);
    } else if (scheduling_class.waits_if_infeasible && scheduling_class.selector.node == NodeId{}) {
      endpoint_.Send(request.key.holder, MakeInfeasibleWarning(request, view_));
      leases_.SetRetryTime(*lease, kNever);
    } else {
      FailLease(*lease, MakeUnschedulableError(scheduling_class, view_, timeout));
    }
  }
  SchedulePassAt(leases_.GetNextRetryTime());
}

void LocalLeaseManager::AdmitQueuedRequests() {
  const auto is_unthrottled = [this](const LeaseRequest& request) { return !IsThrottled(request); };
  auto [starving, next_check_time] =
      FindStarvingRequest(leases_, resources(), endpoint_.Now(), is_unthrottled);
  SchedulePassAt(next_check_time);
  if (starving != nullptr && resources().IsAvailable(starving->demand())) {
    DispatchRequest(*starving);
    starving = nullptr;
  }
  const ResourceSet reserved_demand = starving != nullptr ? starving->demand() : ResourceSet{};
  const auto is_admissible = [&](const GroupKey& group) {
    return !IsThrottled(group) &&
           std::ranges::none_of(group.resource_names, [&](const std::string& name) {
             return reserved_demand.contains(name) &&
                    !resources().IsAvailable(name, reserved_demand.at(name));
           });
  };
  while (const auto* request = leases_.queue().FindAvailable(resources(), is_admissible)) {
    DispatchRequest(*request);
  }
}

void LocalLeaseManager::DispatchRequest(const LeaseRequest& request) {
  Lease& lease = *leases_.Find(request.key);
  const std::optional<NodeId> node = options_.policy->SelectNode(
      {request.scheduling_class, request.for_actor, /*is_locally_admissible=*/true}, view_);
  if (node && *node != view_.local_node_id()) {
    RedirectLease(lease, *node);
    return;
  }
  AdmitLease(lease);
  throttle_.RecordAdmission(lease);
}

void LocalLeaseManager::GrantReleasedGpus() {
  for (auto next = leases_.awaiting_gpu().begin(); next != leases_.awaiting_gpu().end();) {
    Lease& lease = *next->second;
    ++next;
    if (gpu_tracker_.ReclaimDevices(lease.worker(), lease.allocation.gpu_shares, resources())) {
      GrantLease(lease);
    }
  }
}

void LocalLeaseManager::SpillBackQueuedRequests() {
  std::optional<NodeResources> attainable;
  const auto may_redirect = [&](const LeaseRequest& request) {
    const Time due_time =
        std::max(GetEarliestRedirectTime(request), router_.GetSpillBackTime(request, attainable));
    if (due_time <= endpoint_.Now()) return true;
    SchedulePassAt(due_time);
    return false;
  };
  // Each remote node's free resources only select candidates; the policy selects their targets.
  for (const auto& [node_id, remote] : view_.remote_nodes()) {
    const auto is_eligible = [id = node_id, &node = remote](const GroupKey& group) {
      return (group.for_actor || !node.throttled_jobs.contains(group.job)) &&
             group.selector.Matches(id, node.labels);
    };
    while (const auto* request =
               leases_.queue().FindAvailable(remote.resources, is_eligible, may_redirect)) {
      const std::optional<NodeId> target =
          options_.policy->SelectNode({request->scheduling_class, request->for_actor}, view_);
      if (!target || *target == view_.local_node_id()) break;
      RedirectLease(*leases_.Find(request->key), *target);
    }
  }
}

// Only holders know which leases are idle, so every lease whose end could help is reclaimed.
void LocalLeaseManager::ReclaimLeases() {
  std::set<JobId> denied_jobs;
  for (const JobId job : throttle_.throttled_jobs()) {
    const auto is_denied = [&](const GroupKey& group) {
      return group.job == job && IsThrottled(group);
    };
    if (leases_.queue().FindAvailable(resources(), is_denied) == nullptr &&
        (bundle_scheduler_ == nullptr || !bundle_scheduler_->HasDeniedRequest(job))) {
      continue;
    }
    throttle_.RecordDenial(job);
    denied_jobs.insert(job);
  }
  for (const auto& [key, lease] : leases_.task_leases()) {
    if (lease->state() != LeaseState::kGranted || lease->is_preempted) continue;
    lease->is_preempted = lease->bundle_resources != nullptr
                              ? bundle_scheduler_->IsOutranked(*lease)
                              : IsOutranked(*lease, leases_, resources());
    if (lease->is_reclaimed && !lease->is_preempted) continue;
    // The raylet does not see tasks, so returned leases are the throttle's only sign of progress.
    lease->is_reclaimed = lease->is_preempted || view_.is_local_node_draining() ||
                          denied_jobs.contains(lease->request().scheduling_class.job) ||
                          leases_.IsContended(*lease, resources()) ||
                          (bundle_scheduler_ != nullptr && bundle_scheduler_->IsContended(*lease));
    if (!lease->is_reclaimed) continue;
    wire::ReclaimLease message;
    message.set_lease(key.id.value);
    message.set_preempt(lease->is_preempted);
    endpoint_.Send(key.holder, message);
  }
}

void LocalLeaseManager::ReportFreeResources() {
  wire::FreeResources report;
  resources().FreeToWire(*report.mutable_resources());
  for (const JobId job : throttle_.throttled_jobs()) report.add_throttled_jobs(job.value);
  report_free_(report);
}

void LocalLeaseManager::SchedulePassAt(Time time) {
  if (time != kNever) pass_timer_.FireWithin(time - endpoint_.Now());
}

}  // namespace tenure
