#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "common/rpc/pending_requests.h"
#include "raylet/deadlock/wait_graph.h"
#include "raylet/gcs_client/membership.h"
#include "raylet/scheduling/local_lease_manager.h"

namespace tenure {

// Collects the part of the wait-for graph that is reachable from given roots, by querying the
// processes and raylets on the way. It also serves GetAllocationsRequest for other raylets.
class WaitGraphCollector {
 public:
  struct Roots {
    std::vector<ProcessId> processes;
    std::vector<LeaseDemand> demands;
  };
  using Callback = std::function<void(WaitGraph)>;

  WaitGraphCollector(Endpoint& endpoint, const Membership& membership,
                     const LocalLeaseManager& lease_manager);

  // Runs `callback` once every query has been answered or has timed out, which may be inside this
  // call. It does not run if the collector is destroyed first. Collections may overlap.
  void Collect(const Roots& roots, Callback callback);

 private:
  struct Collection;
  using CollectionPtr = std::shared_ptr<Collection>;

  [[nodiscard]] wire::GetAllocationsReply ListLocalAllocations() const;
  void AddDemand(const CollectionPtr& collection, const LeaseDemand& demand);
  void AddWaitState(const CollectionPtr& collection, ProcessId process,
                    wire::GetWaitStateReply& reply);
  void SendQueries(const CollectionPtr& collection);

  Endpoint& endpoint_;
  const Membership& membership_;
  const LocalLeaseManager& lease_manager_;
  PendingRequests<wire::GetWaitStateReply> wait_state_requests_;
  PendingRequests<wire::GetAllocationsReply> allocation_requests_;
  HandlerRegistration handler_;
};

}  // namespace tenure
