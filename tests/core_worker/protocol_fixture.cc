#include "tests/core_worker/protocol_fixture.h"

#include <absl/strings/str_cat.h>

#include "common/types/error_info.h"
#include "common/util/logging.h"

namespace tenure {

void PrintTo(ProcessId process, std::ostream* out) { *out << sim::FormatProcessId(process); }

namespace protocol_test {
namespace {

constexpr FunctionId kRetainAndReply{1};
constexpr FunctionId kRunUntilReturn{2};

std::pair<ObjectId, std::uint32_t> GetPinKey(const wire::ObjectLocation& location) {
  return {{location.owner(), location.sequence()}, location.attempt()};
}

}  // namespace

Process::Process(sim::FakeNetwork& network, ProcessId id)
    : network_(network), host_(network.AddHost(id)) {}

Raylet::Raylet(sim::FakeNetwork& network, NodeId node) : Process(network, GetRayletId(node)) {
  Endpoint& endpoint = host_.endpoint();
  pubsub_.OnEvent(wire::CHANNEL_EVICTION,
                  [this](ProcessId owner, Topic topic, wire::ObjectResult*) {
                    pins_.erase({{owner.value, topic.sequence}, topic.number});
                  });
  handlers_.push_back(
      endpoint.On<wire::PinObjectAs>(std::bind_front(&Raylet::OnPinObjectAs, this)));
  handlers_.push_back(
      endpoint.On<wire::RequestLease>([this](ProcessId from, const wire::RequestLease& request) {
        requests_.emplace_back(from, request.lease());
      }));
  handlers_.push_back(
      endpoint.On<wire::ReturnLease>([this](ProcessId from, const wire::ReturnLease& end) {
        std::erase(requests_, LeaseKey{from, end.lease()});
        if (const auto lease = leases_.extract({from, end.lease()}))
          idle_.push_back(lease.mapped());
      }));
  handlers_.push_back(endpoint.OnDown([this](ProcessId dead, const wire::DeathInfo&) {
    std::erase_if(pins_, [&](const auto& pin) { return GetOwnerId(pin.first) == dead; });
  }));
  host_.on_idle = [this] { GrantLeases(); };
}

void Raylet::AddIdleWorkers(const std::vector<const Process*>& workers) {
  for (const Process* worker : workers) idle_.push_back(worker->id());
}

void Raylet::GrantLeases() {
  while (!requests_.empty() && !idle_.empty()) {
    leases_[requests_.front()] = idle_.front();
    wire::RequestLeaseReply reply;
    reply.set_lease(requests_.front().second);
    reply.set_worker(idle_.front().value);
    host_.endpoint().Send(requests_.front().first, reply);
    requests_.pop_front();
    idle_.pop_front();
  }
}

void Raylet::RejectLeaseRequest(const wire::ErrorInfo& error) {
  CHECK(!requests_.empty());
  wire::RequestLeaseReply reply;
  reply.set_lease(requests_.front().second);
  *reply.mutable_failure() = error;
  host_.endpoint().Send(requests_.front().first, reply);
  requests_.pop_front();
}

void Raylet::RequestMigration(ObjectId object, const Raylet& to) {
  wire::RelocateObjectRequest request;
  request.set_sequence(object.sequence);
  request.set_node(GetNodeId(id()).value);
  request.set_drain_to(GetNodeId(to.id()).value);
  host_.endpoint().Send(GetOwnerId(object), request);
}

void Raylet::PinObject(const wire::ObjectLocation& location, ProcessId client) {
  const ProcessId owner{location.owner()};
  if (host_.endpoint().IsDown(owner)) return;
  pins_.insert(GetPinKey(location));
  host_.endpoint().Watch(owner);
  if (client == owner) return;  // the owner subscribes this raylet itself
  pubsub_.Subscribe(wire::CHANNEL_EVICTION, owner, {location.sequence(), location.attempt()});
}

void Raylet::OnPinObjectAs(ProcessId owner, const wire::PinObjectAs& request) {
  wire::ObjectPinned reply;
  reply.set_request(request.request());
  // A source on another node is assumed to exist.
  if (request.source().node() != GetNodeId(id()).value ||
      pins_.contains(GetPinKey(request.source()))) {
    wire::ObjectLocation& location = *reply.mutable_location() = request.as();
    location.set_node(GetNodeId(id()).value);
    *location.mutable_blobs() = request.source().blobs();
    *location.mutable_sizes() = request.source().sizes();
    PinObject(location, id());
  } else {
    *reply.mutable_failure() = MakeErrorInfo(wire::ERROR_OBJECT_LOST, "It is not here.");
  }
  host_.endpoint().Send(owner, reply);
}

Ids Raylet::GetPinnedObjects() const {
  Ids objects;
  for (const auto& [object, attempt] : pins_) objects.push_back(object);
  return objects;
}

Worker::Worker(sim::FakeNetwork& network, ProcessId id, Raylet& raylet)
    : Process(network, id),
      raylet_(raylet),
      core_worker_(host_.endpoint(),
                   {.reply_budget = kReplyBudgetBytes, .exit_process = [this] { Kill(); }}) {
  host_.on_idle = [this] { RunTasks(); };
}

ObjectEntry* Worker::FindEntry(ObjectId object) {
  return GetOwnerId(object) == id() ? core_.reference_counter.FindOwned(object.sequence)
                                    : core_.reference_counter.FindBorrowed(object);
}

std::vector<detail::RefState*> Worker::GetEntries(const Ids& objects) {
  std::vector<detail::RefState*> entries;
  for (const ObjectId object : objects) {
    CHECK(handles_.contains(object))
        << sim::FormatProcessId(id()) << " has no handle to " << object.Hex();
    entries.push_back(FindEntry(object));
  }
  return entries;
}

ObjectId Worker::AddHandle(ObjectEntry& entry) {
  ++entry.handles;
  return *handles_.insert(entry.id);
}

void Worker::Drop(ObjectId object) {
  core_.reference_counter.DropHandle(ToEntry(GetEntries({object})[0]));
  handles_.erase(handles_.find(object));
}

void Worker::DropAll() {
  while (!handles_.empty()) Drop(*handles_.begin());
}

ObjectValue Worker::MakeValue(const ValueContents& contents, ObjectId object_id,
                              std::uint32_t attempt) {
  ObjectValue value{contents.text, ScopedRefs(RefKind::kContained, GetEntries(contents.refs))};
  if (!contents.large) return value;
  const auto location = std::make_shared<wire::ObjectLocation>();
  location->set_owner(object_id.owner);
  location->set_sequence(object_id.sequence);
  location->set_attempt(attempt);
  location->set_node(GetNodeId(id()).value);
  location->add_blobs(1);
  location->add_sizes(1 << 20);
  raylet_.PinObject(*location, id());
  value.location = location;
  return value;
}

ObjectId Worker::Put(const ValueContents& contents) {
  ObjectEntry& entry = core_.reference_counter.CreateOwnedEntry(RefOrigin::kPut, {});
  core_.directory.SetResult(entry, MakeResult(MakeValue(contents, entry.id, 0)));
  return AddHandle(entry);
}

ObjectId Worker::StartTask(TaskSpec spec, const TaskOptions& options, TaskSubmitter& submitter) {
  spec.inputs =
      TaskInputs::Builder(GetEntries(options.refs), GetEntries(options.dependencies)).Build();
  spec.return_count = options.returns;
  PendingTask& task = core_.task_manager.CreateTask(std::move(spec), submitter, options.retries);
  const ObjectId first{id().value, task.id.value};
  core_.task_manager.ForEachResult(task, [&](ObjectEntry& result) { AddHandle(result); });
  core_.task_manager.StartTask(task);
  return first;
}

void Worker::Send(const Worker& to, const Ids& refs) {
  callee_ = to.id();
  Drop(StartTask({wire::ACTOR_TASK, kRetainAndReply}, {.refs = refs, .retries = 0}, *this));
}

ObjectId Worker::Call(const Worker& to, const Ids& refs) {
  callee_ = to.id();
  return StartTask({wire::ACTOR_TASK, kRunUntilReturn}, {.refs = refs, .retries = 0}, *this);
}

ObjectId Worker::Submit(const TaskOptions& options) {
  return StartTask({wire::NORMAL_TASK, kRunUntilReturn}, options,
                   core_.normal_task_submitter.GetSubmitter(options.lease_request));
}

void Worker::OnTaskReady(PendingTask& task) {
  if (core_.endpoint.IsDown(callee_)) {
    OnWorkerDied(task, true, {});
  } else {
    core_.task_manager.SendTask(task, callee_);
  }
}

void Worker::OnWorkerDied(PendingTask& task, bool /*oldest*/, const wire::DeathInfo& /*death*/) {
  core_.task_manager.FinishTask(task, MakeErrorPtr(wire::ERROR_ACTOR_DIED, "Its process died."));
}

void Worker::RunTasks() {
  while (core_.task_receiver.HasReadyTask()) {
    // Actor tasks run concurrently, and normal tasks one at a time.
    if (!running_.empty() && running_.back()->message.kind() == wire::NORMAL_TASK) break;
    std::unique_ptr<ReceivedTask> task = core_.task_receiver.PopReadyTask();
    if (task->borrow_state == ReceivedTask::BorrowState::kFreed) {
      ++rejected_count_;
      *task->reply.mutable_error() = MakeErrorInfo(wire::ERROR_OWNER_DIED, "A ref was gone.");
    } else {
      ++started_count_;
      for (detail::RefState* ref : task->refs.refs()) AddHandle(ToEntry(ref));
    }
    if (task->reply.has_error() || FunctionId{task->message.function()} == kRetainAndReply) {
      core_.task_reply_sender.SendReply(std::move(task));
    } else {
      running_.push_back(std::move(task));
    }
  }
  core_.endpoint.RunDeferred();
}

void Worker::Return(const std::vector<ValueContents>& results) {
  CHECK(!running_.empty()) << sim::FormatProcessId(id()) << " is running nothing";
  std::unique_ptr<ReceivedTask> task = std::move(running_.front());
  running_.pop_front();
  for (const ValueContents& result : results) {
    const ObjectId object{task->caller.value, task->message.task() + task->results.size()};
    task->results.push_back(MakeValue(result, object, task->message.attempt()));
    for (const ObjectId ref : result.refs) Drop(ref);
  }
  core_.task_reply_sender.SendReply(std::move(task));
}

void Worker::ReturnContended() {
  std::unique_ptr<ReceivedTask> task = std::move(running_.front());
  running_.pop_front();
  *task->reply.mutable_error() = MakeErrorInfo(wire::ERROR_STORE_FULL, "The store is full.");
  task->reply.set_contended(true);
  core_.task_reply_sender.SendReply(std::move(task));
}

void Worker::ReportLostCopy(ObjectId object) {
  ObjectEntry& entry = *FindEntry(object);
  core_.recovery_manager.ReportLostCopy(entry, wire::ObjectLocation(*entry.location()), {});
}

std::uint64_t Worker::GetLineageBytes() const { return core_.lineage_manager.bytes(); }

std::size_t Worker::GetSchedulingClassCount() const {
  return core_.normal_task_submitter.class_count();
}

void Worker::Cancel(ObjectId result, bool force) {
  core_.task_manager.CancelTask(*FindEntry(result), force);
}

void Worker::Resolve(ObjectId object) { core_.directory.Resolve(*FindEntry(object)); }

std::string Worker::Read(ObjectId object) {
  const ObjectEntry& entry = ToEntry(GetEntries({object})[0]);
  if (!entry.ready()) return "pending";
  if (entry.error() != nullptr) return wire::ErrorKind_Name((*entry.error())->kind());
  if (entry.value() == nullptr) {
    const auto& tiny = std::get<SmallValue>(entry.result());
    return {tiny.bytes.data(), tiny.size};
  }
  for (detail::RefState* ref : entry.value()->refs.refs()) AddHandle(ToEntry(ref));
  return entry.value()->payload;
}

Ids Worker::GetNestedRefs(ObjectId object) {
  Ids refs;
  if (const ObjectValue* value = FindEntry(object)->value()) {
    for (const detail::RefState* ref : value->refs.refs()) refs.push_back(ref->id);
  }
  return refs;
}

void Worker::Kill(sim::FakeNetwork::Loss loss) { network_.Kill(id(), loss, "was killed"); }

std::vector<ProcessId> Worker::GetBorrowers(ObjectId object) {
  CHECK(HasEntry(object)) << object.Hex() << " has been freed";
  return core_.reference_counter.GetBorrowers(*FindEntry(object));
}

std::size_t Worker::CountLeaks() {
  std::size_t count = core_.reference_counter.owned_count() + core_.task_manager.table().size() +
                      core_.pubsub.counters(wire::CHANNEL_EVICTION).subscriptions +
                      core_.pubsub.counters(wire::CHANNEL_LOCATIONS).subscriptions;
  for (const ProcessId peer : core_.reference_counter.GetPeers())
    count += core_.reference_counter.GetEntriesBorrowedFrom(peer).size();
  return count;
}

void TestCluster::RunUntilIdle() {
  network.RunAllDeferred();
  network.RunFor(std::chrono::milliseconds(50));
}

void TestCluster::KillNode(const Raylet& failed_raylet) {
  const auto loss = sim::FakeNetwork::Loss::kNone;
  network.Kill(failed_raylet.id(), loss, "was lost");
  for (Worker* worker : workers) {
    if (GetNodeId(worker->id()) == GetNodeId(failed_raylet.id())) worker->Kill(loss);
  }
  for (const Raylet* other_node : {&raylet, &remote_raylet, &third_raylet}) {
    if (other_node != &failed_raylet)
      network.DisconnectNode(GetNodeId(other_node->id()), GetNodeId(failed_raylet.id()));
  }
}

std::string TestCluster::DescribeLeaks() {
  // Repeat until nothing changes, because finishing a task may let another start.
  for (bool changed = true; std::exchange(changed, false);) {
    RunUntilIdle();
    for (Worker* worker : workers) {
      if (!worker->alive()) continue;
      changed |= worker->running_count() != 0 || !worker->handles().empty();
      while (worker->running_count() != 0) worker->Return();
      worker->DropAll();
    }
  }
  std::string found;
  for (Worker* worker : workers) {
    if (const std::size_t count = worker->alive() ? worker->CountLeaks() : 0) {
      absl::StrAppend(&found, count, " in ", sim::FormatProcessId(worker->id()), "; ");
    }
    worker->DropAll();
  }
  for (const Raylet* node : {&raylet, &remote_raylet, &third_raylet}) {
    if (network.GetHost(node->id()).alive() && !node->GetPins().empty()) {
      absl::StrAppend(&found, node->GetPins().size(), " pins in ", sim::FormatProcessId(node->id()),
                      "; ");
    }
  }
  return found;
}

}  // namespace protocol_test
}  // namespace tenure
