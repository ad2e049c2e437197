#include "core_worker/task_submission/lease_queue.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/config/runtime_config.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// A worker with a smaller backlog finishes a task sooner than an idle worker could be woken.
constexpr Duration kWorkerWakeupCost = microseconds(100);
constexpr std::uint32_t kMaxTasksInFlight = 1024;
constexpr std::uint32_t kMinDeepPipelineTasks = 4;
// How much a task may exceed its expected run time before the tasks behind it are revoked.
constexpr Duration kProgressTimeout = milliseconds(1);

// A blocked parent reacquires its CPU when its last child finishes. If the child's lease went to
// another process just before that, a recursion would spread over ever more workers.
constexpr Duration kReclaimedLeaseTimeout = milliseconds(1);
constexpr std::size_t kInitialMaxLeaseRequests = 4;

// Requests without resources share the job's limit on workers.
bool HaveCommonResource(const wire::RequestLease& a, const wire::RequestLease& b) {
  if (a.resources().empty()) return b.resources().empty();
  return std::ranges::any_of(a.resources(), [&](const wire::Resource& resource) {
    return std::ranges::count(b.resources(), resource.name(), &wire::Resource::name) != 0;
  });
}

}  // namespace

LeaseQueue::LeaseQueue(Context& context, wire::RequestLease request_template)
    : context_(context),
      endpoint_(context.endpoint),
      task_manager_(context.task_manager),
      lease_client_(context.lease_client),
      request_template_(std::move(request_template)),
      dispatch_key_(-std::int64_t{request_template_.priority()}, ++context.created_queue_count),
      request_backoff_(endpoint_.config().min_retry_backoff, endpoint_.config().max_retry_backoff),
      backoff_timer_(endpoint_.timers(), [this] { OnTimer(); }),
      timer_(endpoint_.timers(), [this] { OnTimer(); }),
      deferred_dispatch_(endpoint_, [this] { DispatchInPriorityOrder(); }) {}

void LeaseQueue::AddTask(PendingTask& task) {
  if (context_.uses_priorities) {
    if (!ready_.empty() || !HasIdleLease()) PreemptLowerPriorities();
  } else if (Lease* lease = ready_.empty() ? SelectLease(task) : nullptr) {
    if (task_manager_.ConfirmReady(task)) DispatchTask(task, *lease);
    return;
  }
  ready_.insert(ready_.end(), task.id);
  ScheduleDispatch();
}

void LeaseQueue::ScheduleDispatch() {
  if (context_.uses_priorities) context_.dispatch_order[dispatch_key_] = this;
  deferred_dispatch_.Schedule();
}

// A raylet preempts leases too, but a round trip later, and only for the requests that it queues.
void LeaseQueue::PreemptLowerPriorities() {
  for (LeaseQueue* other : context_.queues_with_leases) {
    if (other->request_template_.priority() >= request_template_.priority()) continue;
    if (!HaveCommonResource(request_template_, other->request_template_)) continue;
    for (Lease& lease : other->leases_) other->PreemptLease(lease);
  }
}

void LeaseQueue::PreemptLease(Lease& lease) {
  if (std::exchange(lease.preempted, true)) return;
  if (lease.in_flight >= 2 && !lease.revoke_sent) RevokeQueuedTasks(lease);
  ScheduleDispatch();
}

void LeaseQueue::RevokeQueuedTasks(Lease& lease) {
  lease.revoke_sent = true;
  endpoint_.Send(lease.worker, wire::RevokeQueuedTasks());
}

void LeaseQueue::DispatchInPriorityOrder() {
  auto& queues = context_.dispatch_order;
  while (!queues.empty()) queues.extract(queues.begin()).mapped()->DispatchTasks();
  DispatchTasks();
}

PendingTask* LeaseQueue::PeekReadyTask() {
  for (; !ready_.empty(); ready_.erase(ready_.begin())) {
    PendingTask* task = task_manager_.FindTask(*ready_.begin());
    if (task != nullptr && task->state() == PendingTask::State::kReady) return task;
  }
  return nullptr;
}

void LeaseQueue::DispatchTasks() {
  ReturnIdleLeases([&](const Lease& lease) { return IsExpired(lease); });
  while (PendingTask* task = PeekReadyTask()) {
    Lease* lease = SelectLease(*task);
    if (lease == nullptr) {
      RequestLeases(*task);
      return;
    }
    ready_.erase(ready_.begin());
    if (task_manager_.ConfirmReady(*task)) DispatchTask(*task, *lease);
  }
  if (!requested_.empty()) timer_.FireWithin(kProgressTimeout);
}

