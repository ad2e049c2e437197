#include "core_worker/actors/actor_manager.h"

#include <algorithm>
#include <utility>

#include "core_worker/actors/owned_actor.h"

namespace tenure {

ActorManager::ActorManager(Endpoint& endpoint, ReferenceCounter& reference_counter,
                           ObjectDirectory& directory, TaskManager& task_manager,
                           LeaseClient& lease_client, NameClient& name_client,
                           ActorTaskSubmitter& actor_task_submitter,
                           WarningReporter& warning_reporter)
    : endpoint_(endpoint),
      reference_counter_(reference_counter),
      directory_(directory),
      task_manager_(task_manager),
      lease_client_(lease_client),
      name_client_(name_client),
      actor_task_submitter_(actor_task_submitter),
      warning_reporter_(warning_reporter) {
  handlers_.push_back(
      endpoint.On<wire::ExitReply>([this](ProcessId from, wire::ExitReply&) { OnExit(from); }));
  handlers_.push_back(
      endpoint.On<wire::KillActor>([this](ProcessId, const wire::KillActor& request) {
        if (!actors_.contains({request.sequence()})) return;
        KillActor(*reference_counter_.FindOwned(request.sequence()),
                  request.allow_restart() ? RestartPolicy::kAllow : RestartPolicy::kForbid);
      }));
}

ActorManager::~ActorManager() = default;

void ActorManager::HandlePeerDeath(ProcessId peer, const wire::DeathInfo& /*death*/) {
  OnExit(peer);
}

void ActorManager::AwaitExit(ProcessId process, std::function<void()> on_exit) {
  if (process && !endpoint_.IsDown(process)) {
    destroying_[process] = std::move(on_exit);
  } else if (on_exit) {
    endpoint_.Defer(std::move(on_exit));
  }
}

void ActorManager::OnExit(ProcessId process) {
  const auto exited = destroying_.extract(process);
  if (!exited) return;
  ++destroyed_count_;
  if (exited.mapped()) exited.mapped()();
}

bool ActorManager::HasStartingWorkers() const {
  return std::ranges::any_of(actors_,
                             [](const auto& item) { return item.second->IsWorkerStarting(); });
}

std::vector<const ObjectEntry*> ActorManager::ListLiveActors() const {
  std::vector<const ObjectEntry*> entries;
  for (const auto& [id, actor] : actors_) {
    if (actor->entry().error() == nullptr) entries.push_back(&actor->entry());
  }
  return entries;
}

void ActorManager::CreateActor(TaskSpec constructor, const wire::ActorSpec& spec,
                               const ActorName& actor_name, const CreateCallback& done,
                               EndCallback on_end) {
  constructor.kind = wire::ACTOR_CREATION_TASK;
  constructor.concurrency = spec.concurrency();
  constructor.is_async = spec.is_async();
  constructor.uses_cpus = RequiresCpus(spec.lease());
  auto created = std::make_unique<OwnedActor>(*this, spec, actor_name, std::move(on_end));
  const TaskId id = task_manager_.CreateTask(std::move(constructor), *created, /*retries=*/0).id;
  OwnedActor& actor = *created;
  actors_.emplace(id, std::move(created));
  actor.Start(*reference_counter_.FindOwned(id.value), done);
}

// An actor that has an error may still be running, if it is being stopped.
void ActorManager::KillActor(ObjectEntry& actor, RestartPolicy restart_policy) {
  const bool allow_restart = restart_policy == RestartPolicy::kAllow;
  if (actor.is_owned() && allow_restart) {
    actors_.at({actor.id.sequence})->KillAndRestart();
    return;
  }
  if (actor.is_owned()) {
    KillOwnedActor(actor, OwnedActor::kKilledCause);
    return;
  }
  wire::KillActor request;
  request.set_sequence(actor.id.sequence);
  request.set_allow_restart(allow_restart);
  endpoint_.Send(GetOwnerId(actor.id), request);
  if (allow_restart || actor.error() != nullptr) return;
  directory_.SetResult(
      actor, MakeIntentionalError(wire::ERROR_ACTOR_DIED, "The actor was ended by Kill."));
  actor_task_submitter_.AbortTasks(actor);
}

void ActorManager::BeginStop(ObjectEntry& actor, std::function<void()> on_exit) {
  actors_.at({actor.id.sequence})->BeginStop(std::move(on_exit));
}

void ActorManager::DestroyActor(ObjectEntry& actor, std::string_view cause) {
  OwnedActor& owned = *actors_.at({actor.id.sequence});
  owned.MarkDead(MakeIntentionalError(wire::ERROR_ACTOR_DIED,
                                      owned.DescribeActor() + " " + std::string(cause)));
}

void ActorManager::KillOwnedActor(ObjectEntry& actor, std::string_view cause) {
  actors_.at({actor.id.sequence})->Kill(cause);
}

bool ActorManager::DestroyUnborrowedActors() {
  bool destroyed_any = false;
  for (auto& [id, actor] : actors_) {
    const ObjectEntry& entry = *reference_counter_.FindOwned(id.value);
    const auto* address = std::get_if<ActorAddress>(&entry.result());
    if (address == nullptr || entry.borrower_count() != 0 ||
        entry.ref_count(RefKind::kSubmitted) != 0 || entry.ref_count(RefKind::kContained) != 0 ||
        entry.ref_count(RefKind::kTransit) != 0) {
      continue;
    }
    AwaitExit(address->process, nullptr);
    actor->MarkDead(MakeIntentionalError(wire::ERROR_ACTOR_DIED,
                                         "The actor was destroyed when the Runtime ended."));
    destroyed_any = true;
  }
  return destroyed_any;
}

bool ActorManager::OnConstructed(PendingTask& constructor, const ErrorPtr& error) {
  return constructor.submitter != nullptr &&
         actors_.at(constructor.id)->OnConstructed(constructor, error);
}

void ActorManager::OnErase(ObjectEntry& actor) {
  const auto* address = std::get_if<ActorAddress>(&actor.result());
  if (address != nullptr) AwaitExit(address->process, nullptr);
  const auto ended = actors_.extract({actor.id.sequence});
  ended.mapped()->WarnIfTakeoverIsAbandoned();
  ended.mapped()->ReleaseResources(
      wire::ReturnLease::RETURN,
      MakeErrorPtr(wire::ERROR_ACTOR_DIED, "Its last handle was destroyed."));
}

}  // namespace tenure
