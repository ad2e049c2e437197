#include "cli/analysis/row_aggregator.h"

#include <algorithm>
#include <tuple>

namespace tenure::cli {

void RowAggregator::AddRow(const Row& row) {
  Group& group = groups_[GetKey(row)];
  group.references += row.is_reference() ? 1 : 0;
  group.inline_bytes += row.inline_bytes;
  group.retained_bytes += row.inline_bytes;
  group.overhead_bytes += row.is_overhead() ? row.size : 0;
  group.age_tenths = std::max(group.age_tenths, row.age_tenths);
  if (row.stored_on == NodeId{}) return;
  Group& storage_group = group_by_ == GroupBy::kNode ? groups_[row.stored_on.value] : group;
  storage_group.store_bytes += row.store_bytes;
  storage_group.disk_bytes += row.disk_bytes;
  storage_group.retained_bytes += row.retained_bytes - row.inline_bytes;
}

std::vector<Group> RowAggregator::GetSortedGroups(SortBy order,
                                                  const ClusterSnapshot& snapshot) const {
  std::vector<Group> sorted;
  for (const auto& [key, group] : groups_) {
    sorted.emplace_back(group).name = FormatKey(key, snapshot);
    if (group_by_ != GroupBy::kSite) continue;
    const CallSiteId site{static_cast<std::uint32_t>(key)};
    sorted.back().path_length = snapshot.sites.GetInfo(site).file().size();
  }
  std::ranges::sort(sorted, [order](const Group& a, const Group& b) {
    if (order == SortBy::kAge && a.age_tenths != b.age_tenths) return a.age_tenths > b.age_tenths;
    return std::tie(b.retained_bytes, b.references, a.name) <
           std::tie(a.retained_bytes, a.references, b.name);
  });
  return sorted;
}

std::uint64_t RowAggregator::GetKey(const Row& row) const {
  if (group_by_ == GroupBy::kSite) return row.site.value;
  if (group_by_ == GroupBy::kNode) return GetNodeId(row.holder).value;
  return group_by_ == GroupBy::kWorker ? row.holder.value : static_cast<std::uint64_t>(row.type);
}

std::string RowAggregator::FormatKey(std::uint64_t key, const ClusterSnapshot& snapshot) const {
  const auto small_key = static_cast<std::uint32_t>(key);
  if (group_by_ == GroupBy::kSite) return snapshot.sites.GetText({small_key});
  if (group_by_ == GroupBy::kNode) return NodeId{small_key}.Hex();
  return group_by_ == GroupBy::kWorker ? snapshot.DescribeProcess({key})
                                       : std::string(kRowTypeNames[key]);
}

void SortedRows::AddRow(const Row& row) {
  rows_.push_back(row);
  if (rows_.size() / 4 > max_count_) Finish();
}

const std::deque<Row>& SortedRows::Finish() {
  const auto rank = [order = order_](const Row& row) -> std::uint64_t {
    if (order == SortBy::kAge) return row.age_tenths;
    return row.is_overhead() ? 0 : row.size;
  };
  std::ranges::sort(rows_, [&](const Row& a, const Row& b) {
    if (rank(a) != rank(b)) return rank(a) > rank(b);
    return std::tie(a.object, a.holder) < std::tie(b.object, b.holder);
  });
  if (rows_.size() > max_count_) {
    omitted_count_ += rows_.size() - max_count_;
    rows_.resize(max_count_);
  }
  return rows_;
}

}  // namespace tenure::cli
