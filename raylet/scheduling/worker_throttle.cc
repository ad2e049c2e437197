#include "raylet/scheduling/worker_throttle.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

namespace tenure {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr Duration kMinCheckInterval = milliseconds(50);
constexpr Duration kMaxCheckInterval = milliseconds(500);
// Every check repeats a denial, so a longer gap means that no request is waiting.
constexpr Duration kDenialTimeout = 2 * kMaxCheckInterval;
constexpr Duration kActorBarrierTimeout = milliseconds(500);
// Tasks with small demands are admitted in bursts, before any of them can block. So a lease that is
// admitted above the base limit counts as blocked until it has run for this long.
constexpr Duration kProbationTime = milliseconds(100);
constexpr Duration kWarningDelay = seconds(10);
constexpr std::size_t kMinLimitIncrement = 2;
constexpr std::size_t kLimitGrowthDivisor = 8;
constexpr std::size_t kMinZeroDemandLimit = 256;
constexpr std::size_t kMaxWarnedJobs = 1024;

// How long a task with `rank` blocked tasks ahead of it must stall before it stops counting.
// Waiting for slow code looks like a rendezvous, so only a stall of over a minute exceeds four
// times `base_limit`, and from there the limit follows the square root of the time.
Duration GetStallTimeout(std::size_t rank, std::size_t base_limit) {
  if (rank < base_limit) return seconds(2);
  if (rank < 2 * base_limit) return seconds(8);
  constexpr Duration kMaxStallTimeout = std::chrono::hours(24);
  Duration timeout = seconds(62);
  for (std::size_t bound = 4 * base_limit; bound <= rank; bound *= 2) {
    timeout = std::min(4 * timeout, kMaxStallTimeout);
  }
  return timeout;
}

JobId GetJob(const Lease& lease) { return lease.request().scheduling_class.job; }

void SortByAdmission(std::vector<Lease*>& leases) {
  std::ranges::sort(leases, {}, [](const Lease* lease) { return lease->throttle.admission_index; });
}

}  // namespace

WorkerThrottle::WorkerThrottle(Endpoint& endpoint, const LeaseTable& leases, std::size_t base_limit,
                               Callbacks callbacks)
    : endpoint_(endpoint),
      leases_(leases),
      base_limit_(base_limit),
      zero_demand_limit_(std::max(kMinZeroDemandLimit, base_limit)),
      callbacks_(std::move(callbacks)),
      update_timer_(endpoint.timers(), [this] { callbacks_.schedule_update(); }) {}

bool WorkerThrottle::IsAtLimit(JobId job, bool has_demand) const {
  if (!throttled_jobs_.contains(job)) return false;
  const Usage& usage = usage_.at(job);
  return usage.blocked_count >= usage.blocked_limit || !has_demand;
}

void WorkerThrottle::Update() {
  usage_.clear();
  throttled_jobs_.clear();
  update_timer_.Disarm();
  std::erase_if(denials_, [this](const auto& entry) {
    const Denial& denial = entry.second;
    return !denial.is_classifying && endpoint_.Now() - denial.last_denial_time > kDenialTimeout;
  });
  if (leases_.task_leases().size() < base_limit_) return;

  std::map<JobId, std::vector<Lease*>> leases_by_job;
  for (const auto& [key, lease] : leases_.task_leases()) {
    leases_by_job[GetJob(*lease)].push_back(lease);
  }
  for (const auto& [job, leases] : leases_by_job) UpdateJob(job, leases);
}

