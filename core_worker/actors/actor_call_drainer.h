#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "core_worker/actors/actor_manager.h"

namespace tenure {

// Ends each warning about actor calls that the end of a job abandoned.
inline constexpr const char* kAbandonedCallsAdvice =
    "Get the last call that matters, or destroy the actor's handles before the Runtime and raise "
    "TENURE_CONFIG_SHUTDOWN_STALL_TIMEOUT.";

// Decides how long an exiting process waits for the calls of actors that it has no handle to. It
// waits for its own calls and, for an actor that it owns, for those of borrowers that have no
// handle either, until none has completed for `shutdown_stall_timeout`.
//
// Progress is a new minimum of one caller's call count, so the wait ends even if calls are added.
// It polls, so that submitting and completing a call cost nothing extra.
class ActorCallDrainer {
 public:
  ActorCallDrainer(Endpoint& endpoint, Pubsub& pubsub, ReferenceCounter& reference_counter,
                   ActorTaskSubmitter& actor_task_submitter, ActorManager& actor_manager,
                   WarningReporter& warning_reporter);

  // Returns whether to keep waiting. If so, call it again after a few milliseconds.
  bool PollCalls();
  // Reports the calls that this process has not sent. Call it once, when the job ends. A running
  // actor that this process owns is told their count, and includes it in its own warning.
  void ReportUnsentCalls();

 private:
  struct CallQueue {
    std::uint64_t min_call_count = UINT64_MAX;
    bool is_stalled = false;  // it is no longer waited for
    // These apply to a borrower.
    bool is_request_in_flight = false;
    bool is_empty = false;  // according to a reply since the latest actor was destroyed
  };
  using QueueKey = std::pair<ProcessId, ObjectId>;  // the caller and the actor

  // Both append the queues that must be waited for to `pending`.
  void PollOwnCalls(std::vector<CallQueue*>& pending);
  void PollBorrowers(std::vector<CallQueue*>& pending);
  void RecordCallCount(CallQueue& queue, std::uint64_t call_count);
  void OnCallCountRequest(ProcessId owner, const wire::ActorCallCountRequest& request);
  void OnCallCountReply(ProcessId borrower, const wire::ActorCallCountReply& reply);

  Endpoint& endpoint_;
  Pubsub& pubsub_;
  ReferenceCounter& reference_counter_;
  ActorTaskSubmitter& actor_task_submitter_;
  ActorManager& actor_manager_;
  WarningReporter& warning_reporter_;
  std::map<QueueKey, CallQueue> queues_;
  std::uint64_t destroyed_count_ = 0;  // ActorManager's, at the previous poll
  Time last_poll_time_;
  // The time since the latest progress, in two parts. `paused_time_` is spent on starting a worker
  // or running a destructor, and does not count toward the timeout.
  Duration stall_time_{};
  Duration paused_time_{};
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
