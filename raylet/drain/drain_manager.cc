#include "raylet/drain/drain_manager.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <chrono>
#include <utility>

#include "common/text/plural.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

constexpr Duration kDrainPollInterval = std::chrono::milliseconds(50);
// Longer, because each check scans the workers' reference tables.
constexpr Duration kOwnerPollInterval = std::chrono::milliseconds(500);
constexpr Duration kProgressInterval = std::chrono::seconds(2);
// How long callers have to acknowledge the return of the calls that never started.
constexpr Duration kReturnCallsTimeout = std::chrono::seconds(2);
// How long a drained node waits for StopDrainedNode from a command that may have been interrupted.
constexpr Duration kStopDelay = std::chrono::seconds(1);

}  // namespace

DrainManager::DrainManager(Endpoint& endpoint, GcsClient& gcs, NodeHooks hooks)
    : endpoint_(endpoint),
      gcs_(gcs),
      hooks_(std::move(hooks)),
      ownership_check_(endpoint),
      step_timer_(endpoint.timers(), [this] { AdvanceStage(); }),
      progress_timer_(endpoint.timers(), [this] { ReportProgress(); }) {
  handlers_.push_back(
      endpoint.On<wire::DrainNode>(std::bind_front(&DrainManager::OnDrainRequest, this)));
  handlers_.push_back(
      endpoint.On<wire::ActorPaused>([this](ProcessId actor, wire::ActorPaused& reply) {
        const auto pending = unacknowledged_commands_.find(actor);
        if (pending == unacknowledged_commands_.end()) return;
        if (pending->second == reply.sequence_number()) pending->second = 0;
      }));
  handlers_.push_back(endpoint.On<wire::ActorTasksDeferred>(
      [this](ProcessId actor, wire::ActorTasksDeferred& deferred) {
        if (stage_ != Stage::kPausingActors) return;
        deferred_callers_.emplace(ProcessId{deferred.caller()}, actor);
        AdmitCallsOfBusyActors();
      }));
  handlers_.push_back(endpoint.On<wire::StopDrainedNode>([this](ProcessId, wire::StopDrainedNode&) {
    if (stage_ == Stage::kDrained) step_timer_.FireWithin({});
  }));
}

void DrainManager::OnDrainRequest(ProcessId from, const wire::DrainNode& request) {
  requesters_.insert(from);
  if (stage_ == Stage::kServing &&
      gcs_.membership().GetHeadNodeId() == GetNodeId(endpoint_.self())) {
    return SendReply(absl::FailedPreconditionError(
        "it is the head, whose published objects and detached actors cannot move; use `tenure "
        "stop` on its machine to end it"));
  }
  if (stage_ >= Stage::kDrained) return SendReply(absl::OkStatus());
  actor_timeout_ = std::chrono::seconds(request.actor_timeout_seconds());
  // A later request without --force does not undo a forced drain that is in progress.
  is_forced_ = request.force() || (is_forced_ && stage_ != Stage::kServing);
  last_progress_text_.clear();
  if (stage_ == Stage::kReturningCalls) return;
  progress_timer_.FireWithin(kProgressInterval);
  if (stage_ != Stage::kServing) return;
  LOG(INFO) << "Draining";
  gcs_.StartDraining();
  EnterStage(Stage::kFinishingTasks);
}

void DrainManager::EnterStage(Stage stage) {
  stage_ = stage;
  stage_start_time_ = endpoint_.Now();
  if (stage == Stage::kReturningCalls) {
    progress_timer_.Disarm();
    for (const ProcessId actor : hooks_.list_actors()) {
      SendPauseCommand(actor, wire::PauseActor::LEAVE);
    }
  }
  step_timer_.FireWithin({});
}

void DrainManager::AdvanceStage() {
  const Duration elapsed = endpoint_.Now() - stage_start_time_;
  switch (stage_) {
    case Stage::kFinishingTasks:
      // Tasks and drivers come first, because they may be waiting for the actors.
      if (!AreTasksFinished()) return step_timer_.FireWithin(kDrainPollInterval);
      return CheckOwners(Stage::kPausingActors);
    case Stage::kPausingActors:
      if (const std::size_t busy_count = PauseActors(); busy_count != 0) {
        AdmitCallsOfBusyActors();
        // A call may never end, or may wait for a deferred call from another node.
        if (elapsed < actor_timeout_) return step_timer_.FireWithin(kDrainPollInterval);
        SendProgress("--actor-timeout has expired: " + FormatCount(busy_count, "actor") +
                     " may be stopped in mid-call.");
      }
      deferred_callers_.clear();
      return EnterStage(Stage::kMovingObjects);
    case Stage::kMovingObjects:
      return hooks_.move_objects([this](const absl::Status& status) { OnObjectsMoved(status); });
    case Stage::kRecheckingOwners:
      return CheckOwners(Stage::kReturningCalls);
    case Stage::kReturningCalls:
      if (PauseActors() != 0 && elapsed < kReturnCallsTimeout) {
        return step_timer_.FireWithin(kDrainPollInterval);
      }
      // An object that another drain was already sending here may have been pinned since the move.
      return hooks_.move_objects([this](const absl::Status& status) {
        if (!status.ok()) {
          // The actors have returned their calls and cannot resume, so the drain waits instead.
          SendProgress(absl::StrCat("Waiting, because ", status.message(), "."));
          return step_timer_.FireWithin(kOwnerPollInterval);
        }
        stage_ = Stage::kDrained;
        step_timer_.FireWithin(kStopDelay);
        SendReply(absl::OkStatus());
      });
    case Stage::kDrained:
      // The same during kStopDelay. The drain has been acknowledged, so the node stops regardless.
      return hooks_.move_objects([this](const absl::Status& status) {
        LOG_IF(WARNING, !status.ok()) << "Stopping with pinned objects: " << status.message();
        stage_ = Stage::kStopped;
        hooks_.stop();
      });
    case Stage::kServing:
    case Stage::kStopped:
      return;
  }
}

