#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <vector>

#include "cli/state/cluster_snapshot.h"
#include "cli/state/reference_row.h"

namespace tenure::cli {

enum class GroupBy : std::uint8_t { kSite, kNode, kWorker, kType };
enum class SortBy : std::uint8_t { kSize, kAge };  // the largest or the oldest first

struct Group {
  std::string name;
  std::uint64_t references = 0;
  std::uint64_t retained_bytes = 0;
  std::uint64_t store_bytes = 0;
  std::uint64_t disk_bytes = 0;
  std::uint64_t inline_bytes = 0;
  std::uint64_t overhead_bytes = 0;
  std::uint32_t age_tenths = 0;  // of the oldest row
  std::size_t path_length = 0;   // of the source file that `name` starts with, for a call site
};

// Sums rows by group. With GroupBy::kNode, a reference counts on its holder's node, and stored
// bytes on the node that stores them.
class RowAggregator {
 public:
  explicit RowAggregator(GroupBy group_by) : group_by_(group_by) {}

  void AddRow(const Row& row);
  [[nodiscard]] std::vector<Group> GetSortedGroups(SortBy order,
                                                   const ClusterSnapshot& snapshot) const;

 private:
  [[nodiscard]] std::uint64_t GetKey(const Row& row) const;
  [[nodiscard]] std::string FormatKey(std::uint64_t key, const ClusterSnapshot& snapshot) const;

  GroupBy group_by_;
  absl::flat_hash_map<std::uint64_t, Group> groups_;
};

// Retains the first `max_count` rows in `order`, in memory proportional to `max_count`.
class SortedRows {
 public:
  SortedRows(SortBy order, std::size_t max_count) : order_(order), max_count_(max_count) {}

  void AddRow(const Row& row);
  [[nodiscard]] std::size_t omitted_count() const { return omitted_count_; }
  const std::deque<Row>& Finish();

 private:
  SortBy order_;
  std::size_t max_count_;
  std::size_t omitted_count_ = 0;
  std::deque<Row> rows_;
};

}  // namespace tenure::cli
