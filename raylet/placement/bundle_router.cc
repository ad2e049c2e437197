#include "raylet/placement/bundle_router.h"

#include <chrono>
#include <utility>

#include "common/placement/placement_groups.h"

namespace tenure {
namespace {

// By then a routed request has been reported, or has been cancelled.
constexpr Duration kEstimateTimeout = std::chrono::milliseconds(200);

}  // namespace

BundleRouter::BundleRouter(Endpoint& endpoint, ObjectId group_id, std::size_t bundle_count)
    : endpoint_(endpoint),
      group_id_(group_id),
      bundles_(bundle_count),
      estimate_timer_(endpoint.timers(), [this] { ResetEstimates(); }) {}

void BundleRouter::AddBundles(const BundlesByNode& added) {
  for (const auto& [node, bundles] : added) {
    for (const PlannedBundle& bundle : bundles) {
      const NodeResources free = NodeResources::FromAllocation(bundle.allocation);
      bundles_[bundle.index] = {node, bundle.allocation.resources, free, free};
    }
  }
  MoveWaitingRequests();
}

void BundleRouter::RemoveNode(NodeId node) {
  for (std::optional<RoutedBundle>& bundle : bundles_) {
    if (bundle && bundle->node == node) bundle.reset();
  }
  waiting_demands_.erase(node);
}

NodeId BundleRouter::GetNode(BundleIndex index) const {
  return index < bundles_.size() && bundles_[index] ? bundles_[index]->node : NodeId{};
}

NodeId BundleRouter::SelectNode(std::int32_t index, const ResourceSet& demand) {
  if (index >= 0) {
    const NodeId node = GetNode(index);
    return node != NodeId{} && Covers(bundles_[index]->totals, demand) ? node : NodeId{};
  }
  if (const NodeId node = AllocateFromAnyBundle(demand, {}); node != NodeId{}) return node;
  // It is queued at a node, so that the leases in its way are reclaimed.
  for (std::size_t step = 0; step < bundles_.size(); ++step) {
    const std::optional<RoutedBundle>& bundle = bundles_[next_index_];
    next_index_ = (next_index_ + 1) % bundles_.size();
    if (bundle && Covers(bundle->totals, demand)) return bundle->node;
  }
  return {};
}

NodeId BundleRouter::AllocateFromAnyBundle(const ResourceSet& demand, NodeId excluded_node) {
  // As in BundleScheduler, a request that needs no GPU takes a bundle that has one last.
  const bool needs_gpus = GetQuantity(demand, kGpu) != 0;
  std::optional<std::size_t> selected;
  for (std::size_t step = 0; step < bundles_.size(); ++step) {
    const std::size_t index = (next_index_ + step) % bundles_.size();
    const std::optional<RoutedBundle>& bundle = bundles_[index];
    if (!bundle || bundle->node == excluded_node || !bundle->estimated.IsAvailable(demand))
      continue;
    const bool is_best = needs_gpus || GetQuantity(bundle->totals, kGpu) == 0;
    if (is_best || !selected) selected = index;
    if (is_best) break;
  }
  if (!selected) return {};
  RoutedBundle& bundle = *bundles_[*selected];
  bundle.estimated.Allocate(demand);
  estimated_indexes_.insert(*selected);
  estimate_timer_.FireWithin(kEstimateTimeout);
  next_index_ = (*selected + 1) % bundles_.size();
  return bundle.node;
}

void BundleRouter::HandleUsage(NodeId node, const wire::BundleUsage& usage) {
  for (const wire::Bundle& free : usage.free()) {
    if (GetNode(free.index()) != node) continue;
    RoutedBundle& bundle = *bundles_[free.index()];
    bundle.reported = NodeResources::FromAllocation(AllocationFromWire(free.resources()));
    bundle.estimated = bundle.reported;
  }
  waiting_demands_.erase(node);
  for (const wire::Bundle& waiting : usage.waiting()) {
    waiting_demands_[node].push_back(ResourcesFromWire(waiting.resources()));
  }
  MoveWaitingRequests();
}

void BundleRouter::MoveWaitingRequests() {
  std::set<ResourceSet> unavailable_demands;
  for (auto& item : waiting_demands_) {
    const NodeId source = item.first;
    std::erase_if(item.second, [&](const ResourceSet& demand) {
      if (unavailable_demands.contains(demand)) return false;
      const NodeId target = AllocateFromAnyBundle(demand, source);
      if (target == NodeId{}) {
        unavailable_demands.insert(demand);
        return false;
      }
      wire::MoveBundleRequest message;
      SetObjectId(message, group_id_);
      ResourcesToWire(demand, *message.mutable_resources());
      message.set_node(target.value);
      endpoint_.Send(GetRayletId(source), message);
      return true;
    });
  }
}

void BundleRouter::ResetEstimates() {
  for (const std::size_t index : std::exchange(estimated_indexes_, {})) {
    if (std::optional<RoutedBundle>& bundle = bundles_[index]) bundle->estimated = bundle->reported;
  }
  MoveWaitingRequests();
}

}  // namespace tenure
