#include "core_worker/actors/actor_stopper.h"

#include <absl/strings/str_cat.h>

#include <chrono>
#include <utility>

#include "common/config/runtime_config.h"

namespace tenure {
namespace {

wire::StopActorRequest MakeStopRequest(ObjectId actor, const ActorStopper::Options& options) {
  wire::StopActorRequest request;
  request.set_sequence(actor.sequence);
  request.set_cause(options.cause);
  if (options.timeout) {
    request.set_has_timeout(true);
    request.set_timeout_nanoseconds(std::chrono::nanoseconds(*options.timeout).count());
  }
  return request;
}

wire::CloseActorQueueRequest MakeCloseRequest(ObjectId actor, const std::string& cause) {
  wire::CloseActorQueueRequest request;
  SetObjectId(request, actor);
  request.set_cause(cause);
  return request;
}

}  // namespace

ActorStopper::ActorStopper(Endpoint& endpoint, ReferenceCounter& reference_counter,
                           ObjectDirectory& directory, ActorTaskSubmitter& actor_task_submitter,
                           ActorManager& actor_manager, WarningReporter& warning_reporter)
    : endpoint_(endpoint),
      reference_counter_(reference_counter),
      directory_(directory),
      actor_task_submitter_(actor_task_submitter),
      actor_manager_(actor_manager),
      warning_reporter_(warning_reporter),
      stop_requests_(endpoint),
      close_requests_(endpoint) {
  handlers_.push_back(
      endpoint.On<wire::StopActorRequest>(std::bind_front(&ActorStopper::OnStopRequest, this)));
  handlers_.push_back(endpoint.On<wire::CloseActorQueueRequest>(
      std::bind_front(&ActorStopper::OnCloseRequest, this)));
}

template <class Reply>
void ActorStopper::SendReply(const Requester& requester) {
  if (requester.request == 0) return;
  Reply reply;
  reply.set_request(requester.request);
  endpoint_.Send(requester.process, reply);
}

void ActorStopper::StopActorAsync(ObjectId actor, const Options& options,
                                  std::function<void()> done) {
  // At once, because `done` may run before the owner's request to close it arrives.
  OnCloseRequest({}, MakeCloseRequest(actor, options.cause));
  std::optional<Duration> reply_timeout = options.timeout;
  if (reply_timeout) *reply_timeout += endpoint_.config().actor_kill_timeout;
  wire::StopActorRequest request = MakeStopRequest(actor, options);
  stop_requests_.Send(
      GetOwnerId(actor), request, [done = std::move(done)](wire::StopActorReply*) { done(); },
      reply_timeout);
}

void ActorStopper::StopHostedActor(ObjectId actor, const Options& options,
                                   const std::vector<ProcessId>& callers) {
  endpoint_.Send(GetOwnerId(actor), MakeStopRequest(actor, options));
  const wire::CloseActorQueueRequest request = MakeCloseRequest(actor, options.cause);
  for (const ProcessId caller : callers) endpoint_.Send(caller, request);
}

void ActorStopper::OnStopRequest(ProcessId from, const wire::StopActorRequest& request) {
  const std::uint64_t sequence = request.sequence();
  const Requester requester{from, request.request()};
  ObjectEntry* actor = reference_counter_.FindOwned(sequence);
  if (actor == nullptr || actor->origin() != RefOrigin::kActor) {
    SendReply<wire::StopActorReply>(requester);
    return;
  }
  PendingStop& stop = stops_[sequence];
  if (stop.actor.empty()) {
    stop.actor = ScopedRefs(RefKind::kTransit, *actor);
    stop.cause = request.cause();
    stop.kill_timer =
        std::make_unique<Timer>(endpoint_.timers(), [this, sequence] { KillActor(sequence); });
    actor_manager_.BeginStop(*actor, [this, sequence] { FinishStop(sequence); });
    if (actor->error() == nullptr) CloseQueues(stop);
  }
  if (requester.request != 0) stop.requesters.push_back(requester);
  if (request.has_timeout()) {
    stop.kill_timer->FireWithin(std::chrono::nanoseconds(request.timeout_nanoseconds()));
  } else if (requester.request != 0 && stop.warning_timer == nullptr) {
    stop.warning_timer = std::make_unique<Timer>(endpoint_.timers(),
                                                 [this, sequence] { ReportStalledStop(sequence); });
    stop.warning_timer->FireWithin(endpoint_.config().deadlock_warning_delay);
  }
}

void ActorStopper::CloseQueues(const PendingStop& stop) {
  const ObjectId actor = stop.actor[0].id;
  std::vector<ProcessId> holders = reference_counter_.GetBorrowers(stop.actor[0]);
  holders.push_back(endpoint_.self());
  const auto open_count = std::make_shared<std::size_t>(holders.size());
  wire::CloseActorQueueRequest request = MakeCloseRequest(actor, stop.cause);
  for (const ProcessId holder : holders) {
    close_requests_.Send(holder, request, [this, actor, open_count](wire::CloseActorQueueReply*) {
      --*open_count;
      if (*open_count == 0) DestroyActor(actor.sequence);
    });
  }
}

void ActorStopper::DestroyActor(std::uint64_t sequence) {
  const auto found = stops_.find(sequence);
  if (found == stops_.end()) return;
  const PendingStop& stop = found->second;
  ObjectEntry& actor = stop.actor[0];
  // The constructor counts as a queued call.
  if (!actor.ready()) {
    directory_.WaitReadyAsync(actor, [this, sequence](ObjectEntry&) { DestroyActor(sequence); });
    return;
  }
  // A process that has become a holder since CloseQueues could otherwise keep the actor busy.
  const wire::CloseActorQueueRequest request = MakeCloseRequest(actor.id, stop.cause);
  for (const ProcessId holder : reference_counter_.GetBorrowers(actor)) {
    endpoint_.Send(holder, request);
  }
  actor_manager_.DestroyActor(actor, stop.cause);
}

void ActorStopper::KillActor(std::uint64_t sequence) {
  ObjectEntry& actor = stops_.at(sequence).actor[0];
  const std::string cause =
      absl::StrCat("was killed at StopActor's timeout, before ",
                   actor.error() != nullptr ? "its destructor" : "its constructor or its calls",
                   " had finished.");
  const std::string& site = reference_counter_.sites().GetText(actor.site());
  warning_reporter_.Warn(site, absl::StrCat("The actor created at ", site, " ", cause));
  actor_manager_.KillOwnedActor(actor, cause);
}

// The wait-for graph does not include a stop, which waits for the calls of every holder.
void ActorStopper::ReportStalledStop(std::uint64_t sequence) {
  const PendingStop& stop = stops_.at(sequence);
  const ObjectEntry& actor = stop.actor[0];
  // An actor that has an error is in its destructor, which has a timeout of its own.
  if (stop.kill_timer->armed() || actor.error() != nullptr) return;
  const std::string& site = reference_counter_.sites().GetText(actor.site());
  warning_reporter_.Warn(
      site,
      absl::StrCat("StopActor has no timeout, and is still waiting for the constructor or the "
                   "calls of the actor created at ",
                   site,
                   ". It cannot return if one of them waits for StopActor's caller, as a "
                   "generator does whose stream that caller has not read or destroyed."));
}

void ActorStopper::FinishStop(std::uint64_t sequence) {
  const auto stop = stops_.extract(sequence);
  for (const Requester& requester : stop.mapped().requesters) {
    SendReply<wire::StopActorReply>(requester);
  }
}

ObjectEntry* ActorStopper::FindEntry(ObjectId actor) {
  return GetOwnerId(actor) == endpoint_.self() ? reference_counter_.FindOwned(actor.sequence)
                                               : reference_counter_.FindBorrowed(actor);
}

void ActorStopper::OnCloseRequest(ProcessId from, const wire::CloseActorQueueRequest& request) {
  const ObjectId id = ToObjectId(request);
  ClosingQueue& queue = closing_queues_[id];
  queue.error = MakeIntentionalError(wire::ERROR_ACTOR_DIED, "The actor " + request.cause());
  if (request.request() != 0) queue.requesters.push_back({from, request.request()});
  if (ObjectEntry* actor = FindEntry(id)) actor_task_submitter_.RejectNewTasks(*actor, queue.error);
  CheckQueue(id);
}

// Deferred, because a call is counted until its finish handler has returned.
void ActorStopper::ScheduleQueueCheck(ObjectId actor) {
  if (closing_queues_.contains(actor)) endpoint_.Defer([this, actor] { CheckQueue(actor); });
}

void ActorStopper::CheckQueue(ObjectId actor) {
  ObjectEntry* entry = FindEntry(actor);
  if (entry != nullptr && actor_task_submitter_.CountUnfinishedCalls(*entry) != 0) return;
  const auto queue = closing_queues_.extract(actor);
  if (!queue) return;
  // A lookup of its name in this process then fails, even if the GCS still has the binding.
  if (entry != nullptr && !entry->is_owned() && entry->error() == nullptr) {
    directory_.SetResult(*entry, queue.mapped().error);
  }
  for (const Requester& requester : queue.mapped().requesters) {
    SendReply<wire::CloseActorQueueReply>(requester);
  }
}

}  // namespace tenure
