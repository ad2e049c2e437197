#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core_worker/ownership/pin_client.h"
#include "core_worker/task_submission/task_manager.h"

namespace tenure {

// Handles PushTaskReply. A reply with nested refs or transferred objects is accepted only after
// this process has registered as a borrower of the refs and pinned the objects. The executor
// retains both until it receives the ReplyAck.
class TaskReplyHandler {
 public:
  TaskReplyHandler(Endpoint& endpoint, ReferenceCounter& reference_counter,
                   BorrowerProtocol& borrower_protocol, ObjectDirectory& directory,
                   PinClient& pin_client, TaskManager& task_manager);

  // Receives the results, or null if one of their objects was lost meanwhile.
  using ImportCallback = std::function<void(std::vector<ObjectValue>* results)>;
  // Does the same for the results of a `reply` that finishes no task. Returns false, and does not
  // call `done`, if `reply` is malformed.
  bool ImportResultsAsync(ProcessId executor, CallSiteId site, wire::PushTaskReply& reply,
                          ImportCallback done);

 private:
  struct PendingReply {
    ProcessId executor;
    ImportCallback done;
    std::uint64_t ack_id = 0;
    std::vector<ObjectValue> results;
    ScopedRefs transferred;
    std::vector<ObjectValue> transferred_values;  // same indices as `transferred`
    std::size_t pending_step_count = 1;
    bool failed = false;
  };

  bool OnReply(ProcessId executor, wire::PushTaskReply& reply);
  void OnErrorReply(PendingTask& task, const wire::PushTaskReply& reply);
  bool UnpackReply(CallSiteId site, wire::PushTaskReply& reply, PendingReply& pending_reply);
  void RegisterAndPinResults(const std::shared_ptr<PendingReply>& pending_reply);
  void OnStepDone(PendingReply& pending_reply, bool succeeded);
  void OnResultsImported(TaskId id, std::vector<ObjectValue>* results);
  void AcceptReply(PendingTask& task, std::vector<ObjectValue>& results);
  void RejectReply(PendingTask& task);

  Endpoint& endpoint_;
  ReferenceCounter& reference_counter_;
  BorrowerProtocol& borrower_protocol_;
  ObjectDirectory& directory_;
  PinClient& pin_client_;
  TaskManager& task_manager_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
