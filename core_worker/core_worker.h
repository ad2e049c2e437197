#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "core_worker/actors/actor_stopper.h"
#include "core_worker/keeper/keeper_client.h"
#include "core_worker/keeper/keeper_service.h"
#include "core_worker/libraries/task_library_table.h"
#include "core_worker/operations/get_operation.h"
#include "core_worker/operations/local_ref.h"
#include "core_worker/operations/shutdown_handler.h"
#include "core_worker/operations/shutdown_operation.h"
#include "core_worker/operations/wait_operation.h"
#include "core_worker/ownership/erasure_watcher.h"
#include "core_worker/ownership/message_size.h"
#include "core_worker/placement/placement_group_manager.h"
#include "core_worker/streams/stream_manager.h"
#include "core_worker/streams/stream_producer.h"
#include "core_worker/task_execution/actor_drain_handler.h"
#include "core_worker/task_submission/task_reply_handler.h"
#include "proto/admin.pb.h"
#include "proto/job.pb.h"

namespace tenure {

// What a CoreWorker needs from the process, or the simulation, that it runs in.
struct CoreWorkerOptions {
  JobId job;
  bool single_node = false;
  std::uint64_t reply_budget = kMaxWireBytes;
  // It must outlive the CoreWorker. Null only in tests that use no operation.
  StoreClient* store = nullptr;
  // Terminates the process immediately, to stop a running task.
  std::function<void()> exit_process;
  // Called when an object passed to WatchFreed goes out of scope.
  std::function<void(ObjectEntry&)> on_freed;
  TaskStopper::StopCallback on_stop;
  WarningReporter::Printer print_warning;
  // Like `print_warning`, but blocks until the text is written, since `exit_process` may follow.
  WarningReporter::Printer print_final_warning;
  // Whether some messages to the peer would be lost if this process died now.
  std::function<bool(ProcessId)> has_backlog;
};

// A read-only view of a CoreWorker's tables, for inspection and for checking invariants.
struct CoreWorkerView {
  const Endpoint& endpoint;
  const Pubsub& pubsub;
  const ReferenceCounter& reference_counter;
  const TaskManager& task_manager;
  const LineageManager& lineage_manager;
  const StreamManager& stream_manager;
  const TaskReceiver& task_receiver;
  const TaskReplySender& task_reply_sender;
  const std::unique_ptr<Keeper>& keeper;  // null in any other process
};

// A task, an actor task or a constructor to submit. The caller keeps the refs alive for the call.
struct TaskRequest {
  FunctionId function;
  CallSiteId site;
  SerializedValue arguments;               // those passed by value
  RefSpan argument_refs;                   // the refs inside `arguments`
  RefSpan dependencies;                    // the objects whose values the task receives
  ObjectEntry* placement_group = nullptr;  // the one that its lease request selects
  std::uint32_t return_count = 0;          // the n of Returns(n), or zero for a single result
  // Nonzero for a generator. Its one result is then a stream's completion; call CloseStream.
  std::uint32_t max_buffered_items = 0;
  std::uint32_t concurrency_group = 0;               // of an actor task
  RefSpan after_refs;                                // the objects that the task only waits for
  std::unique_ptr<const wire::CallOptions> options;  // null if none is set
};

// The queue for normal tasks that have the same job and resources.
class SchedulingClassHandle {
 private:
  friend class CoreWorker;

  SchedulingClassHandle(TaskSubmitter& submitter, bool uses_cpus, bool is_async)
      : submitter_(&submitter), uses_cpus_(uses_cpus), is_async_(is_async) {}

  TaskSubmitter* submitter_;
  bool uses_cpus_;
  bool is_async_;
};

// The protocol state of one driver, worker or keeper, and the operations on it. It has no socket,
// thread or clock, and knows no user types, so every language binding and the simulator run it.
//
// No method blocks. One that has to wait either returns an Operation (operations/operation.h), or
// is named ...Async and calls `done` once, possibly before it returns.
//
// Not thread-safe: one lock must guard it, its endpoint, its store client, and the operations and
// references that it returns. Call Endpoint::RunDeferred before releasing that lock.
class CoreWorker final : private ReferenceCounter::Observer {
 public:
  using StatusCallback = std::function<void(ErrorPtr)>;  // null means success
  using CreateActorResult = tenure::CreateActorResult;
  using CreateActorCallback = std::function<void(CreateActorResult)>;

