// Implements StopActor, ExitActor, GetCurrentActor and LoadTaskLibrary.

#include <absl/strings/str_cat.h>
#include <tenure/detail/actor_backend.h>
#include <tenure/errors.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>

#include "core_worker/libraries/library_loader.h"
#include "core_worker/runtime/session.h"

namespace tenure::detail {
namespace {

std::optional<Duration> ToStopTimeout(Timeout timeout) {
  if (timeout >= std::chrono::years(100)) return std::nullopt;
  return std::max(timeout, Timeout::zero());
}

// Returns the completion of a stream of `actor` that waits for this process to read, or null.
const ObjectEntry* FindSuspendedStream(const CoreWorkerView& core, const ObjectEntry& actor) {
  for (const auto& [id, stream] : core.stream_manager.streams()) {
    if (stream->IsProducerSuspended() && stream->task()->inputs.actor() == &actor) {
      return &**core.reference_counter.FindEntriesOwnedBy(core.endpoint.self())->Find(id.value);
    }
  }
  return nullptr;
}

const TaskReceiver::HostedActor& GetHostedActor(const CoreWorker& core_worker,
                                                const char* function_name) {
  const TaskReceiver::HostedActor& actor = core_worker.hosted_actor();
  if (actor.id.owner == 0) {
    throw UsageError(absl::StrCat(function_name,
                                  " was called outside an actor. Call it in an actor's constructor "
                                  "or method, or on a thread of its process."));
  }
  return actor;
}

void ThrowIfLoadFailed(const absl::Status& status) {
  if (!status.ok()) throw UsageError(std::string(status.message()));
}

}  // namespace

void KillActorAllowingRestart(const Handle& actor) {
  SessionGuard guard;
  guard.UpdateTime();
  KillActorOperation operation =
      guard->core_worker().KillActor(guard->GetEntry(actor.state()), RestartPolicy::kAllow);
  guard.RunToCompletion(operation);
}

void StopActorGracefully(const Handle& actor, Timeout timeout) {
  SessionGuard guard;
  const ObjectEntry& entry = guard->GetEntry(actor.state());
  const ObjectId id = entry.id;
  guard.UpdateTime();
  const CoreWorkerView core = guard->core_worker().view();
  const auto find_pending_entry = [&] { return FindSuspendedStream(core, entry); };
  const WorkerInspector::ScopedWaitRecord record(guard->inspector(),
                                                 {.operation = "StopActor",
                                                  .find_pending_entry = find_pending_entry,
                                                  .runs_task = guard.IsExecutingTask()});
  guard.Await<bool>([&](CoreWorker& core_worker, const auto& done) {
    core_worker.StopActorAsync(id, {ToStopTimeout(timeout), "was stopped by StopActor."},
                               [done] { done(true); });
  });
}

void ExitCurrentActor(const ExitActorOptions& options) {
  const SessionGuard guard;
  CoreWorker& core_worker = guard->core_worker();
  GetHostedActor(core_worker, "ExitActor");
  core_worker.ExitActor({ToStopTimeout(options.timeout), std::string(options.cause)});
  if (!options.finish_queued_calls) core_worker.RejectQueuedCalls();
}

Handle GetCurrentActorHandle(std::string_view class_name, CallSite site) {
  SessionGuard guard;
  const CallSiteId creation_site = GetHostedActor(guard->core_worker(), "GetCurrentActor").site;
  // The name of a constructor is that of its class.
  const std::string& actual_name =
      guard->core_worker().call_sites().GetInfo(creation_site).function().name();
  if (!class_name.empty() && class_name != actual_name) {
    throw TypeMismatchError(absl::StrCat("GetCurrentActor<", std::string(class_name),
                                         "> was called in an actor of the class ", actual_name,
                                         ". Name the class that the actor was created with."));
  }
  const CallSiteId site_id = guard->call_site_cache().Intern(site, wire::CallSiteInfo::GET_ACTOR);
  const auto actor = guard.Await<ScopedRefs>(
      [&](CoreWorker& core_worker, const auto& done) {
        core_worker.BorrowHostedActorAsync(site_id, done);
      },
      CpuReleasePolicy::kRetain);
  if (actor.empty()) {
    throw ActorDiedError(
        "GetCurrentActor was called in an actor whose last handle has been destroyed, as in its "
        "destructor.");
  }
  return Handle(&actor[0]);
}

void LoadTaskLibraryFile(std::string_view path) {
  SessionGuard guard;
  TaskLibraryTable& table = guard->core_worker().task_libraries();
  absl::StatusOr<wire::TaskLibrary> library;
  guard.RunUnlocked([&] { library = IdentifyLibrary(std::string(path)); });
  ThrowIfLoadFailed(library.status());
  if (table.IsFullFor(*library)) {
    throw UsageError(absl::StrCat("Cannot load the task library \"", library->path(),
                                  "\": the job already has ", TaskLibraryTable::kMaxLibraryCount,
                                  ", which is its limit."));
  }
  absl::Status status;
  guard.RunUnlocked([&] { status = OpenLibrary(*library); });
  ThrowIfLoadFailed(status);
  table.AddLibrary(*library);
}

}  // namespace tenure::detail
