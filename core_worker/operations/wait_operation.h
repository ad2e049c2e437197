#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "core_worker/operations/operation.h"
#include "core_worker/operations/operation_dependencies.h"

namespace tenure {

// Waits until `required_count` of a list of objects have a value or an error, or until the
// deadline. It loads no values.
class WaitOperation {
 public:
  // The caller keeps `refs` and their objects alive. An expired `deadline` still allows one wait.
  WaitOperation(const OperationDependencies& core, RefSpan refs, std::size_t required_count,
                Time deadline);

  OptionalWait Advance();
  bool CanAdvance();

  // The first object that is not ready, or null.
  [[nodiscard]] const ObjectEntry* FindPendingEntry() const;
  // After completion: the indexes of at most `required_count` ready objects, in ascending order.
  std::vector<std::size_t> TakeReadyIndexes() { return std::move(ready_indexes_); }

 private:
  void ScanResults();

  const OperationDependencies& core_;
  const RefSpan refs_;
  const std::size_t required_count_;
  const Time deadline_;
  std::vector<std::size_t> ready_indexes_;
  // The value of ObjectDirectory::result_count() below which another scan cannot succeed.
  std::uint64_t next_scan_result_count_ = 0;
  bool has_duplicates_ = false;  // so one result may make several refs ready
  bool has_waited_ = false;
};

}  // namespace tenure
