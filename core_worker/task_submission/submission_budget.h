#pragma once

#include <cstdint>
#include <string>

#include "common/rpc/endpoint.h"
#include "common/util/backoff.h"
#include "core_worker/task_submission/pending_task.h"
#include "core_worker/util/warning_reporter.h"

namespace tenure {

// Bounds the memory of unfinished tasks. While they exceed the limit, HasCapacity is false and
// submitting threads wait.
//
// The queued tasks may depend on something that the waiting thread would only do later. So if the
// limit stays exceeded for a timeout, it is raised by half the budget, and the timeout doubles.
// Both are restored when the queue has drained to half the budget.
class SubmissionBudget {
 public:
  SubmissionBudget(Endpoint& endpoint, const CallSiteTable& sites,
                   WarningReporter& warning_reporter);

  [[nodiscard]] bool HasCapacity() const { return bytes_ <= limit_bytes_; }

  void AddTask(const PendingTask& task) {
    bytes_ += EstimateMemoryBytes(task);
    if (!HasCapacity()) OnLimitExceeded(task.site);
  }
  void RemoveTask(const PendingTask& task) {
    bytes_ -= EstimateMemoryBytes(task);
    if (was_exceeded_) OnQueueShrunk();
  }

 private:
  // Allocator headers and slots in tables and queues.
  static constexpr std::uint64_t kOverheadBytes = 64;

  static std::uint64_t EstimateMemoryBytes(const PendingTask& task) {
    // An input's entry is counted because the task may be all that keeps it alive.
    const std::uint64_t entry_count = task.result_count() + task.inputs.all().size();
    return sizeof(PendingTask) + kOverheadBytes + task.EstimateHeapBytes() +
           (entry_count * sizeof(ObjectEntry));
  }
  void OnLimitExceeded(CallSiteId site);
  void OnQueueShrunk();
  void RaiseLimit();

  const CallSiteTable& sites_;
  WarningReporter& warning_reporter_;
  const std::uint64_t budget_bytes_;
  std::uint64_t limit_bytes_;
  std::uint64_t bytes_ = 0;
  bool was_exceeded_ = false;  // since the queue last drained to half the budget
  Backoff stall_backoff_;
  Duration stall_timeout_;
  Timer stall_timer_;  // armed exactly while !HasCapacity()
};

}  // namespace tenure
