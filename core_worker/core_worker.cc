#include "core_worker/core_worker.h"

#include <optional>
#include <utility>

#include "common/config/runtime_config.h"
#include "common/types/call_options.h"
#include "core_worker/naming/publication_namespace.h"
#include "core_worker/ownership/ownership_reporter.h"

namespace tenure {

CoreWorker::CoreWorker(Endpoint& endpoint, CoreWorkerOptions options)
    : endpoint_(endpoint),
      options_(std::move(options)),
      job_{options_.job},
      warning_reporter_(endpoint, options_.print_warning),
      pubsub_(endpoint),
      reference_counter_(endpoint, pubsub_, *this),
      borrower_protocol_(endpoint, pubsub_, reference_counter_),
      directory_(endpoint, pubsub_, reference_counter_, borrower_protocol_, warning_reporter_),
      erasure_watcher_(endpoint, pubsub_, reference_counter_),
      pin_client_(endpoint, reference_counter_),
      name_client_(endpoint, borrower_protocol_),
      placement_groups_(endpoint, reference_counter_, borrower_protocol_, directory_, name_client_),
      lease_client_(endpoint),
      task_manager_(endpoint, reference_counter_, borrower_protocol_, directory_,
                    warning_reporter_),
      task_reply_handler_(endpoint, reference_counter_, borrower_protocol_, directory_, pin_client_,
                          task_manager_),
      normal_task_submitter_(endpoint, reference_counter_, task_manager_, lease_client_,
                             options_.single_node),
      actor_task_submitter_(endpoint, reference_counter_, directory_, task_manager_),
      actor_manager_(endpoint, reference_counter_, directory_, task_manager_, lease_client_,
                     name_client_, actor_task_submitter_, warning_reporter_),
      actor_call_drainer_(endpoint, pubsub_, reference_counter_, actor_task_submitter_,
                          actor_manager_, warning_reporter_),
      actor_stopper_(endpoint, reference_counter_, directory_, actor_task_submitter_,
                     actor_manager_, warning_reporter_),
      task_libraries_(endpoint, job_.id, task_manager_, warning_reporter_),
      lineage_manager_(endpoint, reference_counter_, directory_, task_manager_,
                       endpoint.config().lineage_budget),
      recovery_manager_(endpoint, pubsub_, reference_counter_, directory_, pin_client_,
                        lineage_manager_),
      stream_manager_({.endpoint = endpoint,
                       .reference_counter = reference_counter_,
                       .directory = directory_,
                       .pin_client = pin_client_,
                       .task_manager = task_manager_,
                       .task_reply_handler = task_reply_handler_}),
      task_receiver_(endpoint, reference_counter_, borrower_protocol_, options_.exit_process),
      task_reply_sender_(endpoint, pubsub_, reference_counter_, borrower_protocol_, directory_,
                         task_receiver_, options_.reply_budget),
      task_stopper_(endpoint, reference_counter_.sites(), task_receiver_,
                    std::bind_front(&TaskManager::CancelChildTasks, &task_manager_),
                    options_.exit_process, options_.on_stop),
      actor_drain_handler_(endpoint, task_receiver_),
      operation_dependencies_{.endpoint = endpoint,
                              .store = options_.store,
                              .pubsub = pubsub_,
                              .reference_counter = reference_counter_,
                              .borrower_protocol = borrower_protocol_,
                              .directory = directory_,
                              .task_manager = task_manager_,
                              .normal_task_submitter = normal_task_submitter_,
                              .actor_manager = actor_manager_,
                              .actor_call_drainer = actor_call_drainer_,
                              .recovery_manager = recovery_manager_,
                              .task_receiver = task_receiver_,
                              .task_reply_sender = task_reply_sender_,
                              .task_stopper = task_stopper_,
                              .lease = lease_,
                              .has_backlog = options_.has_backlog},
      task_lifecycle_(operation_dependencies_),
      stream_producers_(operation_dependencies_),
      shutdown_handler_(operation_dependencies_, task_lifecycle_, warning_reporter_,
                        options_.exit_process, options_.print_final_warning),
      keeper_dependencies_{.endpoint = endpoint,
                           .reference_counter = reference_counter_,
                           .borrower_protocol = borrower_protocol_,
                           .directory = directory_,
                           .pin_client = pin_client_,
                           .name_client = name_client_,
                           .actor_manager = actor_manager_,
                           .recovery_manager = recovery_manager_},
      keeper_client_(keeper_dependencies_),
      job_requests_(endpoint),
      memory_stats_requests_(endpoint) {
  task_manager_.SetFinishHandler(std::bind_front(&CoreWorker::OnTaskFinished, this));
  lineage_manager_.SetUnusedGroupHandler(
      std::bind_front(&PlacementGroupManager::UnregisterGroup, &placement_groups_));
  handlers_.push_back(endpoint.OnDown(std::bind_front(&CoreWorker::HandlePeerDeath, this)));
  handlers_.push_back(
      endpoint.On<wire::JobEnded>([this](ProcessId, const wire::JobEnded&) { job_.ended = true; }));
  handlers_.push_back(ServeOwnershipSummary(endpoint, reference_counter_));
  if (options_.store != nullptr) task_lifecycle_.PublishActivity();
}

CoreWorker::~CoreWorker() = default;

void CoreWorker::HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death) {
  // Ownership first, so that the steps below see the peer's objects failed and its borrows ended.
  reference_counter_.HandlePeerDeath(peer, death);
  borrower_protocol_.HandlePeerDeath(peer, death);
  directory_.HandlePeerDeath(peer, death);
  erasure_watcher_.HandlePeerDeath(peer);
  // Leases before tasks, so that a retry is not sent to the dead worker, and so that an actor's
  // restart is counted before its constructor is retried.
  lease_client_.HandlePeerDeath(peer, death);
  task_manager_.HandlePeerDeath(peer, death);
  // After the tasks in flight have failed, so that queued actor tasks cannot overtake them.
  actor_task_submitter_.HandlePeerDeath(peer, death);
  actor_manager_.HandlePeerDeath(peer, death);
  recovery_manager_.HandlePeerDeath(peer, death);
  task_libraries_.HandlePeerDeath(peer);
  // The executor's side. The drain handler is last, because it reads the receiver's queues.
  task_receiver_.HandlePeerDeath(peer);
  task_reply_sender_.HandlePeerDeath(peer);
  task_stopper_.HandlePeerDeath(peer);
  stream_producers_.HandlePeerDeath(peer);
  actor_drain_handler_.HandlePeerDeath(peer);
}

