#include "core_worker/inspect/wait_reporter.h"

#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <variant>

#include "proto/wait_graph.pb.h"

namespace tenure {
namespace {

constexpr int kMaxObjectsPerWait = 1024;
constexpr int kMaxEdgesPerObject = 64;
constexpr std::size_t kMaxSuspendedTasks = 1024;
// Bounds the time for which one request holds the session lock.
constexpr std::size_t kMaxVisitedTasksPerRequest = 100'000;
// Added to the ID of a stream's task, it names the credit that the suspended generator waits for.
constexpr std::uint64_t kStreamCreditBit = std::uint64_t{1} << 63;

void DescribeThread(const WaitRecord& record, wire::GetWaitStateReply::Thread& thread) {
  thread.set_wait_id(record.id);
  thread.set_operation(record.operation);
  thread.set_runs_task(record.runs_task);
  thread.set_is_long(record.is_long);
  thread.set_optional_count(record.refs.size() - record.required_count);
  if (const ObjectId stream = record.suspended_stream; stream != ObjectId{}) {
    thread.set_awaits_stream_credit(true);
    SetObjectId(*thread.add_objects(), {stream.owner, stream.sequence | kStreamCreditBit});
  } else if (record.refs.empty()) {
    const ObjectEntry* entry = record.find_pending_entry();
    if (entry != nullptr && !entry->ready()) SetObjectId(*thread.add_objects(), entry->id);
  }
  for (detail::RefState* ref : record.refs) {
    if (!ToEntry(ref).ready()) SetObjectId(*thread.add_objects(), ref->id);
    if (thread.objects_size() == kMaxObjectsPerWait) break;
  }
}

// Whether `task` is a generator that awaits the object of StreamProducer::GetResumeSignal.
bool IsAwaitingStreamCredit(const ReceivedTask& task, RefSpan awaited_refs) {
  const ObjectEntry& entry = ToEntry(awaited_refs.front());
  return task.message.has_stream() && entry.is_owned() && entry.origin() == RefOrigin::kPut &&
         entry.site() == task.site;
}

void DescribePlacementGroup(const CoreWorkerView& core, const ObjectEntry& group,
                            wire::GetWaitStateReply::Object& object) {
  // A borrower may be a task that will finish, so only the owner's own references count.
  const bool is_contained = group.ref_count(RefKind::kContained) != 0;
  object.set_has_handles(group.handles.load(std::memory_order_relaxed) != 0 || is_contained);
  object.set_is_detached(core.keeper != nullptr && is_contained);
  object.set_site(core.reference_counter.sites().GetText(group.site()));
}

// Follows an owned object through this process's pending tasks, to what they need from elsewhere.
class WaitEdgeFinder {
 public:
  // Each visited task decrements `visit_budget`.
  WaitEdgeFinder(const CoreWorkerView& core, const PlacementGroupManager& placement_groups,
                 std::size_t& visit_budget, wire::GetWaitStateReply::Object& object)
      : core_(core),
        placement_groups_(placement_groups),
        visit_budget_(visit_budget),
        object_(object) {}

  void FindEdges(const ObjectEntry& entry) {
    if (!entry.ready()) VisitOwnedObject(entry);
    while (!stack_.empty() && visit_budget_ != 0 && object_.edges_size() < kMaxEdgesPerObject) {
      --visit_budget_;
      const PendingTask& task = *stack_.back();
      stack_.pop_back();
      VisitTask(task);
    }
  }

 private:
  // An actor is produced by its constructor, which has the same sequence number.
  [[nodiscard]] const PendingTask* FindProducer(const ObjectEntry& entry) const {
    if (entry.origin() != RefOrigin::kActor) return GetProducerTask(entry);
    const auto* constructor = core_.task_manager.table().Find(entry.id.sequence);
    return constructor != nullptr ? &**constructor : nullptr;
  }

  void VisitOwnedObject(const ObjectEntry& entry) {
    const ObjectId group = placement_groups_.FindAwaitedGroup(entry);
    if (group == ObjectId{}) {
      PushTask(FindProducer(entry));
      return;
    }
    wire::WaitEdge& edge = *object_.add_edges();
    edge.set_site(core_.reference_counter.sites().GetText(entry.site()));
    edge.mutable_lease()->set_for_actor(true);  // so no limit on tasks delays it
    SetObjectId(*edge.mutable_lease()->mutable_bundle(), group);
    edge.mutable_lease()->mutable_bundle()->set_index(kWholeGroupIndex);
  }

  void PushTask(const PendingTask* task) {
    if (task != nullptr && visited_.insert(task).second) stack_.push_back(task);
  }

