#pragma once

#include "core_worker/actors/actor_manager.h"
#include "core_worker/recovery/object_recovery_manager.h"

namespace tenure {

// The components of a CoreWorker that the keeper and its client use. It outlives both.
struct KeeperDependencies {
  Endpoint& endpoint;
  ReferenceCounter& reference_counter;
  BorrowerProtocol& borrower_protocol;
  ObjectDirectory& directory;
  PinClient& pin_client;
  NameClient& name_client;
  ActorManager& actor_manager;
  ObjectRecoveryManager& recovery_manager;
};

}  // namespace tenure