LeaseQueue::Lease* LeaseQueue::SelectLease(PendingTask& task) {
  // The backlog hides this process's own delays, such as being descheduled.
  const Duration max_backlog = endpoint_.config().max_pipelined_work;
  task.expected_run_time = context_.duration_estimator.GetEstimate(task.site);
  // A generator may be suspended for any time, so it shares its worker's queue with no other task.
  if (task.expected_run_time == Duration{} || task.stream != nullptr) {
    task.expected_run_time = max_backlog;
  }
  Lease* best = nullptr;
  for (Lease& lease : leases_) {
    if (IsExpired(lease)) continue;
    if (lease.in_flight == 0) return &lease;
    // A revoked task would count as a call.
    if (request_template_.max_calls() != 0) continue;
    // When a node dies, every task in flight there spends a retry. So a task with none left is not
    // queued behind another, where it could fail without having run.
    if (lease.revoke_sent || task.retries_left == 0 || lease.in_flight >= kMaxTasksInFlight ||
        lease.backlog + task.expected_run_time > max_backlog ||
        task_manager_.IsSendWindowFull(lease.window_bytes)) {
      continue;
    }
    if (lease.backlog < kWorkerWakeupCost) return &lease;
    if (best == nullptr || lease.backlog < best->backlog) best = &lease;
  }
  // Every worker's backlog exceeds kWorkerWakeupCost, so another worker would help.
  if (best != nullptr && requested_.empty()) RequestLeases(task);
  return best;
}

void LeaseQueue::DispatchTask(PendingTask& task, Lease& lease) {
  if (lease.in_flight == 0) lease.last_progress = endpoint_.Now();
  ++lease.in_flight;
  lease.used = true;
  if (request_template_.max_calls() != 0) {
    lease.exhausted = lease_client_.CountCall(lease.id) >= request_template_.max_calls();
  }
  lease.window_bytes += task.window_bytes;
  if (lease.in_flight == 2) timer_.FireWithin(kProgressTimeout);
  lease.backlog += task.expected_run_time;
  task_manager_.SendTask(task, lease.worker);
}

void LeaseQueue::RequestLeases(const PendingTask& front) {
  if (has_rejection_ || backoff_timer_.armed()) return;
  // The limit grows with the granted leases, so a large cluster fills in a few round trips.
  const std::size_t target_count =
      std::clamp<std::size_t>(ready_.size(), 1, std::max(kInitialMaxLeaseRequests, leases_.size()));
  while (requested_.size() < target_count) {
    wire::RequestLease request = request_template_;
    request.set_depth(front.depth);
    request.set_is_reconstruction(front.reconstructing);
    request.set_site(context_.reference_counter.sites().GetText(front.site));
    requested_.push_back(lease_client_.RequestLease(std::move(request), *this));
  }
}

bool LeaseQueue::OnTaskLeftWorker(const PendingTask& task) {
  const auto lease = std::ranges::find(leases_, task.worker, &Lease::worker);
  if (lease == leases_.end()) return false;
  lease->backlog -= task.expected_run_time;
  lease->window_bytes -= task.window_bytes;
  lease->last_progress = endpoint_.Now();
  if (--lease->in_flight == 0) {
    lease->revoke_sent = false;
    timer_.FireWithin(GetIdleTimeout(*lease));
  }
  if (!ready_.empty()) ScheduleDispatch();
  return true;
}

void LeaseQueue::OnLeaseGranted(LeaseId lease, ProcessId worker) {
  std::erase(requested_, lease);
  has_rejection_ = false;
  request_backoff_.Reset();
  backoff_timer_.Disarm();
  if (leases_.empty()) {
    std::erase_if(context_.queues_with_leases, [](auto* queue) { return !queue->HasLeases(); });
    context_.queues_with_leases.push_back(this);
  }
  leases_.push_back({lease, worker, endpoint_.Now(), endpoint_.Now()});
  timer_.FireWithin(kProgressTimeout);
  ScheduleDispatch();
}

void LeaseQueue::OnLeaseRejected(LeaseId lease, const wire::ErrorInfo& error) {
  std::erase(requested_, lease);
  LOG(INFO) << "A lease request was rejected: " << error.message();
  // Another node may still grant a pending request. No new request is made meanwhile, so that an
  // error that every node returns is eventually final.
  has_rejection_ = !requested_.empty();
  if (has_rejection_) return;
  const bool should_retry = error.retryable() && request_backoff_.failure_count() <
                                                     endpoint_.config().max_retryable_errors;
  // A worker that is already leased can run all the tasks.
  if (should_retry || HasLeases()) {
    backoff_timer_.FireWithin(request_backoff_.NextDelay());
    return;
  }
  request_backoff_.Reset();
  FailReadyTasks(error);
}

void LeaseQueue::FailReadyTasks(const wire::ErrorInfo& error) {
  while (PendingTask* task = PeekReadyTask()) {
    const std::string site = task_manager_.DescribeTask(*task);
    task_manager_.AbortTask(
        *task, MakeErrorPtr(error.kind(),
                            absl::StrCat("The call at ", site, " cannot run. ", error.message())));
  }
}

