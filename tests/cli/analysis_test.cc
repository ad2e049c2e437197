#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <set>

#include "cli/analysis/leak_detector.h"
#include "cli/analysis/reference_graph.h"
#include "common/text/escape.h"

namespace tenure::cli {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Edge = ReferenceGraph::Edge;
using Continuation = ReferenceGraph::TreeRow::Continuation;

// Zero maps to the zero ID, which marks a root edge.
ObjectId MakeId(std::uint64_t number) { return number != 0 ? ObjectId{1, number} : ObjectId{}; }
Edge MakeEdge(std::uint64_t holder, std::uint64_t target) {
  return {MakeId(target), MakeId(holder)};
}

TEST(ReferenceGraph, CyclesAreThoseOfTheTransitiveClosureThatNoRootReaches) {
  constexpr std::size_t kSize = 9;
  std::size_t cycles_seen = 0;
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    std::deque<Edge> edges;
    std::array<std::array<bool, kSize>, kSize> reaches{};
    for (unsigned i = 0; i < seed % 20; ++i) {
      const std::size_t holder = random() % kSize;
      const std::size_t target = 1 + (random() % (kSize - 1));
      edges.push_back(MakeEdge(holder, target));
      reaches[holder][target] = true;
    }
    for (std::size_t via = 0; via < kSize; ++via) {
      for (auto& from : reaches) {
        for (std::size_t to = 0; to < kSize; ++to) from[to] |= from[via] && reaches[via][to];
      }
    }
    std::set<std::vector<ObjectId>> expected;
    for (std::size_t a = 1; a < kSize; ++a) {
      std::vector<ObjectId> component;
      for (std::size_t b = 1; b < kSize; ++b) {
        if (reaches[a][b] && reaches[b][a]) component.push_back(MakeId(b));
      }
      if (!component.empty() && !reaches[0][a]) expected.insert(component);
    }
    EXPECT_THAT(ReferenceGraph({}, edges).FindCycles(), ::testing::ElementsAreArray(expected))
        << seed;
    cycles_seen += expected.size();
  }
  EXPECT_GT(cycles_seen, 100);
}

TEST(ReferenceGraph, ExpandsEachObjectOnceAndDistinguishesCyclesFromDiamonds) {
  const ReferenceGraph graph(
      {}, {MakeEdge(2, 1), MakeEdge(3, 1), MakeEdge(4, 2), MakeEdge(4, 3), MakeEdge(2, 4)});
  std::vector<std::pair<std::size_t, Continuation>> shape;
  for (const auto& tree_row : graph.BuildHolderTree(MakeId(1)))
    shape.emplace_back(tree_row.depth, tree_row.continuation);
  EXPECT_THAT(shape,
              ElementsAre(std::pair(1, Continuation::kBelow), std::pair(2, Continuation::kBelow),
                          std::pair(3, Continuation::kCycle), std::pair(1, Continuation::kBelow),
                          std::pair(2, Continuation::kAbove)));
}

TEST(ReferenceGraph, AVeryLongChainNeedsNoDeepStack) {
  constexpr std::uint64_t kLength = 100'000;
  std::deque<Edge> edges{MakeEdge(1, kLength)};
  for (std::uint64_t i = 1; i < kLength; ++i) edges.push_back(MakeEdge(i + 1, i));
  const ReferenceGraph graph({}, edges);
  EXPECT_EQ(graph.BuildHolderTree(MakeId(1)).size(), kLength);
  EXPECT_EQ(graph.FindCycles().at(0).size(), kLength);
}

TEST(ReferenceGraph, FindsAUniquePrefixAndRejectsAnAmbiguousOne) {
  std::deque<ReferenceGraph::Object> objects;
  for (std::uint64_t i = 1; i <= 1000; ++i) objects.push_back({MakeId(i)});
  const ReferenceGraph graph(objects, {});
  EXPECT_EQ(graph.FindByPrefix(MakeId(500).Hex().substr(0, 4))->id, MakeId(500));
  EXPECT_THAT(graph.FindByPrefix("a").status().ToString(), HasSubstr("give more digits"));
}

std::vector<SiteGrowth> FindGrowthInSeries(const std::vector<std::uint64_t>& bytes) {
  std::vector<SiteBytes> samples;
  samples.reserve(bytes.size());
  for (const std::uint64_t item : bytes) samples.push_back({{"site", item}, {"steady", 9}});
  return FindGrowth(samples);
}

TEST(SiteGrowth, RequiresARisingMinimum) {
  const auto is_reported = ElementsAre(Field(&SiteGrowth::site, "site"));
  EXPECT_THAT(FindGrowthInSeries({1, 2, 3}), is_reported);
  EXPECT_THAT(FindGrowthInSeries({1, 4, 2, 3, 6, 4, 5, 8, 6}), is_reported);
  EXPECT_THAT(FindGrowthInSeries({0, 4, 8, 1, 5, 9, 2, 6, 9}), IsEmpty()) << "it fills and empties";
  EXPECT_THAT(FindGrowthInSeries({0, 0, 5, 5, 5, 5, 5, 5, 5}), IsEmpty()) << "it grew once";
}

TEST(EscapeForTerminal, PreservesValidTextAndEscapesOtherBytes) {
  EXPECT_EQ(EscapeForTerminal("é 漢 🙂 \\"), "é 漢 🙂 \\");
  EXPECT_EQ(EscapeForTerminal(std::string("\0\t\x7f", 3)), R"(\x00\x09\x7f)");
  EXPECT_EQ(EscapeForTerminal("\xc0\x9b"), R"(\xc0\x9b)") << "too long a form";
  EXPECT_EQ(EscapeForTerminal("\xed\xa0\x80"), R"(\xed\xa0\x80)") << "a surrogate";
  EXPECT_EQ(EscapeForTerminal("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)") << "past Unicode";
  EXPECT_EQ(EscapeForTerminal("\xe6\xbc"), R"(\xe6\xbc)") << "cut short";
}

}  // namespace
}  // namespace tenure::cli
