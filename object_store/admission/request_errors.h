#pragma once

// The errors of store requests that cannot get memory.

#include <cstdint>
#include <string>

#include "object_store/admission/store_request.h"
#include "object_store/spill/spill_manager.h"

namespace tenure {

// Returns, for example, "2 MiB for the value made at main.cc:12 (put)".
std::string DescribeRequest(const StoreRequest& request, const CallSiteTable& sites);

// `request` exceeds the store's `capacity`. Not retryable.
StoreError MakeTooLargeError(const StoreRequest& request, const CallSiteTable& sites,
                             std::uint64_t capacity);
// BlobPool::ReserveSlots failed with `cause`. Retryable.
StoreError MakeTableFullError(const absl::Status& cause);

struct StoreUsageSources {
  NodeId node;
  const CallSiteTable& sites;
  const Arena& arena;
  const BlobPool& pool;
  const SpillManager& spill_manager;
};

// Memory is full and the disk accepts no more. Lists the largest call sites. Retryable.
StoreError MakeOutOfDiskError(const StoreRequest& request, const StoreUsageSources& sources);
// Too much memory is in use. Lists the largest readers. Retryable.
StoreError MakeStoreFullError(const StoreRequest& request, const StoreUsageSources& sources);

}  // namespace tenure
