#include "raylet/placement/group_placer.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "common/config/runtime_config.h"
#include "common/placement/placement_groups.h"

namespace tenure {
namespace {

using Capacity = ReservationClient::Capacity;

constexpr std::size_t kMaxConcurrentAttempts = 128;
// The minimum age of a group that claims, and the interval between claims, which leases can use.
constexpr Duration kClaimDelay = std::chrono::milliseconds(10);
constexpr Duration kFirstClaimDuration = std::chrono::milliseconds(200);
constexpr Duration kMaxClaimDuration = std::chrono::hours(24);
constexpr int kClaimDurationFactor = 4;
constexpr Duration kPreemptionInterval = std::chrono::seconds(1);

// Adds the positive quantities of `resources` to `sum`, with saturation.
void AddResources(const ResourceSet& resources, ResourceSet& sum) {
  for (const auto& [name, quantity] : resources) {
    ResourceQuantity& total = sum[name];
    const ResourceQuantity headroom = std::numeric_limits<ResourceQuantity>::max() - total;
    total += std::clamp<ResourceQuantity>(quantity, 0, headroom);
  }
}

BundlesByNode GroupByNode(std::vector<PlannedBundle> bundles) {
  BundlesByNode by_node;
  for (PlannedBundle& bundle : bundles) by_node[bundle.node].push_back(std::move(bundle));
  return by_node;
}

}  // namespace

std::vector<BundleIndex> GroupPlacement::ListUnplacedIndexes() const {
  std::vector<bool> is_placed(bundles.size());
  for (const auto& [node, placed] : committed) {
    for (const PlannedBundle& bundle : placed) is_placed[bundle.index] = true;
  }
  std::vector<BundleIndex> indexes;
  for (BundleIndex index = 0; index < bundles.size(); ++index) {
    if (!is_placed[index]) indexes.push_back(index);
  }
  return indexes;
}

PlacementPlan PlanGroup(const GroupPlacement& group, std::vector<CandidateNode> nodes,
                        bool includes_own_bundles) {
  for (CandidateNode& node : nodes) {
    const auto placed = group.committed.find(node.id);
    if (placed == group.committed.end()) continue;
    node.bundle_count = placed->second.size();
    if (!includes_own_bundles) continue;
    for (const PlannedBundle& bundle : placed->second) node.resources.Acquire(bundle.allocation);
  }
  const auto preferred = std::ranges::find(nodes, group.preferred_node, &CandidateNode::id);
  if (preferred != nodes.end()) std::rotate(nodes.begin(), preferred, nodes.end());
  return PlanPlacement(group.bundles, group.ListUnplacedIndexes(), group.strategy,
                       std::move(nodes));
}

GroupPlacer::GroupPlacer(Endpoint& endpoint, const Membership& membership, Callbacks callbacks)
    : endpoint_(endpoint),
      callbacks_(std::move(callbacks)),
      pass_(endpoint, [this] { RunPass(); }),
      client_(endpoint, membership,
              {.on_result = std::bind_front(&GroupPlacer::HandleResult, this),
               .on_report = [this] { pass_.Schedule(); }}),
      preemption_timer_(endpoint.timers(), [this] { PreemptPartialGroups(); }),
      claim_timer_(endpoint.timers(), [this] { EndClaim(/*has_expired=*/true); }),
      claim_delay_timer_(endpoint.timers(), [this] { pass_.Schedule(); }) {}

void GroupPlacer::PlaceGroup(GroupPlacement& group) {
  if (pending_.empty()) client_.StartWatching();
  wire::PartialGroup partial;
  SetObjectId(partial, group.id);
  partial.set_ticket(group.ticket);
  for (const auto& [node, bundles] : group.committed) endpoint_.Send(GetRayletId(node), partial);
  if (!group.committed.empty()) preemption_timer_.FireWithin(kPreemptionInterval);
  PendingGroup& pending = pending_[group.id];
  if (pending.attempt) {
    pending.attempt->has_failed = true;  // its plan lacks the bundles that were just lost
    return;
  }
  if (pending.queue) Dequeue(pending);
  pending = {.group = &group, .start_time = endpoint_.Now(), .claim_duration = kFirstClaimDuration};
  Enqueue(pending);
}

void GroupPlacer::ReleaseGroup(GroupPlacement& group, wire::ReleaseBundles::Mode mode) {
  for (const auto& [node, bundles] : std::exchange(group.committed, {})) {
    client_.ReleaseBundles(node, group.id, mode, bundles);
  }
  pass_.Schedule();
  const auto found = pending_.find(group.id);
  if (found == pending_.end()) return;
  if (const std::optional<ReservationAttempt>& attempt = found->second.attempt) {
    // HandleResult aborts the unanswered reservations.
    for (const auto& [node, bundles] : attempt->reserved) {
      client_.ReleaseBundles(node, group.id, wire::ReleaseBundles::ABORT, bundles);
    }
  }
  ErasePendingGroup(group.id);
}

void GroupPlacer::HandleNodeChange(NodeId node, bool is_dead) {
  if (is_dead) client_.RemoveNode(node);
  if (pending_.empty()) return;
  client_.StartWatching();
  if (claim_ && claim_->nodes.contains(node)) EndClaim(/*has_expired=*/false);
  for (auto& [shape, queue] : queues_) {
    const GroupPlacement& oldest = *queue.by_ticket.begin()->second->group;
    const std::optional<BundleIndex> index = Plan(oldest, Capacity::kTotal).failed_index;
    if (std::exchange(queue.infeasible_index, index) == index) continue;
    for (const auto& [ticket, pending] : queue.by_ticket) {
      callbacks_.on_feasibility_changed(*pending->group);
    }
  }
  pass_.Schedule();
}

std::optional<BundleIndex> GroupPlacer::FindInfeasibleBundle(const GroupPlacement& group) const {
  const auto found = pending_.find(group.id);
  if (found == pending_.end() || !found->second.queue) return std::nullopt;
  return (*found->second.queue)->second.infeasible_index;
}

void GroupPlacer::Enqueue(PendingGroup& pending) {
  GroupPlacement& group = *pending.group;
  const auto [queue, is_new] = queues_.try_emplace(
      {group.strategy, group.bundles, group.committed.empty() ? ObjectId{} : group.id});
  if (is_new) {
    queue->second.infeasible_index = Plan(group, Capacity::kTotal).failed_index;
    for (const BundleIndex index : group.ListUnplacedIndexes()) {
      AddResources(group.bundles[index].resources, queue->second.total_demand);
    }
  }
  queue->second.by_ticket.emplace(group.ticket, &pending);
  pending.queue = queue;
  pass_.Schedule();
  callbacks_.on_feasibility_changed(group);
}

void GroupPlacer::Dequeue(PendingGroup& pending) {
  const ShapeQueues::iterator queue = *std::exchange(pending.queue, std::nullopt);
  queue->second.by_ticket.erase(pending.group->ticket);
  if (queue->second.by_ticket.empty()) queues_.erase(queue);
}

void GroupPlacer::ErasePendingGroup(ObjectId id) {
  PendingGroup& pending = pending_.at(id);
  if (pending.queue) Dequeue(pending);
  if (pending.attempt) --attempt_count_;
  if (claim_ && claim_->group == id) EndClaim(/*has_expired=*/false);
  pending_.erase(id);
  if (pending_.empty()) client_.ScheduleStopWatching();
}

PlacementPlan GroupPlacer::Plan(const GroupPlacement& group, Capacity capacity) const {
  return PlanGroup(group, client_.ListNodes(capacity, group.ticket),
                   /*includes_own_bundles=*/capacity == Capacity::kTotal);
}

ResourceSet GroupPlacer::SumCapacity(Capacity capacity) const {
  ResourceSet sum;
  for (const CandidateNode& node : client_.ListNodes(capacity, /*ticket=*/0)) {
    AddResources(node.resources.free(), sum);
  }
  return sum;
}

// The oldest group of each feasible shape, by ticket.
std::map<std::uint64_t, GroupPlacer::PendingGroup*> GroupPlacer::ListFeasibleHeads() const {
  std::map<std::uint64_t, PendingGroup*> heads;
  for (const auto& [shape, queue] : queues_) {
    if (!queue.infeasible_index) heads.insert(*queue.by_ticket.begin());
  }
  return heads;
}

void GroupPlacer::RunPass() {
  if (queues_.empty() || !client_.HasReports()) return;
  std::map<std::uint64_t, PendingGroup*> heads = ListFeasibleHeads();
  ResourceSet free = SumCapacity(Capacity::kFree);
  while (!heads.empty() && attempt_count_ < kMaxConcurrentAttempts) {
    PendingGroup& pending = *heads.extract(heads.begin()).mapped();
    if (!Covers(free, (*pending.queue)->second.total_demand)) continue;
    PlacementPlan plan = Plan(*pending.group, Capacity::kFree);
    if (plan.failed_index) continue;
    const auto& by_ticket = (*pending.queue)->second.by_ticket;
    if (by_ticket.size() > 1) heads.insert(*std::next(by_ticket.begin()));
    StartAttempt(pending, std::move(plan));
    free = SumCapacity(Capacity::kFree);
  }
  if (heads.empty() && !claim_ && !claim_delay_timer_.armed()) StartClaim();
}

void GroupPlacer::StartAttempt(PendingGroup& pending, PlacementPlan plan) {
  Dequeue(pending);
  ++attempt_count_;
  pending.attempt = {.unsent = GroupByNode(std::move(plan.bundles))};
  AdvanceAttempt(pending);
}

void GroupPlacer::AdvanceAttempt(PendingGroup& pending) {
  ReservationAttempt& attempt = *pending.attempt;
  const GroupPlacement& group = *pending.group;
  // After a conflict, nodes are asked one at a time in order of ID, so that two coordinators do not
  // keep rejecting each other.
  while (!attempt.has_failed && !attempt.unsent.empty() &&
         (!pending.was_rejected || attempt.unanswered.empty())) {
    const NodeId node = attempt.unsent.begin()->first;
    attempt.has_failed = !client_.AcceptsBundles(node);
    if (attempt.has_failed) break;
    client_.ReserveBundles(node, group.id, group.ticket, attempt.unsent.begin()->second);
    attempt.unanswered.insert(attempt.unsent.extract(node));
  }
  if (!attempt.unanswered.empty()) return;
  const auto accepts_bundles = [this](const auto& item) {
    return client_.AcceptsBundles(item.first);
  };
  if (!attempt.has_failed && std::ranges::all_of(attempt.reserved, accepts_bundles)) {
    CommitAttempt(pending);
    return;
  }
  for (const auto& [node, bundles] : attempt.reserved) {
    client_.ReleaseBundles(node, group.id, wire::ReleaseBundles::ABORT, bundles);
  }
  pending.attempt.reset();
  --attempt_count_;
  pending.was_rejected = true;
  Enqueue(pending);
}

void GroupPlacer::HandleResult(ObjectId id, NodeId node, bool is_reserved) {
  const auto found = pending_.find(id);
  if (found == pending_.end()) {
    if (is_reserved) client_.ReleaseBundles(node, id, wire::ReleaseBundles::ABORT, {});
    return;
  }
  ReservationAttempt& attempt = *found->second.attempt;
  auto bundles = attempt.unanswered.extract(node);
  if (is_reserved) {
    attempt.reserved.insert(std::move(bundles));
  } else {
    attempt.has_failed = true;
  }
  AdvanceAttempt(found->second);
}

void GroupPlacer::CommitAttempt(PendingGroup& pending) {
  GroupPlacement& group = *pending.group;
  const BundlesByNode added = std::move(pending.attempt->reserved);
  ErasePendingGroup(group.id);
  for (const auto& [node, bundles] : added) {
    std::vector<PlannedBundle>& committed = group.committed[node];
    committed.insert(committed.end(), bundles.begin(), bundles.end());
  }
  wire::CommitBundles commit;
  SetObjectId(commit, group.id);
  commit.set_reports_usage(group.committed.size() > 1);
  for (const auto& [node, bundles] : group.committed) endpoint_.Send(GetRayletId(node), commit);
  callbacks_.on_placed(group, added);
}

void GroupPlacer::PreemptPartialGroups() {
  const Duration timeout = endpoint_.config().unschedulable_timeout;
  for (const auto& [id, pending] : pending_) {
    if (pending.group->committed.empty()) continue;
    preemption_timer_.FireWithin(kPreemptionInterval);
    if (pending.queue && endpoint_.Now() - pending.start_time >= timeout)
      PreemptFor(*pending.group);
  }
}

void GroupPlacer::PreemptFor(const GroupPlacement& group) {
  if (!Plan(group, Capacity::kFree).failed_index) return;
  std::vector<CandidateNode> nodes = client_.ListNodes(Capacity::kFree, /*ticket=*/0);
  std::map<NodeId, std::set<ObjectId>> younger_groups;
  for (CandidateNode& node : nodes) {
    for (const wire::PartialGroup& other : client_.ListPartialGroups(node.id)) {
      const ObjectId other_id = ToObjectId(other);
      if (std::pair(other.ticket(), other_id) <= std::pair(group.ticket, group.id)) continue;
      younger_groups[node.id].insert(other_id);
      for (const wire::Bundle& bundle : other.bundles()) {
        node.resources.Release(AllocationFromWire(bundle.resources()));
      }
    }
  }
  // One at a time, since the next check may find that the group fits.
  for (const PlannedBundle& bundle :
       PlanGroup(group, std::move(nodes), /*includes_own_bundles=*/false).bundles) {
    if (!younger_groups.contains(bundle.node)) continue;
    const ObjectId victim = *younger_groups[bundle.node].rbegin();
    wire::PreemptPartialGroup message;
    SetObjectId(message, victim);
    endpoint_.Send(GetCoordinatorId(victim), message);
    return;
  }
}

void GroupPlacer::StartClaim() {
  const ResourceSet attainable = SumCapacity(Capacity::kAttainable);
  for (const auto& [ticket, pending] : ListFeasibleHeads()) {
    const Duration age = endpoint_.Now() - pending->start_time;
    if (age < kClaimDelay) {
      claim_delay_timer_.FireWithin(kClaimDelay - age);
      continue;
    }
    if (!Covers(attainable, (*pending->queue)->second.total_demand)) continue;
    PlacementPlan plan = Plan(*pending->group, Capacity::kAttainable);
    if (plan.failed_index) continue;
    claim_ = {.group = pending->group->id};
    for (const auto& [node, bundles] : GroupByNode(std::move(plan.bundles))) {
      ResourceSet sum;
      for (const PlannedBundle& bundle : bundles) AddResources(bundle.allocation.resources, sum);
      wire::ClaimResources message;
      message.set_ticket(ticket);
      ResourcesToWire(sum, *message.mutable_resources());
      endpoint_.Send(GetRayletId(node), message);
      claim_->nodes.insert(node);
    }
    claim_timer_.FireWithin(pending->claim_duration);
    return;
  }
}

void GroupPlacer::EndClaim(bool has_expired) {
  wire::EndClaim message;
  message.set_has_expired(has_expired);
  for (const NodeId node : claim_->nodes) endpoint_.Send(GetRayletId(node), message);
  if (has_expired) {
    Duration& duration = pending_.at(claim_->group).claim_duration;
    duration = std::min(duration * kClaimDurationFactor, kMaxClaimDuration);
  }
  claim_.reset();
  claim_timer_.Disarm();
  claim_delay_timer_.FireWithin(kClaimDelay);
}

}  // namespace tenure
