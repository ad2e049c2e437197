#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core_worker/ownership/object_directory.h"
#include "core_worker/task_execution/task_receiver.h"

namespace tenure {

// Replies to the tasks that this worker has run. If a task returns a ref to an object that it Put
// and that nothing else references, the object's ownership is transferred to the caller. Refs and
// pins that the caller has yet to take over are retained until its ReplyAck.
//
// A reply carries at most `budget_bytes`. Objects that do not fit keep their owner, and results
// that do not fit fail the task.
class TaskReplySender {
 public:
  TaskReplySender(Endpoint& endpoint, Pubsub& pubsub, ReferenceCounter& reference_counter,
                  BorrowerProtocol& borrower_protocol, ObjectDirectory& directory,
                  TaskReceiver& task_receiver, std::uint64_t budget_bytes);

  // User code must have released the task's arguments and results.
  void SendReply(std::unique_ptr<ReceivedTask> task);
  // Adds `results`, and the objects that are transferred with them, to `reply`, which must then be
  // sent to `caller` exactly once.
  void PackResults(ProcessId caller, const std::vector<ObjectValue>& results,
                   wire::PushTaskReply& reply);
  // Releases what was retained for `peer`.
  void HandlePeerDeath(ProcessId peer);
  [[nodiscard]] bool HasUnackedReplies() const { return !unacked_refs_.empty(); }

 private:
  void CheckResultsFit(ReceivedTask& task) const;
  // Omits the innermost transferable objects until the reply fits in the budget.
  [[nodiscard]] std::vector<ObjectEntry*> SelectTransferred(
      const std::vector<ObjectValue>& results) const;

  Endpoint& endpoint_;
  Pubsub& pubsub_;
  ReferenceCounter& reference_counter_;
  BorrowerProtocol& borrower_protocol_;
  ObjectDirectory& directory_;
  TaskReceiver& task_receiver_;
  const std::uint64_t budget_bytes_;
  std::uint64_t last_ack_id_ = 0;
  std::map<std::pair<ProcessId, std::uint64_t>, ScopedRefs> unacked_refs_;  // by caller and ack ID
  HandlerRegistration ack_handler_;
};

}  // namespace tenure
