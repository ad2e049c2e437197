#include "core_worker/operations/shutdown_operation.h"

#include "proto/lease.pb.h"
#include "proto/worker.pb.h"

namespace tenure {

ShutdownOperation::ShutdownOperation(const OperationDependencies& core, TaskLifecycle& lifecycle)
    : core_(core), actor_owner_{core.task_receiver.actor().id.owner} {
  lifecycle.EndLease();
  if (core.task_receiver.shutdown_requested()) return;
  // Before any wait, which would count against the timeout of the actor's destructor.
  core.endpoint.Send(core.endpoint.raylet(), wire::ExitReply());
  if (actor_owner_) {
    destructors_.emplace(core);
  } else {
    stage_ = Stage::kLingering;
  }
}

bool ShutdownOperation::CanAdvance() const {
  if (core_.task_receiver.shutdown_requested()) return true;
  if (destructors_) return destructors_->CanAdvance();
  return !core_.reference_counter.HasBorrowers() && core_.task_manager.unfinished_count() == 0 &&
         !core_.task_reply_sender.HasUnackedReplies();
}

OptionalWait ShutdownOperation::Advance() {
  if (!core_.task_receiver.shutdown_requested()) {
    if (const OptionalWait wait = WaitUntilUnneeded()) return wait;
  }
  wire::WorkerExiting message;
  message.set_stage(wire::WorkerExiting::EXIT_HANDLERS);
  core_.endpoint.Send(core_.endpoint.raylet(), message);
  return std::nullopt;
}

OptionalWait ShutdownOperation::WaitUntilUnneeded() {
  if (stage_ == Stage::kDestroyingActor) {
    if (const OptionalWait wait = destructors_.value().Advance()) return wait;
    // The owner must see the instance's borrows released, to destroy those actors next.
    core_.pubsub.FlushAll();
    core_.endpoint.Send(actor_owner_, wire::ExitReply());
    stage_ = Stage::kLingering;
    destructors_.reset();
  }
  if (stage_ == Stage::kLingering) {
    if (!CanAdvance()) {
      has_lingered_ = true;
      return OperationWait{};
    }
    stage_ = Stage::kDestroyingRemainingActors;
    destructors_.emplace(core_);
  }
  return destructors_.value().Advance();
}

}  // namespace tenure