// Returns whether to retain the task, for a restart or as lineage.
bool CoreWorker::OnTaskFinished(PendingTask& task, const ErrorPtr& error) {
  if (task.kind == wire::ACTOR_CREATION_TASK) return actor_manager_.OnConstructed(task, error);
  if (task.kind == wire::ACTOR_TASK) actor_stopper_.OnCallFinished(task);
  const bool may_have_lineage =
      task.kind == wire::NORMAL_TASK || task.retries_left != 0 || task.reconstructing;
  return may_have_lineage && !options_.single_node && lineage_manager_.OnTaskFinished(task);
}

std::string CoreWorker::DescribeObject(const ObjectEntry& entry) const {
  const PendingTask* task = GetProducerTask(entry);
  return FormatCall(reference_counter_.DescribeEntry(entry),
                    task != nullptr ? task->options.get() : nullptr);
}

void CoreWorker::ReportFreed(ObjectEntry& entry) const {
  if (!entry.has_freed_callbacks()) return;
  entry.set_has_freed_callbacks(false);
  options_.on_freed(entry);
}

void CoreWorker::OnOutOfScope(ObjectEntry& entry) {
  ReportFreed(entry);
  lineage_manager_.OnOutOfScope(entry);
}

void CoreWorker::OnErase(ObjectEntry& entry) {
  ReportFreed(entry);
  directory_.OnErase(entry);
  placement_groups_.OnErase(entry);
  erasure_watcher_.OnErase(entry);
  if (entry.origin() == RefOrigin::kActor) actor_manager_.OnErase(entry);
  if (entry.has_submit_queue()) actor_task_submitter_.OnErase(entry);
  lineage_manager_.OnErase(entry);
}

