// The actions of ActionGenerator that use placement groups.
//
// A group that is kept in a variable reserves the abundant resource, since a driver may hold it for
// the whole run. Gangs compete for the scarce one, and hold it only while their short tasks run.

#include "tests/sim/simulated_cluster.h"
#include "tests/sim/workload/action_generator.h"

namespace tenure::sim {
namespace {

// Any strategy can place this many bundles of `quantity`, if it fits twice on a node.
wire::PlacementGroupSpec DrawGroupSpec(SimulatedCluster& cluster, const char* resource,
                                       ResourceQuantity quantity) {
  using Spec = wire::PlacementGroupSpec;
  Spec spec;
  spec.set_strategy(static_cast<Spec::Strategy>(cluster.random.Below(Spec::Strategy_ARRAYSIZE)));
  std::uint32_t max_bundle_count = 2 * cluster.settings.node_count;
  if (spec.strategy() == Spec::STRICT_PACK) max_bundle_count = 2;
  if (spec.strategy() == Spec::STRICT_SPREAD) max_bundle_count = cluster.settings.node_count;
  for (std::uint32_t count = 1 + cluster.random.Below(max_bundle_count); count > 0; --count) {
    wire::Bundle& bundle = *spec.add_bundles();
    bundle.set_index(spec.bundles_size() - 1);
    ResourcesToWire({{resource, quantity}}, *bundle.mutable_resources());
  }
  return spec;
}

void SelectBundle(const Ref& group, std::int32_t index, const ResourceSet& demand,
                  wire::RequestLease& lease, TaskRequest& request) {
  // The API rejects these options in a group.
  lease.clear_selector();
  lease.clear_preference();
  lease.clear_preferred_node();
  lease.clear_resources();
  ResourcesToWire(demand, *lease.mutable_resources());
  SetObjectId(*lease.mutable_bundle(), group.entry().id);
  lease.mutable_bundle()->set_index(index);
  request.placement_group = &group.entry();
}

}  // namespace

Co<std::optional<Ref>> ActionGenerator::CreateGroup(wire::PlacementGroupSpec spec) {
  const Future<PlacementGroupManager::CreateResult> result;
  core_worker_.placement_groups().CreateGroupAsync(std::move(spec), {}, result.MakeCallback());
  co_await process_.Await(result);
  if (result->error) {
    checker_.OnError(process_.id(), *result->error);
    co_return std::nullopt;
  }
  const Label label =
      checker_.AddObject({ObjectModel::Kind::kPlacementGroup, range_.TakeSubrange()});
  co_return Ref(process_, result->group[0], label);
}

Co<> ActionGenerator::UseGroup() {
  const Ref* picked = PickRef(RefFilter::kPlacementGroup);
  if (picked == nullptr || random_.OneIn(2)) {
    std::optional<Ref> group =
        co_await CreateGroup(DrawGroupSpec(cluster_, kAbundantResource, kResourceScale));
    if (group) variables_.refs.push_back(*std::move(group));
    co_return;
  }
  const Ref group = *picked;
  if (!random_.OneIn(4)) {
    co_await AwaitGroup(group, DrawDeadline());
    co_return;
  }
  checker_.RecordEvent(InvariantChecker::Event::kKill);
  checker_.RecordCoverage(CoveragePoint::kGroupRemoved);
  const Future<bool> is_removed;
  core_worker_.placement_groups().RemoveGroupAsync(
      group.entry().id, [done = is_removed.MakeCallback()] { done(true); });
  co_await process_.Await(is_removed);
}

Co<> ActionGenerator::AwaitGroup(const Ref& group, Time deadline) {
  const LocalRef ready(core_worker_.placement_groups().GetReadyObject(group.entry(), {}));
  const auto is_ready = [&ready] { return ready.entry().ready(); };
  co_await process_.WaitUntil(is_ready, deadline, CpuReleasePolicy::kRelease);
  if (const ErrorPtr* error = ready.entry().error()) checker_.OnError(process_.id(), **error);
}

void ActionGenerator::MaybeJoinGroup(wire::RequestLease& lease, TaskRequest& request) {
  const Ref* group = PickRef(RefFilter::kPlacementGroup);
  if (group == nullptr || random_.OneIn(3)) return;
  SelectBundle(*group, random_.OneOf({-1, 0}), {{kAbundantResource, 1}}, lease, request);
}

Co<> ActionGenerator::RunGang() {
  wire::PlacementGroupSpec spec = DrawGroupSpec(cluster_, kScarceResource, kResourceScale);
  const int bundle_count = spec.bundles_size();
  const std::optional<Ref> group = co_await CreateGroup(std::move(spec));
  if (!group) co_return;
  if (random_.OneIn(2)) co_await AwaitGroup(*group, DrawDeadline());
  const bool uses_any_bundle = random_.OneIn(2);
  const TopologicalRange range = range_.TakeSubrange();
  for (std::uint32_t count = 1 + random_.Below(8); count > 0; --count) {
    const TaskArguments arguments{checker_.AddObject(
        {.kind = ObjectModel::Kind::kTaskResult, .range = range, .retry_limit = 2})};
    TaskRequest request = MakeTaskRequest(arguments);
    request.function = kShortTask;
    wire::RequestLease lease = DrawLease(/*for_actor=*/false);
    const auto index = static_cast<std::int32_t>(random_.Below(bundle_count));
    SelectBundle(*group, uses_any_bundle ? -1 : index,
                 {{kScarceResource, kResourceScale / random_.OneOf({1, 1, 2})}}, lease, request);
    SubmitNormalTask(std::move(request), lease, arguments.label);
  }
}

}  // namespace tenure::sim