bool DrainManager::AreTasksFinished() const {
  // The scheduler rejects work only once the GCS has confirmed the new state.
  const Membership::Node* const self = gcs_.membership().FindNode(GetNodeId(endpoint_.self()));
  return self != nullptr && self->info.state() == wire::NODE_DRAINING && hooks_.count_tasks() == 0;
}

void DrainManager::CheckOwners(Stage next_stage) {
  if (is_forced_) return OnOwnersChecked(next_stage, "");
  ownership_check_.Start(
      hooks_.list_workers(), hooks_.get_keeper(), [this, next_stage](const std::string& blocker) {
        // The jobs are listed last, so that a driver that joined during the check is included.
        const std::vector<wire::JobInfo> jobs = gcs_.ListLocalJobs();
        if (jobs.empty()) return OnOwnersChecked(next_stage, blocker);
        OnOwnersChecked(next_stage, absl::StrCat("Waiting for ", FormatCount(jobs.size(), "job"),
                                                 " with a driver on this node to end, such as \"",
                                                 jobs.front().program(), "\". ", blocker));
      });
}

void DrainManager::OnOwnersChecked(Stage next_stage, const std::string& blocker) {
  blocker_ = is_forced_ ? "" : blocker;
  if (blocker_.empty()) return EnterStage(next_stage);
  // The borrowers and drivers may need the actors in order to finish.
  ResumeActors();
  stage_ = Stage::kFinishingTasks;
  step_timer_.FireWithin(kOwnerPollInterval);
}

std::size_t DrainManager::PauseActors() {
  std::size_t busy_count = 0;
  for (const ProcessId actor : hooks_.list_actors()) {
    if (!unacknowledged_commands_.contains(actor)) SendPauseCommand(actor, wire::PauseActor::PAUSE);
    if (unacknowledged_commands_[actor] != 0) ++busy_count;
  }
  return busy_count;
}

void DrainManager::ResumeActors() {
  for (const auto& [actor, sequence_number] : std::exchange(unacknowledged_commands_, {})) {
    endpoint_.Send(actor, wire::PauseActor());
  }
}

void DrainManager::SendPauseCommand(ProcessId actor, wire::PauseActor::Command command,
                                    ProcessId admitted_caller) {
  ++last_sequence_number_;
  unacknowledged_commands_[actor] = last_sequence_number_;
  wire::PauseActor request;
  request.set_command(command);
  request.set_sequence_number(last_sequence_number_);
  request.set_admitted_caller(admitted_caller.value);
  endpoint_.Send(actor, request);
}

// A busy actor may be waiting for a call that a paused actor has deferred. The actor that is told
// to run it counts as busy again, so its own calls are admitted in turn.
void DrainManager::AdmitCallsOfBusyActors() {
  std::erase_if(deferred_callers_, [this](const auto& deferred) {
    const auto& [caller, actor] = deferred;
    const auto pending = unacknowledged_commands_.find(caller);
    const bool is_busy = pending != unacknowledged_commands_.end() && pending->second != 0;
    if (!is_busy || endpoint_.IsDown(caller)) return false;
    SendPauseCommand(actor, wire::PauseActor::PAUSE, caller);
    return true;
  });
}

void DrainManager::OnObjectsMoved(const absl::Status& status) {
  if (status.ok()) return EnterStage(Stage::kRecheckingOwners);
  LOG(WARNING) << "Cannot drain: " << status.message();
  progress_timer_.Disarm();
  stage_ = Stage::kServing;
  ResumeActors();
  SendReply(status);
}

void DrainManager::ReportProgress() {
  progress_timer_.FireWithin(kProgressInterval);
  if (stage_ == Stage::kMovingObjects) return SendProgress(hooks_.describe_move());
  if (stage_ == Stage::kPausingActors) {
    return SendProgress("Waiting for the calls of " + FormatCount(PauseActors(), "actor") +
                        " to finish.");
  }
  if (const std::size_t task_count = hooks_.count_tasks(); task_count != 0) {
    SendProgress("Waiting for " + FormatCount(task_count, "task") + " to finish.");
  } else if (!AreTasksFinished()) {
    SendProgress("Waiting for the GCS to reply.");
  } else if (!blocker_.empty()) {
    SendProgress(absl::StrCat(absl::StripTrailingAsciiWhitespace(blocker_),
                              " With --force, the drain does not wait for this."));
  }
}

void DrainManager::SendProgress(const std::string& text) {
  if (text == last_progress_text_) return;
  last_progress_text_ = text;
  wire::DrainProgress progress;
  progress.set_text(text);
  for (const ProcessId requester : requesters_) endpoint_.Send(requester, progress);
}

void DrainManager::SendReply(const absl::Status& status) {
  wire::NodeDrained reply;
  reply.set_error(std::string(status.message()));
  for (const ProcessId requester : std::exchange(requesters_, {})) endpoint_.Send(requester, reply);
}

}  // namespace tenure
