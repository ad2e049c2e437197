#include "raylet/scheduling/local_lease_manager.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>

#include "common/types/death_info.h"
#include "common/types/error_info.h"

namespace tenure {
namespace {

using std::chrono::microseconds;

constexpr std::size_t kMaxLeaseCount = 1'000'000;
constexpr std::size_t kMinBlockedWorkerLimit = 8;
// By then the target of a redirect has reported the allocation itself.
constexpr Duration kReservationTimeout = std::chrono::milliseconds(200);
// Clamps RequestLease.age_micros, to prevent overflow.
constexpr std::uint64_t kMaxAgeMicros = std::uint64_t{1} << 48;

std::size_t GetBlockedWorkerLimit(const LeaseManagerOptions& options, const NodeResources& node) {
  if (options.max_blocked_workers != 0) return options.max_blocked_workers;
  const ResourceQuantity cpu_count = GetQuantity(node.totals(), kCpu) / kResourceScale;
  return std::max(kMinBlockedWorkerLimit, 2 * static_cast<std::size_t>(cpu_count));
}

}  // namespace

void SendLeaseRedirect(Endpoint& endpoint, const LeaseRequest& request, NodeId node) {
  wire::RequestLeaseReply reply;
  reply.set_lease(request.key.id.value);
  reply.set_redirect(node.value);
  reply.set_age_micros((endpoint.Now() - request.creation_time) / microseconds(1));
  endpoint.Send(request.key.holder, reply);
}

void SendLeaseFailure(Endpoint& endpoint, const LeaseRequest& request,
                      const wire::ErrorInfo& error) {
  wire::RequestLeaseReply reply;
  reply.set_lease(request.key.id.value);
  *reply.mutable_failure() = error;
  endpoint.Send(request.key.holder, reply);
}

LocalLeaseManager::LocalLeaseManager(Endpoint& endpoint, NodeResources resources, WorkerPool& pool,
                                     Membership& membership, ReportCallback report_free,
                                     const LeaseManagerOptions& options)
    : endpoint_(endpoint),
      pool_(pool),
      membership_(membership),
      report_free_(std::move(report_free)),
      options_(options),
      view_(GetNodeId(endpoint.self()), std::move(resources)),
      gpu_tracker_(endpoint, pool, [this] { scheduling_pass_.Schedule(); }),
      throttle_(endpoint, leases_, GetBlockedWorkerLimit(options, view_.local_resources()),
                {.classify_stall = std::bind_front(&LocalLeaseManager::ClassifyStall, this),
                 .schedule_update = [this] { scheduling_pass_.Schedule(); },
                 .print_warning = std::bind_front(&WorkerPool::PrintJobWarning, &pool)}),
      scheduling_pass_(endpoint, [this] { RunSchedulingPass(); }),
      pass_timer_(endpoint.timers(), [this] { scheduling_pass_.Schedule(); }),
      reservation_timer_(endpoint.timers(), [this] {
        view_.ClearReservations();
        scheduling_pass_.Schedule();
      }) {
  handlers_.push_back(
      endpoint.On<wire::RequestLease>([this](ProcessId from, const wire::RequestLease& message) {
        if (message.job() == 0) return false;
        HandleRequestLease(from, message);
        return true;
      }));
  handlers_.push_back(
      endpoint.On<wire::ReturnLease>(std::bind_front(&LocalLeaseManager::HandleReturnLease, this)));
  handlers_.push_back(endpoint.On<wire::SetBlocked>(
      [this](ProcessId from, const auto& message) { HandleSetBlocked(from, message.blocked()); }));
  handlers_.push_back(endpoint.OnDown(
      [this](ProcessId process, const wire::DeathInfo&) { HandleProcessDeath(process); }));
  pool.SetWorkerReleasedCallback([this](ProcessId worker) { HandleWorkerReleased(worker); });
  membership.OnNode([this](const wire::NodeInfo&) {
    has_node_set_changed_ = true;
    is_view_stale_ = true;
    scheduling_pass_.Schedule();
  });
  membership.OnFreeResources([this] {
    is_view_stale_ = true;
    scheduling_pass_.Schedule();
  });
}

void LocalLeaseManager::HandleRequestLease(ProcessId holder, const wire::RequestLease& message) {
  const LeaseKey key{holder, {message.lease()}};
  if (Lease* previous = leases_.Find(key)) {
    // The holder learned of its worker's death before this node did.
    pool_.RetireWorker(previous->worker(), /*abandoned=*/true);
    RemoveLease(*previous);
  }
  const Time now = endpoint_.Now();
  const microseconds age(std::min(message.age_micros(), kMaxAgeMicros));
  LeaseRequest request{.key = key,
                       .scheduling_class = GetSchedulingClass(message),
                       .for_actor = message.for_actor(),
                       .depth = message.depth(),
                       .redirect_count = message.redirect_count(),
                       .site = message.site(),
                       .arrival_time = now,
                       .creation_time = now - age};
  if (bundle_scheduler_ != nullptr && message.has_bundle()) {
    bundle_scheduler_->AddRequest(std::move(request));
    return;
  }
  UpdateClusterView();
  const bool is_feasible = view_.IsLocallyFeasible(request.scheduling_class);
  Lease& lease =
      leases_.Add(std::move(request), is_feasible ? LeaseState::kQueued : LeaseState::kInfeasible);
  scheduling_pass_.Schedule();
  if (leases_.all().size() > kMaxLeaseCount) {
    FailLease(lease, MakeErrorInfo(wire::ERROR_UNSCHEDULABLE,
                                   absl::StrCat("The node already has ", kMaxLeaseCount,
                                                " actors and requests for workers. Create fewer "
                                                "at a time.")));
  } else if (const std::optional<NodeId> node = router_.SelectFirstNode(lease.request())) {
    RedirectLease(lease, *node);
  }
}

void LocalLeaseManager::HandleReturnLease(ProcessId holder, const wire::ReturnLease& message) {
  Lease* lease = leases_.Find({holder, {message.lease()}});
  if (lease == nullptr) {
    // Unless it waits for a bundle, it crossed a reply or its worker's death.
    if (bundle_scheduler_ != nullptr) bundle_scheduler_->CancelRequest({holder, {message.lease()}});
    return;
  }
  const ProcessId worker = lease->worker();
  const bool kill = message.mode() == wire::ReturnLease::KILL;
  if (lease->state() < LeaseState::kGranted) {
    pool_.PushWorker(worker);
    RemoveLease(*lease);
  } else if (kill) {
    leases_.SetState(*lease, LeaseState::kEnding, worker);
    pool_.KillWorker(worker, MakeDeathInfo(wire::DeathInfo::KILL_REQUESTED));
  } else if (lease->state() == LeaseState::kEnding) {
    return;
  } else if (lease->request().for_actor) {
    leases_.SetState(*lease, LeaseState::kEnding, worker);
    pool_.RetireWorker(worker, /*abandoned=*/false);
  } else {
    throttle_.RecordReturn(*lease);
    pool_.PushWorker(worker, message.call_count());
    RemoveLease(*lease);
  }
}

void LocalLeaseManager::HandleSetBlocked(ProcessId worker, bool blocked) {
  Lease* lease = leases_.FindByWorker(worker);
  if (lease == nullptr) return;
  GetResourcePool(*lease).SetCpusReleased(lease->allocation, blocked);
  if (bundle_scheduler_ != nullptr) bundle_scheduler_->OnLeaseChanged(*lease);
  pool_.SetWorkerBlocked(worker, blocked);
  if (blocked) throttle_.RecordBlocking(*lease);
  scheduling_pass_.Schedule();
}

void LocalLeaseManager::HandleProcessDeath(ProcessId process) {
  if (gpu_tracker_.RemoveWorker(process)) scheduling_pass_.Schedule();
  for (Lease* lease : leases_.ListByHolder(process)) {
    // A lease in kEnding may still be destroying its actor, and is left to finish. An async worker
    // has other holders' tasks too, and stops those of `process` itself.
    const bool is_shared =
        lease->state() == LeaseState::kGranted && lease->request().scheduling_class.is_async;
    if (is_shared) pool_.SetWorkerBlocked(lease->worker(), false);
    if (lease->state() < LeaseState::kGranted || is_shared) {
      pool_.PushWorker(lease->worker());
      RemoveLease(*lease);
    } else if (lease->state() == LeaseState::kGranted) {
      leases_.SetState(*lease, LeaseState::kEnding, lease->worker());
      pool_.RetireWorker(lease->worker(), /*abandoned=*/true);
    }
  }
}

void LocalLeaseManager::HandleWorkerReleased(ProcessId worker) {
  Lease* lease = leases_.FindByWorker(worker);
  if (lease == nullptr) return;
  if (lease->state() == LeaseState::kAwaitingGpu) {
    RequestWorker(*lease);  // the holder was never told of this worker
  } else {
    RemoveLease(*lease);
  }
}

void LocalLeaseManager::HandleWorkerPopped(LeaseKey key, const absl::StatusOr<ProcessId>& worker) {
  Lease& lease = *leases_.Find(key);
  if (!worker.ok()) {
    FailLease(lease,
              MakeErrorInfo(wire::ERROR_WORKER_CRASHED, std::string(worker.status().message())));
    return;
  }
  leases_.SetState(lease, LeaseState::kAwaitingGpu, *worker);
  gpu_tracker_.RemoveWorker(*worker);
  if (lease.allocation.gpu_shares.empty()) GrantLease(lease);
  scheduling_pass_.Schedule();
}

void LocalLeaseManager::AdmitLease(Lease& lease) {
  lease.allocation = GetResourcePool(lease).Allocate(lease.request().demand());
  RequestWorker(lease);
}

Lease& LocalLeaseManager::AdmitToBundle(LeaseRequest request, std::uint32_t bundle_index,
                                        NodeResources& bundle) {
  Lease& lease = leases_.Add(std::move(request), LeaseState::kQueued);
  lease.bundle_resources = &bundle;
  lease.bundle_index = bundle_index;
  AdmitLease(lease);
  throttle_.RecordAdmission(lease);
  return lease;
}

void LocalLeaseManager::DetachFromBundle(Lease& lease) {
  lease.bundle_resources = nullptr;
  view_.local_resources().Acquire(lease.allocation);
}

void LocalLeaseManager::RevokeLease(Lease& lease, const wire::DeathInfo& cause) {
  const ProcessId worker = lease.worker();
  if (lease.state() < LeaseState::kGranted) {
    pool_.PushWorker(worker);
    RemoveLease(lease);
  } else if (lease.state() == LeaseState::kGranted && !lease.request().scheduling_class.is_async) {
    leases_.SetState(lease, LeaseState::kEnding, worker);
    pool_.KillWorker(worker, cause);
  }
}

NodeResources& LocalLeaseManager::GetResourcePool(const Lease& lease) {
  return lease.bundle_resources != nullptr ? *lease.bundle_resources : view_.local_resources();
}

void LocalLeaseManager::RequestWorker(Lease& lease) {
  leases_.SetState(lease, LeaseState::kAwaitingWorker);
  const LeaseRequest& request = lease.request();
  if (request.for_actor) {
    wire::WorkerStarting message;
    message.set_lease(request.key.id.value);
    endpoint_.Send(request.key.holder, message, WakeupPolicy::kDeferred);
  }
  const ResourceQuantity cpu_count = GetQuantity(request.demand(), kCpu) / kResourceScale;
  const WorkerPoolKey pool_key{
      .job = request.scheduling_class.job,
      .gpus = resources().GetVisibleGpus(lease.allocation),
      .thread_count = static_cast<std::uint32_t>(std::max<ResourceQuantity>(1, cpu_count)),
      .is_async = request.scheduling_class.is_async,
      .environment = request.scheduling_class.environment,
      .max_calls = request.scheduling_class.max_calls};
  lease.pop_request =
      pool_.PopWorker(pool_key,
                      /*require_unused=*/request.for_actor,
                      std::bind_front(&LocalLeaseManager::HandleWorkerPopped, this, request.key));
}

void LocalLeaseManager::GrantLease(Lease& lease) {
  leases_.SetState(lease, LeaseState::kGranted, lease.worker());
  throttle_.RecordGrant(lease);
  wire::RequestLeaseReply reply;
  reply.set_lease(lease.request().key.id.value);
  reply.set_worker(lease.worker().value);
  reply.set_call_count(pool_.FindWorker(lease.worker())->call_count);
  endpoint_.Send(lease.request().key.holder, reply);
}

void LocalLeaseManager::RedirectLease(Lease& lease, NodeId node) {
  const LeaseRequest& request = lease.request();
  view_.Reserve(node, request.demand());
  reservation_timer_.FireWithin(kReservationTimeout);
  SendLeaseRedirect(endpoint_, request, node);
  RemoveLease(lease);
}

void LocalLeaseManager::FailLease(Lease& lease, const wire::ErrorInfo& error) {
  SendLeaseFailure(endpoint_, lease.request(), error);
  RemoveLease(lease);
}

void LocalLeaseManager::RemoveLease(Lease& lease) {
  pool_.CancelPopWorker(lease.pop_request);
  GetResourcePool(lease).Release(lease.allocation);
  if (bundle_scheduler_ != nullptr) bundle_scheduler_->OnLeaseRemoved(lease);
  const ProcessId worker = lease.worker();
  if (worker && !lease.allocation.gpu_shares.empty() && !endpoint_.IsDown(worker)) {
    gpu_tracker_.AddWorker(worker, std::move(lease.allocation.gpu_shares));
  }
  leases_.Remove(lease);
  scheduling_pass_.Schedule();
}

// Every holder may have one lease, so a recursion of any depth proceeds without delay.
bool LocalLeaseManager::IsThrottled(const LeaseRequestQueue::GroupKey& group) const {
  return !group.for_actor && throttle_.IsAtLimit(group.job, !group.resource_names.empty()) &&
         leases_.HasTaskLease(group.holder);
}

bool LocalLeaseManager::IsThrottled(const LeaseRequest& request) const {
  return !request.for_actor &&
         throttle_.IsAtLimit(request.scheduling_class.job, !request.demand().empty()) &&
         leases_.HasTaskLease(request.key.holder);
}

void LocalLeaseManager::ClassifyStall(JobId job, WorkerThrottle::StallCallback callback) const {
  StalledJob stalled;
  stalled.has_denied_bundle_request =
      bundle_scheduler_ != nullptr && bundle_scheduler_->HasDeniedRequest(job);
  for (const auto& [key, lease] : leases_.task_leases()) {
    if (lease->request().scheduling_class.job != job || !lease->allocation.cpus_released) continue;
    stalled.throttled_holders.insert(key.holder);
    if (leases_.IsBlockedLeaf(*lease)) stalled.waiting_workers.push_back(lease->worker());
  }
  if (classify_stall_) {
    classify_stall_(stalled, std::move(callback));
    return;
  }
  StallCauses causes;
  for (const ProcessId worker : stalled.waiting_workers) causes[worker] = StallCause::kQueuedTask;
  callback(causes);
}

std::vector<PendingLease> LocalLeaseManager::ListPendingLeases() const {
  std::vector<PendingLease> pending;
  for (const auto& [key, lease] : leases_.all()) {
    if (lease.state() >= LeaseState::kGranted) continue;
    pending.push_back({&lease.request(), GetPendingReason(lease)});
  }
  if (bundle_scheduler_ != nullptr) bundle_scheduler_->ListPendingLeases(pending);
  return pending;
}

PendingReason LocalLeaseManager::GetPendingReason(const Lease& lease) const {
  if (lease.state() == LeaseState::kInfeasible) return PendingReason::kNoFeasibleNode;
  if (lease.state() == LeaseState::kAwaitingWorker) return PendingReason::kWorkerStart;
  if (lease.state() == LeaseState::kAwaitingGpu) return PendingReason::kGpuRelease;
  if (!resources().IsAvailable(lease.request().demand())) return PendingReason::kResources;
  return IsThrottled(lease.request()) ? PendingReason::kWorkerLimit : PendingReason::kOlderRequest;
}

}  // namespace tenure