  CoreWorker(Endpoint& endpoint, CoreWorkerOptions options);
  CoreWorker(const CoreWorker&) = delete;
  CoreWorker& operator=(const CoreWorker&) = delete;
  ~CoreWorker();

  // Jobs and the cluster.

  [[nodiscard]] const JobContext& job() const { return job_; }
  void SetJobNamespace(std::string name_space) { job_.name_space = std::move(name_space); }
  TaskLibraryTable& task_libraries() { return task_libraries_; }
  // For a driver. `done` is not called if the local raylet dies.
  void StartJobAsync(wire::JobSpec spec, StatusCallback done);
  // job().ended becomes true once the workers' last output has been delivered.
  void EndJob();
  // `done` is not called if the local raylet dies.
  void GetMemoryStatsAsync(std::function<void(wire::GetMemoryStatsReply)> done);
  // Reports the errors that the program has not read, and pending repeat counts. Idempotent.
  void FlushWarnings();
  // Whether a warning that was forwarded to the driver would be lost if this process exited now.
  [[nodiscard]] bool HasUnsentWarnings() const;
  // Makes this process the owner of published objects and detached actors.
  void StartKeeperService();

  // Objects.

  CallSiteTable& call_sites() { return reference_counter_.sites(); }
  // False for an entry that outlived an earlier CoreWorker.
  [[nodiscard]] bool Contains(const ObjectEntry& entry) const {
    return entry.reference_counter() == &reference_counter_;
  }
  // "object 00ab..., created at main.cc:12 (put)".
  [[nodiscard]] std::string DescribeObject(const ObjectEntry& entry) const;
  // If so, values that could be inline must go to the store.
  [[nodiscard]] bool IsOverInlineBudget() const { return task_manager_.IsOverInlineBudget(); }
  AllocateOperation AllocateBuffer(std::uint64_t size, CallSiteId site) {
    return {operation_dependencies_, size, site};
  }
  // Creates an object that this process owns. The object retains `refs`.
  LocalRef PutObject(SerializedValue&& value, RefSpan refs, CallSiteId site);
  GetOperation GetObjects(RefSpan refs, Time deadline) {
    return {operation_dependencies_, refs, deadline};
  }
  WaitOperation WaitForObjects(RefSpan refs, std::size_t required_count, Time deadline) {
    return {operation_dependencies_, refs, required_count, deadline};
  }
  // Retains `entry`, which must not be ready, until it has a value or an error.
  void WaitReadyAsync(ObjectEntry& entry, std::function<void()> done);
  // Requests one call of CoreWorkerOptions::on_freed for `entry`, which this process must own.
  static void WatchFreed(ObjectEntry& entry) { entry.set_has_freed_callbacks(true); }
  // Calls `done` once the owner of `entry`, which PutObject created, has erased it or has died.
  void WatchErasure(const ObjectEntry& entry, std::function<void()> done) {
    erasure_watcher_.WatchEntry(entry, std::move(done));
  }
  // For an ID that arrived outside any value. `done` receives no ref if the object has been freed.
  void BorrowObjectAsync(ObjectId id, CallSiteId site, std::function<void(ScopedRefs)> done);

  // Submitting tasks. `parent` is the context of the task that submits.

  // Wait until this is true before each submission. It becomes true within a bounded time.
  [[nodiscard]] bool HasSubmitCapacity() const { return task_manager_.HasSubmitCapacity(); }
  // The handle is valid until the next call of this method.
  SchedulingClassHandle GetSchedulingClass(const wire::RequestLease& lease_request);
  // Returns a ref to each result.
  LocalRefs SubmitTask(TaskRequest&& request, const TaskContext& parent,
                       SchedulingClassHandle scheduling_class, std::uint32_t max_retries);
  LocalRefs SubmitActorTask(TaskRequest&& request, const TaskContext& parent, ObjectEntry& actor,
                            std::uint32_t max_retries);
  // With `force`, a running normal task is stopped by terminating its worker.
  void CancelTask(ObjectEntry& result, bool force, bool recursive = false) {
    task_manager_.CancelTask(result, force, recursive);
  }
  [[nodiscard]] std::size_t unfinished_task_count() const {
    return task_manager_.unfinished_count();
  }

  // Streams. `stream` is the completion of a generator that this process submitted.

