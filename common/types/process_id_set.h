#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "common/types/ids.h"

namespace tenure {

// An insert-only set, stored as runs of consecutive IDs. A raylet assigns IDs in order, so the set
// of its dead processes needs at most one more run than it has live processes.
class ProcessIdSet {
 public:
  [[nodiscard]] bool Contains(ProcessId process) const {
    const auto run = std::ranges::lower_bound(runs_, process, {}, &Run::last);
    return run != runs_.end() && run->first <= process;
  }
  // Returns false if `process` was already in the set.
  bool Insert(ProcessId process);

  [[nodiscard]] std::size_t run_count() const { return runs_.size(); }

 private:
  struct Run {
    ProcessId first;
    ProcessId last;
  };

  std::vector<Run> runs_;  // ascending, and never adjacent
};

}  // namespace tenure