void WorkerThrottle::UpdateJob(JobId job, const std::vector<Lease*>& leases) {
  const Time now = endpoint_.Now();
  Usage& usage = usage_[job];
  Time next_timeout = kNever;
  std::vector<Lease*> blocked;
  for (Lease* lease : leases) {
    const LeaseThrottleState& state = lease->throttle;
    if (leases_.IsBlockedLeaf(*lease) && !state.is_exempt) blocked.push_back(lease);
    if (lease->allocation.cpus_released) continue;
    if (lease->request().demand().empty()) ++usage.zero_demand_count;
    if (state.admission_rank >= base_limit_ && now < state.probation_end_time) {
      ++usage.blocked_count;
      next_timeout = std::min(next_timeout, state.probation_end_time);
    }
  }
  usage.blocked_count += blocked.size();

  SortByAdmission(blocked);
  usage.blocked_limit = base_limit_;
  for (std::size_t index = 0; index < blocked.size(); ++index) {
    const LeaseThrottleState& state = blocked[index]->throttle;
    const std::size_t rank = std::min(index, state.admission_rank);
    const Time timeout = state.stall_start_time + GetStallTimeout(rank, base_limit_);
    if (now < timeout) {
      next_timeout = std::min(next_timeout, timeout);
    } else {
      // The limit has doubled when every task that it admitted has timed out.
      usage.blocked_limit += rank < base_limit_ ? 1 : 2;
    }
  }

  const auto denial = denials_.find(job);
  const bool is_raised = denial != denials_.end() && denial->second.is_zero_demand_limit_raised;
  const bool is_at_zero_demand_limit =
      usage.zero_demand_count >= (is_raised ? 2 * zero_demand_limit_ : zero_demand_limit_);
  if (usage.blocked_count < usage.blocked_limit && !is_at_zero_demand_limit) return;
  throttled_jobs_.insert(job);
  if (next_timeout != kNever) update_timer_.FireWithin(next_timeout - now);
}

void WorkerThrottle::RecordAdmission(Lease& lease) {
  if (lease.request().for_actor) return;
  const auto usage = usage_.find(GetJob(lease));
  lease.throttle.admission_index = ++last_admission_index_;
  lease.throttle.admission_rank = usage != usage_.end() ? usage->second.blocked_count : 0;
  if (lease.throttle.admission_rank >= base_limit_ || lease.request().demand().empty()) Update();
}

void WorkerThrottle::RecordGrant(Lease& lease) const {
  lease.throttle.probation_end_time = endpoint_.Now() + kProbationTime;
}

void WorkerThrottle::RecordBlocking(Lease& lease) const {
  LeaseThrottleState& state = lease.throttle;
  // A reclaimed lease ends with its task, so it is the same task that blocks again, as in polling.
  if (!state.has_blocked || !lease.is_reclaimed) state.stall_start_time = endpoint_.Now();
  state.has_blocked = true;
  state.probation_end_time = {};
}

void WorkerThrottle::RecordReturn(const Lease& lease) {
  const JobId job = GetJob(lease);
  if (lease.request().for_actor || !usage_.contains(job)) return;
  if (!lease.throttle.has_blocked && !lease.request().demand().empty()) return;
  const Time now = endpoint_.Now();
  bool has_sibling = false;
  for (const auto& [key, other] : leases_.task_leases()) {
    if (other == &lease || GetJob(*other) != job) continue;
    if (key.holder == lease.request().key.holder) has_sibling = true;
    // Later tasks may be next in line. Earlier ones were overtaken, so they wait for something
    // else.
    if (lease.throttle.has_blocked &&
        other->throttle.admission_index > lease.throttle.admission_index) {
      other->throttle.stall_start_time = now;
    }
  }
  // A holder's only lease bypasses the throttle, so its end says nothing about the queued tasks.
  const auto denial = denials_.find(job);
  if (has_sibling && denial != denials_.end()) {
    denial->second.last_progress_time = now;
    denial->second.check_interval = kMinCheckInterval;
  }
}

void WorkerThrottle::RecordDenial(JobId job) {
  const Time now = endpoint_.Now();
  Denial& denial = denials_[job];
  if (denial.check_timer == nullptr) {
    denial.last_progress_time = now;
    denial.check_interval = kMinCheckInterval;
    denial.check_timer =
        std::make_unique<Timer>(endpoint_.timers(), [this, job] { CheckStall(job); });
  }
  denial.last_denial_time = now;
  if (!denial.is_classifying) denial.check_timer->FireWithin(denial.check_interval);
  if (now - denial.last_progress_time >= kWarningDelay) WarnOnce(job);
}

