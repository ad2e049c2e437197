#pragma once

#include <map>
#include <string>
#include <vector>

#include "tests/raylet/fake_node.h"

namespace tenure {

inline constexpr ProcessId kOtherDriver = MakeProcessId(kLocalNode, 2);

inline ResourceSet MakeCpus(double count) { return {{kCpu, ToResourceQuantity(count)}}; }
inline ResourceSet MakeGpus(double count) { return {{kGpu, ToResourceQuantity(count)}}; }

struct LeaseRequestSpec {
  ResourceSet demand = MakeCpus(1);
  ProcessId holder = kDriver;
  std::uint32_t depth = 0;
  bool for_actor = false;
  NodeId preferred;
  Duration age{};
};

class LeaseTest : public FakeNode {
 protected:
  void StartNodeWithCpus(int count) { StartNode(NodeResources(MakeCpus(count), {})); }

  LeaseId SendLeaseRequest(const LeaseRequestSpec& spec = {}) {
    wire::RequestLease request;
    request.set_lease(last_lease_id_.Next().value);
    request.set_job(job.value);
    ResourcesToWire(spec.demand, *request.mutable_resources());
    request.set_depth(spec.depth);
    request.set_for_actor(spec.for_actor);
    request.set_preferred_node(spec.preferred.value);
    request.set_age_micros(spec.age / std::chrono::microseconds(1));
    holders_[last_lease_id_] = spec.holder;
    DeliverMessage(spec.holder, request);
    return last_lease_id_;
  }

  const wire::RequestLeaseReply& GetReply(LeaseId lease) {
    for (const auto& reply : TakeSentMessages<wire::RequestLeaseReply>(holders_.at(lease))) {
      EXPECT_FALSE(replies_[{reply.lease()}].kind_case()) << "a second reply";
      replies_[{reply.lease()}] = reply;
    }
    return replies_[lease];
  }
  bool IsPending(LeaseId lease) { return !GetReply(lease).kind_case(); }
  ProcessId GetWorker(LeaseId lease) { return {GetReply(lease).worker()}; }
  std::string GetErrorMessage(LeaseId lease) { return GetReply(lease).failure().message(); }

  void SendReturnLease(LeaseId lease, wire::ReturnLease::Mode mode = wire::ReturnLease::RETURN) {
    wire::ReturnLease end;
    end.set_lease(lease.value);
    end.set_mode(mode);
    DeliverMessage(holders_.at(lease), end);
  }

  void SetBlocked(LeaseId lease, bool blocked) {
    wire::SetBlocked state;
    state.set_blocked(blocked);
    DeliverMessage(GetWorker(lease), state);
  }

  std::vector<LeaseId> TakeReclaimedLeases(ProcessId holder = kDriver) {
    std::vector<LeaseId> leases;
    for (const auto& reclaim : TakeSentMessages<wire::ReclaimLease>(holder)) {
      leases.push_back({reclaim.lease()});
    }
    return leases;
  }

  // Every worker that has been sent ExitRequest exits.
  void ExitRetiredWorkers() {
    for (const ProcessId worker : std::vector(launched)) {
      if (!TakeSentMessages<wire::ExitRequest>(worker).empty()) DeliverDeath(worker);
    }
  }

 private:
  LeaseId last_lease_id_;
  std::map<LeaseId, ProcessId> holders_;
  std::map<LeaseId, wire::RequestLeaseReply> replies_;
};

}  // namespace tenure
