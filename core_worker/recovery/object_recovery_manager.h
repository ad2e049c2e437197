#pragma once

#include <string>
#include <vector>

#include "core_worker/ownership/pin_client.h"
#include "core_worker/recovery/lineage_manager.h"

namespace tenure {

// Recovers an owned object whose primary copy is lost, and migrates one off a draining node. To
// recover, it pins a secondary copy if there is one, or else resubmits the producer. If neither is
// possible, the object fails with ERROR_OBJECT_LOST.
class ObjectRecoveryManager {
 public:
  ObjectRecoveryManager(Endpoint& endpoint, Pubsub& pubsub, ReferenceCounter& reference_counter,
                        ObjectDirectory& directory, PinClient& pin_client, LineageManager& lineage);

  // Recovers the objects that were pinned on `peer`, if it is a raylet.
  void HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death);
  // Reports that a read of `lost_location` failed with `error`. If that is still the location of
  // `entry`, the entry stops being ready until its owner has recovered it. A borrowed `entry` must
  // be registered.
  void ReportLostCopy(ObjectEntry& entry, const wire::ObjectLocation& lost_location,
                      const wire::ErrorInfo& error);

 private:
  void OnRelocate(const wire::RelocateObjectRequest& report);
  void OnObjectMissing(ObjectEntry& entry);
  void ResubmitProducers(ObjectEntry& entry);
  void RecoverObject(ObjectEntry& entry, std::string cause);
  void PinSecondaryCopy(ObjectEntry& entry, Pubsub::Subscribers secondary_raylets,
                        const std::string& cause);
  void ReconstructObject(ObjectEntry& entry, const std::string& cause);
  void MigrateObject(ObjectEntry& entry, NodeId to);
  void SetPrimaryLocation(ObjectEntry& entry, std::shared_ptr<const wire::ObjectLocation> location);

  Endpoint& endpoint_;
  Pubsub& pubsub_;
  ReferenceCounter& reference_counter_;
  ObjectDirectory& directory_;
  PinClient& pin_client_;
  LineageManager& lineage_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