  ReadStreamOperation ReadStream(const ObjectEntry& stream, Time deadline,
                                 std::thread::id reader = {}) {
    return {endpoint_, stream_manager_, {stream.id.sequence}, deadline, reader};
  }
  // Returns an object that gets an empty value once ReadStream would not wait.
  LocalRef GetStreamReadySignal(const ObjectEntry& stream) {
    return stream_manager_.GetReadySignal(stream);
  }
  // Cancels the producer and frees the unread items. Idempotent.
  void CloseStream(const ObjectEntry& stream) { stream_manager_.CloseStream({stream.id.sequence}); }
  // For a process that will read no more items, so that it does not wait for suspended producers.
  void CancelAllStreams() { stream_manager_.CancelAllStreams(); }
  // For a running `task` whose request has a StreamRequest.
  std::unique_ptr<StreamProducer> CreateStreamProducer(RunningTask& task) {
    return std::make_unique<StreamProducer>(stream_producers_, task);
  }

  // Actors.

  // Completes once the actor's name, if any, is bound. It does not wait for the constructor.
  void CreateActorAsync(TaskRequest&& constructor, const TaskContext& parent,
                        const wire::ActorSpec& spec, const ActorManager::ActorName& name,
                        CreateActorCallback done);
  // The same, with the keeper as the owner.
  void CreateDetachedActorAsync(TaskRequest&& constructor, const wire::ActorSpec& spec,
                                const ActorManager::ActorName& name,
                                const CreateActorCallback& done);
  KillActorOperation KillActor(ObjectEntry& actor,
                               RestartPolicy restart_policy = RestartPolicy::kForbid) {
    return {operation_dependencies_, actor, restart_policy};
  }
  // See ActorStopper::StopActorAsync. It does not wait if `actor` runs in this process.
  void StopActorAsync(ObjectId actor, const ActorStopper::Options& options,
                      std::function<void()> done);
  // The actor that runs in this process. The three methods below require one.
  [[nodiscard]] const TaskReceiver::HostedActor& hosted_actor() const {
    return task_receiver_.actor();
  }
  void ExitActor(const ActorStopper::Options& options) {
    actor_stopper_.StopHostedActor(hosted_actor().id, options, task_receiver_.GetCallers());
  }
  // Fails the calls that have not started, and all later ones.
  void RejectQueuedCalls() { task_receiver_.Close(); }
  // `done` receives no ref if the actor's last handle has been destroyed.
  void BorrowHostedActorAsync(CallSiteId site, std::function<void(ScopedRefs)> done);
  // Destroys the actors that only this process's handles refer to. Returns whether there were any.
  bool DestroyUnborrowedActors() { return actor_manager_.DestroyUnborrowedActors(); }
  // For a driver that is about to end its job.
  void ReportUnsentActorCalls() { actor_call_drainer_.ReportUnsentCalls(); }
  ActorDestructorsOperation WaitForActorDestructors() {
    return ActorDestructorsOperation(operation_dependencies_);
  }

  // Placement groups.

  PlacementGroupManager& placement_groups() { return placement_groups_; }
  [[nodiscard]] const PlacementGroupManager& placement_groups() const { return placement_groups_; }

  // Names. A `type` is opaque here, and is returned by the lookup.

  void LookUpNameAsync(const NameClient::Name& name, CallSiteId site,
                       std::function<void(NameClient::LookupResult)> done) {
    name_client_.LookUpName(name, site, std::move(done));
  }
  void ListActorNamesAsync(const std::optional<std::string>& name_space,
                           const std::function<void(NameClient::ListResult)>& done) {
    name_client_.ListNames(wire::NAMES_ACTORS, name_space, done);
  }
  // Gives the keeper a deep copy of `object`, bound to `name` in the job's namespace.
  void PublishObjectAsync(const std::string& name, const std::string& type, ObjectEntry& object,
                          StatusCallback done);
  void UnpublishObjectAsync(const std::string& name, StatusCallback done);

  // Executing tasks. A worker calls AnnounceReady, runs tasks until ShouldStopExecuting, calls
  // StopExecuting, destroys its actor instance, runs ShutDown, and exits.

