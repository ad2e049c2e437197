#include "core_worker/actors/actor_call_drainer.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>

#include "common/config/runtime_config.h"
#include "common/text/plural.h"

namespace tenure {
namespace {

// A longer interval between two polls is a suspension of this process, or a different wait.
constexpr Duration kMaxPollInterval = std::chrono::milliseconds(100);

bool HasHandles(const ObjectEntry& actor) {
  return actor.handles.load(std::memory_order_acquire) != 0;
}

}  // namespace

ActorCallDrainer::ActorCallDrainer(Endpoint& endpoint, Pubsub& pubsub,
                                   ReferenceCounter& reference_counter,
                                   ActorTaskSubmitter& actor_task_submitter,
                                   ActorManager& actor_manager, WarningReporter& warning_reporter)
    : endpoint_(endpoint),
      pubsub_(pubsub),
      reference_counter_(reference_counter),
      actor_task_submitter_(actor_task_submitter),
      actor_manager_(actor_manager),
      warning_reporter_(warning_reporter) {
  handlers_.push_back(endpoint.On<wire::ActorCallCountRequest>(
      std::bind_front(&ActorCallDrainer::OnCallCountRequest, this)));
  handlers_.push_back(endpoint.On<wire::ActorCallCountReply>(
      std::bind_front(&ActorCallDrainer::OnCallCountReply, this)));
}

bool ActorCallDrainer::PollCalls() {
  const RuntimeConfig& config = endpoint_.config();
  const Duration interval = std::min(endpoint_.Now() - last_poll_time_, kMaxPollInterval);
  last_poll_time_ = endpoint_.Now();
  // A destructor may hold the resources that a pending actor needs.
  const bool is_paused =
      (actor_manager_.HasStartingWorkers() || actor_manager_.HasPendingDestructors()) &&
      paused_time_ < config.worker_start_timeout;
  if (is_paused) {
    paused_time_ += interval;
  } else {
    stall_time_ += interval;
  }

  std::vector<CallQueue*> pending;
  PollOwnCalls(pending);
  PollBorrowers(pending);
  if (!pending.empty() && stall_time_ < config.shutdown_stall_timeout) return true;
  for (CallQueue* queue : pending) queue->is_stalled = true;
  stall_time_ = {};
  paused_time_ = {};
  return false;
}

void ActorCallDrainer::PollOwnCalls(std::vector<CallQueue*>& pending) {
  for (const ActorTaskSubmitter::CallCounts& calls : actor_task_submitter_.CountCalls()) {
    const ObjectEntry& actor = *calls.actor;
    // Another process's actor may outlive this one, and then runs the calls that it has received.
    const std::uint64_t call_count = actor.is_owned() ? calls.unfinished_count : calls.unsent_count;
    if (call_count == 0 || HasHandles(actor)) continue;
    CallQueue& queue = queues_[{endpoint_.self(), actor.id}];
    if (queue.is_stalled) continue;
    RecordCallCount(queue, call_count + (actor.ready() ? 0 : 1));  // includes the constructor
    pending.push_back(&queue);
  }
}

void ActorCallDrainer::PollBorrowers(std::vector<CallQueue*>& pending) {
  // A destroyed actor has released its handles, so its earlier replies are out of date.
  if (destroyed_count_ != actor_manager_.destroyed_count()) {
    destroyed_count_ = actor_manager_.destroyed_count();
    for (auto& [key, queue] : queues_) queue.is_empty = false;
  }
  for (const ObjectEntry* actor : actor_manager_.ListLiveActors()) {
    if (HasHandles(*actor)) continue;
    for (const ProcessId borrower : reference_counter_.GetBorrowers(*actor)) {
      CallQueue& queue = queues_[{borrower, actor->id}];
      if (queue.is_stalled || queue.is_empty) continue;
      pending.push_back(&queue);
      if (queue.is_request_in_flight) continue;
      queue.is_request_in_flight = true;
      wire::ActorCallCountRequest request;
      request.set_sequence(actor->id.sequence);
      endpoint_.Send(borrower, request);
    }
  }
}

void ActorCallDrainer::RecordCallCount(CallQueue& queue, std::uint64_t call_count) {
  if (call_count >= queue.min_call_count) return;
  queue.min_call_count = call_count;
  stall_time_ = {};
  paused_time_ = {};
}

void ActorCallDrainer::OnCallCountRequest(ProcessId owner,
                                          const wire::ActorCallCountRequest& request) {
  // If this process has released the actor, the owner must learn that before the reply.
  reference_counter_.Sweep();
  pubsub_.FlushAll();
  wire::ActorCallCountReply reply;
  reply.set_sequence(request.sequence());
  const ObjectEntry* actor = reference_counter_.FindBorrowed({owner.value, request.sequence()});
  if (actor != nullptr && !HasHandles(*actor)) {
    reply.set_call_count(actor_task_submitter_.CountUnfinishedCalls(*actor));
  }
  endpoint_.Send(owner, reply);
}

void ActorCallDrainer::OnCallCountReply(ProcessId borrower,
                                        const wire::ActorCallCountReply& reply) {
  const auto found = queues_.find({borrower, {endpoint_.self().value, reply.sequence()}});
  if (found == queues_.end()) return;
  CallQueue& queue = found->second;
  queue.is_request_in_flight = false;
  queue.is_empty = reply.call_count() == 0;
  if (!queue.is_empty) RecordCallCount(queue, reply.call_count());
}

void ActorCallDrainer::ReportUnsentCalls() {
  for (const ActorTaskSubmitter::CallCounts& calls : actor_task_submitter_.CountCalls()) {
    if (calls.unsent_count == 0) continue;
    const ObjectEntry& actor = *calls.actor;
    const auto* address = std::get_if<ActorAddress>(&actor.result());
    // An actor's own warning is printed only if it has unfinished calls.
    if (actor.is_owned() && address != nullptr && calls.unsent_count < calls.unfinished_count) {
      wire::UnsentActorCalls message;
      message.set_call_count(calls.unsent_count);
      endpoint_.Send(address->process, message);
      continue;
    }
    const std::string& site = reference_counter_.sites().GetText(actor.site());
    warning_reporter_.Warn(
        site,
        absl::StrCat("The job ended before ", FormatCount(calls.unsent_count, "call"),
                     " reached the actor ", actor.is_owned() ? "created at " : "received through ",
                     site, ". ", kAbandonedCallsAdvice));
  }
}

}  // namespace tenure
