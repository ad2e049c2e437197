#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "core_worker/actors/actor_task_submitter.h"
#include "core_worker/naming/actor_name_binding.h"
#include "core_worker/task_submission/lease_client.h"
#include "proto/keeper.pb.h"

namespace tenure {

// Whether an actor that is killed may spend a restart.
enum class RestartPolicy : std::uint8_t { kForbid, kAllow };

// Creates, restarts and kills the actors that this process owns. An actor's address is the result
// of its entry, so borrowers resolve it through ObjectDirectory like any other result.
class ActorManager {
 public:
  ActorManager(Endpoint& endpoint, ReferenceCounter& reference_counter, ObjectDirectory& directory,
               TaskManager& task_manager, LeaseClient& lease_client, NameClient& name_client,
               ActorTaskSubmitter& actor_task_submitter, WarningReporter& warning_reporter);
  ~ActorManager();

  // `binding` has the error from binding the name, if any, and the live actor that has the name.
  using CreateCallback = std::function<void(ObjectEntry& actor, NameClient::LookupResult binding)>;
  // `process` may still be running the destructor. It is zero if the actor had none.
  using EndCallback = std::function<void(ObjectId actor, ProcessId process)>;
  using ActorName = tenure::ActorName;
  // Binds the name, then starts the actor. For an unnamed actor, `done` runs synchronously.
  // `on_end` runs when the actor is permanently dead.
  void CreateActor(TaskSpec constructor, const wire::ActorSpec& spec, const ActorName& actor_name,
                   const CreateCallback& done, EndCallback on_end = nullptr);
  // `actor` may be borrowed. With kForbid, it has an error when this returns.
  void KillActor(ObjectEntry& actor, RestartPolicy restart_policy);

  // For ActorStopper. `actor` must be owned, and may be dead. A `cause` completes the sentence "The
  // actor created at SITE ...".

  // Frees the name, and forbids restarts. `on_exit` runs later, once the actor is dead and its
  // destructor has finished or its process has died.
  void BeginStop(ObjectEntry& actor, std::function<void()> on_exit);
  void DestroyActor(ObjectEntry& actor, std::string_view cause);
  void KillOwnedActor(ObjectEntry& actor, std::string_view cause);

  // For shutdown: destroys each constructed actor that only user handles refer to, as if the last
  // handle had been released. Returns whether there was any.
  bool DestroyUnborrowedActors();
  // Whether an actor that went out of scope may still be in its destructor.
  [[nodiscard]] bool HasPendingDestructors() const { return !destroying_.empty(); }
  // How many times an actor has left that state.
  [[nodiscard]] std::uint64_t destroyed_count() const { return destroyed_count_; }
  // Whether any actor has its resources, and waits for its worker to start.
  [[nodiscard]] bool HasStartingWorkers() const;
  // The owned actors that have not failed. The pointers are valid until the next sweep.
  [[nodiscard]] std::vector<const ObjectEntry*> ListLiveActors() const;

  void HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death);
  // Returns whether to retain the finished `constructor` for a restart.
  bool OnConstructed(PendingTask& constructor, const ErrorPtr& error);
  void OnErase(ObjectEntry& actor);

 private:
  class OwnedActor;

  // Counts `process` as in its destructor. `on_exit` may be null, and `process` zero or dead.
  void AwaitExit(ProcessId process, std::function<void()> on_exit);
  void OnExit(ProcessId process);

  Endpoint& endpoint_;
  ReferenceCounter& reference_counter_;
  ObjectDirectory& directory_;
  TaskManager& task_manager_;
  LeaseClient& lease_client_;
  NameClient& name_client_;
  ActorTaskSubmitter& actor_task_submitter_;
  WarningReporter& warning_reporter_;
  std::map<TaskId, std::unique_ptr<OwnedActor>> actors_;
  // The processes of ended actors, until they send ExitReply. A callback may be null.
  std::map<ProcessId, std::function<void()>> destroying_;
  std::uint64_t destroyed_count_ = 0;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