void CoreWorker::OnCountChanged() {
  if (options_.store == nullptr) return;
  options_.store->SetOwnedObjects(reference_counter_.owned_count() -
                                  lineage_manager_.released_value_count());
}

void CoreWorker::StartJobAsync(wire::JobSpec spec, StatusCallback done) {
  warning_reporter_.MarkAsDriver();
  wire::StartJob request;
  *request.mutable_spec() = std::move(spec);
  job_requests_.Send(
      endpoint_.raylet(), request, [this, done = std::move(done)](wire::JobStarted* reply) {
        if (reply == nullptr) return;
        job_.id = {reply->job()};
        done(job_.id ? nullptr : std::make_shared<wire::ErrorInfo>(reply->failure()));
      });
}

void CoreWorker::EndJob() {
  directory_.unread_errors().StopTracking();
  wire::EndJob request;
  request.set_job(job_.id.value);
  endpoint_.Send(endpoint_.raylet(), request);
}

void CoreWorker::GetMemoryStatsAsync(std::function<void(wire::GetMemoryStatsReply)> done) {
  pubsub_.FlushAll();  // so that the totals reflect the objects that this process has freed
  wire::GetMemoryStatsRequest request;
  memory_stats_requests_.Send(endpoint_.raylet(), request,
                              [done = std::move(done)](wire::GetMemoryStatsReply* reply) {
                                if (reply != nullptr) done(*reply);
                              });
}

void CoreWorker::FlushWarnings() {
  directory_.unread_errors().ReportRemainingErrors();
  warning_reporter_.FlushRepeatCounts();
}

bool CoreWorker::HasUnsentWarnings() const {
  const ProcessId driver = warning_reporter_.recipient();
  return driver && !endpoint_.IsDown(driver) && options_.has_backlog(driver);
}

void CoreWorker::StartKeeperService() { keeper_ = std::make_unique<Keeper>(keeper_dependencies_); }

LocalRef CoreWorker::CreateObject(SerializedValue&& value, RefSpan refs, RefOrigin origin,
                                  CallSiteId site) {
  ObjectEntry& entry = reference_counter_.CreateOwnedEntry(origin, site);
  LocalRef object(entry);
  directory_.SetResult(entry, MakeResult(SealValue(operation_dependencies_, std::move(value), refs,
                                                   entry.id, Attempt{}, site)));
  return object;
}

LocalRef CoreWorker::PutObject(SerializedValue&& value, RefSpan refs, CallSiteId site) {
  return CreateObject(std::move(value), refs, RefOrigin::kPut, site);
}

void CoreWorker::BorrowObjectAsync(ObjectId id, CallSiteId site,
                                   std::function<void(ScopedRefs)> done) {
  const ScopedRefs borrowed(RefKind::kTransit,
                            borrower_protocol_.GetOrCreateEntry(id, RefOrigin::kValue, site));
  borrower_protocol_.RegisterBorrowsAsync(borrowed.refs(),
                                          [borrowed, done = std::move(done)](bool registered) {
                                            done(registered ? borrowed : ScopedRefs());
                                          });
}

void CoreWorker::WaitReadyAsync(ObjectEntry& entry, std::function<void()> done) {
  directory_.WaitReadyAsync(entry, [retained = ScopedRefs(RefKind::kTransit, entry),
                                    done = std::move(done)](ObjectEntry&) { done(); });
}

