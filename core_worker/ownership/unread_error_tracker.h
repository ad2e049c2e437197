#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <vector>

#include "core_worker/ownership/reference_counter.h"
#include "core_worker/util/warning_reporter.h"

namespace tenure {

// Reports the errors of tasks and actors that the program never reads.
//
// An error propagates to dependent tasks as the same ErrorPtr, so it is identified by its address.
// It is reported when the last entry that has it is erased, unless it was read through any of them.
class UnreadErrorTracker {
 public:
  UnreadErrorTracker(Endpoint& endpoint, ReferenceCounter& reference_counter,
                     WarningReporter& warning_reporter);

  // Declares `error` the failure of the task or actor that was created at `site`. Call it after
  // storing the error in the entries; if no entry has it, it is reported at once. Errors that are
  // `intentional` are never reported.
  void TrackError(const ErrorPtr& error, CallSiteId site);
  // Records that the program has received the error of `entry`, and tells the owner of a borrowed
  // entry. For an actor that has no error yet, it applies to the death of its current process.
  void MarkErrorRead(ObjectEntry& entry);
  // Records that the error of `entry` is about to fail a task of this process, which then reports
  // it in place of the entry's owner.
  void MarkErrorPropagated(ObjectEntry& entry);
  // Reports the tracked errors that entries still have. Call it when the runtime shuts down.
  void ReportRemainingErrors();
  // Makes TrackError do nothing. Ending a job fails its pending tasks, which is not worth a report.
  void StopTracking() { is_tracking_ = false; }

  // ObjectDirectory calls these when an entry gains or loses `error`.
  void OnErrorStored(const ErrorPtr& error) { ++records_[error.get()].entry_count; }
  void OnErrorRemoved(const ErrorPtr& error);

 private:
  enum class Status : std::uint8_t { kUntracked, kUnread, kRead };
  struct Record {
    std::uint32_t entry_count = 0;
    CallSiteId site;
    Status status = Status::kUntracked;
  };

  void ReportError(const wire::ErrorInfo& error, CallSiteId site);

  Endpoint& endpoint_;
  ReferenceCounter& reference_counter_;
  WarningReporter& warning_reporter_;
  absl::flat_hash_map<const wire::ErrorInfo*, Record> records_;
  bool is_tracking_ = true;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
