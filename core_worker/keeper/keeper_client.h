#pragma once

#include <functional>

#include "core_worker/keeper/keeper_dependencies.h"
#include "proto/keeper.pb.h"

namespace tenure {

// Finds the keeper, which the head node starts on demand, and sends it requests.
class KeeperClient {
 public:
  struct Reply {
    ScopedRefs refs;
    ErrorPtr error;
    bool name_taken = false;
  };

  explicit KeeperClient(const KeeperDependencies& core)
      : core_(core), locate_requests_(core.endpoint), detach_requests_(core.endpoint) {}

  // Sends `refs` with the request, and retains them until `done` has run.
  void SendRequest(const wire::DetachRequest& request, RefSpan refs,
                   const std::function<void(Reply)>& done);

  // SendRequest for a detached actor. With NAME_CONFLICT_GET_EXISTING, the result is the live actor
  // of that name if there is one.
  void CreateActor(const wire::DetachRequest& request, const ScopedRefs& inputs,
                   const std::function<void(CreateActorResult)>& done);

 private:
  void SendToKeeper(ProcessId keeper, wire::DetachRequest request, const ScopedRefs& refs,
                    const std::function<void(Reply)>& done);

  const KeeperDependencies& core_;
  PendingRequests<wire::LocateKeeperReply> locate_requests_;
  PendingRequests<wire::DetachReply> detach_requests_;
};

}  // namespace tenure