std::vector<Lease*> WorkerThrottle::ListBlockedLeases(JobId job) const {
  std::vector<Lease*> blocked;
  for (const auto& [key, lease] : leases_.task_leases()) {
    if (GetJob(*lease) == job && leases_.IsBlockedLeaf(*lease)) blocked.push_back(lease);
  }
  SortByAdmission(blocked);
  return blocked;
}

void WorkerThrottle::CheckStall(JobId job) {
  Denial& denial = denials_.at(job);
  const Time now = endpoint_.Now();
  denial.check_interval = std::min(2 * denial.check_interval, kMaxCheckInterval);
  if (now - denial.last_progress_time >= kWarningDelay) denial.is_zero_demand_limit_raised = true;
  const auto is_stalled = [now](const Lease* lease) {
    return now - lease->throttle.stall_start_time >= kMinCheckInterval;
  };
  if (std::ranges::none_of(ListBlockedLeases(job), is_stalled)) {
    callbacks_.schedule_update();
    return;
  }
  denial.is_classifying = true;
  callbacks_.classify_stall(job, std::bind_front(&WorkerThrottle::ApplyStallCauses, this, job));
}

void WorkerThrottle::ApplyStallCauses(JobId job, const StallCauses& causes) {
  const Time now = endpoint_.Now();
  Denial& denial = denials_.at(job);
  denial.is_classifying = false;
  denial.last_denial_time = now;

  // Every blocked task may wait for the same queued task, so only enough of them are exempted to
  // admit a fraction more.
  const std::vector<Lease*> blocked = ListBlockedLeases(job);
  std::size_t budget = std::max(kMinLimitIncrement, blocked.size() / kLimitGrowthDivisor);
  if (IsAtLimit(job, /*has_demand=*/true)) {
    budget += usage_.at(job).blocked_count - usage_.at(job).blocked_limit;
  }
  // The latest tasks have the longest timeouts, so they are exempted first.
  for (std::size_t index = blocked.size(); index != 0; --index) {
    const auto cause = causes.find(blocked[index - 1]->worker());
    if (cause == causes.end()) continue;
    LeaseThrottleState& state = blocked[index - 1]->throttle;
    if (cause->second == StallCause::kRunningCode) state.is_exempt = false;
    if (state.is_exempt) continue;
    const Duration stall_time = now - state.stall_start_time;
    if (cause->second == StallCause::kActorBarrier) {
      state.is_exempt = stall_time >= kActorBarrierTimeout;
    } else if (cause->second == StallCause::kQueuedTask && stall_time >= kMinCheckInterval &&
               budget != 0) {
      state.is_exempt = true;
      --budget;
    }
    if (state.is_exempt) denial.check_interval = kMinCheckInterval;
  }
  callbacks_.schedule_update();
}

void WorkerThrottle::WarnOnce(JobId job) {
  if (warned_jobs_.contains(job)) return;
  if (warned_jobs_.size() == kMaxWarnedJobs) warned_jobs_.erase(warned_jobs_.begin());
  warned_jobs_.insert(job);
  const std::string limit =
      IsAtLimit(job, /*has_demand=*/true)
          ? absl::StrCat(ListBlockedLeases(job).size(),
                         " tasks are blocked in Get or Wait. The limit on them rises slowly")
          : absl::StrCat(usage_.at(job).zero_demand_count,
                         " running tasks request no resources. The limit on them is at most ",
                         2 * zero_demand_limit_);
  callbacks_.print_warning(
      job, absl::StrCat("warning: tasks have been queued for ", kWarningDelay / seconds(1),
                        " s on node ", GetNodeId(endpoint_.self()).Hex(), ", where ", limit,
                        ". If they wait for the queued tasks, set "
                        "TENURE_CONFIG_MAX_BLOCKED_WORKERS to the number that must run at once."));
}

}  // namespace tenure
