#pragma once

#include <functional>
#include <memory>

#include "common/rpc/pending_requests.h"
#include "core_worker/ownership/reference_counter.h"
#include "proto/store.pb.h"

namespace tenure {

// Asks raylets to pin blobs that are already in some node's store under the ID of an owned object.
class PinClient {
 public:
  // Exactly one of the two arguments is null.
  using Callback = std::function<void(std::shared_ptr<const wire::ObjectLocation>, ErrorPtr)>;

  PinClient(Endpoint& endpoint, ReferenceCounter& reference_counter)
      : reference_counter_(reference_counter), requests_(endpoint) {}

  // Pins the blobs of `source` on `node` as `attempt` of `entry`, which is retained until
  // `callback` has run.
  void PinObjectAs(NodeId node, const wire::ObjectLocation& source, ObjectEntry& entry,
                   Attempt attempt, Callback callback);

 private:
  ReferenceCounter& reference_counter_;
  PendingRequests<wire::ObjectPinned> requests_;
};

}  // namespace tenure