void LeaseQueue::OnLeaseReclaimed(LeaseId lease, bool preempt) {
  const auto found = std::ranges::find(leases_, lease, &Lease::id);
  if (found == leases_.end()) return;
  found->reclaimed = true;
  if (preempt) PreemptLease(*found);
  OnTimer();
}

bool LeaseQueue::IsLeaseIdle(LeaseId lease) const {
  const auto found = std::ranges::find(leases_, lease, &Lease::id);
  return ready_.empty() && (found == leases_.end() || found->in_flight == 0);
}

// Called at the first Down from a node. Otherwise a retried task could be sent to each of the other
// leases there in turn, and spend a retry on each.
void LeaseQueue::OnNodeLost(LeaseId lease) {
  if (RemoveLease(lease)) ++dead_node_lease_count_;
}

void LeaseQueue::OnWorkerDown(LeaseId lease, const wire::DeathInfo& death) {
  const auto found = std::ranges::find(leases_, lease, &Lease::id);
  if (found != leases_.end() && found->in_flight == 0) {
    task_manager_.ReportMemoryKill("an idle worker", "Worker " + Hex(found->worker), death,
                                   "It was running no task.");
  }
  if (!RemoveLease(lease)) --dead_node_lease_count_;
}

bool LeaseQueue::RemoveLease(LeaseId lease) {
  ScheduleDispatch();
  return std::erase_if(leases_, [&](const Lease& candidate) { return candidate.id == lease; }) != 0;
}

bool LeaseQueue::IsExpired(const Lease& lease) const {
  // Every lease may run one task, so that repeated preemption cannot cause a livelock.
  if (lease.exhausted || (lease.preempted && lease.used)) return true;
  return lease.reclaimed &&
         endpoint_.Now() - lease.grant_time > endpoint_.config().lease_time_slice;
}

Duration LeaseQueue::GetIdleTimeout(const Lease& lease) const {
  if (lease.exhausted || lease.preempted) return {};
  // Each priority is a class of its own, whose lease often serves a single task.
  if (lease.reclaimed && request_template_.priority() != 0) return {};
  // A lease that was redirected from the preferred node must not attract later tasks.
  const bool is_off_preferred_node =
      request_template_.preferred_node() != 0 &&
      GetNodeId(lease.worker) != NodeId{request_template_.preferred_node()};
  return lease.reclaimed || is_off_preferred_node ? kReclaimedLeaseTimeout
                                                  : endpoint_.config().lease_idle_timeout;
}

void LeaseQueue::OnTimer() {
  const Time now = endpoint_.Now();
  DispatchTasks();
  ReturnIdleLeases(
      [&](const Lease& lease) { return now - lease.last_progress >= GetIdleTimeout(lease); });
  const bool has_idle = HasIdleLease();
  bool pipelining = false;
  for (Lease& lease : leases_) {
    if (lease.in_flight == 0) timer_.FireWithin(lease.last_progress + GetIdleTimeout(lease) - now);
    if (lease.in_flight < 2 || lease.revoke_sent) continue;
    pipelining = true;
    const Duration mean_run_time = lease.backlog / lease.in_flight;
    if (now - lease.last_progress >= kProgressTimeout + (2 * mean_run_time) ||
        (has_idle && lease.backlog - mean_run_time >= kProgressTimeout)) {
      RevokeQueuedTasks(lease);
    }
  }
  if (pipelining) {
    timer_.FireWithin(kProgressTimeout);
  } else if (ready_.empty()) {
    for (const LeaseId lease : std::exchange(requested_, {})) lease_client_.ReturnLease(lease);
    has_rejection_ = false;
    request_backoff_.Reset();
  }
}

template <class Predicate>
void LeaseQueue::ReturnIdleLeases(const Predicate& should_return) {
  std::erase_if(leases_, [&](const Lease& lease) {
    if (lease.in_flight != 0 || !should_return(lease)) return false;
    lease_client_.ReturnLease(lease.id);
    if (!ready_.empty()) ScheduleDispatch();
    return true;
  });
}

bool LeaseQueue::IsBehindBacklog(const PendingTask& task) const {
  const Duration min_backlog = endpoint_.config().max_pipelined_work / 2;
  const auto has_backlog = [&](const Lease& lease) {
    return lease.in_flight >= kMinDeepPipelineTasks && lease.backlog >= min_backlog &&
           !lease.revoke_sent;
  };
  return !leases_.empty() && std::ranges::all_of(leases_, has_backlog) && ready_.contains(task.id);
}

bool LeaseQueue::HasIdleLease() const {
  return std::ranges::any_of(leases_, [](const Lease& lease) { return lease.in_flight == 0; });
}

void LeaseQueue::ReturnIdleLeasesOn(NodeId node) {
  ReturnIdleLeases([&](const Lease& lease) { return GetNodeId(lease.worker) == node; });
}

void LeaseQueue::ReturnReclaimedLeases() {
  ReturnIdleLeases([](const Lease& lease) { return lease.reclaimed; });
}

}  // namespace tenure
