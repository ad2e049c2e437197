#include "core_worker/inspect/worker_inspector.h"

#include <map>

#include "core_worker/inspect/state_serializer.h"
#include "core_worker/keeper/keeper_service.h"

namespace tenure {
namespace {

void ListDeferredTasks(const CoreWorkerView& core, wire::ProcessState& state) {
  std::map<CallSiteId, std::uint64_t> counts;
  for (const ReceivedTask* task : core.task_receiver.GetTasks()) {
    if (task->deferred) ++counts[task->site];
  }
  for (const auto& [site, count] : counts) {
    wire::WaitInfo& wait = *state.add_waits();
    wait.set_process(core.endpoint.self().value);
    wait.set_waiter(core.reference_counter.sites().GetText(site));
    wait.set_count(count);
    wait.set_reason(wire::WaitInfo::DRAIN);
    wait.set_detail("the drain of node " + GetNodeId(core.endpoint.self()).Hex() + " to end");
  }
}

// One row for each call site, which describes the wait of one of its tasks.
void ListSuspendedTasks(const CoreWorkerView& core, wire::ProcessState& state) {
  std::map<CallSiteId, wire::WaitInfo*> rows;
  for (const auto& [key, task] : core.task_receiver.async_tasks().tasks()) {
    if (task->async.coroutine == nullptr) continue;
    const ObjectEntry* entry = FindPendingEntry(task->async.coroutine->GetAwaitedRefs());
    if (entry == nullptr) continue;
    wire::WaitInfo*& wait = rows[task->site];
    if (wait == nullptr) {
      wait = state.add_waits();
      wait->set_process(core.endpoint.self().value);
      wait->set_waiter("co_await in " + core.reference_counter.sites().GetText(task->site));
      DescribeWaitFor(core, *entry, *wait);
    }
    wait->set_count(wait->count() + 1);
  }
}

}  // namespace

WorkerInspector::WorkerInspector(Endpoint& endpoint, CoreWorker& core_worker)
    : endpoint_(endpoint),
      core_worker_(core_worker),
      core_(core_worker.view()),
      wait_reporter_(endpoint, core_worker),
      send_events_task_(endpoint, [this] { SendEvents(); }) {
  handlers_.push_back(
      endpoint.On<wire::InspectRequest>(std::bind_front(&WorkerInspector::OnInspectRequest, this)));
  handlers_.push_back(
      endpoint.On<wire::RecordEvents>([this](ProcessId, const wire::RecordEvents& record) {
        CoreWorker::BorrowReleaseObserver observer;
        if (record.enabled()) observer = std::bind_front(&WorkerInspector::RecordRemoval, this);
        core_worker_.SetBorrowReleaseObserver(std::move(observer));
      }));
}

WorkerInspector::~WorkerInspector() = default;

void WorkerInspector::RegisterProcess(Role role, int pid) {
  wait_reporter_.SetIdentity(role == Role::kDriver ? "the driver" : "a worker", pid);
  wire::RegisterProcess registration;
  registration.set_pid(pid);
  if (role != Role::kDriver) {
    registration.set_role(role == Role::kWorker ? wire::RegisterProcess::WORKER
                                                : wire::RegisterProcess::KEEPER);
  }
  endpoint_.Send(endpoint_.raylet(), registration);
}

void WorkerInspector::RecordArgument(const ReceivedTask& task, ObjectId object,
                                     const std::shared_ptr<const std::byte>& bytes) {
  if (arguments_.size() >= prune_threshold_) PruneArguments();
  const bool is_constructor_argument = task.message.kind() == wire::ACTOR_CREATION_TASK;
  arguments_.push_back(
      {bytes, object, task.site,
       is_constructor_argument ? RefOrigin::kConstructorArgument : RefOrigin::kTaskArgument});
}

void WorkerInspector::PruneArguments() {
  std::erase_if(arguments_, [](const Argument& argument) { return argument.bytes.expired(); });
  prune_threshold_ = (2 * arguments_.size()) + 16;
}

bool WorkerInspector::OnInspectRequest(ProcessId requester, const wire::InspectRequest& request) {
  if (std::max(request.refs().pages_size(), request.calls().pages_size()) > kMaxPagesPerRequest) {
    return false;
  }
  wire::InspectReply reply;
  reply.set_request_id(request.request_id());
  if (request.has_process()) {
    DescribeProcess(*reply.mutable_process());
  } else if (request.has_refs()) {
    ListRefs(core_, request.refs(), *reply.mutable_refs());
  } else if (request.has_calls()) {
    ListTasks(core_, request.calls(), *reply.mutable_calls());
  } else if (request.has_detached() && core_.keeper != nullptr) {
    core_.keeper->ListDetached(request.detached(), *reply.mutable_detached());
  } else {
    return false;
  }
  endpoint_.Send(requester, reply);
  return true;
}

void WorkerInspector::DescribeProcess(wire::ProcessState& state) {
  const CallSiteTable& sites = core_.reference_counter.sites();
  if (const TaskReceiver::HostedActor& actor = core_.task_receiver.actor();
      actor.id != ObjectId{}) {
    SetObjectId(*state.mutable_actor(), actor.id);
    state.set_running(sites.GetEncoded(actor.site));
  } else if (const ReceivedTask* task = core_.task_receiver.FindOldestStartedTask()) {
    state.set_running(sites.GetEncoded(task->site));
  }
  for (const WaitRecord* record : wait_reporter_.waits()) {
    const ObjectEntry* entry = record->find_pending_entry();
    if (entry == nullptr || entry->ready()) continue;
    wire::WaitInfo& wait = *state.add_waits();
    wait.set_process(endpoint_.self().value);
    wait.set_waiter(record->operation);
    wait.set_count(1);
    DescribeWaitFor(core_, *entry, wait);
  }
  ListSuspendedTasks(core_, state);
  ListDeferredTasks(core_, state);
  *state.mutable_pubsub() = MakePubsubTable(core_.pubsub);
  ListPageSets(core_, state);
  PruneArguments();
  CallSiteEncoder site_encoder(*state.mutable_sites());
  for (const Argument& argument : arguments_) {
    wire::ProcessState::Argument& argument_info = *state.add_arguments();
    SetObjectId(*argument_info.mutable_object(), argument.object);
    argument_info.set_site(site_encoder.GetSiteIndex(sites.GetEncoded(argument.site)));
    argument_info.set_origin(ToWire(argument.origin));
  }
}

void WorkerInspector::SendEvents() {
  endpoint_.Send(endpoint_.raylet(), *pending_events_);
  pending_events_.reset();
}

void WorkerInspector::RecordRemoval(ProcessId borrower, const ObjectEntry& entry) {
  if (!pending_events_) pending_events_ = std::make_unique<wire::Events>();
  send_events_task_.Schedule();
  wire::Events::Event& event = *pending_events_->add_events();
  event.set_kind(wire::Events::Event::REF_REMOVED);
  SetObjectId(*event.mutable_object(), entry.id);
  event.set_size(GetReportedSize(entry));
  event.set_borrower(borrower.value);
  event.set_site(core_.reference_counter.sites().GetEncoded(entry.site()));
}

}  // namespace tenure
