#include "raylet/placement/group_coordinator.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <memory>

#include "common/config/runtime_config.h"
#include "common/placement/placement_groups.h"
#include "common/types/error_info.h"

namespace tenure {
namespace {

using Info = wire::PlacementGroupInfo;

constexpr std::size_t kMaxCoordinatedBundles = 500'000;
constexpr Duration kListTimeout = std::chrono::seconds(10);

const char* DescribeConstraint(wire::PlacementGroupSpec::Strategy strategy) {
  if (strategy == wire::PlacementGroupSpec::STRICT_PACK) {
    return "No node has room for it together with all the other bundles, as kStrictPack requires";
  }
  if (strategy == wire::PlacementGroupSpec::STRICT_SPREAD) {
    return "Every node that has that is needed for another bundle, and kStrictSpread allows one "
           "bundle on each node";
  }
  return "No node has room for it once the other bundles are placed";
}

}  // namespace

GroupCoordinator::Group::Group(GroupCoordinator& coordinator, ObjectId group_id,
                               wire::PlacementGroupSpec group_spec)
    : GroupPlacement{.id = group_id,
                     .strategy = group_spec.strategy(),
                     .bundles = GetBundles(group_spec),
                     .preferred_node = {group_spec.preferred_node()},
                     .ticket = coordinator.placer_.client().IssueTicket()},
      spec(std::move(group_spec)),
      router(coordinator.endpoint_, group_id, bundles.size()),
      infeasible_timer(coordinator.endpoint_.timers(),
                       [this, &coordinator] { coordinator.HandleInfeasibleTimeout(*this); }) {}

GroupCoordinator::GroupCoordinator(Endpoint& endpoint, Membership& membership,
                                   BundleScheduler& bundle_scheduler, Options options)
    : endpoint_(endpoint),
      membership_(membership),
      bundle_scheduler_(bundle_scheduler),
      options_(std::move(options)),
      placer_(
          endpoint, membership,
          {.on_placed = [this](GroupPlacement& group,
                               const auto& added) { HandlePlaced(groups_.at(group.id), added); },
           .on_feasibility_changed =
               [this](GroupPlacement& group) { UpdateInfeasibleTimer(groups_.at(group.id)); }}),
      list_requests_(endpoint) {
  handlers_.push_back(endpoint.On<wire::RegisterPlacementGroup>(
      std::bind_front(&GroupCoordinator::HandleRegister, this)));
  handlers_.push_back(
      endpoint.On<wire::UnregisterPlacementGroup>([this](ProcessId owner, const auto& message) {
        Group* group = FindGroup({owner.value, message.sequence()});
        if (group != nullptr) EraseGroup(*group, wire::ReleaseBundles::RELEASE);
      }));
  handlers_.push_back(
      endpoint.On<wire::RemovePlacementGroup>([this](ProcessId owner, const auto& request) {
        if (Group* group = FindGroup({owner.value, request.sequence()})) {
          EndGroup(*group, Info::REMOVED, MakeGroupRemovedError(group->id),
                   wire::ReleaseBundles::REMOVED);
        }
        SendReply(owner, {request.request()}, nullptr);
      }));
  handlers_.push_back(endpoint.On<wire::AwaitPlacementGroup>(
      std::bind_front(&GroupCoordinator::HandleAwait, this)));
  handlers_.push_back(
      endpoint.On<wire::ListPlacementGroups>(std::bind_front(&GroupCoordinator::HandleList, this)));
  handlers_.push_back(endpoint.On<wire::BundleUsage>([this](ProcessId from, const auto& usage) {
    Group* group = FindGroup(ToObjectId(usage));
    if (group == nullptr || !group->committed.contains(GetNodeId(from))) return;
    group->router.HandleUsage(GetNodeId(from), usage);
  }));
  handlers_.push_back(endpoint.On<wire::PreemptPartialGroup>(
      [this](ProcessId, const auto& message) { HandlePreempt(ToObjectId(message)); }));
  handlers_.push_back(endpoint.OnDown(
      [this](ProcessId process, const wire::DeathInfo&) { HandleProcessDeath(process); }));
  membership.OnNode([this](const wire::NodeInfo& node) {
    HandleNodeChange({node.id()}, node.state() == wire::NODE_DEAD);
  });
}

GroupCoordinator::Group* GroupCoordinator::FindGroup(ObjectId id) {
  const auto found = groups_.find(id);
  return found != groups_.end() ? &found->second : nullptr;
}

void GroupCoordinator::HandleRegister(ProcessId owner, wire::RegisterPlacementGroup& request) {
  const ObjectId id{owner.value, request.sequence()};
  if (bundle_count_ + request.spec().bundles().size() > kMaxCoordinatedBundles) {
    const wire::ErrorInfo error = MakeErrorInfo(
        wire::ERROR_USAGE,
        absl::StrCat("The processes of one node may own placement groups with at most ",
                     kMaxCoordinatedBundles, " bundles in all, and they have ", bundle_count_,
                     ". Drop the handles of the groups that are not needed."));
    SendReply(owner, {request.request()}, &error);
    return;
  }
  SendReply(owner, {request.request()}, nullptr);
  const auto [entry, is_new] =
      groups_.try_emplace(id, *this, id, std::move(*request.mutable_spec()));
  if (!is_new) return;
  bundle_count_ += entry->second.bundles.size();
  placer_.PlaceGroup(entry->second);
}

void GroupCoordinator::HandleAwait(ProcessId from, const wire::AwaitPlacementGroup& request) {
  const RequestId request_id{request.request()};
  Group* group = FindGroup(ToObjectId(request));
  if (group == nullptr) {
    const wire::ErrorInfo error = MakeMissingGroupError(ToObjectId(request));
    SendReply(from, request_id, &error);
  } else if (group->IsUnplaced()) {
    group->ready_waiters[from] = request_id;
    UpdateInfeasibleTimer(*group);
  } else {
    SendReply(from, request_id, group->error ? &*group->error : nullptr);
  }
}

void GroupCoordinator::HandleList(ProcessId from, const wire::ListPlacementGroups& request) {
  struct Listing {
    wire::ListPlacementGroupsReply reply;
    std::size_t pending_count = 0;
  };
  const auto listing = std::make_shared<Listing>();
  listing->reply.set_request(request.request());
  if (request.owner() == 0) {
    for (const auto& [id, group] : groups_) *listing->reply.add_groups() = DescribeGroup(group);
  } else if (const Group* group = FindGroup(ToObjectId(request))) {
    *listing->reply.add_groups() = DescribeGroup(*group);
  }
  const auto add_reply = [this, from, listing](const wire::ListPlacementGroupsReply* reply) {
    if (reply != nullptr) listing->reply.mutable_groups()->MergeFrom(reply->groups());
    --listing->pending_count;
    if (listing->pending_count == 0) endpoint_.Send(from, listing->reply);
  };
  for (const auto& [id, node] : membership_.nodes()) {
    if (!request.includes_other_nodes() || GetRayletId(id) == endpoint_.self()) continue;
    ++listing->pending_count;
    wire::ListPlacementGroups forwarded;
    list_requests_.Send(GetRayletId(id), forwarded, add_reply, kListTimeout);
  }
  if (listing->pending_count == 0) endpoint_.Send(from, listing->reply);
}

void GroupCoordinator::RouteRequest(LeaseRequest request) {
  const BundleSelector& selector = request.scheduling_class.bundle;
  Group* group = FindGroup(selector.group);
  if (group == nullptr || group->error) {
    SendLeaseFailure(endpoint_, request,
                     group != nullptr ? *group->error : MakeMissingGroupError(selector.group));
    return;
  }
  const NodeId node = group->router.SelectNode(selector.index, request.demand());
  if (GetRayletId(node) == endpoint_.self()) {
    bundle_scheduler_.AddRequest(std::move(request));
  } else if (node != NodeId{}) {
    SendLeaseRedirect(endpoint_, request, node);
  } else if (group->IsUnplaced()) {
    const LeaseKey key = request.key;
    group->waiting_keys.insert(key);
    waiting_requests_.emplace(key, std::move(request));
    UpdateInfeasibleTimer(*group);
  } else {
    SendLeaseFailure(endpoint_, request,
                     MakeErrorInfo(wire::ERROR_USAGE, "No selected bundle of its group has " +
                                                          FormatResources(request.demand()) + "."));
  }
}

void GroupCoordinator::CancelRequest(LeaseKey key) {
  const auto request = waiting_requests_.extract(key);
  if (request) groups_.at(request.mapped().scheduling_class.bundle.group).waiting_keys.erase(key);
}

void GroupCoordinator::HandlePreempt(ObjectId id) {
  Group* group = FindGroup(id);
  if (group == nullptr || group->state != Info::RESCHEDULING) return;
  if (placer_.IsReserving(*group)) return;  // it may be about to be whole again
  ReleaseAllBundles(*group, wire::ReleaseBundles::PREEMPTED);
  placer_.PlaceGroup(*group);
}

void GroupCoordinator::ReleaseAllBundles(Group& group, wire::ReleaseBundles::Mode mode) {
  for (const auto& [node, bundles] : group.committed) group.router.RemoveNode(node);
  placer_.ReleaseGroup(group, mode);
}

void GroupCoordinator::HandleProcessDeath(ProcessId process) {
  if (IsRaylet(process)) {
    HandleNodeChange(GetNodeId(process), /*is_dead=*/true);
    return;
  }
  for (auto next = waiting_requests_.lower_bound({process, {}});
       next != waiting_requests_.end() && next->first.holder == process;
       next = waiting_requests_.lower_bound({process, {}})) {
    CancelRequest(next->first);
  }
  for (auto next = groups_.lower_bound({process.value, 0});
       next != groups_.end() && next->first.owner == process.value;
       next = groups_.lower_bound({process.value, 0})) {
    EraseGroup(next->second, wire::ReleaseBundles::OWNER_DIED);
  }
}

void GroupCoordinator::HandleNodeChange(NodeId node, bool is_dead) {
  if (!placer_.client().AcceptsBundles(node)) {
    for (auto& [id, group] : groups_) {
      if (group.committed.erase(node) == 0) continue;
      placer_.client().ReleaseBundles(node, id, wire::ReleaseBundles::RELEASE, {});
      group.router.RemoveNode(node);
      group.state = Info::RESCHEDULING;
      placer_.PlaceGroup(group);
    }
  }
  placer_.HandleNodeChange(node, is_dead);
}

void GroupCoordinator::HandlePlaced(Group& group, const BundlesByNode& added) {
  group.state = Info::CREATED;
  group.has_warned = false;
  group.infeasible_timer.Disarm();
  group.router.AddBundles(added);
  for (const auto& [process, request] : std::exchange(group.ready_waiters, {})) {
    SendReply(process, request, nullptr);
  }
  for (const LeaseKey key : std::exchange(group.waiting_keys, {})) {
    RouteRequest(std::move(waiting_requests_.extract(key).mapped()));
  }
}

Duration GroupCoordinator::GetInfeasibleTimeout() const {
  return options_.is_private_cluster ? Duration{} : endpoint_.config().unschedulable_timeout;
}

void GroupCoordinator::UpdateInfeasibleTimer(Group& group) {
  if (placer_.FindInfeasibleBundle(group) && !group.has_warned) {
    group.infeasible_timer.FireWithin(GetInfeasibleTimeout());
  } else {
    group.infeasible_timer.Disarm();
  }
}

void GroupCoordinator::HandleInfeasibleTimeout(Group& group) {
  const std::optional<BundleIndex> index = placer_.FindInfeasibleBundle(group);
  if (!index) return;
  const std::string text = DescribeInfeasibility(group, *index);
  if (group.spec.waits_for_nodes()) {
    group.has_warned = true;
    const std::pair warning(JobId{group.spec.job()},
                            "warning: " + text + " The group waits for more nodes.");
    if (warning != last_warning_) options_.print_warning(warning.first, warning.second);
    last_warning_ = warning;
    return;
  }
  const char* advice = options_.is_private_cluster
                           ? " Ask for less, or give Init more in num_cpus, num_gpus or resources."
                           : " Ask for less, or add a node with `tenure start`.";
  const wire::ErrorInfo error = MakeErrorInfo(wire::ERROR_UNSCHEDULABLE, text + advice);
  if (group.state == Info::PENDING) {
    EndGroup(group, Info::FAILED, error, wire::ReleaseBundles::RELEASE);
  } else {
    FailWaiters(group, error);  // its other bundles are in use, and a node may still join
  }
}

void GroupCoordinator::EndGroup(Group& group, Info::State state, const wire::ErrorInfo& error,
                                wire::ReleaseBundles::Mode mode) {
  ReleaseAllBundles(group, mode);
  group.state = state;
  group.error = error;
  group.infeasible_timer.Disarm();
  FailWaiters(group, error);
}

void GroupCoordinator::EraseGroup(Group& group, wire::ReleaseBundles::Mode mode) {
  const ObjectId id = group.id;
  placer_.ReleaseGroup(group, mode);
  FailWaiters(group, MakeMissingGroupError(id));
  bundle_count_ -= group.bundles.size();
  groups_.erase(id);
}

void GroupCoordinator::FailWaiters(Group& group, const wire::ErrorInfo& error) {
  for (const auto& [process, request] : std::exchange(group.ready_waiters, {})) {
    SendReply(process, request, &error);
  }
  for (const LeaseKey key : std::exchange(group.waiting_keys, {})) {
    SendLeaseFailure(endpoint_, waiting_requests_.extract(key).mapped(), error);
  }
}

void GroupCoordinator::SendReply(ProcessId to, RequestId request, const wire::ErrorInfo* error) {
  wire::PlacementGroupReply reply;
  reply.set_request(request.value);
  if (error != nullptr) *reply.mutable_error() = *error;
  endpoint_.Send(to, reply);
}

wire::ErrorInfo GroupCoordinator::MakeMissingGroupError(ObjectId id) const {
  return endpoint_.IsDown(GetOwnerId(id)) ? MakeGroupOwnerDiedError(id) : MakeGroupRemovedError(id);
}

std::string GroupCoordinator::DescribeInfeasibility(const Group& group, BundleIndex index) const {
  const BundleSpec& bundle = group.bundles[index];
  const bool fits_alone = std::ranges::any_of(
      placer_.client().ListNodes(ReservationClient::Capacity::kTotal, group.ticket),
      [&](const CandidateNode& node) { return CanHost(node, bundle); });
  const std::string selector = FormatNodeSelector(bundle.selector);
  return absl::StrCat("The placement group created at ", group.spec.site(),
                      " does not fit the cluster: bundle ", index, " needs ",
                      FormatResources(bundle.resources), selector.empty() ? "" : " and ", selector,
                      ". ", fits_alone ? DescribeConstraint(group.strategy) : "No node has that",
                      ".", SuggestResourceName(bundle.resources));
}

Info GroupCoordinator::DescribeGroup(const Group& group) const {
  Info info;
  SetObjectId(info, group.id);
  *info.mutable_spec() = group.spec;
  info.set_state(group.state);
  for (BundleIndex index = 0; index < group.bundles.size(); ++index) {
    info.add_nodes(group.router.GetNode(index).value);
  }
  if (group.error) {
    info.set_reason(group.error->message());
    info.set_is_infeasible(group.state == Info::FAILED);
  } else if (const std::optional<BundleIndex> index = placer_.FindInfeasibleBundle(group)) {
    info.set_reason(DescribeInfeasibility(group, *index));
    info.set_is_infeasible(true);
  } else if (group.IsUnplaced()) {
    info.set_reason("It waits for the resources of all its bundles to be free at once.");
  }
  return info;
}

std::vector<Info> GroupCoordinator::ListGroups(std::size_t max_count, bool only_unplaced) const {
  std::vector<Info> infos;
  for (const auto& [id, group] : groups_) {
    if (infos.size() == max_count) break;
    if (!only_unplaced || group.IsUnplaced()) infos.push_back(DescribeGroup(group));
  }
  return infos;
}

void GroupCoordinator::ListPendingLeases(std::vector<PendingLease>& pending) const {
  for (const auto& [key, request] : waiting_requests_) {
    pending.push_back({&request, PendingReason::kPlacementGroup});
  }
}

}  // namespace tenure
