#include "core_worker/operations/actor_exit.h"

#include <algorithm>
#include <chrono>
#include <variant>

#include "common/config/runtime_config.h"

namespace tenure {
namespace {

constexpr Duration kDrainPollInterval = std::chrono::milliseconds(2);

}  // namespace

KillActorOperation::KillActorOperation(const OperationDependencies& core, ObjectEntry& actor,
                                       RestartPolicy restart_policy)
    : endpoint_(core.endpoint),
      deadline_(core.endpoint.Now() + core.endpoint.config().actor_kill_timeout) {
  if (const auto* address = std::get_if<ActorAddress>(&actor.result())) process_ = address->process;
  core.actor_manager.KillActor(actor, restart_policy);
  if (process_) endpoint_.Watch(process_);
}

OptionalWait KillActorOperation::Advance() {
  if (CanAdvance() || endpoint_.Now() >= deadline_) return std::nullopt;
  return OperationWait{CpuReleasePolicy::kRetain, deadline_};
}

ActorDestructorsOperation::ActorDestructorsOperation(const OperationDependencies& core)
    : core_(core),
      deadline_(core.endpoint.Now() + std::max(core.endpoint.config().actor_destructor_timeout,
                                               core.endpoint.config().shutdown_stall_timeout)) {
  core.reference_counter.Sweep();  // releases the actors whose last handles are gone
}

OptionalWait ActorDestructorsOperation::Advance() {
  core_.reference_counter.Sweep();  // and those whose last calls have finished
  const Time now = core_.endpoint.Now();
  // The deadline covers the calls too, or a long queue could delay the exit for hours.
  is_draining_ = now < deadline_ && core_.actor_call_drainer.PollCalls();
  if (is_draining_) return OperationWait{CpuReleasePolicy::kRelease, now + kDrainPollInterval};
  if (CanAdvance() || now >= deadline_) return std::nullopt;
  return OperationWait{CpuReleasePolicy::kRelease, deadline_};
}

}  // namespace tenure
