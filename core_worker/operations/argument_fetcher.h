#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core_worker/operations/operation.h"
#include "core_worker/operations/value_reader.h"

namespace tenure {

// The operation that loads a received task's arguments and dependencies. If a copy is lost, it
// borrows the object, which the task's caller keeps in scope, and asks the owner for another.
// It is reused for consecutive tasks, and allocates nothing for inline arguments.
class ArgumentFetcher {
 public:
  enum class Status : std::uint8_t {
    kOk,
    kArgumentFreed,  // the caller died, and an object in the arguments was freed
    kObjectFailed,   // error() is the result of an object that could not be recovered
    kReadFailed,     // error() is the store's
  };

  explicit ArgumentFetcher(const OperationDependencies& core) : core_(core), reader_(core) {}

  // `task` must stay valid until Clear.
  void Start(const ReceivedTask& task);
  // Releases the values, and cancels the operation if it is unfinished.
  void Clear();

  OptionalWait Advance();
  [[nodiscard]] bool CanAdvance() const;

  [[nodiscard]] Status status() const { return status_; }
  // Valid if status() is kObjectFailed or kReadFailed.
  [[nodiscard]] const wire::ErrorInfo& error() const;
  // Index 0 is the by-value arguments, and the dependencies follow.
  [[nodiscard]] const ValueReader& values() const { return reader_; }
  // The lost object that the operation is waiting for, or null.
  [[nodiscard]] const ObjectEntry* FindPendingEntry() const {
    return stage_ == Stage::kRecovering ? &refetched_.back()[0] : nullptr;
  }
  [[nodiscard]] std::size_t refetch_count() const { return refetched_.size(); }

 private:
  enum class Stage : std::uint8_t { kReading, kRegistering, kRecovering, kComplete };

  void StartRead();
  void OnReadComplete();
  void OnBorrowRegistered();
  void OnObjectRecovered();
  void Complete(Status status);

  const OperationDependencies& core_;
  ValueReader reader_;
  const ReceivedTask* task_ = nullptr;
  Stage stage_ = Stage::kComplete;
  Status status_ = Status::kOk;
  std::size_t lost_index_ = 0;
  std::vector<ScopedRefs> refetched_;
  // Shared with the callback of the registration, which cannot be cancelled.
  std::shared_ptr<std::optional<bool>> registered_;
};

}  // namespace tenure
