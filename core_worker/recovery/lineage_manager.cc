#include "core_worker/recovery/lineage_manager.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/placement/placement_groups.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

// The reciprocal of the largest fraction of the budget that one borrowed object is charged.
constexpr std::uint64_t kBorrowedChargeDivisor = 8;

const char* DescribeMissingLineage(const ObjectEntry& entry) {
  const bool is_method_result = entry.origin() == RefOrigin::kActorTask;
  if (entry.origin() != RefOrigin::kTask && !is_method_result) {
    return "No task made it, so it cannot be rebuilt.";
  }
  switch (entry.lineage_unavailable_reason()) {
    case LineageUnavailableReason::kNoRetries:
      return "Its task has no retries left; MaxRetries allows more.";
    case LineageUnavailableReason::kOverBudget:
      return "Its lineage was evicted from the owner's budget, so it cannot be rebuilt; "
             "TENURE_CONFIG_LINEAGE_BUDGET raises that budget.";
    case LineageUnavailableReason::kHeldPlacementGroup:
      return "Its lineage was evicted, because its task's arguments held a placement group that "
             "its owner no longer used.";
    case LineageUnavailableReason::kNotRetained:
      break;
  }
  if (is_method_result) {
    return "An actor's result is computed again only if its call has MaxRetries, it is stored on "
           "another node than its owner's, and the owner still has a handle to the actor.";
  }
  return "No lineage is retained for a result on its owner's own node.";
}

// Whether one of `targets` is among `refs`, or is nested in their values.
bool ReachesAny(RefSpan refs, const absl::flat_hash_set<ObjectId>& targets) {
  std::vector<detail::RefState*> stack(refs.begin(), refs.end());
  absl::flat_hash_set<const ObjectValue*> visited;
  while (!stack.empty()) {
    const ObjectEntry& entry = ToEntry(stack.back());
    stack.pop_back();
    if (targets.contains(entry.id)) return true;
    if (entry.value() == nullptr || !visited.insert(entry.value()).second) continue;
    const RefSpan nested = entry.value()->refs.refs();
    stack.insert(stack.end(), nested.begin(), nested.end());
  }
  return false;
}

}  // namespace

LineageManager::LineageManager(Endpoint& endpoint, ReferenceCounter& reference_counter,
                               ObjectDirectory& directory, TaskManager& task_manager,
                               std::uint64_t budget)
    : endpoint_(endpoint),
      reference_counter_(reference_counter),
      directory_(directory),
      task_manager_(task_manager),
      budget_(budget) {
  reference_counter.SetLineageUpdateHandler(
      std::bind_front(&LineageManager::UpdateObjectCharge, this));
}

bool LineageManager::IsRemote(const ObjectEntry& result) const {
  return result.location() != nullptr &&
         NodeId{result.location()->node()} != GetNodeId(endpoint_.self());
}

bool LineageManager::OnTaskFinished(PendingTask& task) {
  task.live_result_count = 0;
  task_manager_.ForEachOutput(task, [&](ObjectEntry& result) {
    result.set_producer(nullptr);
    if (result.ref_count(RefKind::kLineage) != 0) reference_counter_.MaybeScheduleRelease(result);
    // A pending one is a lost item of a stream that was cancelled.
    if (!IsRemote(result) && !result.pending()) return;
    if (task.retries_left == 0) {
      result.set_lineage_unavailable_reason(LineageUnavailableReason::kNoRetries);
    } else {
      result.set_producer(&task);
      ++task.live_result_count;
    }
  });
  if (task.live_result_count == 0) return false;

  if (task.inputs.placement_group() != nullptr) task.inputs.ReleasePlacementGroup();
  task.inputs.SetRefKind(RefKind::kLineage);
  task.reconstructing = true;
  task.cancelled = false;
  task.lost_result_node = {};
  const std::uint64_t charge =
      sizeof(PendingTask) + task.EstimateHeapBytes() + task.inputs.all().size_bytes();
  if (const ObjectEntry* actor = task.inputs.actor()) actor_tasks_.emplace(actor->id, task.id);
  task_charges_.emplace(task.id, charge);
  bytes_ += charge;
  ScheduleEviction();
  return true;
}

void LineageManager::ReleaseTaskCharge(const PendingTask& task) {
  DCHECK(task_charges_.contains(task.id));
  bytes_ -= task_charges_.extract(task.id).mapped();
  if (const ObjectEntry* actor = task.inputs.actor()) actor_tasks_.erase({actor->id, task.id});
}

void LineageManager::ResubmitTask(TaskId id) {
  PendingTask& task = *task_manager_.FindTask(id);
  DCHECK(task.state() == PendingTask::State::kRetained && task.retries_left != 0);
  ReleaseTaskCharge(task);
  --task.retries_left;
  LOG(INFO) << "Resubmitting task " << task.id.value << " at "
            << reference_counter_.sites().GetText(task.site) << " to reconstruct its results; "
            << task.retries_left << " retries left";
  task_manager_.ForEachOutput(task,
                              [&](const ObjectEntry& result) { released_values_.erase(&result); });
  task_manager_.StartTask(task);
}

void LineageManager::OnOutOfScope(ObjectEntry& entry) {
  if (entry.has_submit_queue()) EvictActorTasks(entry);
  if (entry.producer() != nullptr && entry.producer()->finished) {
    directory_.ResetResult(entry);
    released_values_.insert(&entry);
  }
  entry.set_has_lineage_record(true);
  UpdateObjectCharge(entry);
}

