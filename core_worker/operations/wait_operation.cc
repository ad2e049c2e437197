#include "core_worker/operations/wait_operation.h"

#include <algorithm>

namespace tenure {
namespace {

// An evicted value still exists at its owner.
bool HasResult(const ObjectEntry& entry) { return entry.ready() || entry.value_evicted(); }

}  // namespace

WaitOperation::WaitOperation(const OperationDependencies& core, RefSpan refs,
                             std::size_t required_count, Time deadline)
    : core_(core), refs_(refs), required_count_(required_count), deadline_(deadline) {
  ScanResults();
  if (ready_indexes_.size() == required_count) return;
  for (detail::RefState* ref : refs) {
    if (!HasResult(ToEntry(ref))) core.directory.Resolve(ToEntry(ref));
  }
  has_duplicates_ = required_count - ready_indexes_.size() > 1 && ObjectEntry::HasDuplicates(refs);
  next_scan_result_count_ = 0;
}

void WaitOperation::ScanResults() {
  ready_indexes_.clear();
  for (std::size_t i = 0; i < refs_.size() && ready_indexes_.size() < required_count_; ++i) {
    if (HasResult(ToEntry(refs_[i]))) ready_indexes_.push_back(i);
  }
  const std::size_t missing_count = required_count_ - ready_indexes_.size();
  next_scan_result_count_ = core_.directory.result_count() + (has_duplicates_ ? 1 : missing_count);
}

bool WaitOperation::CanAdvance() {
  if (ready_indexes_.size() == required_count_) return true;
  if (core_.directory.result_count() >= next_scan_result_count_) ScanResults();
  return ready_indexes_.size() == required_count_;
}

OptionalWait WaitOperation::Advance() {
  if (CanAdvance()) return std::nullopt;
  const bool had_waited = std::exchange(has_waited_, true);
  if (!had_waited || core_.endpoint.Now() < deadline_) {
    return OperationWait{CpuReleasePolicy::kRelease, deadline_};
  }
  ScanResults();
  return std::nullopt;
}

const ObjectEntry* WaitOperation::FindPendingEntry() const {
  const auto pending =
      std::ranges::find_if(refs_, [](detail::RefState* ref) { return !HasResult(ToEntry(ref)); });
  return pending != refs_.end() ? &ToEntry(*pending) : nullptr;
}

}  // namespace tenure
