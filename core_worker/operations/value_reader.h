#pragma once

#include <absl/container/inlined_vector.h>
#include <tenure/detail/backend.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "core_worker/operations/operation_dependencies.h"

namespace tenure {

// Loads a batch of values into this node's memory together, so that user code can decode them.
// Methods need the lock of the CoreWorker unless stated otherwise.
class ValueReader {
 public:
  struct ReadError {
    wire::ErrorInfo error;
    // Set if the copy of the value at this index is lost. Its owner may know of another copy.
    std::optional<std::size_t> lost_index;
  };

  explicit ValueReader(const OperationDependencies& core) : core_(core) {}
  ValueReader(const ValueReader&) = delete;
  ValueReader& operator=(const ValueReader&) = delete;
  ~ValueReader() { Clear(); }

  // Adds a value whose parts the caller keeps alive. `location` may be null.
  void AddValue(std::string_view payload, RefSpan refs, const wire::ObjectLocation* location);
  // Adds the value of `entry`, which must be ready.
  void AddValue(const ObjectEntry& entry);
  // Replaces the value at `index` with that of `entry`. Refs that the caller keeps alive remain if
  // `entry` has none.
  void ReplaceValue(std::size_t index, const ObjectEntry& entry);
  // Removes all values, cancels a read in progress, and ends the admission of task arguments.
  void Clear();

  // Starts reading the values' blobs, which then stay in memory until Clear. The read is complete
  // when is_reading() is false, which is at once if every value is inline or already mapped.
  void StartRead(StoreClient::ReadPurpose purpose, CallSiteId site) {
    if (stored_count_ != 0) ReadBlobs(purpose, site);
  }
  [[nodiscard]] bool is_reading() const { return is_reading_; }
  // Of the last completed read.
  [[nodiscard]] const std::optional<ReadError>& read_error() const { return read_error_; }

  [[nodiscard]] std::size_t size() const { return values_.size(); }
  [[nodiscard]] std::uint64_t stored_bytes() const { return stored_bytes_; }
  // The value at `index` must be a stored one.
  [[nodiscard]] const wire::ObjectLocation& GetLocation(std::size_t index) const {
    return *values_[index].location;
  }

  // After a successful read. Needs no lock.
  [[nodiscard]] detail::IncomingValue operator[](std::size_t index) const;
  // After a successful read: calls visit(location, bytes) for each stored blob.
  template <class Visitor>
  void ForEachBlob(const Visitor& visit) const {
    if (stored_count_ == 0) return;
    for (const Value& value : values_) {
      if (value.location == nullptr) continue;
      for (int i = 0; i < value.location->blobs_size(); ++i) {
        visit(*value.location, blobs_[value.first_blob_index + i]);
      }
    }
  }

 private:
  struct Value {
    ObjectResult result;  // keeps the other fields alive, unless the caller does
    std::string_view payload;
    RefSpan refs;
    const wire::ObjectLocation* location = nullptr;
    std::size_t first_blob_index = 0;
  };

  static void AssignValue(Value& value, const ObjectEntry& entry);
  void AddToTotals(const Value& value, int sign);
  void ReadBlobs(StoreClient::ReadPurpose purpose, CallSiteId site);
  bool TryReadMappedBlobs(StoreClient::ReadPurpose purpose);
  void OnReadFailed(StoreError error);

  const OperationDependencies& core_;
  absl::InlinedVector<Value, 4> values_;
  StoreClient::Blobs blobs_;
  std::size_t stored_count_ = 0;
  std::uint64_t stored_bytes_ = 0;
  RequestId request_;  // a read in progress, or the admission of a task's arguments
  bool is_reading_ = false;
  std::optional<ReadError> read_error_;
};

}  // namespace tenure
