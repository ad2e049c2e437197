#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/placement/placement_groups.h"
#include "common/rpc/pending_requests.h"
#include "core_worker/naming/name_client.h"
#include "core_worker/ownership/object_directory.h"
#include "proto/placement_group.pb.h"

namespace tenure {

// A process's side of placement groups. A group is an object whose value is its spec, so it is
// counted and passed like any other. Its owner registers it with the local raylet, which reserves
// the bundles, and unregisters it when the last holder is gone.
//
// Each `done` is called once, and never before its method returns unless that is stated.
class PlacementGroupManager {
 public:
  // `group` is empty if `error` is set.
  struct CreateResult {
    ScopedRefs group;
    ErrorPtr error;
  };
  using CreateCallback = std::function<void(CreateResult)>;
  using Infos = std::vector<wire::PlacementGroupInfo>;

  PlacementGroupManager(Endpoint& endpoint, ReferenceCounter& reference_counter,
                        BorrowerProtocol& borrower_protocol, ObjectDirectory& directory,
                        NameClient& name_client);

  // Completes once the group is registered and its name is bound. Sets `spec.site`.
  void CreateGroupAsync(wire::PlacementGroupSpec spec, CallSiteId site, const CreateCallback& done);
  // Completes once the name is free and the coordinator has sent its releases.
  void RemoveGroupAsync(ObjectId group, std::function<void()> done);
  // Returns an owned object that becomes ready when every bundle of `group` is reserved. The caller
  // must add a reference to it before deferred work runs.
  ObjectEntry& GetReadyObject(ObjectEntry& group, CallSiteId site);
  // Yields `group`, or nothing if it has ended. A zero ID yields all the cluster's groups.
  void ListGroupsAsync(ObjectId group, std::function<void(Infos)> done);

  // Whether ValidateDemand can be called. Otherwise wait until `group` is ready.
  [[nodiscard]] bool CanValidateDemand(const ObjectEntry& group) const {
    return group.ready() || bundle_cache_.contains(group.id);
  }
  // Returns a message if no bundle that `bundle_index` selects could ever satisfy `demand`.
  std::optional<std::string> ValidateDemand(const ObjectEntry& group, int bundle_index,
                                            const ResourceSet& demand);

  // Returns the group for which the owned object `ready` waits, or a zero ID.
  [[nodiscard]] ObjectId FindAwaitedGroup(const ObjectEntry& ready) const;

  // Ends the reservation of an owned `group` that only lineage refers to. Idempotent.
  void UnregisterGroup(const ObjectEntry& group);
  void OnErase(const ObjectEntry& entry) {
    if (entry.origin() == RefOrigin::kPlacementGroup || IsPlacementGroupId(entry.id)) {
      EraseRecords(entry);
    }
  }

 private:
  struct OwnedGroup {
    NameClient::Name name;      // its text is empty unless it is bound
    ScopedRefs detached_ref{};  // in the keeper
    bool is_removed = false;
  };
  struct ReadyWait {
    ScopedRefs group;
    std::uint64_t ready_sequence = 0;
    RequestId request;
  };
  struct CachedBundles {
    std::vector<ResourceSet> by_index;
    std::vector<ResourceSet> distinct;
  };

  void CreateOwnedGroup(const wire::PlacementGroupSpec& spec, CallSiteId site,
                        const CreateCallback& done);
  void BindName(const ScopedRefs& group, const wire::PlacementGroupSpec& spec,
                const CreateCallback& done);
  void SendToKeeper(ProcessId keeper, const wire::PlacementGroupSpec& spec, CallSiteId site,
                    const CreateCallback& done);
  void HandleDetach(ProcessId from, const wire::DetachPlacementGroup& request);
  void HandleRemove(ProcessId from, const wire::RemovePlacementGroup& request);
  void HandleAwaitReply(ObjectId group, const wire::PlacementGroupReply* reply);
  const CachedBundles* FindBundles(const ObjectEntry& group);
  void EraseRecords(const ObjectEntry& entry);

  Endpoint& endpoint_;
  ReferenceCounter& reference_counter_;
  BorrowerProtocol& borrower_protocol_;
  ObjectDirectory& directory_;
  NameClient& name_client_;
  std::map<std::uint64_t, OwnedGroup> owned_groups_;  // by sequence number
  std::map<ObjectId, ReadyWait> ready_waits_;         // by group
  std::map<std::uint64_t, ObjectId> awaited_groups_;  // by the ready object's sequence number
  std::map<ObjectId, CachedBundles> bundle_cache_;
  PendingRequests<wire::PlacementGroupReply> requests_;
  PendingRequests<wire::ListPlacementGroupsReply> list_requests_;
  PendingRequests<wire::LocateKeeperReply> locate_requests_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