std::uint64_t LineageManager::GetObjectCharge(const ObjectEntry& entry) const {
  const std::uint64_t bytes = sizeof(ObjectEntry) + entry.GetValueBytes();
  // Only the owner knows whether a borrowed object has other references. The cap stops one large
  // shared object from evicting all lineage, and still bounds how many are retained.
  return entry.is_owned() ? bytes : std::min(bytes, budget_ / kBorrowedChargeDivisor);
}

// Runs in the sweep. Nested refs are queued for the same sweep, so there is no recursion.
void LineageManager::UpdateObjectCharge(ObjectEntry& entry) {
  ObjectRecord& record = object_records_[&entry];
  const bool is_lineage_only =
      entry.handles.load(std::memory_order_acquire) == 0 && entry.borrower_count() == 0 &&
      entry.ref_count(RefKind::kSubmitted) == 0 && entry.ref_count(RefKind::kTransit) == 0 &&
      entry.ref_count(RefKind::kContained) == record.container_count;
  if (is_lineage_only && IsPlacementGroupId(entry.id)) ReleaseUnusedGroup(entry);
  bytes_ -= record.charged_bytes;
  record.charged_bytes = is_lineage_only ? GetObjectCharge(entry) : 0;
  bytes_ += record.charged_bytes;

  const bool has_nested_refs = entry.value() != nullptr && !entry.value()->refs.empty();
  const ValuePtr value =
      is_lineage_only && has_nested_refs ? std::get<ValuePtr>(entry.result()) : nullptr;
  const ValuePtr old_value = std::exchange(record.value, value);
  if (!is_lineage_only && record.container_count == 0 && entry.ref_count(RefKind::kLineage) == 0) {
    object_records_.erase(&entry);
    entry.set_has_lineage_record(false);
  }
  if (value != old_value) {
    UpdateContainerCounts(value, 1);
    UpdateContainerCounts(old_value, -1);
  }
  ScheduleEviction();
}

void LineageManager::UpdateContainerCounts(const ValuePtr& value, int delta) {
  if (!value) return;
  absl::flat_hash_set<const ObjectEntry*> visited;
  for (detail::RefState* ref : value->refs.refs()) {
    ObjectEntry& nested = ToEntry(ref);
    if (!visited.insert(&nested).second) continue;
    object_records_[&nested].container_count += delta;
    nested.set_has_lineage_record(true);
    reference_counter_.MaybeScheduleRelease(nested);
  }
}

void LineageManager::OnErase(ObjectEntry& entry) {
  if (entry.has_lineage_record()) {
    const auto record = object_records_.extract(&entry);
    bytes_ -= record.mapped().charged_bytes;
    UpdateContainerCounts(record.mapped().value, -1);
  }
  if (!released_values_.empty()) released_values_.erase(&entry);
  PendingTask* producer = GetProducerTask(entry);
  if (producer == nullptr) return;
  if (producer->stream != nullptr) producer->stream->OnItemErased(entry);
  --producer->live_result_count;
  if (producer->live_result_count == 0 && producer->finished) {
    ReleaseTaskCharge(*producer);
    task_manager_.DiscardTask(*producer);
  }
}

void LineageManager::ScheduleEviction() {
  if (bytes_ > budget_) deferred_eviction_.Schedule();
}

void LineageManager::EvictTask(PendingTask& task, LineageUnavailableReason reason) {
  task_manager_.ForEachOutput(task, [&](ObjectEntry& result) {
    if (result.producer() == nullptr) return;
    result.set_lineage_unavailable_reason(reason);
    if (result.pending()) {
      directory_.SetResult(result, MakeObjectLostError(result, "It has no copy."));
    }
  });
  LOG(DEBUG) << "Evicted the lineage of task " << task.id.value << " at "
             << task_manager_.DescribeTask(task);
  ReleaseTaskCharge(task);
  task_manager_.DiscardTask(task);
}

void LineageManager::EvictActorTasks(const ObjectEntry& actor) {
  while (true) {
    const auto oldest = actor_tasks_.lower_bound({actor.id, TaskId{}});
    if (oldest == actor_tasks_.end() || oldest->first != actor.id) return;
    EvictTask(*task_manager_.FindTask(oldest->second), LineageUnavailableReason::kNotRetained);
  }
}

void LineageManager::ReleaseUnusedGroup(const ObjectEntry& group) {
  if (group.is_owned()) {
    on_unused_group_(group);
  } else {
    unused_groups_.insert(group.id);
    deferred_group_eviction_.Schedule();
  }
}

void LineageManager::EvictTasksOfUnusedGroups() {
  const absl::flat_hash_set<ObjectId> groups = std::exchange(unused_groups_, {});
  std::vector<PendingTask*> tasks;
  for (const auto& [id, charge] : task_charges_) {
    PendingTask* task = task_manager_.FindTask(id);
    if (ReachesAny(task->inputs.all(), groups)) tasks.push_back(task);
  }
  for (PendingTask* task : tasks) EvictTask(*task, LineageUnavailableReason::kHeldPlacementGroup);
}

void LineageManager::EvictOverBudget() {
  while (bytes_ > budget_ && !task_charges_.empty()) {
    EvictTask(*task_manager_.FindTask(task_charges_.begin()->first),
              LineageUnavailableReason::kOverBudget);
    reference_counter_.Sweep();  // releases the charges of its inputs
  }
}

ErrorPtr LineageManager::MakeObjectLostError(const ObjectEntry& entry,
                                             const std::string& cause) const {
  return MakeErrorPtr(wire::ERROR_OBJECT_LOST,
                      absl::StrCat("The value of ", reference_counter_.DescribeEntry(entry),
                                   ", is lost. ", cause, " ", DescribeMissingLineage(entry)));
}

}  // namespace tenure
