#pragma once

// Placement groups: bundles of resources that are reserved together, across nodes. Each function is
// thread-safe, and throws UsageError for a null group or when no Runtime exists.

#include <tenure/call_site.h>
#include <tenure/cluster.h>
#include <tenure/detail/export.h>
#include <tenure/detail/ref_base.h>
#include <tenure/detail/scheduling_options.h>
#include <tenure/ids.h>
#include <tenure/object_ref.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tenure {

enum class PlacementStrategy : std::uint8_t {
  kPack,          // on as few nodes as possible
  kSpread,        // on as many nodes as possible
  kStrictPack,    // all on one node
  kStrictSpread,  // each on a different node
};

struct PlacementGroupOptions {
  PlacementStrategy strategy = PlacementStrategy::kPack;
  std::string name{};            // for GetPlacementGroup; unique among the namespace's groups
  bool detached = false;         // it outlives its handles and its job, until RemovePlacementGroup
  bool waits_for_nodes = false;  // if it does not fit the cluster, it warns and stays pending
  NodeId preferred_node{};       // wins ties between nodes; by default the owner's node does
  // Empty, or for each bundle the labels that its node must have, as in {{"zone", {"a", "b"}}}.
  std::vector<std::vector<detail::LabelRequirement>> bundle_labels{};
};

enum class PlacementGroupState : std::uint8_t {
  kPending,       // nothing is reserved yet
  kCreated,       // every bundle is reserved
  kRescheduling,  // it has lost bundles with a node, and they are being placed again
  kRemoved,
  kFailed,  // it does not fit the cluster
};

struct PlacementGroupInfo {
  ObjectId id;
  std::string name;
  PlacementStrategy strategy{};
  bool detached{};
  PlacementGroupState state{};
  std::vector<Resources> bundles;
  std::vector<NodeId> bundle_nodes;  // by bundle index; null for a bundle that is not reserved
  bool infeasible{};   // the unreserved bundles would not fit even if every node were empty
  std::string reason;  // why the state is not kCreated
};

// A counted reference to a reservation, which ends when it has no handle, no unfinished task and no
// live actor. It is copied, compared, hashed and passed like an ObjectRef, and is null by default.
class PlacementGroup : public detail::RefBase<PlacementGroup> {
 public:
  PlacementGroup() = default;

  // Becomes ready once every bundle is reserved, and holds the group until then. Get throws
  // UnschedulableError if the group does not fit the cluster, PlacementGroupRemovedError if it was
  // removed, and OwnerDiedError if its owner died.
  [[nodiscard]] TENURE_API ObjectRef<void> Ready(CallSite site = CallSite()) const;
  // If the owner has died, only `id`, `state` (kRemoved) and `reason` are set.
  [[nodiscard]] TENURE_API PlacementGroupInfo GetInfo() const;
};

// Starts reserving all of `bundles`, and returns without waiting for that. Tasks and actors may be
// submitted to the group at once. Throws UsageError for an invalid or empty bundle, or a taken
// name.
[[nodiscard]] TENURE_API PlacementGroup CreatePlacementGroup(
    const std::vector<Resources>& bundles, PlacementStrategy strategy = PlacementStrategy::kPack,
    CallSite site = CallSite());
TENURE_API PlacementGroup CreatePlacementGroup(const std::vector<Resources>& bundles,
                                               const PlacementGroupOptions& options,
                                               CallSite site = CallSite());

// Ends the reservation for all holders, and kills the group's tasks and actors. Idempotent.
TENURE_API void RemovePlacementGroup(const PlacementGroup& group);
// Throws NotFoundError if no group in this job's namespace has `name`.
TENURE_API PlacementGroup GetPlacementGroup(std::string_view name, CallSite site = CallSite());
// For an ID from ListPlacementGroups. Throws NotFoundError if that group has no holder left.
TENURE_API PlacementGroup GetPlacementGroup(ObjectId id, CallSite site = CallSite());
// The group of the calling task or actor. Null if it has none.
TENURE_API PlacementGroup GetCurrentPlacementGroup(CallSite site = CallSite());
// Every group in the cluster that has a holder, in order of ID.
TENURE_API std::vector<PlacementGroupInfo> ListPlacementGroups();

namespace detail {

// Whether the calling task or actor was submitted with CaptureChildTasks, or inherited it.
TENURE_API bool CurrentTaskCapturesChildTasks();

}  // namespace detail
}  // namespace tenure

template <>
struct std::hash<tenure::PlacementGroup> {
  std::size_t operator()(const tenure::PlacementGroup& group) const noexcept {
    return std::hash<tenure::ObjectId>{}(group.Id());
  }
};
