#include "tests/sim/workload/service_actions.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/sim/simulated_cluster.h"
#include "tests/sim/workload/action_generator.h"

namespace tenure::sim {
namespace {

constexpr Duration kMaxStopTimeout = std::chrono::milliseconds(200);

// It names the actor, because an error may quote the stop of another one, which a constructor's
// dependency came from.
std::string FormatStopCause(ObjectId actor) {
  return absl::StrCat("was stopped by the workload as ", actor.Hex(), ".");
}

bool WasRejectedByStop(const ObjectEntry& result, ObjectId actor) {
  if (result.error() == nullptr) return false;
  const std::string& message = (*result.error())->message();
  return absl::StrContains(message, FormatStopCause(actor)) ||
         message == "The actor was stopped before this call started.";
}

}  // namespace

Co<> ActionGenerator::RunServiceAction() {
  ServiceActions& actions = cluster_.service_actions;
  const Ref* picked = PickRef(RefFilter::kActor);
  if (picked == nullptr || random_.OneIn(4)) {
    actions.LoadLibrary(process_);
    co_return;
  }
  const Ref actor = *picked;
  if (random_.OneIn(2)) co_await actions.ExitActor(process_);
  const TaskArguments arguments{checker_.AddObject({.kind = ObjectModel::Kind::kMethodResult,
                                                    .range = range_.TakeSubrange(),
                                                    .actor = actor.label()})};
  TaskRequest request = MakeTaskRequest(arguments);
  request.function = kShortTask;
  LocalRefs results = core_worker_.SubmitActorTask(std::move(request), process_.task_context(),
                                                   actor.entry(), /*max_retries=*/0);
  const Ref call(process_, std::move(results[0]), arguments.label);
  co_await actions.StopActor(process_, actor, call, is_driver_);
}

Co<> ServiceActions::StopActor(Process& process, Ref actor, Ref call, bool is_driver) {
  InvariantChecker& checker = cluster_.invariant_checker;
  checker.RecordEvent(InvariantChecker::Event::kKill);
  const ObjectId id = actor.entry().id;
  const bool is_first_stop = stopping_.insert(id).second;
  ActorStopper::Options options{.cause = FormatStopCause(id)};
  if (!is_driver || cluster_.random.OneIn(2)) {
    options.timeout = cluster_.random.Skewed(kMaxStopTimeout);
  }
  const Future<bool> stopped;
  process.core_worker().StopActorAsync(id, options,
                                       [done = stopped.MakeCallback()] { done(true); });
  co_await process.Await(stopped);
  if (options.timeout || !checker.IsAlive(GetOwnerId(id)) || !checker.IsAlive(process.id())) {
    co_return;
  }
  stopped_.insert(id);
  if (!is_first_stop) co_return;

  const ObjectEntry& result = call.entry();
  const auto is_finished = [&result] { return result.ready(); };
  co_await process.WaitUntil(is_finished, kNever, CpuReleasePolicy::kRelease);
  if (result.error() == nullptr) checker.RecordCoverage(CoveragePoint::kStopFinishedQueuedCall);
  if (WasRejectedByStop(result, id) && !discarding_.contains(id)) {
    checker.ReportViolation(process.id(), "a call that preceded StopActor was rejected");
  }
}

Co<> ServiceActions::ExitActor(Process& process) {
  CoreWorker& core_worker = process.core_worker();
  const ObjectId id = core_worker.hosted_actor().id;
  if (id.owner == 0) co_return;
  InvariantChecker& checker = cluster_.invariant_checker;
  // As with GetCurrentActor, which makes the actor one of its own holders.
  const Future<ScopedRefs> self;
  core_worker.BorrowHostedActorAsync({}, self.MakeCallback());
  co_await process.Await(self);

  checker.RecordEvent(InvariantChecker::Event::kKill);
  checker.RecordCoverage(CoveragePoint::kActorExited);
  stopping_.insert(id);
  core_worker.ExitActor({.cause = FormatStopCause(id)});
  if (cluster_.random.OneIn(3)) {
    discarding_.insert(id);
    core_worker.RejectQueuedCalls();
  }
}

wire::NameConflictPolicy ServiceActions::DrawConflictPolicy() {
  return cluster_.random.OneOf(
      {wire::NAME_CONFLICT_FAIL, wire::NAME_CONFLICT_GET_EXISTING, wire::NAME_CONFLICT_REPLACE});
}

void ServiceActions::LoadLibrary(Process& process) {
  wire::TaskLibrary library;
  library.set_path(absl::StrCat("/library", cluster_.random.Below(4)));
  process.core_worker().task_libraries().AddLibrary(library);
}

void ServiceActions::OnTaskStarted(Process& worker, const ReceivedTask& task, Label label) {
  InvariantChecker& checker = cluster_.invariant_checker;
  if (!checker.IsAlive(worker.id())) return;
  if (stopped_.contains(worker.core_worker().hosted_actor().id)) {
    checker.ReportViolation(worker.id(), "an actor started a call after StopActor had returned");
  }
  // The caller of a method may belong to another job.
  const std::size_t expected_count = checker[label].library_count;
  if (task.message.kind() == wire::ACTOR_TASK || expected_count == 0) return;
  checker.RecordCoverage(CoveragePoint::kLibraryReachedWorker);
  if (worker.core_worker().task_libraries().libraries().size() < expected_count) {
    checker.ReportViolation(worker.id(), "a task started without a library of its caller");
  }
}

}  // namespace tenure::sim
