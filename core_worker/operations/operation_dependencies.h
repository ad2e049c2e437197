#pragma once

#include <functional>

#include "core_worker/actors/actor_call_drainer.h"
#include "core_worker/actors/actor_manager.h"
#include "core_worker/operations/worker_context.h"
#include "core_worker/recovery/object_recovery_manager.h"
#include "core_worker/task_execution/task_reply_sender.h"
#include "core_worker/task_execution/task_stopper.h"
#include "core_worker/task_submission/normal_task_submitter.h"
#include "object_store/client/store_client.h"

namespace tenure {

// The components that operations use. Only CoreWorker creates one, and it outlives its operations.
struct OperationDependencies {
  Endpoint& endpoint;
  StoreClient* store;  // see CoreWorkerOptions::store
  Pubsub& pubsub;
  ReferenceCounter& reference_counter;
  BorrowerProtocol& borrower_protocol;
  ObjectDirectory& directory;
  TaskManager& task_manager;
  NormalTaskSubmitter& normal_task_submitter;
  ActorManager& actor_manager;
  ActorCallDrainer& actor_call_drainer;
  ObjectRecoveryManager& recovery_manager;
  TaskReceiver& task_receiver;
  TaskReplySender& task_reply_sender;
  TaskStopper& task_stopper;
  LeaseContext& lease;
  const std::function<bool(ProcessId)>& has_backlog;
};

}  // namespace tenure
