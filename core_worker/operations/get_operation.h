#pragma once

#include <cstddef>
#include <cstdint>

#include "core_worker/operations/operation.h"
#include "core_worker/operations/value_reader.h"

namespace tenure {

// Waits until all of a list of objects are ready or any has failed, and then loads their values.
//
// It completes once for each batch of values, so that the whole list need not fit in the store.
// After a completion with status() kOk, decode batch() and call ReleaseBatch. Repeat until
// is_finished().
class GetOperation {
 public:
  enum class Status : std::uint8_t {
    kOk,
    kObjectFailed,    // error() is the result of current_entry()
    kReadFailed,      // error() is the store's
    kResultTimeout,   // current_entry() is not ready
    kLoadingTimeout,  // current_entry() is still being restored or pulled
  };

  // The caller keeps `refs` and their objects alive. An expired `deadline` still allows one wait.
  GetOperation(const OperationDependencies& core, RefSpan refs, Time deadline);

  OptionalWait Advance();
  bool CanAdvance();

  [[nodiscard]] Status status() const { return status_; }
  // Valid if status() is kObjectFailed or kReadFailed.
  [[nodiscard]] const wire::ErrorInfo& error() const;
  // The object that the operation is waiting for, or that status() refers to. Null if none.
  [[nodiscard]] const ObjectEntry* current_entry() const {
    const std::size_t index = reader_.size() != 0 ? batch_index_ : wait_index_;
    return index < refs_.size() ? &ToEntry(refs_[index]) : nullptr;
  }

  // The values of `refs` from batch_index() on.
  [[nodiscard]] const ValueReader& batch() const { return reader_; }
  [[nodiscard]] std::size_t batch_index() const { return batch_index_; }
  // Over the inline budget, it also evicts the batch's borrowed inline values.
  void ReleaseBatch();
  [[nodiscard]] bool is_finished() const { return batch_index_ == refs_.size(); }

 private:
  // Returns whether all the objects are ready, or `wait_index_` is at one that has failed.
  bool ScanResults();
  [[nodiscard]] bool ShouldPoll() const;
  OptionalWait WaitForResults();
  void StartBatch();
  OptionalWait Complete(Status status);

  const OperationDependencies& core_;
  const RefSpan refs_;
  const Time deadline_;
  ValueReader reader_;
  std::size_t wait_index_ = 0;   // the first object not known to have a value
  std::size_t batch_index_ = 0;  // the first object whose value has not been decoded
  std::uint64_t scanned_error_count_ = 0;
  Status status_ = Status::kOk;
  bool has_waited_ = false;  // for the current results or the current batch
};

}  // namespace tenure
