#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "cli/state/cluster_snapshot.h"
#include "cli/state/reference_row.h"

namespace tenure::cli {

// A predicate on rows. Conditions with the same key are ORed, and different keys are ANDed.
class RowFilter {
 public:
  using Condition = std::function<bool(const Row&, const ClusterSnapshot&)>;

  // Each condition is KEY=VALUE. Returns InvalidArgument, with the valid keys or values, otherwise.
  static absl::StatusOr<RowFilter> Parse(const std::vector<std::string>& conditions);

  [[nodiscard]] bool MatchesRow(const Row& row, const ClusterSnapshot& snapshot) const;

 private:
  std::map<std::string, std::vector<Condition>> conditions_;
};

// Returns `text` in lower case, or InvalidArgument if it cannot be a prefix of an object ID.
absl::StatusOr<std::string> ParseIdPrefix(const std::string& text);

}  // namespace tenure::cli
