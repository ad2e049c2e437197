// Implements <tenure/placement_group.h>.

#include "core_worker/api/placement_groups.h"

#include <absl/strings/str_cat.h>
#include <tenure/errors.h>
#include <tenure/placement_group.h>

#include <algorithm>
#include <utility>

#include "common/types/name_validation.h"
#include "core_worker/api/named_objects.h"
#include "core_worker/runtime/exceptions.h"

namespace tenure {
namespace {

using detail::PrivateAccess;

constexpr std::size_t kMaxBundleCount = 100'000;

// The public enumerators are in the order of the wire's.
static_assert(static_cast<int>(PlacementStrategy::kStrictSpread) ==
              wire::PlacementGroupSpec::STRICT_SPREAD);
static_assert(static_cast<int>(PlacementGroupState::kFailed) == wire::PlacementGroupInfo::FAILED);

void AddBundle(const Resources& amounts, const std::vector<detail::LabelRequirement>& labels,
               wire::PlacementGroupSpec& spec) {
  const int index = spec.bundles_size();
  detail::SchedulingOptions options;
  options.resources.insert(amounts.begin(), amounts.end());
  options.labels = labels;
  wire::Bundle& bundle = *spec.add_bundles();
  bundle.set_index(index);
  try {
    wire::RequestLease request = MakeLeaseRequest({}, /*cpus=*/0, &options);
    *bundle.mutable_resources() = std::move(*request.mutable_resources());
    if (request.has_selector()) *bundle.mutable_selector() = request.selector();
  } catch (const UsageError& error) {
    throw UsageError(absl::StrCat("Bundle ", index, " of the placement group: ", error.what()));
  }
  if (bundle.resources().empty()) {
    throw UsageError(absl::StrCat("Bundle ", index,
                                  " of the placement group is empty: expected at least one "
                                  "resource with an amount above 0."));
  }
}

wire::PlacementGroupSpec MakeGroupSpec(const std::vector<Resources>& bundles,
                                       const PlacementGroupOptions& options) {
  if (bundles.empty() || bundles.size() > kMaxBundleCount) {
    throw UsageError(absl::StrCat("Invalid placement group of ", bundles.size(),
                                  " bundles: expected 1 to ", kMaxBundleCount, "."));
  }
  if (!options.bundle_labels.empty() && options.bundle_labels.size() != bundles.size()) {
    throw UsageError(absl::StrCat("Invalid bundle_labels of size ", options.bundle_labels.size(),
                                  ": expected 0, or ", bundles.size(), ", the number of bundles."));
  }
  const int strategy = static_cast<int>(options.strategy);
  if (!wire::PlacementGroupSpec::Strategy_IsValid(strategy)) {
    throw UsageError(absl::StrCat("Invalid PlacementStrategy ", strategy,
                                  ": expected kPack, kSpread, kStrictPack or kStrictSpread."));
  }
  if (const auto error = ValidateName(options.name)) ThrowError(*error);
  wire::PlacementGroupSpec spec;
  const std::vector<detail::LabelRequirement> no_labels;
  for (std::size_t index = 0; index < bundles.size(); ++index) {
    const bool has_labels = !options.bundle_labels.empty();
    AddBundle(bundles[index], has_labels ? options.bundle_labels[index] : no_labels, spec);
  }
  spec.set_strategy(static_cast<wire::PlacementGroupSpec::Strategy>(strategy));
  spec.set_name(options.name);
  spec.set_is_detached(options.detached);
  spec.set_waits_for_nodes(options.waits_for_nodes);
  spec.set_preferred_node(options.preferred_node.value);
  return spec;
}

PlacementGroupInfo ToGroupInfo(const wire::PlacementGroupInfo& message) {
  PlacementGroupInfo info{.id = ToObjectId(message),
                          .name = message.spec().name(),
                          .strategy = static_cast<PlacementStrategy>(message.spec().strategy()),
                          .detached = message.spec().is_detached(),
                          .state = static_cast<PlacementGroupState>(message.state()),
                          .infeasible = message.is_infeasible(),
                          .reason = message.reason()};
  for (const BundleSpec& bundle : GetBundles(message.spec())) {
    Resources& amounts = info.bundles.emplace_back();
    for (const auto& [name, quantity] : bundle.resources) amounts[name] = ToResourceUnits(quantity);
  }
  for (const std::uint32_t node : message.nodes()) info.bundle_nodes.push_back({node});
  return info;
}

// Also rejects a ref that a language binding has passed in place of a group.
ObjectEntry& GetGroupEntry(SessionGuard& guard,
                           const detail::Handle& group) TENURE_REQUIRES_SESSION_LOCK {
  if (!IsPlacementGroupId(group.id())) detail::ThrowNullPlacementGroup();
  return guard->GetEntry(group.state());
}

PlacementGroupManager::Infos FetchGroupInfos(SessionGuard& guard,
                                             ObjectId group) TENURE_REQUIRES_SESSION_LOCK {
  guard.UpdateTime();
  return guard.Await<PlacementGroupManager::Infos>(
      [&](CoreWorker& core_worker, const auto& done) {
        core_worker.placement_groups().ListGroupsAsync(group, done);
      },
      CpuReleasePolicy::kRetain);
}

// Returns no ref if `id` is not that of a group, or if its owner has freed it.
ScopedRefs BorrowGroup(SessionGuard& guard, ObjectId id,
                       CallSiteId site) TENURE_REQUIRES_SESSION_LOCK {
  if (!IsPlacementGroupId(id)) return {};
  return guard.Await<ScopedRefs>(
      [&](CoreWorker& core_worker, const auto& done) {
        core_worker.BorrowObjectAsync(id, site, done);
      },
      CpuReleasePolicy::kRetain);
}

PlacementGroup WrapGroup(ObjectEntry& entry) {
  return PrivateAccess::WrapHandle<PlacementGroup>(detail::Handle(&entry));
}

}  // namespace

ObjectRef<void> PlacementGroup::Ready(CallSite site) const {
  SessionGuard guard;
  ObjectEntry& group = GetGroupEntry(guard, PrivateAccess::GetHandle(*this));
  guard.UpdateTime();
  ObjectEntry& ready = guard->core_worker().placement_groups().GetReadyObject(
      group, guard->call_site_cache().Intern(site, wire::CallSiteInfo::PLACEMENT_GROUP_READY));
  return PrivateAccess::WrapHandle<ObjectRef<void>>(detail::Handle(&ready));
}

PlacementGroupInfo PlacementGroup::GetInfo() const {
  SessionGuard guard;
  const ObjectId id = GetGroupEntry(guard, PrivateAccess::GetHandle(*this)).id;
  const PlacementGroupManager::Infos infos = FetchGroupInfos(guard, id);
  if (!infos.empty()) return ToGroupInfo(infos.front());
  return {.id = id,
          .state = PlacementGroupState::kRemoved,
          .reason = "Its owner has died, or it had no holder left."};
}

PlacementGroup CreatePlacementGroup(const std::vector<Resources>& bundles,
                                    PlacementStrategy strategy, CallSite site) {
  return CreatePlacementGroup(bundles, PlacementGroupOptions{.strategy = strategy}, site);
}

PlacementGroup CreatePlacementGroup(const std::vector<Resources>& bundles,
                                    const PlacementGroupOptions& options, CallSite site) {
  wire::PlacementGroupSpec spec = MakeGroupSpec(bundles, options);
  SessionGuard guard;
  spec.set_job(guard->core_worker().job().id.value);
  spec.set_name_space(guard->core_worker().job().name_space);
  const CallSiteId site_id =
      guard->call_site_cache().Intern(site, wire::CallSiteInfo::PLACEMENT_GROUP);
  guard.UpdateTime();
  const auto result = guard.Await<PlacementGroupManager::CreateResult>(
      [&](CoreWorker& core_worker, const auto& done) {
        core_worker.placement_groups().CreateGroupAsync(std::move(spec), site_id, done);
      },
      CpuReleasePolicy::kRetain);
  if (result.error) ThrowError(*result.error);
  return WrapGroup(result.group[0]);
}

void RemovePlacementGroup(const PlacementGroup& group) {
  SessionGuard guard;
  const ObjectId id = GetGroupEntry(guard, PrivateAccess::GetHandle(group)).id;
  guard.UpdateTime();
  guard.Await<bool>(
      [&](CoreWorker& core_worker, const auto& done) {
        core_worker.placement_groups().RemoveGroupAsync(id, [done] { done(true); });
      },
      CpuReleasePolicy::kRetain);
}

PlacementGroup GetPlacementGroup(std::string_view name, CallSite site) {
  SessionGuard guard;
  const NameClient::LookupResult result = detail::LookUpName(
      guard,
      {wire::NAMES_PLACEMENT_GROUPS, std::string(name), guard->core_worker().job().name_space},
      guard->call_site_cache().Intern(site, wire::CallSiteInfo::PLACEMENT_GROUP));
  if (result.error) ThrowError(*result.error);
  return WrapGroup(result.object[0]);
}

PlacementGroup GetPlacementGroup(ObjectId id, CallSite site) {
  SessionGuard guard;
  const ScopedRefs group = BorrowGroup(
      guard, id, guard->call_site_cache().Intern(site, wire::CallSiteInfo::PLACEMENT_GROUP));
  if (group.empty() || FetchGroupInfos(guard, id).empty()) {
    throw NotFoundError(absl::StrCat("No placement group has the ID ", id.Hex(), "."));
  }
  return WrapGroup(group[0]);
}

PlacementGroup GetCurrentPlacementGroup(CallSite site) {
  SessionGuard guard;
  const ScopedRefs group =
      BorrowGroup(guard, guard.task_context().bundle.group,
                  guard->call_site_cache().Intern(site, wire::CallSiteInfo::PLACEMENT_GROUP));
  return group.empty() ? PlacementGroup() : WrapGroup(group[0]);
}

std::vector<PlacementGroupInfo> ListPlacementGroups() {
  PlacementGroupManager::Infos messages;
  {
    SessionGuard guard;
    messages = FetchGroupInfos(guard, {});
  }
  std::vector<PlacementGroupInfo> infos;
  for (const wire::PlacementGroupInfo& message : messages) infos.push_back(ToGroupInfo(message));
  std::ranges::sort(infos, {}, &PlacementGroupInfo::id);
  return infos;
}

namespace detail {

void ThrowNullPlacementGroup() {
  throw UsageError(
      "The PlacementGroup is null: expected one from CreatePlacementGroup or GetPlacementGroup "
      "that has not been reset or moved from.");
}

bool CurrentTaskCapturesChildTasks() {
  const SessionGuard guard;
  return guard.task_context().bundle.captures_child_tasks;
}

std::optional<LocalRef> InheritPlacementGroup(SessionGuard& guard,
                                              SharedOptions<SchedulingOptions>& options) {
  const ScopedRefs group = BorrowGroup(guard, guard.task_context().bundle.group, {});
  SchedulingOptions& inherited = options.GetMutable();
  inherited.inherits_placement_group = false;
  if (group.empty()) return std::nullopt;
  inherited.placement_group = Handle(&group[0]);
  inherited.bundle_index = -1;
  inherited.captures_child_tasks = true;
  return LocalRef(group[0]);
}

ObjectEntry& ValidateGroupRequest(SessionGuard& guard, double cpus,
                                  const SchedulingOptions& options) {
  ObjectEntry& group = GetGroupEntry(guard, options.placement_group);
  if (options.strategy != SchedulingStrategy::kDefault || !options.labels.empty()) {
    throw UsageError(
        "InGroup cannot be combined with Spread, OnNode, PreferNode or NodeLabel, since the bundle "
        "determines the node.");
  }
  const ResourceSet demand = ParseResources(cpus, options);
  PlacementGroupManager& manager = guard->core_worker().placement_groups();
  while (!manager.CanValidateDemand(group)) {
    guard.Await<bool>(
        [&](CoreWorker& core_worker, const auto& done) {
          core_worker.WaitReadyAsync(group, [done] { done(true); });
        },
        CpuReleasePolicy::kRetain);
  }
  if (const auto error = manager.ValidateDemand(group, options.bundle_index, demand)) {
    throw UsageError(*error);
  }
  return group;
}

}  // namespace detail
}  // namespace tenure
