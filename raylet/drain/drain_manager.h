#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/util/status_macros.h"
#include "proto/admin.pb.h"
#include "proto/lease.pb.h"
#include "raylet/drain/ownership_check.h"
#include "raylet/gcs_client/gcs_client.h"

namespace tenure {

// The state machine of `tenure drain`. The node stops accepting work, and waits for its tasks, its
// drivers, and the objects that its workers own and other nodes borrow. It then pauses its actors,
// moves its objects away and stops. Requesters receive the reason for each wait. A forced drain
// waits for neither drivers nor owned objects. It has no socket, thread or clock.
class DrainManager {
 public:
  struct NodeHooks {
    // Counts the leases of tasks, not actors, that hold resources on this node.
    std::function<std::size_t()> count_tasks;
    std::function<std::vector<ProcessId>()> list_actors;
    // All the workers that can reply to a message, including actors and the keeper.
    std::function<std::vector<ProcessId>()> list_workers;
    // Returns the keeper if it runs on this node, else an empty ID.
    std::function<ProcessId()> get_keeper;
    // As ObjectMigrator::MigrateObjects. May be called again after its callback has run.
    std::function<void(std::function<void(absl::Status)>)> move_objects;
    // The progress of `move_objects`, in complete sentences.
    std::function<std::string()> describe_move;
    // Stops the raylet cleanly, as SIGTERM does.
    std::function<void()> stop;
  };

  DrainManager(Endpoint& endpoint, GcsClient& gcs, NodeHooks hooks);

  // Whether the drain has passed its last check for drivers, so that a new job would be lost.
  [[nodiscard]] bool IsStopping() const { return stage_ >= Stage::kReturningCalls; }

 private:
  enum class Stage : std::uint8_t {
    kServing,
    kFinishingTasks,  // also waits for drivers and owners; actors run as usual
    kPausingActors,
    kMovingObjects,
    kRecheckingOwners,  // actors' last calls may have lent objects, and drivers may have joined
    kReturningCalls,
    kDrained,
    kStopped
  };

  void OnDrainRequest(ProcessId from, const wire::DrainNode& request);
  void AdvanceStage();
  void EnterStage(Stage stage);
  [[nodiscard]] bool AreTasksFinished() const;
  // Sets `blocker_`, possibly after returning. Then enters `next_stage` if `blocker_` is empty, and
  // kFinishingTasks otherwise.
  void CheckOwners(Stage next_stage);
  void OnOwnersChecked(Stage next_stage, const std::string& blocker);
  // Sends PAUSE to the actors that have not had it. Returns how many are still busy.
  std::size_t PauseActors();
  void ResumeActors();
  void SendPauseCommand(ProcessId actor, wire::PauseActor::Command command,
                        ProcessId admitted_caller = {});
  void AdmitCallsOfBusyActors();
  void OnObjectsMoved(const absl::Status& status);
  void ReportProgress();
  void SendProgress(const std::string& text);
  void SendReply(const absl::Status& status);

  Endpoint& endpoint_;
  GcsClient& gcs_;
  NodeHooks hooks_;
  Stage stage_ = Stage::kServing;
  std::set<ProcessId> requesters_;
  Duration actor_timeout_{};
  bool is_forced_ = false;
  Time stage_start_time_{};
  OwnershipCheck ownership_check_;
  std::string blocker_;  // what the latest CheckOwners found
  std::uint64_t last_sequence_number_ = 0;
  // For each actor that was sent a PauseActor, the sequence number that it has yet to acknowledge,
  // or 0.
  std::map<ProcessId, std::uint64_t> unacknowledged_commands_;
  // Pairs of a caller and a paused actor that has deferred its calls.
  std::set<std::pair<ProcessId, ProcessId>> deferred_callers_;
  std::string last_progress_text_;
  Timer step_timer_;
  Timer progress_timer_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
