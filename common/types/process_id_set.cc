#include "common/types/process_id_set.h"

namespace tenure {

bool ProcessIdSet::Insert(ProcessId process) {
  const auto next = std::ranges::lower_bound(runs_, process, {}, &Run::last);
  if (next != runs_.end() && next->first <= process) return false;
  const bool is_adjacent_to_next = next != runs_.end() && next->first.value == process.value + 1;
  if (next != runs_.begin() && std::prev(next)->last.value + 1 == process.value) {
    std::prev(next)->last = is_adjacent_to_next ? next->last : process;
    if (is_adjacent_to_next) runs_.erase(next);
  } else if (is_adjacent_to_next) {
    next->first = process;
  } else {
    runs_.insert(next, {process, process});
  }
  return true;
}

}  // namespace tenure
