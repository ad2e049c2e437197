#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "core_worker/operations/operation.h"
#include "core_worker/operations/operation_dependencies.h"

namespace tenure {

// A serialized value that has no object ID yet. Its large parts are unsealed or pinned blobs.
struct SerializedValue {
  std::string payload;
  StoreClient::Blobs blobs;
  bool payload_is_stored = false;  // `blobs[0]` is the payload, and `payload` is empty
};

// Allocates an unsealed buffer in the store, waiting for free memory if necessary.
class AllocateOperation {
 public:
  AllocateOperation(const OperationDependencies& core, std::uint64_t size, CallSiteId site);
  AllocateOperation(const AllocateOperation&) = delete;
  AllocateOperation& operator=(const AllocateOperation&) = delete;
  ~AllocateOperation();

  OptionalWait Advance();
  [[nodiscard]] bool CanAdvance() const { return result_.has_value(); }

  // After completion. Null if the allocation succeeded.
  [[nodiscard]] const wire::ErrorInfo* error() const;
  // After a successful completion.
  detail::WritableBytes TakeBuffer() {
    return std::get<detail::WritableBytes>(std::move(result_.value()));
  }

 private:
  const OperationDependencies& core_;
  std::optional<std::variant<detail::WritableBytes, StoreError>> result_;
  RequestId request_;
};

// Pins the blobs of `serialized` as `attempt` of `object`. The returned value retains `refs`.
ObjectValue SealValue(const OperationDependencies& core, SerializedValue&& serialized, RefSpan refs,
                      ObjectId object, Attempt attempt, CallSiteId site);

}  // namespace tenure