  void VisitTask(const PendingTask& task) {
    using enum PendingTask::State;
    if (task.state() == kSent) AddExecutorEdge(task, task.worker);
    if (task.state() != kWaiting && task.state() != kReady) return;
    for (detail::RefState* ref : task.inputs.prerequisites()) VisitDependency(task, ToEntry(ref));
    if (task.submitter == nullptr) return;
    PushTask(task.submitter->FindTaskAhead(task));
    if (task.kind == wire::ACTOR_TASK) {
      const ObjectEntry& actor = *task.inputs.actor();
      VisitDependency(task, actor);
      const auto* address = std::get_if<ActorAddress>(&actor.result());
      // A concurrent actor may have a free thread for a task that it has not received yet.
      if (address != nullptr && address->concurrency <= 1) AddExecutorEdge(task, address->process);
    } else if (task.state() == kReady) {
      AddLeaseEdge(task);
    }
  }

  void VisitDependency(const PendingTask& task, const ObjectEntry& entry) {
    if (entry.ready()) return;
    if (entry.is_owned()) {
      VisitOwnedObject(entry);
    } else if (object_.edges_size() < kMaxEdgesPerObject) {
      SetObjectId(*AddEdge(task).mutable_object(), entry.id);
    }
  }

  void AddExecutorEdge(const PendingTask& task, ProcessId executor) {
    if (executors_.insert(executor).second) AddEdge(task).set_executor(executor.value);
  }

  void AddLeaseEdge(const PendingTask& task) {
    const wire::RequestLease* request = task.submitter->GetLeaseRequest();
    if (request == nullptr || !lease_requests_.insert(request).second) return;
    wire::RequestLease& lease = *AddEdge(task).mutable_lease();
    *lease.mutable_resources() = request->resources();
    if (request->has_selector()) *lease.mutable_selector() = request->selector();
    if (request->has_bundle()) *lease.mutable_bundle() = request->bundle();
    lease.set_for_actor(request->for_actor());
  }

  wire::WaitEdge& AddEdge(const PendingTask& task) {
    wire::WaitEdge& edge = *object_.add_edges();
    edge.set_site(core_.task_manager.DescribeTask(task));
    return edge;
  }

