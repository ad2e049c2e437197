#include "core_worker/task_execution/actor_drain_handler.h"

namespace tenure {

ActorDrainHandler::ActorDrainHandler(Endpoint& endpoint, TaskReceiver& task_receiver)
    : endpoint_(endpoint), task_receiver_(task_receiver) {
  handlers_.push_back(endpoint.On<wire::PauseActor>(
      [this](ProcessId, const wire::PauseActor& request) { OnPauseActor(request); }));
  handlers_.push_back(
      endpoint.On<wire::FlushBarrier>(std::bind_front(&ActorDrainHandler::OnFlushBarrier, this)));
}

void ActorDrainHandler::HandlePeerDeath(ProcessId peer) {
  if (!unconfirmed_.contains(peer)) return;
  unconfirmed_.erase(peer);
  ReportIfConfirmed();
}

void ActorDrainHandler::OnPauseActor(const wire::PauseActor& request) {
  sequence_number_ = request.sequence_number();
  if (request.command() == wire::PauseActor::PAUSE) {
    task_receiver_.AdmitDeferredTasks({request.admitted_caller()});
    task_receiver_.Pause([this] { SendFlushBarriers(); });
  } else if (request.command() == wire::PauseActor::LEAVE) {
    migrating_ = true;
    task_receiver_.BeginMigration();
    SendFlushBarriers();
  } else {
    task_receiver_.Resume();
  }
}

void ActorDrainHandler::OnFlushBarrier(ProcessId from, wire::FlushBarrier& barrier) {
  if (!barrier.acknowledged()) {
    barrier.set_acknowledged(true);
    endpoint_.Send(from, barrier);
    return;
  }
  const auto unconfirmed = unconfirmed_.find(from);
  if (unconfirmed == unconfirmed_.end()) return;
  unconfirmed_.erase(unconfirmed);
  ReportIfConfirmed();
}

// A reply that is still in the relay when the node stops would be lost.
void ActorDrainHandler::SendFlushBarriers() {
  for (const ProcessId caller : task_receiver_.GetCallers()) {
    if (endpoint_.IsDown(caller)) continue;
    unconfirmed_.insert(caller);
    endpoint_.Send(caller, wire::FlushBarrier());
  }
  ReportIfConfirmed();
}

void ActorDrainHandler::ReportIfConfirmed() {
  if (!unconfirmed_.empty() || !(migrating_ || task_receiver_.IsQuiescent())) return;
  wire::ActorPaused reply;
  reply.set_sequence_number(sequence_number_);
  endpoint_.Send(endpoint_.raylet(), reply);
}

}  // namespace tenure
