#include "core_worker/actors/owned_actor.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <utility>

#include "common/config/runtime_config.h"
#include "common/types/death_info.h"
#include "common/util/logging.h"
#include "proto/worker.pb.h"

namespace tenure {
namespace {

// A process that crashes sooner than this after its constructor returned counts as a failed start.
constexpr Duration kMinHealthyUptime = std::chrono::seconds(1);
// The backoff's cap after such a crash. It is low because the actor may serve tasks between
// crashes.
constexpr Duration kMaxBackoffAfterConstruction = std::chrono::milliseconds(500);
constexpr std::uint32_t kUnlimitedRestarts = UINT32_MAX;

}  // namespace

ActorManager::OwnedActor::OwnedActor(ActorManager& manager, const wire::ActorSpec& spec,
                                     const ActorName& name, EndCallback on_end)
    : manager_(manager),
      request_(spec.lease()),
      libraries_(spec.libraries()),
      restarts_left_(spec.max_restarts()),
      on_end_(std::move(on_end)),
      name_(manager.name_client_, name),
      restart_backoff_(manager.endpoint_.config().min_restart_backoff,
                       manager.endpoint_.config().max_restart_backoff),
      retry_backoff_(manager.endpoint_.config().min_retry_backoff,
                     manager.endpoint_.config().max_retry_backoff),
      backoff_timer_(manager.endpoint_.timers(), [this] { ResumeConstructor(); }) {
  request_.set_for_actor(true);
}

void ActorManager::OwnedActor::Start(ObjectEntry& entry, const CreateCallback& done) {
  entry_ = &entry;
  request_.set_site(manager_.reference_counter_.sites().GetText(entry.site()));
  name_.Bind(entry.id, [this, done, retained = ScopedRefs(RefKind::kTransit, entry)](
                           NameClient::LookupResult result) {
    if (result.error) {
      MarkDead(MakeErrorPtr(wire::ERROR_ACTOR_DIED, result.error->message()));
    } else {
      StartConstructor();
    }
    done(retained[0], std::move(result));
  });
}

void ActorManager::OwnedActor::StartConstructor() {
  if (PendingTask* task = FindConstructor(); task != nullptr && !ended_) {
    manager_.task_manager_.StartTask(*task);
  }
}

bool ActorManager::OwnedActor::OnConstructed(PendingTask& constructor, const ErrorPtr& error) {
  if (error) {
    constructor.submitter = nullptr;  // TaskManager deletes the task when this returns
    const std::string message =
        absl::StrCat(DescribeActor(), " could not be constructed. ", error->message());
    if (error->intentional()) {
      MarkDead(MakeIntentionalError(wire::ERROR_ACTOR_DIED, message));
    } else {
      FailActor(wire::ERROR_ACTOR_DIED, message, *error);
    }
    return false;
  }
  construction_time_ = manager_.endpoint_.Now();
  retry_backoff_.Reset();
  address_ = {worker_, constructor.concurrency};
  PublishAddress();
  if (restarts_left_ != 0) return true;
  if (constructor.inputs.placement_group() == nullptr) return false;
  // The actor holds its group through its retained constructor.
  constructor.inputs.ReleaseAllButPlacementGroup();
  std::string().swap(constructor.payload);
  return true;
}

// A replacement takes its name over first, so that a lookup after its first reply finds it.
void ActorManager::OwnedActor::PublishAddress() {
  if (ended_ || !address_.process || name_.is_taking_over()) return;
  if (!name_.needs_takeover()) {
    manager_.directory_.SetResult(*entry_, address_);
    return;
  }
  name_.TakeOver([this, retained = ScopedRefs(RefKind::kTransit, *entry_)](const ErrorPtr& error) {
    if (!error) {
      PublishAddress();
    } else if (!ended_) {
      FailActor(wire::ERROR_ACTOR_DIED,
                absl::StrCat(DescribeActor(), " could not take its name over. ", error->message()));
    }
  });
}

void ActorManager::OwnedActor::Kill(std::string_view cause) {
  if (ended_) {
    if (manager_.destroying_.contains(worker_)) KillProcess();
    return;
  }
  MarkDead(MakeIntentionalError(wire::ERROR_ACTOR_DIED, DescribeActor() + " " + std::string(cause)),
           wire::ReturnLease::KILL);
  manager_.actor_task_submitter_.AbortTasks(*entry_);
}

void ActorManager::OwnedActor::KillAndRestart() {
  if (ended_ || restarts_left_ == 0) {
    Kill(kKilledCause);
  } else if (worker_) {
    KillProcess();
    address_ = {};
    manager_.directory_.ResetResult(*entry_);  // later calls wait for the next process
  } else if (!is_restart_) {
    SpendRestart();  // so that the outcome does not depend on whether its first process has started
  }
}

// Not through LeaseClient, which either must still report the death, or has returned the lease.
void ActorManager::OwnedActor::KillProcess() {
  wire::ReturnLease message;
  message.set_lease(lease_.value);
  message.set_mode(wire::ReturnLease::KILL);
  manager_.endpoint_.Send(GetRayletId(GetNodeId(worker_)), message);
}

void ActorManager::OwnedActor::BeginStop(std::function<void()> on_exit) {
  if (ended_) {
    const bool may_be_running = was_killed_ || manager_.destroying_.contains(worker_);
    manager_.AwaitExit(may_be_running ? worker_ : ProcessId{}, std::move(on_exit));
    return;
  }
  on_exit_ = std::move(on_exit);
  restarts_left_ = 0;
  name_.Release();
}

void ActorManager::OwnedActor::MarkDead(const ErrorPtr& error, wire::ReturnLease::Mode mode) {
  if (ended_) return;
  ReleaseResources(mode, error);
  manager_.directory_.SetResult(*entry_, error);
}

void ActorManager::OwnedActor::ReleaseResources(wire::ReturnLease::Mode mode,
                                                const ErrorPtr& error) {
  if (ended_) return;
  ended_ = true;
  was_killed_ = mode == wire::ReturnLease::KILL;
  backoff_timer_.Disarm();
  // Unbind first, so that the name is free by the time that anyone observes the process's exit.
  name_.Release();
  manager_.lease_client_.ReturnLease(lease_, mode);
  if (PendingTask* task = FindConstructor(); task != nullptr && task->submitter != nullptr) {
    task->submitter = nullptr;
    if (task->state() == PendingTask::State::kRetained) {
      manager_.task_manager_.DiscardTask(*task);
    } else {
      manager_.task_manager_.AbortTask(*task, error);
    }
  }
  if (on_exit_) manager_.AwaitExit(worker_, std::exchange(on_exit_, nullptr));
  if (on_end_) on_end_(entry_->id, worker_);
}

void ActorManager::OwnedActor::WarnIfTakeoverIsAbandoned() const {
  if (!name_.needs_takeover()) return;
  manager_.warning_reporter_.Warn(
      request_.site(),
      absl::StrCat(DescribeActor(),
                   " has ReplaceExisting, but its last handle was destroyed before its constructor "
                   "returned, so the old actor keeps the name. Keep the handle, or use Detached."));
}

PendingTask* ActorManager::OwnedActor::FindConstructor() {
  return manager_.task_manager_.FindTask({entry_->id.sequence});
}

std::string ActorManager::OwnedActor::DescribeActor() const {
  return absl::StrCat("The actor created at ", request_.site());
}

bool ActorManager::OwnedActor::HasRetriesLeft() const {
  return retry_backoff_.failure_count() < manager_.endpoint_.config().max_retryable_errors;
}

void ActorManager::OwnedActor::FailActor(wire::ErrorKind kind, std::string message,
                                         wire::ErrorInfo origin) {
  origin.set_kind(kind);
  origin.set_message(std::move(message));
  origin.clear_retryable();
  const auto error = std::make_shared<const wire::ErrorInfo>(std::move(origin));
  MarkDead(error);
  manager_.directory_.unread_errors().TrackError(error, entry_->site());
}

void ActorManager::OwnedActor::ResumeConstructor() {
  PendingTask* task = FindConstructor();
  DCHECK(task != nullptr);
  if (task->state() == PendingTask::State::kReady) OnTaskReady(*task);
}

void ActorManager::OwnedActor::OnTaskReady(PendingTask& task) {
  if (worker_) {
    if (manager_.task_manager_.ConfirmReady(task)) manager_.task_manager_.SendTask(task, worker_);
  } else if (!lease_ && !backoff_timer_.armed()) {
    request_.set_depth(task.depth);
    lease_ = manager_.lease_client_.RequestLease(request_, *this);
  }
}

void ActorManager::OwnedActor::OnTaskLeftWorker(PendingTask& /*task*/, Duration /*run_time*/) {}

const wire::RequestLease* ActorManager::OwnedActor::GetLeaseRequest() const { return &request_; }

// A restart that finds the store or the disk full is repeated, in a new process.
bool ActorManager::OwnedActor::RetryAfterError(PendingTask& task, const wire::ErrorInfo& error) {
  if (!is_restart_ || !error.retryable()) return false;
  if (!HasRetriesLeft()) return false;
  // Any other kind means that fetching the arguments failed, so the constructor did not run.
  if (error.kind() == wire::ERROR_TASK && !SpendRestart()) return false;
  manager_.warning_reporter_.Warn(
      request_.site(),
      absl::StrCat(DescribeActor(), " could not restart, and will try again. ", error.message()));
  manager_.lease_client_.ReturnLease(std::exchange(lease_, {}));
  worker_ = {};
  backoff_timer_.FireWithin(retry_backoff_.NextDelay());
  manager_.task_manager_.RetryTask(task);
  return true;
}

// OnWorkerDown has already run, and has spent the restart.
void ActorManager::OwnedActor::OnWorkerDied(PendingTask& task, bool /*is_oldest*/,
                                            const wire::DeathInfo& /*death*/) {
  manager_.task_manager_.RetryTask(task);
}

void ActorManager::OwnedActor::OnWorkerStarting(LeaseId lease) { starting_lease_ = lease; }

void ActorManager::OwnedActor::OnLeaseGranted(LeaseId /*lease*/, ProcessId worker) {
  worker_ = worker;
  if (libraries_.inherit()) manager_.endpoint_.Send(worker, libraries_);
  ResumeConstructor();
}

void ActorManager::OwnedActor::OnLeaseRejected(LeaseId /*lease*/, const wire::ErrorInfo& error) {
  lease_ = {};
  const bool unschedulable = error.kind() == wire::ERROR_UNSCHEDULABLE;
  // With unlimited restarts, wait indefinitely for a node: it may only be rebooting. It then has a
  // new ID, so that does not help an actor that requires the old one.
  const bool awaits_node = unschedulable && is_restart_ && restarts_left_ == kUnlimitedRestarts &&
                           request_.selector().node() == 0;
  if (awaits_node) {
    manager_.warning_reporter_.Warn(
        request_.site(),
        absl::StrCat(DescribeActor(),
                     " cannot restart, and with MaxRestarts(-1) its calls wait until a node with "
                     "its resources joins. ",
                     error.message()));
    backoff_timer_.FireWithin(manager_.endpoint_.config().min_retry_backoff);
  } else if (error.retryable() && HasRetriesLeft()) {
    backoff_timer_.FireWithin(retry_backoff_.NextDelay());
  } else if (error.intentional()) {
    MarkDead(MakeIntentionalError(
        wire::ERROR_ACTOR_DIED, absl::StrCat(DescribeActor(), " cannot start. ", error.message())));
  } else {
    FailActor(unschedulable ? wire::ERROR_UNSCHEDULABLE : wire::ERROR_ACTOR_DIED,
              absl::StrCat(DescribeActor(), " cannot start. ", error.message()));
  }
}

void ActorManager::OwnedActor::OnWorkerDown(LeaseId /*lease*/, const wire::DeathInfo& death) {
  lease_ = {};
  worker_ = {};
  address_ = {};
  manager_.task_manager_.ReportMemoryKill(
      request_.site(), DescribeActor(), death,
      restarts_left_ != 0 ? "It is restarted." : "It has no restarts left.");
  if (!SpendRestart()) {
    const std::string message =
        DescribeDeath(absl::StrCat(DescribeActor(), " is dead: its process"), death,
                      on_exit_ ? "It was being stopped, so it is not restarted."
                               : "It has no restarts left; MaxRestarts allows more.");
    // Stopping a node is not a crash, so only the tasks that it fails are reported.
    const bool was_stopped = death.reason() == wire::DeathInfo::NODE_STOPPED &&
                             std::holds_alternative<ActorAddress>(entry_->result());
    // `error_read` means that a borrower's in-flight task has already failed with this death.
    if (was_stopped || entry_->error_read() || IsIntentional(death)) {
      MarkDead(MakeDeathError(wire::ERROR_ACTOR_DIED, message, death));
    } else {
      FailActor(wire::ERROR_ACTOR_DIED, message);
    }
    return;
  }
  is_restart_ = true;
  DelayRestartIfCrashing(death);
  manager_.directory_.ResetResult(*entry_);
  if (PendingTask& task = *FindConstructor(); task.state() == PendingTask::State::kRetained) {
    manager_.task_manager_.StartTask(task);
  } else {
    ResumeConstructor();
  }
}

bool ActorManager::OwnedActor::SpendRestart() {
  if (restarts_left_ == 0) return false;
  if (restarts_left_ != kUnlimitedRestarts) --restarts_left_;
  return true;
}

// The first failed start is restarted at once, and consecutive ones back off.
void ActorManager::OwnedActor::DelayRestartIfCrashing(const wire::DeathInfo& death) {
  LOG(INFO) << DescribeDeath(absl::StrCat(DescribeActor(), " is restarting: its process"), death,
                             "");
  const bool was_constructed = FindConstructor()->state() == PendingTask::State::kRetained;
  // A SIGKILL or a node's death comes from outside, and does not predict the next start's result.
  const bool is_external = death.node_died() || death.signal() == SIGKILL;
  const bool had_failed_start = has_failed_start_;
  has_failed_start_ =
      !was_constructed ||
      (!is_external && manager_.endpoint_.Now() - construction_time_ < kMinHealthyUptime);
  if (!has_failed_start_) {
    restart_backoff_.Reset();
    return;
  }
  if (had_failed_start) {
    const Duration delay = restart_backoff_.NextDelay();
    backoff_timer_.FireWithin(was_constructed ? std::min(delay, kMaxBackoffAfterConstruction)
                                              : delay);
  }
  if (was_constructed && !had_failed_start) return;
  manager_.warning_reporter_.Warn(
      request_.site(),
      DescribeDeath(absl::StrCat(DescribeActor(),
                                 was_constructed ? " keeps crashing" : " died in its constructor",
                                 ": its process"),
                    death, "It is restarted, with a growing delay if this repeats."));
}

}  // namespace tenure