  void AnnounceReady(const wire::WorkerReady& ready) { task_lifecycle_.AnnounceReady(ready); }
  RunningTask CreateRunningTask() { return RunningTask(operation_dependencies_); }
  [[nodiscard]] bool CanStartTask() const { return task_lifecycle_.CanStartTask(); }
  // Moves the oldest ready task into `task`, which must be new or completed. Then run `task` as an
  // Operation, invoke the user's function unless it has failed, and run CompleteTask.
  void StartTask(RunningTask& task) { task_lifecycle_.StartTask(task); }
  // See TaskLifecycle. A task may be completed while it is suspended.
  void SuspendTask(RunningTask& task) { task_lifecycle_.SuspendTask(task); }
  void ResumeTask(RunningTask& task) { task_lifecycle_.ResumeTask(task); }
  // For an actor's constructor. See ConcurrencyGroups.
  void SetConcurrencyGroups(std::span<const std::uint32_t> limits) {
    task_receiver_.SetConcurrencyGroups(limits);
  }
  // User code must have released the task's arguments and results.
  TaskLifecycle::CompleteOperation CompleteTask(RunningTask& task) {
    return {task_lifecycle_, task};
  }
  // Create one for the duration of each wait whose policy is CpuReleasePolicy::kRelease.
  TaskLifecycle::ScopedBlock BlockTask() { return TaskLifecycle::ScopedBlock(task_lifecycle_); }
  TaskStopper& task_stopper() { return task_stopper_; }
  [[nodiscard]] const TaskLifecycle& task_lifecycle() const { return task_lifecycle_; }
  [[nodiscard]] bool ShouldStopExecuting() const { return task_lifecycle_.ShouldStopExecuting(); }
  // Tasks that arrive from now on are returned to their callers.
  void StopExecuting() {
    shutdown_handler_.ReportAbandonedWork();
    task_lifecycle_.StopExecuting();
  }
  ShutdownOperation ShutDown() { return {operation_dependencies_, task_lifecycle_}; }

  // Inspection.

  [[nodiscard]] CoreWorkerView view() const;
  // Called when `borrower` releases an object of this process.
  using BorrowReleaseObserver = std::function<void(ProcessId borrower, const ObjectEntry& entry)>;
  // Null removes the observer.
  void SetBorrowReleaseObserver(BorrowReleaseObserver observer);

 private:
  friend struct CoreWorkerTestPeer;

  void HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death);
  bool OnTaskFinished(PendingTask& task, const ErrorPtr& error);
  void OnOutOfScope(ObjectEntry& entry) override;
  void OnErase(ObjectEntry& entry) override;
  void OnCountChanged() override;
  void ReportFreed(ObjectEntry& entry) const;
  LocalRef CreateObject(SerializedValue&& value, RefSpan refs, RefOrigin origin, CallSiteId site);
  // Returns a ref to each result of the new `task`.
  LocalRefs StartSubmittedTask(PendingTask& task);
  // `actor` is null unless `kind` is ACTOR_TASK.
  TaskSpec MakeTaskSpec(wire::TaskType kind, TaskRequest&& request, const TaskContext& parent,
                        ObjectEntry* actor);

  Endpoint& endpoint_;
  const CoreWorkerOptions options_;
  JobContext job_;
  LeaseContext lease_;

  // Each component may use those above it.
  WarningReporter warning_reporter_;
  Pubsub pubsub_;
  ReferenceCounter reference_counter_;
  BorrowerProtocol borrower_protocol_;
  ObjectDirectory directory_;
  ErasureWatcher erasure_watcher_;
  PinClient pin_client_;
  NameClient name_client_;
  PlacementGroupManager placement_groups_;
  LeaseClient lease_client_;
  TaskManager task_manager_;
  TaskReplyHandler task_reply_handler_;
  NormalTaskSubmitter normal_task_submitter_;
  ActorTaskSubmitter actor_task_submitter_;
  ActorManager actor_manager_;
  ActorCallDrainer actor_call_drainer_;
  ActorStopper actor_stopper_;
  TaskLibraryTable task_libraries_;
  LineageManager lineage_manager_;
  ObjectRecoveryManager recovery_manager_;
  StreamManager stream_manager_;
  TaskReceiver task_receiver_;
  TaskReplySender task_reply_sender_;
  TaskStopper task_stopper_;
  ActorDrainHandler actor_drain_handler_;
  const OperationDependencies operation_dependencies_;
  TaskLifecycle task_lifecycle_;
  StreamProducerTable stream_producers_;
  ShutdownHandler shutdown_handler_;
  const KeeperDependencies keeper_dependencies_;
  KeeperClient keeper_client_;
  std::unique_ptr<Keeper> keeper_;
  PendingRequests<wire::JobStarted> job_requests_;
  PendingRequests<wire::GetMemoryStatsReply> memory_stats_requests_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
