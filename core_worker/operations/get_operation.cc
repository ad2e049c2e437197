#include "core_worker/operations/get_operation.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace tenure {
namespace {

constexpr std::size_t kMaxBatchValues = 256;
constexpr Duration kPollInterval = std::chrono::milliseconds(1);

}  // namespace

GetOperation::GetOperation(const OperationDependencies& core, RefSpan refs, Time deadline)
    : core_(core), refs_(refs), deadline_(deadline), reader_(core) {
  for (detail::RefState* ref : refs) core.directory.Resolve(ToEntry(ref));
}

OptionalWait GetOperation::Advance() {
  while (!is_finished()) {
    if (reader_.size() == 0) {
      if (!ScanResults()) return WaitForResults();
      if (wait_index_ < refs_.size()) return Complete(Status::kObjectFailed);
      StartBatch();
      continue;
    }
    if (reader_.is_reading()) {
      const bool had_waited = std::exchange(has_waited_, true);
      if (had_waited && core_.endpoint.Now() >= deadline_) return Complete(Status::kLoadingTimeout);
      return OperationWait{CpuReleasePolicy::kRelease, deadline_};
    }
    const std::optional<ValueReader::ReadError>& read_error = reader_.read_error();
    if (!read_error) break;
    if (!read_error->lost_index) return Complete(Status::kReadFailed);
    const std::size_t lost_index = *read_error->lost_index;
    ObjectEntry& lost = ToEntry(refs_[batch_index_ + lost_index]);
    core_.recovery_manager.ReportLostCopy(lost, reader_.GetLocation(lost_index), read_error->error);
    core_.directory.Resolve(lost);
    reader_.Clear();
  }
  return std::nullopt;
}

bool GetOperation::CanAdvance() {
  if (reader_.size() != 0) return !reader_.is_reading();
  return ScanResults() || ObjectDirectory::NeedsRefetch(*current_entry()) || ShouldPoll();
}

bool GetOperation::ScanResults() {
  for (; wait_index_ < refs_.size() && ToEntry(refs_[wait_index_]).ready(); ++wait_index_) {
    if (ToEntry(refs_[wait_index_]).error() != nullptr) return true;
  }
  if (wait_index_ == refs_.size()) return true;
  // Another object can have failed only if the directory has stored an error since the last scan.
  // That includes an earlier one, whose value may have been lost with its node or its owner.
  if (scanned_error_count_ == core_.directory.error_count()) return false;
  scanned_error_count_ = core_.directory.error_count();
  for (std::size_t i = batch_index_; i < refs_.size(); ++i) {
    if (ToEntry(refs_[i]).error() == nullptr) continue;
    wait_index_ = i;
    return true;
  }
  return false;
}

// If the task for the last ref is queued behind milliseconds of work on every leased worker, poll
// every kPollInterval: waking for each reply would take CPU time from the workers. A task must not
// poll, because only a real wait releases its CPUs and its admission in the store.
bool GetOperation::ShouldPoll() const {
  return !core_.lease.uses_cpus && core_.task_receiver.started_count() == 0 &&
         core_.normal_task_submitter.IsBehindBacklog(ToEntry(refs_.back()));
}

OptionalWait GetOperation::WaitForResults() {
  // A concurrent Get may have evicted the value since this one requested it.
  ObjectEntry& pending = ToEntry(refs_[wait_index_]);
  if (ObjectDirectory::NeedsRefetch(pending)) core_.directory.Resolve(pending);

  const Time now = core_.endpoint.Now();
  const bool had_waited = std::exchange(has_waited_, true);
  if (had_waited && now >= deadline_) return Complete(Status::kResultTimeout);
  if (!ShouldPoll()) return OperationWait{CpuReleasePolicy::kRelease, deadline_};
  return OperationWait{.deadline = std::min(deadline_, now + kPollInterval), .sleep = true};
}

void GetOperation::StartBatch() {
  has_waited_ = false;
  for (std::size_t i = batch_index_; i < refs_.size() && reader_.size() < kMaxBatchValues; ++i) {
    const ObjectEntry& entry = ToEntry(refs_[i]);
    if (!entry.ready() || entry.error() != nullptr) break;
    if (i != batch_index_ && entry.location() != nullptr &&
        core_.store->NeedsAdmission(reader_.stored_bytes() + entry.GetValueBytes())) {
      break;
    }
    reader_.AddValue(entry);
  }
  ObjectEntry& first = ToEntry(refs_[batch_index_]);
  if (reader_.size() != 0) {
    reader_.StartRead(StoreClient::ReadPurpose::kGet, first.site());
    return;
  }
  // The object was lost, or has failed, since it was seen ready.
  core_.directory.Resolve(first);
  wait_index_ = batch_index_;
  scanned_error_count_ = 0;
}

OptionalWait GetOperation::Complete(Status status) {
  // The caller learns that the Get has failed, although only one error can be thrown.
  for (detail::RefState* ref : refs_.subspan(batch_index_)) {
    if (status == Status::kResultTimeout) break;  // no object has failed
    ObjectEntry& entry = ToEntry(ref);
    if (entry.error() != nullptr) core_.directory.unread_errors().MarkErrorRead(entry);
  }
  status_ = status;
  return std::nullopt;
}

void GetOperation::ReleaseBatch() {
  for (detail::RefState* ref : refs_.subspan(batch_index_, reader_.size())) {
    if (!core_.task_manager.IsOverInlineBudget()) break;
    core_.directory.EvictBorrowedValue(ToEntry(ref));
  }
  batch_index_ += reader_.size();
  reader_.Clear();
}

const wire::ErrorInfo& GetOperation::error() const {
  if (status_ == Status::kObjectFailed) return **current_entry()->error();
  return reader_.read_error().value().error;
}

}  // namespace tenure
