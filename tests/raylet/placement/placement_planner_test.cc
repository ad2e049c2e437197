#include "raylet/placement/placement_planner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <vector>

namespace tenure {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using GroupSpec = wire::PlacementGroupSpec;

// Node IDs count from 1.
std::vector<CandidateNode> MakeCandidates(const char* name, const std::vector<double>& amounts) {
  std::vector<CandidateNode> nodes;
  for (const double amount : amounts) {
    const NodeId id{static_cast<std::uint32_t>(nodes.size() + 1)};
    nodes.push_back({id, NodeResources(ResourceSet{{name, ToResourceQuantity(amount)}})});
  }
  return nodes;
}

std::vector<BundleSpec> MakeBundleSpecs(const char* name, const std::vector<double>& amounts) {
  std::vector<BundleSpec> bundles;
  for (const double amount : amounts) bundles.push_back({{{name, ToResourceQuantity(amount)}}, {}});
  return bundles;
}

// Returns the node of each bundle, or nothing if there is no placement.
std::vector<std::uint32_t> PlanNodes(const std::vector<BundleSpec>& bundles,
                                     GroupSpec::Strategy strategy,
                                     const std::vector<CandidateNode>& nodes) {
  std::vector<BundleIndex> indexes(bundles.size());
  std::iota(indexes.begin(), indexes.end(), 0);
  const PlacementPlan plan = PlanPlacement(bundles, indexes, strategy, nodes);
  std::vector<std::uint32_t> result(plan.bundles.size());
  for (const PlannedBundle& bundle : plan.bundles) result[bundle.index] = bundle.node.value;
  return result;
}

TEST(PlacementPlanner, BacktracksWhereGreedyPackingFails) {
  const auto bundles = MakeBundleSpecs(kCpu, {3, 3, 2, 2, 2, 2});
  EXPECT_THAT(PlanNodes(bundles, GroupSpec::PACK, MakeCandidates(kCpu, {7, 7})),
              ::testing::UnorderedElementsAre(1, 1, 1, 2, 2, 2));
  EXPECT_THAT(PlanNodes(bundles, GroupSpec::PACK, MakeCandidates(kCpu, {7, 6})), IsEmpty());
}

TEST(PlacementPlanner, PlacesTheMostConstrainedBundleFirst) {
  std::vector<CandidateNode> nodes = MakeCandidates(kCpu, {8, 1});
  nodes[0].labels["zone"] = "a";
  std::vector<BundleSpec> bundles = MakeBundleSpecs(kCpu, {1, 1});
  bundles[1].selector.labels.push_back({"zone", {"a"}});
  EXPECT_THAT(PlanNodes(bundles, GroupSpec::STRICT_SPREAD, nodes), ElementsAre(2, 1));
}

TEST(PlacementPlanner, GpuFractionsDoNotSpanDevices) {
  const auto nodes = MakeCandidates(kGpu, {2});
  EXPECT_THAT(PlanNodes(MakeBundleSpecs(kGpu, {0.6, 0.6, 0.6}), GroupSpec::PACK, nodes), IsEmpty());
  EXPECT_THAT(PlanNodes(MakeBundleSpecs(kGpu, {0.4, 0.4, 0.6, 0.6}), GroupSpec::STRICT_PACK, nodes),
              ElementsAre(1, 1, 1, 1));
}

TEST(PlacementPlanner, StrictSpreadAvoidsTheNodesOfRemainingBundles) {
  std::vector<CandidateNode> nodes = MakeCandidates(kCpu, {8, 1});
  nodes[0].bundle_count = 1;
  EXPECT_THAT(PlanNodes(MakeBundleSpecs(kCpu, {1}), GroupSpec::STRICT_SPREAD, nodes),
              ElementsAre(2));
  EXPECT_THAT(PlanNodes(MakeBundleSpecs(kCpu, {1}), GroupSpec::PACK, nodes), ElementsAre(1));
}

}  // namespace
}  // namespace tenure
