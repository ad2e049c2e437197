#include "raylet/placement/bundle_scheduler.h"

#include <algorithm>
#include <utility>

#include "common/placement/placement_groups.h"
#include "common/types/death_info.h"
#include "raylet/scheduling/starvation.h"

namespace tenure {
namespace {

constexpr int kMaxReportedWaitingCount = 16;

ObjectId GetGroupId(const LeaseRequest& request) { return request.scheduling_class.bundle.group; }

// Whether `request` may run in a bundle of `group` whose resources satisfy `predicate`.
template <class Predicate>
bool HasSelectedBundle(const BundleScheduler::Group& group, const LeaseRequest& request,
                       const Predicate& predicate) {
  const auto matches = [&](const auto& item) { return predicate(item.second.resources); };
  const std::int32_t index = request.scheduling_class.bundle.index;
  if (index < 0) return std::ranges::any_of(group.bundles, matches);
  const auto found = group.bundles.find(index);
  return found != group.bundles.end() && matches(*found);
}

// Completes "its placement group ...".
const char* DescribeRelease(wire::ReleaseBundles::Mode mode) {
  if (mode == wire::ReleaseBundles::OWNER_DIED) return "ended with its owner";
  if (mode == wire::ReleaseBundles::REMOVED) return "was removed";
  return "had lost a node, and was preempted by an older group that had lost one too";
}

}  // namespace

BundleScheduler::BundleScheduler(Endpoint& endpoint, LocalLeaseManager& lease_manager)
    : endpoint_(endpoint),
      lease_manager_(lease_manager),
      handler_(endpoint.On<wire::MoveBundleRequest>(
          [this](ProcessId, const auto& message) { HandleMoveRequest(message); })) {}

void BundleScheduler::AddBundle(ObjectId group_id, BundleIndex index, Allocation reservation) {
  NodeResources resources = NodeResources::FromAllocation(reservation);
  groups_[group_id].bundles.emplace(index, Bundle{std::move(reservation), std::move(resources)});
}

void BundleScheduler::CommitBundles(ObjectId group_id, bool reports_usage) {
  const auto found = groups_.find(group_id);
  if (found == groups_.end()) return;
  found->second.reports_usage = reports_usage;
  for (auto& [index, bundle] : found->second.bundles) bundle.is_committed = true;
  if (!found->second.queued_keys.empty()) lease_manager_.SchedulePass();
}

void BundleScheduler::ReleaseBundles(ObjectId group_id, wire::ReleaseBundles::Mode mode) {
  const auto found = groups_.find(group_id);
  if (found == groups_.end()) return;
  Group& group = found->second;
  while (!group.queued_keys.empty()) {
    SendLeaseRedirect(endpoint_, TakeRequest(*group.queued_keys.begin()), {});
  }
  std::erase_if(group.bundles, [&](const auto& item) {
    const Bundle& bundle = item.second;
    if (mode == wire::ReleaseBundles::ABORT && bundle.is_committed) return false;
    lease_manager_.mutable_resources().Release(bundle.reservation);
    for (const auto& [key, lease] : bundle.leases) {
      lease_manager_.DetachFromBundle(*lease);
      if (mode <= wire::ReleaseBundles::RELEASE) continue;
      if (lease->state() < LeaseState::kGranted) {
        SendLeaseRedirect(endpoint_, lease->request(), {});
      }
      lease_manager_.RevokeLease(
          *lease, MakeDeathInfo(wire::DeathInfo::PLACEMENT_GROUP_ENDED, DescribeRelease(mode)));
    }
    return true;
  });
  if (group.bundles.empty()) {
    groups_.erase(found);
    unreported_groups_.erase(group_id);
  }
  lease_manager_.SchedulePass();
}

LeaseRequestQueue& BundleScheduler::GetQueue(Group& group, const LeaseRequest& request) {
  const std::int32_t index = request.scheduling_class.bundle.index;
  return index < 0 ? group.any_bundle_queue : group.bundles.at(index).queue;
}

bool BundleScheduler::IsAvailable(const Group& group, const LeaseRequest& request) {
  return HasSelectedBundle(group, request, [&](const NodeResources& bundle) {
    return bundle.IsAvailable(request.demand());
  });
}

void BundleScheduler::AddRequest(LeaseRequest request) {
  const ObjectId group_id = GetGroupId(request);
  const auto found = groups_.find(group_id);
  const auto is_feasible = [&](const NodeResources& bundle) {
    return bundle.IsFeasible(request.demand());
  };
  if (found == groups_.end() || !HasSelectedBundle(found->second, request, is_feasible)) {
    SendLeaseRedirect(endpoint_, request, {});
    return;
  }
  const LeaseKey key = request.key;
  request.sequence_number = ++last_sequence_number_;
  const LeaseRequest& queued = requests_.emplace(key, std::move(request)).first->second;
  GetQueue(found->second, queued).Add(queued);
  found->second.queued_keys.insert(key);
  backlogged_groups_.insert(group_id);
  MarkUsageChanged(group_id);
}

LeaseRequest BundleScheduler::TakeRequest(LeaseKey key) {
  auto entry = requests_.extract(key);
  const ObjectId group_id = GetGroupId(entry.mapped());
  Group& group = groups_.at(group_id);
  GetQueue(group, entry.mapped()).Remove(entry.mapped());
  group.queued_keys.erase(key);
  if (group.queued_keys.empty()) backlogged_groups_.erase(group_id);
  MarkUsageChanged(group_id);
  return std::move(entry.mapped());
}

void BundleScheduler::CancelRequest(LeaseKey key) {
  if (requests_.contains(key)) TakeRequest(key);
}

void BundleScheduler::CancelRequestsOf(ProcessId holder) {
  for (auto next = requests_.lower_bound({holder, {}});
       next != requests_.end() && next->first.holder == holder;
       next = requests_.lower_bound({holder, {}})) {
    TakeRequest(next->first);
  }
}

void BundleScheduler::OnLeaseChanged(const Lease& lease) {
  const ObjectId group_id = GetGroupId(lease.request());
  groups_.at(group_id).changed_indexes.insert(lease.bundle_index);
  MarkUsageChanged(group_id);
}

void BundleScheduler::OnLeaseRemoved(const Lease& lease) {
  Group& group = groups_.at(GetGroupId(lease.request()));
  group.bundles.at(lease.bundle_index).leases.erase(lease.request().key);
  OnLeaseChanged(lease);
}

bool BundleScheduler::IsContended(const Lease& lease) const {
  const Group& group = groups_.at(GetGroupId(lease.request()));
  const Bundle& bundle = group.bundles.at(lease.bundle_index);
  return IsContendedBy(bundle.queue, lease, bundle.resources) ||
         IsContendedBy(group.any_bundle_queue, lease, bundle.resources);
}

bool BundleScheduler::IsOutranked(const Lease& lease) const {
  const Group& group = groups_.at(GetGroupId(lease.request()));
  const Bundle& bundle = group.bundles.at(lease.bundle_index);
  const auto outranks = [&](const LeaseRequestQueue& queue) {
    return !queue.by_age().empty() &&
           (*queue.by_age().begin())->priority() > lease.request().priority() &&
           IsContendedBy(queue, lease, bundle.resources);
  };
  return outranks(bundle.queue) || outranks(group.any_bundle_queue);
}

void BundleScheduler::RunSchedulingPass() {
  denied_jobs_.clear();
  for (auto next = backlogged_groups_.begin(); next != backlogged_groups_.end();) {
    Group& group = groups_.at(*next);
    ++next;  // admitting the group's last request erases it from the set
    // A request that needs no GPU must not take the CPUs beside one while another bundle is free.
    for (const bool has_gpus : {false, true}) {
      for (auto& [index, bundle] : group.bundles) {
        if (group.queued_keys.empty()) break;
        if (has_gpus != (GetQuantity(bundle.reservation.resources, kGpu) != 0)) continue;
        while (const LeaseRequest* request = SelectRequest(group, bundle)) {
          const LeaseKey key = request->key;
          Lease& lease = lease_manager_.AdmitToBundle(TakeRequest(key), index, bundle.resources);
          bundle.leases.emplace(key, &lease);
          OnLeaseChanged(lease);
        }
      }
    }
  }
  for (const ObjectId id : std::exchange(unreported_groups_, {})) SendUsage(id, groups_.at(id));
}

// Returns the next request to admit to `bundle`, or null.
const LeaseRequest* BundleScheduler::SelectRequest(const Group& group, const Bundle& bundle) {
  if (!bundle.is_committed) return nullptr;
  const auto is_unthrottled = [this](const LeaseRequest& request) {
    if (!lease_manager_.IsThrottled(request)) return true;
    denied_jobs_.insert(request.scheduling_class.job);
    return false;
  };
  const auto accept_all = [](const LeaseRequestQueue::GroupKey&) { return true; };
  const LeaseRequest* oldest = nullptr;
  for (const LeaseRequestQueue* queue : {&bundle.queue, &group.any_bundle_queue}) {
    if (const LeaseRequest* starving = FindStarvingRequest(*queue, bundle)) {
      return bundle.resources.IsAvailable(starving->demand()) ? starving : nullptr;
    }
    const auto* request = queue->FindAvailable(bundle.resources, accept_all, is_unthrottled);
    if (request == nullptr) continue;
    if (oldest == nullptr || LeaseRequestQueue::AgeOrder()(request, oldest)) oldest = request;
  }
  return oldest;
}

// The rule of raylet/scheduling/starvation.h, for the oldest request of `queue`.
const LeaseRequest* BundleScheduler::FindStarvingRequest(const LeaseRequestQueue& queue,
                                                         const Bundle& bundle) {
  if (queue.by_age().empty()) return nullptr;
  const LeaseRequest& oldest = **queue.by_age().begin();
  if (lease_manager_.IsThrottled(oldest) || lease_manager_.leases().HasEquivalentLease(oldest)) {
    return nullptr;
  }
  NodeResources attainable = bundle.resources;
  for (const auto& [key, lease] : bundle.leases) {
    if (lease->request().for_actor || lease->allocation.cpus_released) continue;
    attainable.Release(lease->allocation);
  }
  if (!attainable.IsAvailable(oldest.demand())) return nullptr;
  const StarvationCheck check =
      CheckStarvationWindow(oldest, endpoint_.Now() - oldest.creation_time);
  lease_manager_.SchedulePassAt(check.next_check_time);
  return check.request;
}

void BundleScheduler::HandleMoveRequest(const wire::MoveBundleRequest& message) {
  const auto found = groups_.find(ToObjectId(message));
  if (found == groups_.end()) return;
  MarkUsageChanged(found->first);
  const ResourceSet demand = ResourcesFromWire(message.resources());
  const auto& queued = found->second.any_bundle_queue.by_age();
  const auto request = std::ranges::find(queued, demand, &LeaseRequest::demand);
  if (request == queued.end()) return;
  SendLeaseRedirect(endpoint_, TakeRequest((*request)->key), {message.node()});
}

void BundleScheduler::MarkUsageChanged(ObjectId group_id) {
  unreported_groups_.insert(group_id);
  lease_manager_.SchedulePass();
}

void BundleScheduler::SendUsage(ObjectId group_id, Group& group) {
  const std::set<BundleIndex> changed_indexes = std::exchange(group.changed_indexes, {});
  if (!group.reports_usage) return;
  wire::BundleUsage usage;
  SetObjectId(usage, group_id);
  for (const BundleIndex index : changed_indexes) {
    wire::Bundle& bundle = *usage.add_free();
    bundle.set_index(index);
    group.bundles.at(index).resources.FreeToWire(*bundle.mutable_resources());
  }
  for (const LeaseRequest* request : group.any_bundle_queue.by_age()) {
    if (usage.waiting_size() == kMaxReportedWaitingCount) break;
    if (IsAvailable(group, *request)) continue;
    ResourcesToWire(request->demand(), *usage.add_waiting()->mutable_resources());
  }
  endpoint_.Send(GetCoordinatorId(group_id), usage);
}

void BundleScheduler::ListPendingLeases(std::vector<PendingLease>& pending) const {
  for (const auto& [key, request] : requests_) {
    PendingReason reason = PendingReason::kBundleResources;
    if (IsAvailable(groups_.at(GetGroupId(request)), request)) {
      const bool is_throttled = lease_manager_.IsThrottled(request);
      reason = is_throttled ? PendingReason::kWorkerLimit : PendingReason::kOlderRequest;
    }
    pending.push_back({&request, reason});
  }
}

}  // namespace tenure
