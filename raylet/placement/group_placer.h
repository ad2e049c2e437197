#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "raylet/placement/reservation_client.h"

namespace tenure {

using BundlesByNode = std::map<NodeId, std::vector<PlannedBundle>>;

// Where the bundles of one group are, and what GroupPlacer needs to reserve the others.
struct GroupPlacement {
  ObjectId id;
  wire::PlacementGroupSpec::Strategy strategy{};
  std::vector<BundleSpec> bundles;
  NodeId preferred_node;
  std::uint64_t ticket = 0;
  BundlesByNode committed;

  // The bundles that are not in `committed`.
  [[nodiscard]] std::vector<BundleIndex> ListUnplacedIndexes() const;
};

// Plans the unplaced bundles of `group` on `nodes`. With `includes_own_bundles`, the resources of
// `nodes` still include the group's committed bundles, which are then subtracted.
PlacementPlan PlanGroup(const GroupPlacement& group, std::vector<CandidateNode> nodes,
                        bool includes_own_bundles);

// Reserves the unplaced bundles of groups, oldest group first, all of them or none.
//
// A group that waits holds nothing, so groups cannot deadlock, and later requests may overtake it.
// To bound that, the oldest group that would fit if the present holders ended claims resources as
// they become free. A claim expires, since a holder may wait for work that the claim delays. The
// holders that outlive it are then assumed to be permanent, and the group's next claim is longer.
//
// The exception is a partial group, which has lost bundles with a node and keeps the others. If it
// is still unplaced after `unschedulable_timeout`, and would fit without younger partial groups,
// those are preempted.
class GroupPlacer {
 public:
  struct Callbacks {
    // `added` has just been committed, and added to `group.committed`.
    std::function<void(GroupPlacement& group, const BundlesByNode& added)> on_placed;
    // FindInfeasibleBundle has changed for `group`.
    std::function<void(GroupPlacement& group)> on_feasibility_changed;
  };

  GroupPlacer(Endpoint& endpoint, const Membership& membership, Callbacks callbacks);

  // Starts placing the unplaced bundles, or restarts after `group.committed` has shrunk. `group`
  // must stay valid until it is placed or released.
  void PlaceGroup(GroupPlacement& group);
  // Stops placing `group`, and releases its bundles on every node.
  void ReleaseGroup(GroupPlacement& group, wire::ReleaseBundles::Mode mode);
  // Call it after a node has joined, started draining or died.
  void HandleNodeChange(NodeId node, bool is_dead);

  // For a group that would not fit even if every node were empty, returns the bundle to name.
  [[nodiscard]] std::optional<BundleIndex> FindInfeasibleBundle(const GroupPlacement& group) const;
  // Whether nodes have been asked for the unplaced bundles of `group`.
  [[nodiscard]] bool IsReserving(const GroupPlacement& group) const {
    return pending_.contains(group.id) && pending_.at(group.id).attempt.has_value();
  }
  ReservationClient& client() { return client_; }
  [[nodiscard]] const ReservationClient& client() const { return client_; }

 private:
  // Groups with equal shapes fit in the same cases, so only the oldest of them is planned. The ID
  // is zero unless the group has committed bundles.
  using Shape = std::tuple<int, std::vector<BundleSpec>, ObjectId>;
  struct PendingGroup;
  struct ShapeQueue {
    std::map<std::uint64_t, PendingGroup*> by_ticket;
    std::optional<BundleIndex> infeasible_index;
    // Of the unplaced bundles. The shape is planned only if the nodes have this much together.
    ResourceSet total_demand;
  };
  using ShapeQueues = std::map<Shape, ShapeQueue>;
  // One round of the two-phase reservation.
  struct ReservationAttempt {
    BundlesByNode unsent;
    BundlesByNode unanswered;
    BundlesByNode reserved;
    bool has_failed = false;
  };
  struct PendingGroup {
    GroupPlacement* group = nullptr;
    Time start_time;
    Duration claim_duration{};
    bool was_rejected = false;
    std::optional<ShapeQueues::iterator> queue;  // exactly one of these two is set
    std::optional<ReservationAttempt> attempt;
  };
  struct ActiveClaim {
    ObjectId group;
    std::set<NodeId> nodes;
  };

  void Enqueue(PendingGroup& pending);
  void Dequeue(PendingGroup& pending);
  void ErasePendingGroup(ObjectId id);
  [[nodiscard]] PlacementPlan Plan(const GroupPlacement& group,
                                   ReservationClient::Capacity capacity) const;
  // The sum over the nodes, ignoring claims.
  [[nodiscard]] ResourceSet SumCapacity(ReservationClient::Capacity capacity) const;
  [[nodiscard]] std::map<std::uint64_t, PendingGroup*> ListFeasibleHeads() const;
  void RunPass();
  void StartAttempt(PendingGroup& pending, PlacementPlan plan);
  void AdvanceAttempt(PendingGroup& pending);
  void HandleResult(ObjectId id, NodeId node, bool is_reserved);
  void CommitAttempt(PendingGroup& pending);
  void PreemptPartialGroups();
  void PreemptFor(const GroupPlacement& group);
  void StartClaim();
  void EndClaim(bool has_expired);

  Endpoint& endpoint_;
  const Callbacks callbacks_;
  DeferredTask pass_;
  ReservationClient client_;
  std::map<ObjectId, PendingGroup> pending_;
  ShapeQueues queues_;
  std::size_t attempt_count_ = 0;
  std::optional<ActiveClaim> claim_;
  Timer preemption_timer_;
  Timer claim_timer_;        // expires `claim_`
  Timer claim_delay_timer_;  // no claim starts while it is armed
};

}  // namespace tenure
