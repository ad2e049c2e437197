#include "core_worker/operations/object_writer.h"

#include <memory>
#include <utility>

namespace tenure {

AllocateOperation::AllocateOperation(const OperationDependencies& core, std::uint64_t size,
                                     CallSiteId site)
    : core_(core),
      request_(core.store->Create(size, core.reference_counter.sites().GetEncoded(site),
                                  [this](auto result) { result_ = std::move(result); })) {}

AllocateOperation::~AllocateOperation() {
  if (!result_) core_.store->Finish(request_);
}

OptionalWait AllocateOperation::Advance() {
  // Another task on the released CPUs would only compete for the same memory.
  if (!result_) return OperationWait{CpuReleasePolicy::kRetain};
  if (const auto* failed = std::get_if<StoreError>(&*result_)) {
    core_.lease.store_contended = failed->contended;
  }
  return std::nullopt;
}

const wire::ErrorInfo* AllocateOperation::error() const {
  const auto* failed = std::get_if<StoreError>(&result_.value());
  return failed != nullptr ? &failed->failure : nullptr;
}

ObjectValue SealValue(const OperationDependencies& core, SerializedValue&& serialized, RefSpan refs,
                      ObjectId object, Attempt attempt, CallSiteId site) {
  ObjectValue value{std::move(serialized.payload), ScopedRefs(RefKind::kContained, refs)};
  if (serialized.blobs.empty()) return value;
  auto location = std::make_shared<wire::ObjectLocation>();
  SetObjectId(*location, object);
  location->set_attempt(attempt.value);
  location->set_includes_payload(serialized.payload_is_stored);
  location->set_site(core.reference_counter.sites().GetEncoded(site));
  core.store->Pin(*location, std::move(serialized.blobs));
  value.location = std::move(location);
  return value;
}

}  // namespace tenure
