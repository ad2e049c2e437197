#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "common/rpc/endpoint.h"
#include "proto/lease.pb.h"

namespace tenure {

// Requests and returns worker leases. It follows redirections, and resends a pending request when
// its raylet dies.
class LeaseClient {
 public:
  // Must outlive its leases. A lease no longer exists after OnLeaseRejected or OnWorkerDown.
  class Listener {
   public:
    virtual void OnLeaseGranted(LeaseId lease, ProcessId worker) = 0;
    virtual void OnLeaseRejected(LeaseId lease, const wire::ErrorInfo& error) = 0;
    // For an actor's request: it has its resources, and its worker is being started.
    virtual void OnWorkerStarting(LeaseId /*lease*/) {}
    // See wire::ReclaimLease.
    virtual void OnLeaseReclaimed(LeaseId /*lease*/, bool /*preempt*/) {}
    // Whether no task uses `lease` or, if it has not been granted, waits for it.
    [[nodiscard]] virtual bool IsLeaseIdle(LeaseId /*lease*/) const { return false; }
    // The worker's node is dead. OnWorkerDown follows when the worker's own Down arrives.
    virtual void OnNodeLost(LeaseId /*lease*/) {}
    virtual void OnWorkerDown(LeaseId lease, const wire::DeathInfo& death) = 0;

   protected:
    ~Listener() = default;
  };

  explicit LeaseClient(Endpoint& endpoint);

  // Assigns `request.lease`, and returns it.
  LeaseId RequestLease(wire::RequestLease request, Listener& listener);
  // Returns a lease or cancels a pending request. Its listener gets no further calls for it.
  void ReturnLease(LeaseId id, wire::ReturnLease::Mode mode = wire::ReturnLease::RETURN);
  // Counts a task toward the `max_calls` of a granted lease's worker. Returns the worker's total.
  std::uint32_t CountCall(LeaseId id) { return ++leases_.at(id).call_count; }
  // Notifies the listeners of leases on `peer`, and resends the requests that `peer` had queued.
  void HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death);

 private:
  struct Lease {
    wire::RequestLease request;
    Listener* listener = nullptr;
    ProcessId raylet;
    ProcessId worker;  // once granted
    std::uint32_t call_count = 0;
  };

  void SendRequest(Lease& lease, NodeId node);
  void ListIdleLeases(ProcessId raylet, const wire::ListIdleLeasesRequest& request) const;
  void OnReply(ProcessId raylet, const wire::RequestLeaseReply& reply);

  Endpoint& endpoint_;
  LeaseId last_lease_id_;
  std::map<LeaseId, Lease> leases_;
  std::vector<HandlerRegistration> handlers_;
};

bool RequiresCpus(const wire::RequestLease& request);

}  // namespace tenure
