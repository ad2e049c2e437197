#pragma once

// Operations that wait for an actor's process to exit.

#include "core_worker/operations/operation.h"
#include "core_worker/operations/operation_dependencies.h"

namespace tenure {

// Kills an actor, and waits up to `actor_kill_timeout` for its process to die, so that no task that
// any process submits afterwards can reach it.
class KillActorOperation {
 public:
  KillActorOperation(const OperationDependencies& core, ObjectEntry& actor,
                     RestartPolicy restart_policy);

  OptionalWait Advance();
  [[nodiscard]] bool CanAdvance() const { return !process_ || endpoint_.IsDown(process_); }

 private:
  Endpoint& endpoint_;
  const Time deadline_;
  ProcessId process_;  // zero if the actor's address is unknown
};

// Waits for the actors that this process has released: for their calls as ActorCallDrainer allows,
// and then for their destructors. Both share one deadline, the longer of `actor_destructor_timeout`
// and `shutdown_stall_timeout`. The actors would be killed if their owner exited first.
//
// It may be run again after more actors were released, and then keeps its deadline.
class ActorDestructorsOperation {
 public:
  explicit ActorDestructorsOperation(const OperationDependencies& core);

  OptionalWait Advance();
  [[nodiscard]] bool CanAdvance() const {
    return !is_draining_ && !core_.actor_manager.HasPendingDestructors();
  }

 private:
  const OperationDependencies& core_;
  Time deadline_;  // for the calls and the destructors
  bool is_draining_ = false;
};

}  // namespace tenure
