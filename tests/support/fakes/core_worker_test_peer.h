#pragma once

#include "core_worker/core_worker.h"

namespace tenure {

// Gives tests the private components of a CoreWorker, to set up states and message orders that its
// operations cannot produce on demand.
struct CoreWorkerTestPeer {
  explicit CoreWorkerTestPeer(CoreWorker& core_worker)
      : endpoint(core_worker.endpoint_),
        pubsub(core_worker.pubsub_),
        reference_counter(core_worker.reference_counter_),
        borrower_protocol(core_worker.borrower_protocol_),
        directory(core_worker.directory_),
        name_client(core_worker.name_client_),
        task_manager(core_worker.task_manager_),
        normal_task_submitter(core_worker.normal_task_submitter_),
        actor_task_submitter(core_worker.actor_task_submitter_),
        actor_manager(core_worker.actor_manager_),
        lineage_manager(core_worker.lineage_manager_),
        recovery_manager(core_worker.recovery_manager_),
        task_receiver(core_worker.task_receiver_),
        task_reply_sender(core_worker.task_reply_sender_),
        keeper_dependencies(core_worker.keeper_dependencies_),
        keeper_client(core_worker.keeper_client_) {}

  Endpoint& endpoint;
  Pubsub& pubsub;
  ReferenceCounter& reference_counter;
  BorrowerProtocol& borrower_protocol;
  ObjectDirectory& directory;
  NameClient& name_client;
  TaskManager& task_manager;
  NormalTaskSubmitter& normal_task_submitter;
  ActorTaskSubmitter& actor_task_submitter;
  ActorManager& actor_manager;
  LineageManager& lineage_manager;
  ObjectRecoveryManager& recovery_manager;
  TaskReceiver& task_receiver;
  TaskReplySender& task_reply_sender;
  const KeeperDependencies& keeper_dependencies;
  KeeperClient& keeper_client;
};

}  // namespace tenure