  const CoreWorkerView& core_;
  const PlacementGroupManager& placement_groups_;
  std::size_t& visit_budget_;
  wire::GetWaitStateReply::Object& object_;
  std::vector<const PendingTask*> stack_;
  absl::flat_hash_set<const PendingTask*> visited_;
  absl::flat_hash_set<ProcessId> executors_;
  absl::flat_hash_set<const wire::RequestLease*> lease_requests_;
};

}  // namespace

const ObjectEntry* FindPendingEntry(RefSpan refs) {
  const auto pending =
      std::ranges::find_if(refs, [](detail::RefState* ref) { return !ToEntry(ref).ready(); });
  return pending != refs.end() ? &ToEntry(*pending) : nullptr;
}

WaitReporter::WaitReporter(Endpoint& endpoint, const CoreWorker& core_worker)
    : endpoint_(endpoint),
      core_worker_(core_worker),
      timer_(endpoint.timers(), [this] { ReportLongWaits(); }),
      handler_(endpoint.On<wire::GetWaitStateRequest>(
          std::bind_front(&WaitReporter::HandleGetWaitState, this))) {}

void WaitReporter::ReportLongWaits() {
  bool has_new_long_wait = false;
  for (WaitRecord* record : waits_) {
    if (record->id > last_checked_wait_id_) {
      timer_.FireWithin(kLongWaitCheckInterval);
    } else if (!record->is_long) {
      record->is_long = true;
      has_new_long_wait = true;
    }
  }
  last_checked_wait_id_ = last_wait_id_;
  if (has_new_long_wait) endpoint_.Send(endpoint_.raylet(), wire::LongWait());
}

void WaitReporter::HandleGetWaitState(ProcessId requester,
                                      const wire::GetWaitStateRequest& request) const {
  wire::GetWaitStateReply reply;
  reply.set_request(request.request());
  DescribeExecutor(reply);
  for (const WaitRecord* record : waits_) DescribeThread(*record, *reply.add_threads());
  DescribeSuspendedTasks(reply);

  const CoreWorkerView core = core_worker_.view();
  const auto& owned_entries = *core.reference_counter.FindEntriesOwnedBy(endpoint_.self());
  std::size_t visit_budget = kMaxVisitedTasksPerRequest;
  for (const std::uint64_t sequence : request.sequences()) {
    if ((sequence & kStreamCreditBit) != 0) DescribeStreamCredit(sequence, reply);
    const auto* found = owned_entries.Find(sequence);
    if (found == nullptr) continue;
    const ObjectEntry& entry = **found;
    wire::GetWaitStateReply::Object& object = *reply.add_objects();
    object.set_sequence(sequence);
    object.set_has_handles(
        entry.handles.load(std::memory_order_relaxed) != 0 || entry.borrower_count() != 0 ||
        entry.ref_count(RefKind::kContained) != 0 || entry.ref_count(RefKind::kTransit) != 0);
    if (IsPlacementGroupId(entry.id)) DescribePlacementGroup(core, entry, object);
    WaitEdgeFinder(core, core_worker_.placement_groups(), visit_budget, object).FindEdges(entry);
  }
  endpoint_.Send(requester, reply);
}

// Then none of the actor's calls can proceed before that wait ends. A binding may continue its
// deferred calls on other threads, and so is not included.
bool WaitReporter::IsOnlyThreadBlocked() const {
  const TaskReceiver& receiver = core_worker_.view().task_receiver;
  const AsyncTaskTable::TaskMap& tasks = receiver.async_tasks().tasks();
  return receiver.actor().id != ObjectId{} &&
         core_worker_.task_lifecycle().max_thread_count() == 1 &&
         std::ranges::any_of(waits_, &WaitRecord::runs_task) &&
         (tasks.empty() || tasks.begin()->second->async.coroutine != nullptr);
}

// Each is reported as a thread. With more of them, the process is never found to be stuck.
void WaitReporter::DescribeSuspendedTasks(wire::GetWaitStateReply& reply) const {
  const AsyncTaskTable::TaskMap& tasks = core_worker_.view().task_receiver.async_tasks().tasks();
  if (tasks.size() > kMaxSuspendedTasks || IsOnlyThreadBlocked()) return;
  for (const auto& [key, task] : tasks) {
    const TaskCoroutine* coroutine = task->async.coroutine;
    if (coroutine == nullptr || coroutine->GetAwaitedRefs().empty()) continue;
    const bool awaits_credit = IsAwaitingStreamCredit(*task, coroutine->GetAwaitedRefs());
    const RefSpan refs = awaits_credit ? RefSpan() : coroutine->GetAwaitedRefs();
    const ObjectId stream = awaits_credit ? ObjectId{key.first.value, key.second} : ObjectId{};
    const auto find_pending_entry = [refs] { return FindPendingEntry(refs); };
    DescribeThread({.operation = awaits_credit ? "co_yield" : "co_await",
                    .find_pending_entry = find_pending_entry,
                    .refs = refs,
                    .required_count = refs.size(),
                    .runs_task = true,
                    .suspended_stream = stream,
                    .id = absl::HashOf(key.first.value, key.second, coroutine->GetWaitCount())},
                   *reply.add_threads());
  }
}

// The credit needs whatever the stream's reader is blocked on. Before the first read, any thread
// counts as the reader.
void WaitReporter::DescribeStreamCredit(std::uint64_t sequence,
                                        wire::GetWaitStateReply& reply) const {
  const OwnedStream* stream =
      core_worker_.view().stream_manager.FindOpenStream({sequence & ~kStreamCreditBit});
  if (stream == nullptr || !stream->IsProducerSuspended()) return;
  wire::GetWaitStateReply::Object& credit = *reply.add_objects();
  credit.set_sequence(sequence);
  for (const WaitRecord* record : waits_) {
    if (stream->reader() != std::thread::id() && stream->reader() != record->thread) continue;
    wire::GetWaitStateReply::Thread reader;
    DescribeThread(*record, reader);
    if (reader.optional_count() != 0) continue;
    for (const wire::ObjectId& object : reader.objects()) {
      if (credit.edges_size() == kMaxEdgesPerObject) return;
      wire::WaitEdge& edge = *credit.add_edges();
      *edge.mutable_object() = object;
      edge.set_site(record->operation);
    }
  }
}

void WaitReporter::DescribeExecutor(wire::GetWaitStateReply& reply) const {
  const CoreWorkerView core = core_worker_.view();
  const TaskReceiver& receiver = core.task_receiver;
  const CallSiteTable& sites = core.reference_counter.sites();
  reply.set_pid(static_cast<std::uint32_t>(pid_));
  reply.set_site(role_);
  if (const ReceivedTask* oldest = receiver.FindOldestStartedTask()) {
    reply.set_site(sites.GetText(oldest->site));
    reply.set_oldest_task_id((oldest->caller.value << 32U) ^ oldest->message.task());
  }
  if (receiver.actor().id != ObjectId{}) {
    SetObjectId(*reply.mutable_actor(), receiver.actor().id);
    reply.set_site(sites.GetText(receiver.actor().site));
  }
  // A queued task that has a free thread is about to start, and counts as running.
  std::size_t concurrency = core_worker_.task_lifecycle().max_concurrency();
  if (IsOnlyThreadBlocked()) {
    concurrency = 1;
  } else if (!reply.has_actor()) {
    concurrency += receiver.async_tasks().tasks().size();
  }
  reply.set_concurrency(static_cast<std::uint32_t>(concurrency));
  reply.set_running_count(
      static_cast<std::uint32_t>(std::min<std::size_t>(concurrency, receiver.GetTasks().size())));
}

}  // namespace tenure
