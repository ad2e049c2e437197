#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/rpc/pending_requests.h"
#include "core_worker/actors/actor_manager.h"
#include "proto/actor_stop.pb.h"

namespace tenure {

// Stops actors gracefully, in the roles of requester, owner and holder.
//
// Most of an actor's queued calls may still be in their callers' queues. So the owner asks every
// holder to close its queue, and destroys the actor once each has finished its earlier calls.
class ActorStopper {
 public:
  struct Options {
    std::optional<Duration> timeout;  // after which the actor is killed
    std::string cause;                // completes the sentence "The actor ..."
  };

  ActorStopper(Endpoint& endpoint, ReferenceCounter& reference_counter, ObjectDirectory& directory,
               ActorTaskSubmitter& actor_task_submitter, ActorManager& actor_manager,
               WarningReporter& warning_reporter);

  // `actor` may be borrowed or dead. `done` runs once its destructor has finished or its process or
  // its owner is dead, and at the latest `actor_kill_timeout` after the timeout.
  void StopActorAsync(ObjectId actor, const Options& options, std::function<void()> done);
  // For the actor that runs in this process. Each of `callers` has closed its queue by the time
  // that it receives this process's next reply.
  void StopHostedActor(ObjectId actor, const Options& options,
                       const std::vector<ProcessId>& callers);
  // Call it for each finished ACTOR_TASK of this process.
  void OnCallFinished(const PendingTask& call) {
    if (!closing_queues_.empty()) ScheduleQueueCheck(call.inputs.actor()->id);
  }

 private:
  struct Requester {
    ProcessId process;
    std::uint64_t request = 0;
  };
  struct PendingStop {
    ScopedRefs actor;
    std::string cause;
    std::vector<Requester> requesters;
    std::unique_ptr<Timer> kill_timer;
    std::unique_ptr<Timer> warning_timer;  // null until a requester waits with no timeout
  };

  // The owner's role.
  void OnStopRequest(ProcessId from, const wire::StopActorRequest& request);
  void CloseQueues(const PendingStop& stop);
  void DestroyActor(std::uint64_t sequence);
  void KillActor(std::uint64_t sequence);
  void ReportStalledStop(std::uint64_t sequence);
  void FinishStop(std::uint64_t sequence);

  // A holder's role.
  void OnCloseRequest(ProcessId from, const wire::CloseActorQueueRequest& request);
  void ScheduleQueueCheck(ObjectId actor);
  void CheckQueue(ObjectId actor);
  ObjectEntry* FindEntry(ObjectId actor);

  template <class Reply>
  void SendReply(const Requester& requester);

  struct ClosingQueue {
    ErrorPtr error;
    std::vector<Requester> requesters;
  };

  Endpoint& endpoint_;
  ReferenceCounter& reference_counter_;
  ObjectDirectory& directory_;
  ActorTaskSubmitter& actor_task_submitter_;
  ActorManager& actor_manager_;
  WarningReporter& warning_reporter_;
  std::map<std::uint64_t, PendingStop> stops_;  // by the sequence number of an owned actor
  std::map<ObjectId, ClosingQueue> closing_queues_;
  PendingRequests<wire::StopActorReply> stop_requests_;
  PendingRequests<wire::CloseActorQueueReply> close_requests_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
