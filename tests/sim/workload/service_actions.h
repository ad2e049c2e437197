#pragma once

#include <set>

#include "tests/sim/process.h"

namespace tenure::sim {

// The actions that stop actors and load task libraries, and their invariants. There is one instance
// for each run.
class ServiceActions {
 public:
  explicit ServiceActions(SimulatedCluster& cluster) : cluster_(cluster) {}

  // `call` has no dependencies, and `process` has just submitted it to `actor`.
  // Only a driver stops with no timeout, since a call of the actor may be waiting for a task.
  Co<> StopActor(Process& process, Ref actor, Ref call, bool is_driver);
  // Does nothing unless `process` hosts an actor.
  Co<> ExitActor(Process& process);
  // The final leak check finds a replaced detached actor that was not released.
  wire::NameConflictPolicy DrawConflictPolicy();
  void LoadLibrary(Process& process);

  // Checks that `worker` may start the task with `label`.
  void OnTaskStarted(Process& worker, const ReceivedTask& task, Label label);

 private:
  SimulatedCluster& cluster_;
  std::set<ObjectId> stopping_;    // someone has begun to stop them
  std::set<ObjectId> discarding_;  // they have discarded their queued calls
  std::set<ObjectId> stopped_;     // their owners have confirmed their ends
};

}  // namespace tenure::sim
