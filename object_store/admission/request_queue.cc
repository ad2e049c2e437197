#include "object_store/admission/request_queue.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "common/config/runtime_config.h"
#include "common/util/logging.h"
#include "object_store/admission/request_errors.h"

namespace tenure {
namespace {

constexpr Duration kRetryInterval = std::chrono::milliseconds(10);
constexpr Duration kAssessmentInterval = std::chrono::milliseconds(50);
constexpr std::size_t kMaxBackgroundRequests = 256;

// Adds a secondary copy of `source` whose blobs are not pulled yet.
void AddSecondaryCopy(const wire::ObjectLocation& source, CallSiteId site, BlobPool& pool,
                      ObjectTable& objects) {
  std::map<std::pair<std::uint64_t, std::uint64_t>, Slot> distinct;
  std::vector<Slot> slots;
  for (int i = 0; i < source.sizes_size(); ++i) {
    const auto [known, is_new] = distinct.try_emplace({source.blobs(i), source.sizes(i)});
    if (is_new) known->second = pool.AddAbsent(source.sizes(i), site);
    slots.push_back(known->second);
  }
  const bool is_added = objects.Add(ToObjectKey(source), {slots, ReplicaKind::kSecondary, site},
                                    /*is_subscribed=*/false);
  CHECK(is_added);
}

bool HasAbsentBlob(const BlobPool& pool, const std::vector<Slot>& slots) {
  return std::ranges::any_of(slots,
                             [&](Slot slot) { return pool[slot].state == BlobState::kAbsent; });
}

}  // namespace

RequestQueue::RequestQueue(Dependencies dependencies)
    : endpoint_(dependencies.endpoint),
      arena_(dependencies.arena),
      sites_(dependencies.sites),
      pool_(dependencies.pool),
      objects_(dependencies.objects),
      spill_manager_(dependencies.spill_manager),
      blob_loader_(dependencies.blob_loader),
      admission_controller_(arena_, pool_.capacity()),
      read_ahead_(pool_, spill_manager_, blob_loader_, endpoint_.timers()),
      dispatch_task_(endpoint_, [this] { DispatchRequests(); }),
      retry_timer_(endpoint_.timers(), [this] { ScheduleDispatch(); }) {}

StoreRequestId RequestQueue::SubmitRequest(StoreRequest request) {
  const StoreRequestId request_id = last_request_id_.Next();
  if (request.IsArguments()) {
    admission_controller_.AddTask(request_id, request.client, request.objects,
                                  request.kind == StoreRequest::Kind::kArgumentsExclusive);
    arguments_.insert(request_id);
  } else {
    urgent_.insert(request_id);
  }
  entries_.emplace(request_id, Entry{std::move(request), endpoint_.Now()});
  ScheduleDispatch();
  return request_id;
}

void RequestQueue::FinishRequest(StoreRequestId request_id, bool keep_admission) {
  const auto found = entries_.find(request_id);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  for (const Slot slot : std::exchange(entry.retained_slots, {})) pool_.ReleaseBlob(slot);
  if (keep_admission && entry.phase == Phase::kReplied && entry.request.IsArguments()) {
    entry.phase = Phase::kRunning;
    admission_controller_.StartTask(request_id);
    return;
  }
  admission_controller_.RemoveTask(request_id);
  urgent_.erase(request_id);
  arguments_.erase(request_id);
  background_.erase(request_id);
  entries_.erase(found);
  ScheduleDispatch();
}

bool RequestQueue::ContinueInBackground(StoreRequestId request_id) {
  if (!urgent_.contains(request_id) || background_.size() >= kMaxBackgroundRequests) return false;
  Entry& entry = entries_.at(request_id);
  const auto reads_same_objects = [&](StoreRequestId other_id) {
    return std::ranges::equal(entries_.at(other_id).request.objects, entry.request.objects, {},
                              ToObjectKey, ToObjectKey);
  };
  if (entry.request.kind != StoreRequest::Kind::kGet || entry.stalled_since ||
      std::ranges::any_of(background_, reads_same_objects)) {
    return false;
  }
  entry.request.done = [this](StoreRequestId id, const StoreRequest::Result&) {
    FinishRequest(id);
  };
  background_.insert(request_id);
  return true;
}

void RequestQueue::ScheduleDispatch() {
  if (HasWaiters()) dispatch_task_.Schedule();
}

void RequestQueue::DispatchRequests() {
  const StoreRequestId newest_id = last_request_id_;
  if (!DispatchUrgent()) DispatchArguments();
  last_tried_ = newest_id;
  // Each attempt changes blob states, which schedules a dispatch. Only a new request needs one.
  if (last_request_id_ == newest_id) dispatch_task_.Cancel();
  if (HasWaiters()) {
    retry_timer_.FireWithin(kRetryInterval);
  } else {
    retry_timer_.Disarm();
  }
}

bool RequestQueue::DispatchUrgent() {
  bool is_space_reserved = false;
  bool awaits_tasks = false;
  StoreRequestId current_id;
  for (auto next = urgent_.begin(); next != urgent_.end(); next = urgent_.upper_bound(current_id)) {
    current_id = *next;
    const AttemptResult result = TryRequest(current_id, is_space_reserved);
    if (result == AttemptResult::kDequeued) continue;
    if (result == AttemptResult::kSpacePending) {
      is_space_reserved = true;
      // Skip the requests that were tried before, which are known to need memory too.
      current_id = std::max(current_id, last_tried_);
    } else if (entries_.at(current_id).request.IsArguments()) {
      arguments_.insert(urgent_.extract(current_id));
    } else if (result == AttemptResult::kAwaitsTasks) {
      awaits_tasks = true;
    }
  }
  return is_space_reserved || awaits_tasks;
}

void RequestQueue::DispatchArguments() {
  bool is_queued_behind = false;
  StoreRequestId current_id;
  for (auto next = arguments_.begin(); next != arguments_.end();
       next = arguments_.upper_bound(current_id)) {
    current_id = *next;
    const AttemptResult result =
        TryRequest(current_id, /*is_space_reserved=*/false, is_queued_behind);
    if (result == AttemptResult::kSpacePending) {
      // Raise its priority, or a stream of Puts would take the memory that is spilled for it.
      urgent_.insert(arguments_.extract(current_id));
      return;
    }
    is_queued_behind |=
        result == AttemptResult::kAwaitsAdmission || result == AttemptResult::kAwaitsTasks;
  }
}

RequestQueue::AttemptResult RequestQueue::TryRequest(StoreRequestId request_id,
                                                     bool is_space_reserved,
                                                     bool is_queued_behind) {
  Entry& entry = entries_.at(request_id);
  DCHECK_EQ(entry.phase, Phase::kWaiting);
  Allocation allocation;
  if (auto error = FindBlobs(entry.request, allocation)) {
    RejectRequest(request_id, *std::move(error));
    return AttemptResult::kDequeued;
  }
  if (entry.request.IsArguments() &&
      !admission_controller_.CanAdmit(request_id, is_queued_behind)) {
    entry.stalled_since.reset();
    return AttemptResult::kAwaitsAdmission;
  }
  // Retained during the attempt, so that none of them is evicted to make space for the others.
  for (const Slot slot : allocation.distinct_slots) pool_.RetainBlob(slot);
  if (entry.request.kind == StoreRequest::Kind::kCreate) {
    allocation.estimate.Add(entry.request.size);
  }
  for (const Slot slot : allocation.distinct_slots) {
    if (!IsInMemory(pool_[slot].state)) allocation.estimate.Add(pool_[slot].extent.size);
  }
  const AttemptResult result = TryAllocate(request_id, allocation, is_space_reserved);
  for (const Slot slot : allocation.distinct_slots) pool_.ReleaseBlob(slot);
  return result;
}

std::optional<StoreError> RequestQueue::FindBlobs(const StoreRequest& request,
                                                  Allocation& allocation) {
  const NodeId local_node = GetNodeId(endpoint_.self());
  if (request.size > pool_.capacity()) return MakeTooLargeError(request, sites_, pool_.capacity());
  if (request.kind == StoreRequest::Kind::kCreate) {
    const absl::Status status = pool_.ReserveSlots(1);
    if (!status.ok()) return MakeTableFullError(status);
  }

  const bool may_pull = request.kind != StoreRequest::Kind::kServe && blob_loader_.CanPull();
  for (std::size_t object_index = 0; object_index < request.objects.size(); ++object_index) {
    const wire::ObjectLocation& object = request.objects[object_index];
    const bool can_pull =
        may_pull && object.node() != local_node.value && !endpoint_.IsDown({object.owner()});
    if (can_pull && objects_.Find(ToObjectKey(object)) == nullptr) {
      const absl::Status status = pool_.ReserveSlots(object.sizes_size());
      if (!status.ok()) return MakeTableFullError(status);
      AddSecondaryCopy(object, sites_.Intern(object.site()), pool_, objects_);
    }
    const auto slots = objects_.Resolve(object);
    if (!slots || (!can_pull && HasAbsentBlob(pool_, *slots))) {
      return MakeObjectLostError(object_index,
                                 absl::StrCat("Node ", local_node.Hex(), " has no copy of it."));
    }
    allocation.slots.insert(allocation.slots.end(), slots->begin(), slots->end());
  }

  std::vector<Slot>& distinct_slots = allocation.distinct_slots;
  distinct_slots = allocation.slots;
  std::ranges::sort(distinct_slots);
  distinct_slots.erase(std::unique(distinct_slots.begin(), distinct_slots.end()),
                       distinct_slots.end());
  PageAllocator::AllocationEstimate total;
  for (const Slot slot : distinct_slots) {
    total.Add(pool_[slot].extent.size);
    if (total.min_bytes() > pool_.capacity()) {
      return MakeTooLargeError(request, sites_, pool_.capacity());
    }
  }
  return std::nullopt;
}

RequestQueue::AttemptResult RequestQueue::TryAllocate(StoreRequestId request_id,
                                                      const Allocation& allocation,
                                                      bool is_space_reserved) {
  Entry& entry = entries_.at(request_id);
  const std::uint64_t required_bytes = allocation.estimate.bytes();
  ReclaimResult result = is_space_reserved && required_bytes != 0
                             ? ReclaimResult::kPending
                             : spill_manager_.ReclaimSpace(required_bytes);
  // Small blobs that are in use keep their whole pages allocated, and cannot be moved.
  if (result == ReclaimResult::kInUse && FitsWithoutPadding(allocation)) {
    result = ReclaimForOvercommit(allocation);
    // Reclaiming may have discovered more readers.
    if (!FitsWithoutPadding(allocation)) result = ReclaimResult::kInUse;
  }

  if (result == ReclaimResult::kAvailable ||
      CanRestoreAboveCapacity(entry.request, result, allocation)) {
    GrantRequest(request_id, allocation.slots);
    return AttemptResult::kDequeued;
  }
  if (result == ReclaimResult::kPending) {
    // Retrying a failed write is not progress, so the timeout keeps running.
    if (!spill_manager_.WritesAreFailing()) entry.stalled_since.reset();
    return AttemptResult::kSpacePending;
  }
  if (background_.contains(request_id)) {
    FinishRequest(request_id);
    return AttemptResult::kDequeued;
  }
  return WaitOrReject(request_id, result, allocation);
}

// Spilled objects must stay readable when the disk is full too, and two full nodes that pull from
// each other must not deadlock. No new data enters the store this way.
bool RequestQueue::CanRestoreAboveCapacity(const StoreRequest& request,
                                           ReclaimResult reclaim_result,
                                           const Allocation& allocation) {
  const bool is_necessary =
      reclaim_result == ReclaimResult::kDiskFull ||
      (reclaim_result == ReclaimResult::kInUse && request.kind == StoreRequest::Kind::kServe);
  if (!is_necessary || request.kind == StoreRequest::Kind::kCreate ||
      HasAbsentBlob(pool_, allocation.distinct_slots)) {
    return false;
  }
  const std::uint64_t required_bytes = allocation.estimate.bytes();
  const std::uint64_t slack = RoundUp(spill_manager_.max_spilled_bytes(), GetPageSize());
  return pool_.Fits(required_bytes, pool_.capacity() + required_bytes + slack);
}

bool RequestQueue::FitsWithoutPadding(const Allocation& allocation) const {
  return spill_manager_.GetBytesInUse() + allocation.estimate.min_bytes() <= pool_.capacity();
}

RequestQueue::ReclaimResult RequestQueue::ReclaimForOvercommit(const Allocation& allocation) {
  if (!endpoint_.config().store_overcommit) return ReclaimResult::kInUse;
  const std::uint64_t required_bytes = allocation.estimate.bytes();
  const ReclaimResult result = spill_manager_.ReclaimIdleBlobs(required_bytes);
  if (result == ReclaimResult::kPending || result == ReclaimResult::kDiskFull) return result;
  return pool_.Fits(required_bytes, 2 * pool_.capacity()) ? ReclaimResult::kAvailable
                                                          : ReclaimResult::kInUse;
}

RequestQueue::AttemptResult RequestQueue::WaitOrReject(StoreRequestId request_id,
                                                       ReclaimResult reclaim_result,
                                                       const Allocation& allocation) {
  const RuntimeConfig& config = endpoint_.config();
  const Time now = endpoint_.Now();
  Entry& entry = entries_.at(request_id);
  const ProcessId client = entry.request.client;
  if (entry.stalled_since && now < entry.assess_at) {
    return entry.awaits_tasks ? AttemptResult::kAwaitsTasks : AttemptResult::kStalled;
  }
  if (!entry.stalled_since || entry.awaits_tasks) entry.stalled_since = now;
  entry.assess_at = now + kAssessmentInterval;
  if (on_stalled_) on_stalled_();
  entry.likelihood = reclaim_result == ReclaimResult::kInUse
                         ? AssessRequest(entry.request, allocation)
                         : ReclaimLikelihood::kNone;

  const bool is_deadlocked = entry.likelihood == ReclaimLikelihood::kDeadlock &&
                             !entry.request.IsArguments() && IsRunningCall(client);
  const bool may_await_calls = now - entry.submitted_at < config.store_actor_call_timeout;
  entry.awaits_tasks = entry.likelihood == ReclaimLikelihood::kLikely ||
                       (may_await_calls && entry.likelihood == ReclaimLikelihood::kActorCall) ||
                       (is_deadlocked && IsDeadlockResolving(client));
  if (entry.awaits_tasks) return AttemptResult::kAwaitsTasks;
  if (is_deadlocked) {
    if (const auto result = BreakDeadlock(request_id, allocation)) return *result;
  }

  const bool contended = is_deadlocked && entry.request.kind == StoreRequest::Kind::kCreate &&
                         arena_.GetActivity(client) == ClientActivity::kRunningTask &&
                         !admission_controller_.IsExclusive(client);
  // Even with kNone, a release or an eviction may be in flight.
  const Duration timeout = entry.likelihood == ReclaimLikelihood::kNone
                               ? config.store_unreclaimable_timeout
                               : config.store_full_timeout;
  if (!contended && now - *entry.stalled_since < timeout) return AttemptResult::kStalled;

  pool_.FindReaders();
  const bool is_disk_full = reclaim_result == ReclaimResult::kDiskFull;
  const StoreUsageSources sources{GetNodeId(endpoint_.self()), sites_, arena_, pool_,
                                  spill_manager_};
  StoreError error = is_disk_full ? MakeOutOfDiskError(entry.request, sources)
                                  : MakeStoreFullError(entry.request, sources);
  error.contended = contended;
  LOG_IF(WARNING, !contended) << (is_disk_full ? "Out of spill space" : "Out of store memory")
                              << ": cannot allocate " << DescribeRequest(entry.request, sites_);
  RejectRequest(request_id, std::move(error));
  return AttemptResult::kDequeued;
}

ReclaimLikelihood RequestQueue::AssessRequest(const StoreRequest& request,
                                              const Allocation& allocation) const {
  const std::uint64_t total_bytes = allocation.estimate.bytes() + spill_manager_.GetBytesInUse();
  // If the bytes fit, fragmentation is the cause, and the release of any blob may end it.
  const std::uint64_t bytes = total_bytes > pool_.capacity() ? total_bytes - pool_.capacity() : 1;
  return AssessShortfall(pool_, arena_,
                         {request.client, allocation.distinct_slots, bytes, FindStalledClients()});
}

std::set<ProcessId> RequestQueue::FindStalledClients() const {
  std::map<ProcessId, std::uint32_t> request_counts;
  for (const StoreRequestId request_id : urgent_) {
    const Entry& entry = entries_.at(request_id);
    if (entry.stalled_since) ++request_counts[entry.request.client];
  }
  // A worker may retain Arrays from an earlier task while its next task waits for arguments.
  const Time cutoff = endpoint_.Now() - endpoint_.config().store_unreclaimable_timeout;
  for (const StoreRequestId request_id : arguments_) {
    const Entry& entry = entries_.at(request_id);
    if (entry.submitted_at <= cutoff) ++request_counts[entry.request.client];
  }
  std::set<ProcessId> stalled;
  for (const auto& [client, request_count] : request_counts) {
    if (request_count >= arena_.GetRunningCallCount(client)) stalled.insert(client);
  }
  return stalled;
}

bool RequestQueue::IsDeadlockResolving(ProcessId client) const {
  const auto awaits_running_call = [&](StoreRequestId request_id) {
    const Entry& entry = entries_.at(request_id);
    return entry.stalled_since && entry.awaits_tasks && entry.request.client != client &&
           entry.likelihood >= ReclaimLikelihood::kActorCall;
  };
  if (std::ranges::any_of(urgent_, awaits_running_call)) return true;

  // Wait for the client that overcommits, unless its arguments would be queued behind this wait.
  const auto is_from_overcommit_client = [&](StoreRequestId request_id) {
    return entries_.at(request_id).request.client == overcommit_client_;
  };
  return spill_manager_.GetBytesInUse() > pool_.capacity() && overcommit_client_ != client &&
         IsRunningCall(overcommit_client_) &&
         std::ranges::none_of(arguments_, is_from_overcommit_client);
}

// Only one client overcommits at a time, so that it can finish and release its memory.
std::optional<RequestQueue::AttemptResult> RequestQueue::BreakDeadlock(
    StoreRequestId request_id, const Allocation& allocation) {
  Entry& entry = entries_.at(request_id);
  if (spill_manager_.GetBytesInUse() > pool_.capacity() &&
      overcommit_client_ != entry.request.client) {
    return std::nullopt;
  }
  const ProcessId previous_client = std::exchange(overcommit_client_, entry.request.client);
  const ReclaimResult result = ReclaimForOvercommit(allocation);
  if (result == ReclaimResult::kPending) {
    entry.assess_at = endpoint_.Now();
    return AttemptResult::kSpacePending;
  }
  if (result != ReclaimResult::kAvailable) {
    overcommit_client_ = previous_client;
    return std::nullopt;
  }
  LOG(DEBUG) << "Overcommitting the store by " << DescribeRequest(entry.request, sites_);
  GrantRequest(request_id, allocation.slots);
  return AttemptResult::kDequeued;
}

bool RequestQueue::IsRunningCall(ProcessId client) const {
  const ClientActivity activity = arena_.GetActivity(client);
  if (activity == ClientActivity::kBlocked) {
    return std::ranges::any_of(entries_, [&](const auto& item) {
      return item.second.request.client == client && !item.second.request.IsArguments();
    });
  }
  return activity == ClientActivity::kRunningTask || activity == ClientActivity::kRunningActorCall;
}

void RequestQueue::GrantRequest(StoreRequestId request_id, const std::vector<Slot>& slots) {
  Entry& entry = entries_.at(request_id);
  if (entry.request.kind == StoreRequest::Kind::kCreate) {
    const StoreRequest request = std::move(entry.request);
    FinishRequest(request_id);
    const Slot buffer = pool_.AddUnsealed(request.size, request.client, request.site);
    request.done(request_id, std::vector{buffer});
    return;
  }
  urgent_.erase(request_id);
  arguments_.erase(request_id);
  background_.erase(request_id);
  const bool is_arguments = entry.request.IsArguments();
  if (is_arguments) admission_controller_.AdmitTask(request_id);
  entry.phase = Phase::kLoading;
  entry.retained_slots = slots;
  read_ahead_.RecordRequest(slots);
  for (const Slot slot : slots) {
    pool_.RetainBlob(slot);
    pool_.Touch(slot);
  }
  const std::vector<wire::ObjectLocation> objects = std::move(entry.request.objects);
  blob_loader_.LoadObjects(objects, slots, /*urgent=*/!is_arguments,
                           [this, request_id](std::optional<StoreError> error) {
                             HandleLoadResult(request_id, std::move(error));
                           });
  if (urgent_.empty()) read_ahead_.StartPrefetches();
}

void RequestQueue::HandleLoadResult(StoreRequestId request_id, std::optional<StoreError> error) {
  const auto found = entries_.find(request_id);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  DCHECK_EQ(entry.phase, Phase::kLoading);
  if (error) {
    RejectRequest(request_id, *std::move(error));
    return;
  }
  entry.phase = Phase::kReplied;
  const auto done = std::move(entry.request.done);
  done(request_id, entry.retained_slots);
}

void RequestQueue::RejectRequest(StoreRequestId request_id, StoreError error) {
  const auto done = std::move(entries_.at(request_id).request.done);
  FinishRequest(request_id);
  done(request_id, std::move(error));
}

}  // namespace tenure