TaskSpec CoreWorker::MakeTaskSpec(wire::TaskType kind, TaskRequest&& request,
                                  const TaskContext& parent, ObjectEntry* actor) {
  TaskInputs::Builder inputs(request.argument_refs, request.dependencies);
  inputs.SetAfterRefs(request.after_refs);
  std::optional<LocalRef> stored_arguments;
  if (!request.arguments.blobs.empty()) {
    // The object contains no refs, because the task retains `argument_refs` itself.
    stored_arguments =
        CreateObject(std::move(request.arguments), {}, RefOrigin::kStoredArguments, request.site);
    inputs.SetStoredArguments(stored_arguments->entry());
    request.arguments.payload = std::string();
  }
  if (actor != nullptr) inputs.SetActor(*actor);
  if (request.placement_group != nullptr) inputs.SetPlacementGroup(*request.placement_group);
  return {.kind = kind,
          .function = request.function,
          .site = request.site,
          .return_count = request.return_count,
          .depth = parent.depth + 1,
          .max_buffered_items = request.max_buffered_items,
          .concurrency_group = request.concurrency_group,
          .parent_task_id = parent.task_id,
          .payload = std::move(request.arguments.payload),
          .inputs = inputs.Build(),
          .options = std::move(request.options)};
}

SchedulingClassHandle CoreWorker::GetSchedulingClass(const wire::RequestLease& lease_request) {
  return {normal_task_submitter_.GetSubmitter(lease_request), RequiresCpus(lease_request),
          lease_request.is_async()};
}

LocalRefs CoreWorker::SubmitTask(TaskRequest&& request, const TaskContext& parent,
                                 SchedulingClassHandle scheduling_class,
                                 std::uint32_t max_retries) {
  TaskSpec spec = MakeTaskSpec(wire::NORMAL_TASK, std::move(request), parent, nullptr);
  spec.uses_cpus = scheduling_class.uses_cpus_;
  spec.is_async = scheduling_class.is_async_;
  return StartSubmittedTask(
      task_manager_.CreateTask(std::move(spec), *scheduling_class.submitter_, max_retries));
}

LocalRefs CoreWorker::SubmitActorTask(TaskRequest&& request, const TaskContext& parent,
                                      ObjectEntry& actor, std::uint32_t max_retries) {
  return StartSubmittedTask(actor_task_submitter_.CreateTask(
      MakeTaskSpec(wire::ACTOR_TASK, std::move(request), parent, &actor), max_retries));
}

LocalRefs CoreWorker::StartSubmittedTask(PendingTask& task) {
  LocalRefs results;
  task_manager_.ForEachResult(task, [&](ObjectEntry& result) { results.emplace_back(result); });
  if (task.max_buffered_items != 0) stream_manager_.OpenStream(task);
  task_manager_.StartTask(task);
  return results;
}

void CoreWorker::CreateActorAsync(TaskRequest&& constructor, const TaskContext& parent,
                                  const wire::ActorSpec& spec, const ActorManager::ActorName& name,
                                  CreateActorCallback done) {
  actor_manager_.CreateActor(
      MakeTaskSpec(wire::ACTOR_CREATION_TASK, std::move(constructor), parent, nullptr), spec, name,
      [done = std::move(done), policy = name.conflict_policy](ObjectEntry& actor,
                                                              NameClient::LookupResult binding) {
        const bool name_taken = !binding.object.empty();
        if (!binding.error) {
          done({ScopedRefs(RefKind::kTransit, actor)});
        } else if (name_taken && policy == wire::NAME_CONFLICT_GET_EXISTING) {
          done({std::move(binding.object), nullptr, name_taken, std::move(binding.type)});
        } else {
          done({{}, std::move(binding.error), name_taken});
        }
      });
}

