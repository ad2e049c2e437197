#include "cli/analysis/leak_detector.h"

#include <algorithm>
#include <array>
#include <limits>
#include <thread>

#include "cli/analysis/row_aggregator.h"
#include "cli/state/reference_listing.h"

namespace tenure::cli {
namespace {

constexpr std::size_t kSegmentCount = 3;
constexpr int kSampleIntervalCount = 14;

std::uint64_t GetSiteBytes(const SiteBytes& sample, const std::string& site) {
  const auto found = sample.find(site);
  return found != sample.end() ? found->second : 0;
}

bool IsGrowing(const std::vector<SiteBytes>& samples, const std::string& site) {
  std::array<std::uint64_t, kSegmentCount> minimums{};
  minimums.fill(std::numeric_limits<std::uint64_t>::max());
  std::uint64_t early_peak = 0;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const std::size_t segment = i * kSegmentCount / samples.size();
    minimums[segment] = std::min(minimums[segment], GetSiteBytes(samples[i], site));
    if (segment == 0) early_peak = std::max(early_peak, GetSiteBytes(samples[i], site));
  }
  return minimums[0] < minimums[1] && minimums[1] < minimums[2] && early_peak < minimums[2];
}

absl::StatusOr<SiteBytes> TakeSample(InspectClient& client) {
  TENURE_ASSIGN_OR_RETURN(snapshot, TakeSnapshot(client, {.processes = true}));
  RowAggregator groups(GroupBy::kSite);
  ListRows(client, snapshot, [&](const Row& row) { groups.AddRow(row); });
  SiteBytes sample;
  for (const Group& group : groups.GetSortedGroups(SortBy::kSize, snapshot)) {
    sample[group.name] = group.retained_bytes;
  }
  return sample;
}

absl::StatusOr<std::vector<std::vector<ObjectId>>> ReadCycles(InspectClient& client) {
  TENURE_ASSIGN_OR_RETURN(snapshot, TakeSnapshot(client, {.processes = true}));
  return ReferenceGraph::Read(client, snapshot).FindCycles();
}

}  // namespace

std::vector<SiteGrowth> FindGrowth(const std::vector<SiteBytes>& samples) {
  std::vector<SiteGrowth> growth;
  if (samples.size() < kSegmentCount) return growth;
  for (const auto& [site, bytes] : samples.back()) {
    if (IsGrowing(samples, site)) growth.push_back({site, GetSiteBytes(samples[0], site), bytes});
  }
  std::ranges::stable_sort(growth, std::greater{}, [](const SiteGrowth& item) {
    return item.last_bytes - item.first_bytes;
  });
  return growth;
}

absl::StatusOr<LeakReport> FindLeaks(InspectClient& client, Duration period) {
  // Cycles are read twice, since one pass can miss a ref that is in transit between processes.
  TENURE_ASSIGN_OR_RETURN(early_cycles, ReadCycles(client));

  std::vector<SiteBytes> samples;
  const Time start = Clock::now();
  while (samples.size() < kSegmentCount || Clock::now() < start + period) {
    std::this_thread::sleep_until(start + (period * std::ssize(samples) / kSampleIntervalCount));
    TENURE_ASSIGN_OR_RETURN(sample, TakeSample(client));
    samples.push_back(std::move(sample));
  }
  const Duration sample_duration = Clock::now() - start;

  TENURE_ASSIGN_OR_RETURN(snapshot, TakeSnapshot(client, {.processes = true}));
  ReferenceGraph graph = ReferenceGraph::Read(client, snapshot);
  std::vector<std::vector<ObjectId>> cycles;
  std::ranges::set_intersection(early_cycles, graph.FindCycles(), std::back_inserter(cycles));
  return LeakReport{std::move(snapshot), std::move(graph), std::move(cycles), FindGrowth(samples),
                    sample_duration};
}

}  // namespace tenure::cli
