#include "core_worker/task_submission/normal_task_submitter.h"

#include <algorithm>
#include <chrono>

#include "common/types/death_info.h"
#include "core_worker/task_submission/task_spreader.h"
#include "proto/worker.pb.h"

namespace tenure {
namespace {

// Unused submitters are deleted only when there are more than this many in all.
constexpr std::size_t kMaxCachedClasses = 64;
constexpr Duration kClassCleanupInterval = std::chrono::seconds(1);

}  // namespace

class NormalTaskSubmitter::ClassSubmitter final : public TaskSubmitter {
 public:
  ClassSubmitter(NormalTaskSubmitter& parent, const SchedulingClass& scheduling_class)
      : parent_(parent), context_(parent.context_), request_(MakeLeaseRequest(scheduling_class)) {
    if (scheduling_class.priority != 0) context_.uses_priorities = true;
    // A placement group's bundle determines the node.
    if (scheduling_class.preference == wire::PREFERENCE_SPREAD && !parent.single_node_ &&
        !request_.has_bundle()) {
      spreader_ = std::make_unique<TaskSpreader>(
          context_.endpoint, request_, std::bind_front(&ClassSubmitter::OnTaskSpread, this));
    }
  }

  void OnTaskReady(PendingTask& task) override {
    if (spreader_) {
      spreader_->AddTask(task.id);
    } else if (request_.preferred_node() != 0 || request_.selector().node() != 0) {
      EnqueueTask(task, {request_.preferred_node()});
    } else {
      EnqueueTask(task, parent_.GetPreferredNode(task));
    }
  }

  void OnTaskAborted(TaskId /*id*/) override {
    for (auto& [node, queue] : queues_) queue.ScheduleDispatch();
  }

  void OnTaskLeftWorker(PendingTask& task, Duration run_time) override {
    if (run_time != Duration{}) context_.duration_estimator.RecordRunTime(task.site, run_time);
    for (auto& [node, queue] : queues_) {
      if (queue.OnTaskLeftWorker(task)) return;
    }
  }

  void OnWorkerDied(PendingTask& task, bool is_oldest, const wire::DeathInfo& death) override {
    if (is_oldest) {
      const std::string& site = context_.reference_counter.sites().GetText(task.site);
      context_.task_manager.ReportMemoryKill(
          site, "The process that ran " + site, death,
          task.retries_left != 0 ? "The task is retried." : "The task has no retries left.");
    }
    // A worker starts a task only after its earlier replies have left the process. So only the
    // oldest task can have run, unless replies were lost with the node.
    if (!is_oldest && !death.node_died()) {
      context_.task_manager.RetryUnstartedTask(task);
    } else if (task.retries_left != 0) {
      context_.task_manager.SpendRetry(task, "its worker died");
    } else {
      context_.task_manager.FinishTask(task, MakeCrashError(task, death));
    }
  }

  [[nodiscard]] bool IsBehindBacklog(const PendingTask& task) const override {
    return std::ranges::any_of(queues_,
                               [&](const auto& item) { return item.second.IsBehindBacklog(task); });
  }

  [[nodiscard]] const wire::RequestLease* GetLeaseRequest() const override { return &request_; }

  [[nodiscard]] bool HasLeasesOrRequests() const {
    return std::ranges::any_of(queues_,
                               [](const auto& item) { return item.second.HasLeasesOrRequests(); });
  }

 private:
  [[nodiscard]] ErrorPtr MakeCrashError(const PendingTask& task,
                                        const wire::DeathInfo& death) const {
    const std::string subject = "The process that ran " + context_.task_manager.DescribeTask(task);
    if (IsOutOfMemory(death)) {
      return MakeErrorPtr(
          wire::ERROR_OUT_OF_MEMORY,
          DescribeDeath(subject, death,
                        "The task has no retries left. " + FormatMemoryAdvice(death)));
    }
    return MakeDeathError(wire::ERROR_WORKER_CRASHED,
                          DescribeDeath(subject, death,
                                        "The task has no retries left. For a backtrace, see "
                                        "docs/guides/handling-failures.md."),
                          death);
  }