void CoreWorker::CreateDetachedActorAsync(TaskRequest&& constructor, const wire::ActorSpec& spec,
                                          const ActorManager::ActorName& name,
                                          const CreateActorCallback& done) {
  wire::DetachRequest request;
  request.set_name(name.name);
  request.set_name_space(name.name_space);
  request.set_type(name.type);
  request.mutable_detach()->set_conflict_policy(name.conflict_policy);
  request.set_site(call_sites().GetEncoded(constructor.site));
  *request.mutable_detach()->mutable_actor() = spec;
  *request.mutable_detach()->mutable_actor()->mutable_libraries() =
      task_libraries_.MakeInheritedList();
  request.mutable_detach()->set_function(constructor.function.value);
  // The keeper copies the object that holds the arguments, and then each dependency.
  const LocalRef arguments =
      PutObject(std::move(constructor.arguments), constructor.argument_refs, constructor.site);
  std::vector<detail::RefState*> inputs{&arguments.entry()};
  inputs.insert(inputs.end(), constructor.dependencies.begin(), constructor.dependencies.end());
  keeper_client_.CreateActor(request, ScopedRefs(RefKind::kTransit, inputs), done);
}

void CoreWorker::StopActorAsync(ObjectId actor, const ActorStopper::Options& options,
                                std::function<void()> done) {
  if (actor != hosted_actor().id) {
    actor_stopper_.StopActorAsync(actor, options, std::move(done));
    return;
  }
  ExitActor(options);
  done();
}

void CoreWorker::BorrowHostedActorAsync(CallSiteId site, std::function<void(ScopedRefs)> done) {
  const ScopedRefs actor(RefKind::kTransit, borrower_protocol_.GetOrCreateEntry(
                                                hosted_actor().id, RefOrigin::kName, site));
  borrower_protocol_.RegisterBorrowsAsync(actor.refs(),
                                          [actor, done = std::move(done)](bool registered) {
                                            done(registered ? actor : ScopedRefs());
                                          });
}

void CoreWorker::PublishObjectAsync(const std::string& name, const std::string& type,
                                    ObjectEntry& object, StatusCallback done) {
  wire::DetachRequest request;
  request.set_publish(true);
  request.set_name_space(GetPublicationNamespace(job_.name_space));
  request.set_name(name);
  request.set_type(type);
  request.set_site(call_sites().GetEncoded(object.site()));
  keeper_client_.SendRequest(
      request, ScopedRefs(RefKind::kTransit, object).refs(),
      [done = std::move(done)](KeeperClient::Reply reply) { done(std::move(reply.error)); });
}

void CoreWorker::UnpublishObjectAsync(const std::string& name, StatusCallback done) {
  // The name is looked up first, so that an unknown name does not start a keeper.
  name_client_.LookUpName(
      {wire::NAMES_OBJECTS, name, GetPublicationNamespace(job_.name_space)}, {},
      [this, name, done = std::move(done)](const NameClient::LookupResult& result) {
        if (result.error) {
          done(result.error);
          return;
        }
        wire::DetachRequest request;
        request.set_unpublish(true);
        request.set_name_space(GetPublicationNamespace(job_.name_space));
        request.set_name(name);
        keeper_client_.SendRequest(
            request, {}, [done](KeeperClient::Reply reply) { done(std::move(reply.error)); });
      });
}

CoreWorkerView CoreWorker::view() const {
  return {.endpoint = endpoint_,
          .pubsub = pubsub_,
          .reference_counter = reference_counter_,
          .task_manager = task_manager_,
          .lineage_manager = lineage_manager_,
          .stream_manager = stream_manager_,
          .task_receiver = task_receiver_,
          .task_reply_sender = task_reply_sender_,
          .keeper = keeper_};
}

void CoreWorker::SetBorrowReleaseObserver(BorrowReleaseObserver observer) {
  if (!observer) {
    pubsub_.SetEventObserver(wire::CHANNEL_REF_REMOVED, nullptr);
    return;
  }
  pubsub_.SetEventObserver(wire::CHANNEL_REF_REMOVED, [this, observer = std::move(observer)](
                                                          ProcessId borrower, Topic topic) {
    const ObjectEntry* entry = reference_counter_.FindOwned(topic.sequence);
    if (entry != nullptr) observer(borrower, *entry);
  });
}

}  // namespace tenure
