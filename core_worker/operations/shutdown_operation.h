#pragma once

#include <cstdint>
#include <optional>

#include "core_worker/operations/actor_exit.h"
#include "core_worker/operations/task_lifecycle.h"

namespace tenure {

// The last phase of a worker, which starts once it has stopped executing and has destroyed its
// actor instance. It reports that to the actor's owner and to the raylet, and completes when the
// process can exit without harm to any other, or at once if the raylet requested a shutdown. The
// caller must then exit the process, for which the raylet allows `worker_exit_timeout`.
class ShutdownOperation {
 public:
  ShutdownOperation(const OperationDependencies& core, TaskLifecycle& lifecycle);

  OptionalWait Advance();
  [[nodiscard]] bool CanAdvance() const;

  // Whether it had to wait for borrowers, submitted tasks or acknowledgements.
  [[nodiscard]] bool has_lingered() const { return has_lingered_; }

 private:
  enum class Stage : std::uint8_t {
    kDestroyingActor,  // waiting for the actors that the destroyed instance released
    kLingering,
    kDestroyingRemainingActors,
  };

  OptionalWait WaitUntilUnneeded();

  const OperationDependencies& core_;
  const ProcessId actor_owner_;  // zero if this worker hosted no actor
  Stage stage_ = Stage::kDestroyingActor;
  std::optional<ActorDestructorsOperation> destructors_;  // empty while lingering
  bool has_lingered_ = false;
};

}  // namespace tenure
