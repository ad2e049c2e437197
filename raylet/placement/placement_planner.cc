#include "raylet/placement/placement_planner.h"

#include <algorithm>
#include <limits>
#include <map>
#include <string>
#include <tuple>
#include <utility>

namespace tenure {
namespace {

using Spec = wire::PlacementGroupSpec;

constexpr int kMaxBacktrackCount = 2'000;

// How many times `demand` fits in `node`, ignoring GPU device boundaries.
ResourceQuantity CountFits(const NodeResources& node, const ResourceSet& demand) {
  ResourceQuantity count = std::numeric_limits<std::int32_t>::max();
  for (const auto& [name, quantity] : demand) {
    count = std::min(count, GetQuantity(node.free(), name) / quantity);
  }
  return std::max<ResourceQuantity>(count, 0);
}

class PlacementSearch {
 public:
  PlacementSearch(const std::vector<BundleSpec>& bundles, std::vector<BundleIndex> indexes,
                  Spec::Strategy strategy, std::vector<CandidateNode> nodes)
      : bundles_(bundles),
        indexes_(std::move(indexes)),
        strategy_(strategy),
        nodes_(std::move(nodes)) {
    SortBundles();
  }

  PlacementPlan FindPlan() {
    if (strategy_ == Spec::PACK || strategy_ == Spec::STRICT_PACK) {
      PlacementPlan plan = PlanOnOneNode();
      if (!plan.failed_index || strategy_ == Spec::STRICT_PACK) return plan;
    }
    return PlanOnManyNodes();
  }

 private:
  struct Step {
    std::size_t node_index;
    std::size_t rank;  // of the node among the bundle's candidates
    Allocation allocation;
  };

  // Orders the bundles by their number of candidate nodes, and then largest first. Also checks the
  // necessary conditions of a placement, without which backtracking is futile.
  void SortBundles() {
    std::map<BundleSpec, std::vector<BundleIndex>> by_spec;
    for (const BundleIndex index : indexes_) by_spec[bundles_[index]].push_back(index);
    std::map<std::string, double> free_sums;
    for (const CandidateNode& node : nodes_) {
      for (const auto& [name, quantity] : node.resources.free()) {
        free_sums[name] += static_cast<double>(std::max<ResourceQuantity>(quantity, 0));
      }
    }
    std::map<std::string, double> demand_sums;
    std::vector<std::tuple<std::size_t, double, BundleIndex>> keys;
    for (const auto& [bundle, indexes] : by_spec) {
      const ResourceSet& demand = bundle.resources;
      std::size_t node_count = 0;
      ResourceQuantity fit_count = 0;
      for (const CandidateNode& node : nodes_) {
        if (!IsCandidate(node, bundle)) continue;
        ++node_count;
        fit_count += strategy_ == Spec::STRICT_SPREAD ? 1 : CountFits(node.resources, demand);
      }
      if (std::cmp_less(fit_count, indexes.size())) backtracks_left_ = 0;
      double dominant_share = 0;
      for (const auto& [name, quantity] : demand) {
        demand_sums[name] += static_cast<double>(quantity) * indexes.size();
        if (demand_sums[name] > free_sums[name]) backtracks_left_ = 0;
        dominant_share = std::max(dominant_share, quantity / std::max(free_sums[name], 1.0));
      }
      for (const BundleIndex index : indexes) keys.emplace_back(node_count, -dominant_share, index);
    }
    std::ranges::sort(keys);
    std::ranges::transform(keys, indexes_.begin(), [](const auto& key) { return get<2>(key); });
  }

  [[nodiscard]] bool IsCandidate(const CandidateNode& node, const BundleSpec& bundle) const {
    return (strategy_ != Spec::STRICT_SPREAD || node.bundle_count == 0) && CanHost(node, bundle);
  }

  // Returns the index of the node with `rank`, from 0, among the candidates for `bundle`.
  [[nodiscard]] std::optional<std::size_t> SelectNode(const BundleSpec& bundle,
                                                      std::size_t rank) const {
    const std::int64_t direction = strategy_ == Spec::PACK ? -1 : 1;
    std::vector<std::tuple<std::int64_t, ResourceQuantity, std::size_t>> keys;
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      const CandidateNode& node = nodes_[index];
      if (!IsCandidate(node, bundle)) continue;
      keys.emplace_back(direction * static_cast<std::int64_t>(node.bundle_count),
                        -CountFits(node.resources, bundle.resources), index);
    }
    if (rank >= keys.size()) return std::nullopt;
    std::ranges::nth_element(keys, keys.begin() + static_cast<std::ptrdiff_t>(rank));
    return get<2>(keys[rank]);
  }

  [[nodiscard]] PlacementPlan PlanOnOneNode() const {
    std::size_t max_placed_count = 0;
    for (CandidateNode node : nodes_) {
      PlacementPlan plan;
      for (const BundleIndex index : indexes_) {
        const BundleSpec& bundle = bundles_[index];
        if (!CanHost(node, bundle)) break;
        plan.bundles.push_back({index, node.id, node.resources.Allocate(bundle.resources)});
      }
      if (plan.bundles.size() == indexes_.size()) return plan;
      max_placed_count = std::max(max_placed_count, plan.bundles.size());
    }
    return {.failed_index = indexes_[max_placed_count]};
  }

  PlacementPlan PlanOnManyNodes() {
    std::vector<Step> steps;
    std::optional<BundleIndex> failed_index;
    std::size_t rank = 0;
    while (steps.size() < indexes_.size()) {
      const BundleIndex index = indexes_[steps.size()];
      if (const std::optional<std::size_t> node_index = SelectNode(bundles_[index], rank)) {
        CandidateNode& node = nodes_[*node_index];
        steps.push_back({*node_index, rank, node.resources.Allocate(bundles_[index].resources)});
        ++node.bundle_count;
        rank = 0;
        continue;
      }
      if (!failed_index) failed_index = index;
      if (steps.empty() || backtracks_left_ == 0) return {.failed_index = failed_index};
      --backtracks_left_;
      CandidateNode& node = nodes_[steps.back().node_index];
      node.resources.Release(steps.back().allocation);
      --node.bundle_count;
      rank = steps.back().rank + 1;
      steps.pop_back();
    }
    PlacementPlan plan;
    for (Step& step : steps) {
      const BundleIndex index = indexes_[plan.bundles.size()];
      plan.bundles.push_back({index, nodes_[step.node_index].id, std::move(step.allocation)});
    }
    return plan;
  }

  const std::vector<BundleSpec>& bundles_;
  std::vector<BundleIndex> indexes_;
  const Spec::Strategy strategy_;
  std::vector<CandidateNode> nodes_;
  int backtracks_left_ = kMaxBacktrackCount;
};

}  // namespace

bool CanHost(const CandidateNode& node, const BundleSpec& bundle) {
  return node.resources.IsAvailable(bundle.resources) &&
         bundle.selector.Matches(node.id, node.labels);
}

PlacementPlan PlanPlacement(const std::vector<BundleSpec>& bundles,
                            std::vector<BundleIndex> indexes, Spec::Strategy strategy,
                            std::vector<CandidateNode> nodes) {
  if (indexes.empty()) return {};
  return PlacementSearch(bundles, std::move(indexes), strategy, std::move(nodes)).FindPlan();
}

}  // namespace tenure
