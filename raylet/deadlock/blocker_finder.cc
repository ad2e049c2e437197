#include "raylet/deadlock/blocker_finder.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "raylet/placement/placement_planner.h"

namespace tenure {
namespace {

using Allocations = wire::GetAllocationsReply;
using PermanenceTest = detail::FunctionRef<bool(const Blocker&)>;

// A node or a bundle, without its permanent holdings.
struct AttainablePool {
  void AddHolding(Blocker holder, const WireResources& held) {
    holdings.emplace_back(holder, AllocationFromWire(held));
    resources.Acquire(holdings.back().second);
  }
  void ListHoldersOf(const ResourceSet& names, std::set<Blocker>& blockers) const {
    const auto is_named = [&](const auto& resource) { return names.contains(resource.first); };
    for (const auto& [holder, allocation] : holdings) {
      if (std::ranges::any_of(allocation.resources, is_named)) blockers.insert(holder);
    }
  }

  NodeResources resources;
  std::vector<std::pair<Blocker, Allocation>> holdings{};
};

// The bundles of `own_group` count as permanent.
AttainablePool MakeNodePool(const WaitGraph::Node& node, ObjectId own_group,
                            PermanenceTest is_permanent) {
  AttainablePool pool{NodeResources(node.totals)};
  for (const Allocations::Lease& lease : node.allocations->leases()) {
    const Blocker holder{{lease.worker()}, {}};
    if (!lease.has_bundle() && is_permanent(holder)) pool.AddHolding(holder, lease.resources());
  }
  for (const Allocations::Reservation& reservation : node.allocations->reservations()) {
    const ObjectId group = ToObjectId(reservation.bundle());
    const Blocker holder{GetOwnerId(group), group};
    if (group == own_group) {
      pool.resources.Acquire(AllocationFromWire(reservation.resources()));
    } else if (is_permanent(holder)) {
      pool.AddHolding(holder, reservation.resources());
    }
  }
  return pool;
}

std::vector<AttainablePool> ListBundlePools(const Allocations& allocations,
                                            const LeaseDemand& demand,
                                            PermanenceTest is_permanent) {
  std::vector<AttainablePool> pools;
  for (const Allocations::Reservation& reservation : allocations.reservations()) {
    const BundleSelector bundle = BundleSelectorFromWire(reservation.bundle());
    if (bundle.group != demand.bundle.group) continue;
    if (demand.bundle.index != -1 && demand.bundle.index != bundle.index) continue;
    AttainablePool pool{NodeResources::FromAllocation(AllocationFromWire(reservation.resources()))};
    if (!pool.resources.IsFeasible(demand.resources)) continue;
    for (const Allocations::Lease& lease : allocations.leases()) {
      const Blocker holder{{lease.worker()}, {}};
      if (BundleSelectorFromWire(lease.bundle()) != bundle || !is_permanent(holder)) continue;
      pool.AddHolding(holder, lease.resources());
    }
    pools.push_back(std::move(pool));
  }
  return pools;
}

const wire::PlacementGroupInfo* FindUnplacedGroup(const WaitGraph& graph, ObjectId id) {
  const auto coordinator = graph.nodes.find(GetNodeId(GetOwnerId(id)));
  if (coordinator == graph.nodes.end()) return nullptr;
  for (const wire::PlacementGroupInfo& group : coordinator->second.allocations->unplaced_groups()) {
    if (ToObjectId(group) == id) return &group;
  }
  return nullptr;
}

// For the bundles of a group that are not reserved.
std::set<Blocker> FindGroupBlockers(const WaitGraph& graph, ObjectId id,
                                    PermanenceTest is_permanent) {
  const wire::PlacementGroupInfo* group = FindUnplacedGroup(graph, id);
  if (group == nullptr || group->is_infeasible()) return {};
  const std::vector<BundleSpec> bundles = GetBundles(group->spec());
  std::vector<BundleIndex> indexes;
  ResourceSet names;
  for (int index = 0; index < group->nodes_size(); ++index) {
    if (group->nodes(index) != 0) continue;
    indexes.push_back(index);
    names.insert(bundles[index].resources.begin(), bundles[index].resources.end());
  }
  std::set<Blocker> blockers;
  std::vector<CandidateNode> nodes;
  for (const auto& [node_id, node] : graph.nodes) {
    const AttainablePool pool = MakeNodePool(node, id, is_permanent);
    pool.ListHoldersOf(names, blockers);
    const auto bundle_count = std::ranges::count(group->nodes(), node_id.value);
    nodes.push_back({node_id, pool.resources, node.labels, static_cast<std::size_t>(bundle_count)});
  }
  const PlacementPlan plan = PlanPlacement(bundles, indexes, group->spec().strategy(), nodes);
  return plan.failed_index ? blockers : std::set<Blocker>();
}

std::set<Blocker> FindBlockerSet(const WaitGraph& graph, const LeaseDemand& demand,
                                 PermanenceTest is_permanent) {
  const bool is_in_group = demand.bundle.group != ObjectId{};
  std::vector<AttainablePool> pools;
  for (const auto& [node_id, node] : graph.nodes) {
    if (!is_in_group && (!Covers(node.totals, demand.resources) ||
                         !demand.selector.Matches(node_id, node.labels))) {
      continue;
    }
    if (!node.allocations) return {};
    if (is_in_group) {
      std::ranges::move(ListBundlePools(*node.allocations, demand, is_permanent),
                        std::back_inserter(pools));
    } else {
      pools.push_back(MakeNodePool(node, {}, is_permanent));
    }
  }
  if (is_in_group && pools.empty()) {
    return FindGroupBlockers(graph, demand.bundle.group, is_permanent);
  }
  std::set<Blocker> blockers;
  for (const AttainablePool& pool : pools) {
    const ResourceSet shortfall = pool.resources.GetShortfall(demand.resources);
    if (shortfall.empty()) return {};
    pool.ListHoldersOf(shortfall, blockers);
  }
  return blockers;
}

}  // namespace

std::vector<Blocker> FindPermanentBlockers(const WaitGraph& graph, const LeaseDemand& demand,
                                           PermanenceTest is_permanent) {
  const std::set<Blocker> blockers = FindBlockerSet(graph, demand, is_permanent);
  return {blockers.begin(), blockers.end()};
}

}  // namespace tenure
