#include "core_worker/operations/argument_fetcher.h"

namespace tenure {

void ArgumentFetcher::Start(const ReceivedTask& task) {
  task_ = &task;
  if (task.borrow_state == ReceivedTask::BorrowState::kFreed) {
    Complete(Status::kArgumentFreed);
    return;
  }
  RefSpan refs = task.refs.refs();
  const auto add_value = [&](const auto& value) {
    const std::size_t ref_count = value.has_refs() ? value.refs().owners_size() : 0;
    reader_.AddValue(value.payload(), refs.first(ref_count),
                     value.has_location() ? &value.location() : nullptr);
    refs = refs.subspan(ref_count);
  };
  add_value(task.message);
  for (const wire::Value& dependency : task.message.dependencies()) add_value(dependency);
  StartRead();
}

void ArgumentFetcher::Clear() {
  reader_.Clear();
  refetched_.clear();
  stage_ = Stage::kComplete;
}

void ArgumentFetcher::StartRead() {
  stage_ = Stage::kReading;
  reader_.StartRead(task_->message.exclusive() ? StoreClient::ReadPurpose::kArgumentsExclusive
                                               : StoreClient::ReadPurpose::kArguments,
                    task_->site);
}

bool ArgumentFetcher::CanAdvance() const {
  switch (stage_) {
    case Stage::kReading:
      return !reader_.is_reading();
    case Stage::kRegistering:
      return registered_->has_value();
    case Stage::kRecovering:
      return refetched_.back()[0].ready();
    case Stage::kComplete:
      break;
  }
  return true;
}

OptionalWait ArgumentFetcher::Advance() {
  while (stage_ != Stage::kComplete) {
    if (!CanAdvance()) {
      // Recovery may need this task's CPUs. During a read, another task would only need memory too.
      return OperationWait{stage_ == Stage::kReading ? CpuReleasePolicy::kRetain
                                                     : CpuReleasePolicy::kRelease};
    }
    if (stage_ == Stage::kReading) {
      OnReadComplete();
    } else if (stage_ == Stage::kRegistering) {
      OnBorrowRegistered();
    } else {
      OnObjectRecovered();
    }
  }
  return std::nullopt;
}

void ArgumentFetcher::OnReadComplete() {
  const std::optional<ValueReader::ReadError>& read_error = reader_.read_error();
  if (!read_error || !read_error->lost_index) {
    Complete(read_error ? Status::kReadFailed : Status::kOk);
    return;
  }
  lost_index_ = *read_error->lost_index;
  const wire::ObjectLocation& lost = reader_.GetLocation(lost_index_);
  ObjectEntry& entry = core_.borrower_protocol.GetOrCreateEntry(
      ToObjectId(lost), RefOrigin::kTaskArgument, task_->site);
  refetched_.emplace_back(RefKind::kTransit, entry);
  stage_ = Stage::kRegistering;
  registered_ = std::make_shared<std::optional<bool>>();
  core_.borrower_protocol.RegisterBorrowsAsync(
      refetched_.back().refs(), [result = registered_](bool registered) { *result = registered; });
}

void ArgumentFetcher::OnBorrowRegistered() {
  if (*registered_ == false) {
    Complete(Status::kArgumentFreed);
    return;
  }
  ObjectEntry& entry = refetched_.back()[0];
  core_.recovery_manager.ReportLostCopy(entry, reader_.GetLocation(lost_index_),
                                        reader_.read_error().value().error);
  core_.directory.Resolve(entry);
  stage_ = Stage::kRecovering;
}

void ArgumentFetcher::OnObjectRecovered() {
  ObjectEntry& entry = refetched_.back()[0];
  if (entry.error() != nullptr) {
    core_.directory.unread_errors().MarkErrorPropagated(entry);
    Complete(Status::kObjectFailed);
    return;
  }
  reader_.ReplaceValue(lost_index_, entry);
  StartRead();
}

void ArgumentFetcher::Complete(Status status) {
  stage_ = Stage::kComplete;
  status_ = status;
}

const wire::ErrorInfo& ArgumentFetcher::error() const {
  if (status_ == Status::kObjectFailed) return **refetched_.back()[0].error();
  return reader_.read_error().value().error;
}

}  // namespace tenure