  void OnTaskSpread(TaskId id, NodeId node) {
    PendingTask* task = context_.task_manager.FindTask(id);
    if (task != nullptr && task->state() == PendingTask::State::kReady) EnqueueTask(*task, node);
  }

  void EnqueueTask(PendingTask& task, NodeId node) {
    LeaseQueue& queue = GetQueue(node);
    if (node != NodeId{} && !queue.HasIdleLease()) {
      // This process's idle leases must not make the preferred node appear busy.
      for (LeaseQueue* other : context_.queues_with_leases) other->ReturnIdleLeasesOn(node);
    }
    queue.AddTask(task);
  }

  LeaseQueue& GetQueue(NodeId node) {
    if (const auto found = queues_.find(node); found != queues_.end()) return found->second;
    wire::RequestLease queue_request = request_;
    queue_request.set_preferred_node(node.value);
    return queues_.try_emplace(node, context_, std::move(queue_request)).first->second;
  }

  NormalTaskSubmitter& parent_;
  LeaseQueue::Context& context_;
  const wire::RequestLease request_;
  std::map<NodeId, LeaseQueue> queues_;
  std::unique_ptr<TaskSpreader> spreader_;  // null unless the tasks are spread
};

NormalTaskSubmitter::NormalTaskSubmitter(Endpoint& endpoint, ReferenceCounter& reference_counter,
                                         TaskManager& task_manager, LeaseClient& lease_client,
                                         bool single_node)
    : context_{endpoint, reference_counter, task_manager, lease_client},
      single_node_(single_node),
      cleanup_timer_(endpoint.timers(), [this] { DeleteUnusedSubmitters(); }) {}

NormalTaskSubmitter::~NormalTaskSubmitter() = default;

TaskSubmitter& NormalTaskSubmitter::GetSubmitter(const wire::RequestLease& request) {
  const auto [item, is_new] = class_submitters_.try_emplace(GetSchedulingClass(request));
  if (is_new) item->second = std::make_unique<ClassSubmitter>(*this, item->first);
  if (class_submitters_.size() > kMaxCachedClasses) {
    cleanup_timer_.FireWithin(kClassCleanupInterval);
  }
  last_returned_ = item->second.get();
  return *item->second;
}

void NormalTaskSubmitter::DeleteUnusedSubmitters() {
  std::erase_if(context_.queues_with_leases, [](auto* queue) { return !queue->HasLeases(); });
  bool is_any_active = context_.task_manager.unfinished_count() != 0;
  std::erase_if(class_submitters_, [&](const auto& item) {
    const ClassSubmitter& submitter = *item.second;
    const bool is_active = submitter.HasLeasesOrRequests();
    is_any_active = is_any_active || is_active;
    return !is_active && submitter.task_count() == 0 && &submitter != last_returned_;
  });
  if (is_any_active && class_submitters_.size() > kMaxCachedClasses) {
    cleanup_timer_.FireWithin(kClassCleanupInterval);
  }
}

void NormalTaskSubmitter::ReturnReclaimedLeases() {
  for (LeaseQueue* queue : context_.queues_with_leases) queue->ReturnReclaimedLeases();
}

NodeId NormalTaskSubmitter::GetPreferredNode(const PendingTask& task) const {
  if (single_node_ || task.inputs.placement_group() != nullptr) return {};
  std::map<NodeId, std::uint64_t> bytes;
  for (detail::RefState* ref : task.inputs.required_values()) {
    if (const wire::ObjectLocation* location = ToEntry(ref).location()) {
      bytes[{location->node()}] += GetStoredBytes(*location);
    }
  }
  const auto preferred =
      std::ranges::max_element(bytes, {}, [](auto& node_bytes) { return node_bytes.second; });
  return preferred != bytes.end() ? preferred->first : NodeId{};
}

bool NormalTaskSubmitter::IsBehindBacklog(const ObjectEntry& result) {
  const PendingTask* task = GetProducerTask(result);
  return task != nullptr && task->state() == PendingTask::State::kReady &&
         task->submitter->IsBehindBacklog(*task);
}

}  // namespace tenure
