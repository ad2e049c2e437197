#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/rpc/pending_requests.h"
#include "raylet/placement/bundle_router.h"
#include "raylet/placement/bundle_scheduler.h"

namespace tenure {

// The placement groups whose owners are on this node: their lifecycle, the requests of their
// holders, and the lease requests that wait for their bundles to be reserved.
class GroupCoordinator {
 public:
  struct Options {
    // No node can join, so an infeasible group fails without waiting for `unschedulable_timeout`.
    bool is_private_cluster = false;
    std::function<void(JobId, const std::string&)> print_warning;
  };

  GroupCoordinator(Endpoint& endpoint, Membership& membership, BundleScheduler& bundle_scheduler,
                   Options options);

  // Sends `request` to a node that has a bundle for it, once there is one, or fails it.
  void RouteRequest(LeaseRequest request);
  // Ignores a request that is not waiting here.
  void CancelRequest(LeaseKey key);
  void ListPendingLeases(std::vector<PendingLease>& pending) const;

  [[nodiscard]] std::size_t group_count() const { return groups_.size(); }
  // In order of ID, and at most `max_count`. With `only_unplaced`, those that wait for nodes.
  [[nodiscard]] std::vector<wire::PlacementGroupInfo> ListGroups(std::size_t max_count,
                                                                 bool only_unplaced) const;

 private:
  struct Group : GroupPlacement {
    Group(GroupCoordinator& coordinator, ObjectId group_id, wire::PlacementGroupSpec group_spec);

    [[nodiscard]] bool IsUnplaced() const {
      return state == wire::PlacementGroupInfo::PENDING ||
             state == wire::PlacementGroupInfo::RESCHEDULING;
    }

    wire::PlacementGroupSpec spec;
    wire::PlacementGroupInfo::State state = wire::PlacementGroupInfo::PENDING;
    std::optional<wire::ErrorInfo> error;  // once REMOVED or FAILED
    BundleRouter router;
    std::set<LeaseKey> waiting_keys;
    std::map<ProcessId, RequestId> ready_waiters;  // a process has one AwaitPlacementGroup at most
    bool has_warned = false;
    Timer infeasible_timer;
  };

  void HandleRegister(ProcessId owner, wire::RegisterPlacementGroup& request);
  void HandleAwait(ProcessId from, const wire::AwaitPlacementGroup& request);
  void HandleList(ProcessId from, const wire::ListPlacementGroups& request);
  void HandlePreempt(ObjectId id);
  void HandleProcessDeath(ProcessId process);
  void HandleNodeChange(NodeId node, bool is_dead);
  void HandlePlaced(Group& group, const BundlesByNode& added);
  void HandleInfeasibleTimeout(Group& group);

  Group* FindGroup(ObjectId id);
  void ReleaseAllBundles(Group& group, wire::ReleaseBundles::Mode mode);
  void UpdateInfeasibleTimer(Group& group);
  void EndGroup(Group& group, wire::PlacementGroupInfo::State state, const wire::ErrorInfo& error,
                wire::ReleaseBundles::Mode mode);
  void EraseGroup(Group& group, wire::ReleaseBundles::Mode mode);
  void FailWaiters(Group& group, const wire::ErrorInfo& error);
  // `error` is null for a success.
  void SendReply(ProcessId to, RequestId request, const wire::ErrorInfo* error);
  [[nodiscard]] wire::ErrorInfo MakeMissingGroupError(ObjectId id) const;
  [[nodiscard]] Duration GetInfeasibleTimeout() const;
  [[nodiscard]] std::string DescribeInfeasibility(const Group& group, BundleIndex index) const;
  [[nodiscard]] wire::PlacementGroupInfo DescribeGroup(const Group& group) const;

  Endpoint& endpoint_;
  const Membership& membership_;
  BundleScheduler& bundle_scheduler_;
  const Options options_;
  std::map<ObjectId, Group> groups_;
  std::size_t bundle_count_ = 0;
  std::pair<JobId, std::string> last_warning_;  // a loop may create many equal groups
  std::map<LeaseKey, LeaseRequest> waiting_requests_;
  GroupPlacer placer_;
  PendingRequests<wire::ListPlacementGroupsReply> list_requests_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
