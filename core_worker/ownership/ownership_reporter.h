#pragma once

#include "common/rpc/endpoint.h"
#include "core_worker/ownership/reference_counter.h"

namespace tenure {

// Serves wire::GetOwnershipSummaryRequest, which a draining raylet sends to find the objects that
// other nodes would lose with this process. `reference_counter` must outlive the result.
[[nodiscard]] HandlerRegistration ServeOwnershipSummary(Endpoint& endpoint,
                                                        ReferenceCounter& reference_counter);

}  // namespace tenure
