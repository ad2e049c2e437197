#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "core_worker/task_execution/task_receiver.h"
#include "proto/lease.pb.h"

namespace tenure {

// Quiesces an actor before its node is drained, so that no task is interrupted. It serves
// wire::PauseActor, and both sides of wire::FlushBarrier.
class ActorDrainHandler {
 public:
  ActorDrainHandler(Endpoint& endpoint, TaskReceiver& task_receiver);

  // Stops waiting for the barriers that were sent to `peer`.
  void HandlePeerDeath(ProcessId peer);

 private:
  void OnPauseActor(const wire::PauseActor& request);
  void OnFlushBarrier(ProcessId from, wire::FlushBarrier& barrier);
  void SendFlushBarriers();
  void ReportIfConfirmed();

  Endpoint& endpoint_;
  TaskReceiver& task_receiver_;
  std::multiset<ProcessId> unconfirmed_;  // one element for each unacknowledged barrier
  std::uint64_t sequence_number_ = 0;     // of the latest PauseActor
  bool migrating_ = false;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
