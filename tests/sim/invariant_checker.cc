#include "tests/sim/invariant_checker.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "proto/store.pb.h"
#include "tests/sim/simulated_cluster.h"
#include "tests/support/fakes/core_worker_test_peer.h"

namespace tenure::sim {
namespace {

std::string DescribeObject(ObjectId object) {
  return absl::StrCat("object ", object.sequence, " of ", FormatProcessId(GetOwnerId(object)));
}

// Returns the owner's entry, or null.
const ObjectEntry* FindOwnedEntry(SimulatedCluster& cluster, ObjectId object) {
  const CoreWorkerTestPeer owner(cluster.GetProcess(GetOwnerId(object)).core_worker());
  return owner.reference_counter.FindOwned(object.sequence);
}

}  // namespace

void InvariantChecker::ReportViolation(ProcessId where, const std::string& what) {
  if (violation_.empty()) violation_ = absl::StrCat("in ", FormatProcessId(where), ", ", what);
}

Label InvariantChecker::AddObject(ObjectModel model) {
  object_models_.push_back(std::move(model));
  return object_models_.size() - 1;
}

void InvariantChecker::MarkNodeDead(NodeId node) {
  dead_nodes_.insert(node);
  RecordEvent(Event::kDeath);
  RecordEvent(Event::kCopyLost);
}

bool InvariantChecker::IsAlive(ProcessId process) const {
  return cluster_.network.GetHost(process).alive() && !IsNodeDead(GetNodeId(process));
}

void InvariantChecker::AddHandle(ProcessId holder, ObjectId object) {
  if (++handles_[{object, holder}] == 1) CheckInScope(object, holder);
}

void InvariantChecker::RemoveHandle(ProcessId holder, ObjectId object) {
  const auto found = handles_.find({object, holder});
  if (--found->second == 0) handles_.erase(found);
}

void InvariantChecker::CheckInScope(ObjectId object, ProcessId holder) {
  const ObjectEntry* entry = FindOwnedEntry(cluster_, object);
  if ((entry == nullptr || !entry->IsInScope()) && IsAlive(GetOwnerId(object)) && IsAlive(holder)) {
    ReportViolation(holder,
                    "user code holds " + DescribeObject(object) + ", which is out of scope");
  }
}

void InvariantChecker::OnIdle(ProcessId owner) {
  for (auto handle = handles_.lower_bound({{owner.value}, {}});
       handle != handles_.end() && GetOwnerId(handle->first.first) == owner; ++handle) {
    CheckInScope(handle->first.first, handle->first.second);
  }
}

void InvariantChecker::OnOrderlyExit(ProcessId owner) {
  for (const auto& [handle, count] : handles_) {
    if (GetOwnerId(handle.first) == owner && IsAlive(owner) && IsAlive(handle.second)) {
      ReportViolation(handle.second,
                      "user code holds " + DescribeObject(handle.first) + ", whose owner exited");
    }
  }
}

void InvariantChecker::OnEvicted(NodeId node, const ObjectKey& key) {
  if (!IsAlive(key.owner) || !IsAlive(GetRayletId(node))) return;
  const ObjectEntry* entry = FindOwnedEntry(cluster_, {key.owner.value, key.sequence});
  const wire::ObjectLocation* pinned =
      entry != nullptr && entry->ready() ? entry->location() : nullptr;
  if (pinned != nullptr && pinned->node() == node.value && ToObjectKey(*pinned) == key) {
    ReportViolation(GetRayletId(node),
                    "the pinned copy of " + DescribeObject(entry->id) + " was evicted");
  }
}

void InvariantChecker::OnNodeDrained(NodeId node) {
  if (HasOccurred(Event::kCopyLost)) return;
  for (const auto& [key, object] : cluster_.FindNode(node)->store().objects().objects()) {
    if (GetNodeId(key.owner) == node || !IsAlive(key.owner)) continue;
    const ObjectEntry* entry = FindOwnedEntry(cluster_, {key.owner.value, key.sequence});
    if (entry == nullptr || !entry->IsInScope() || entry->location() == nullptr) continue;
    if (entry->location()->node() == node.value) {
      ReportViolation(GetRayletId(node),
                      "the drain ended with the primary copy of " + DescribeObject(entry->id));
    }
  }
}

void InvariantChecker::OnTaskStarted(ProcessId worker, const ReceivedTask& task, Label label) {
  ObjectModel& model = object_models_.at(label);
  const PendingTask* pending = CoreWorkerTestPeer(cluster_.GetProcess(task.caller).core_worker())
                                   .task_manager.FindTask({task.message.task()});
  const bool rebuilding = pending != nullptr && pending->reconstructing;
  const bool has_run = !model.executors.empty();
  if (has_run && model.retries_on_error) RecordCoverage(CoveragePoint::kRetriedOnError);
  if (has_run && model.kind == ObjectModel::Kind::kMethodResult) {
    RecordCoverage(CoveragePoint::kMethodRetried);
  }
  if (has_run && !model.retries_on_error && IsAlive(model.executors.back()) && IsAlive(worker) &&
      !rebuilding && !task.message.exclusive() && !HasOccurred(Event::kCopyLost)) {
    ReportViolation(worker,
                    absl::StrCat("task ", label, " ran again, although its last worker is alive"));
  }
  // Restarting a generator for an item of an earlier attempt spends no retry.
  if (task.message.has_stream() && model.retry_limit != 0 && HasOccurred(Event::kCopyLost)) {
    model.executors.clear();
  }
  const bool may_be_free = std::exchange(model.was_suspended, false) && model.retry_limit != 0;
  if (may_be_free && !model.executors.empty() && !IsAlive(model.executors.back())) {
    model.executors.pop_back();
    RecordCoverage(CoveragePoint::kSuspendedTaskRetried);
  }
  CheckRetryLimit(worker, model);
  // A method that runs again may follow later ones that had already run.
  if (model.kind == ObjectModel::Kind::kMethodResult && !has_run &&
      object_models_.at(model.actor).concurrency == 1 && IsAlive(worker)) {
    if (std::exchange(last_actor_tasks_[{task.caller, model.actor}], label) > label) {
      ReportViolation(worker,
                      absl::StrCat("task ", label, " ran after a later one from its caller"));
    }
  }
  if (rebuilding) RecordCoverage(CoveragePoint::kReconstructed);
  if (task.message.exclusive()) RecordCoverage(CoveragePoint::kRanExclusively);
}

void InvariantChecker::CheckRetryLimit(ProcessId worker, ObjectModel& model) {
  if (!model.executors.empty()) {
    RecordCoverage(model.kind == ObjectModel::Kind::kActor ? CoveragePoint::kActorRestarted
                                                           : CoveragePoint::kTaskRetried);
  }
  const std::size_t retry_count = model.executors.size();
  if (retry_count > model.retry_limit) {
    ReportViolation(worker, absl::StrCat("a task with a retry limit of ", model.retry_limit,
                                         " was retried ", retry_count, " times"));
  }
  model.executors.push_back(worker);
}

void InvariantChecker::OnTaskRejected(ProcessId worker, ProcessId caller) {
  RecordCoverage(CoveragePoint::kTaskRejected);
  if (IsAlive(worker) && IsAlive(caller)) {
    ReportViolation(worker, "an argument was freed, although " + FormatProcessId(caller) +
                                ", which sent it, is alive");
  }
}

void InvariantChecker::OnValue(ProcessId reader, ObjectId object) {
  if (cancelled_.contains(object))
    ReportViolation(reader, DescribeObject(object) + " was cancelled, but then had a value");
}

void InvariantChecker::OnNested(ProcessId reader, ObjectId outer, ObjectId inner,
                                Label inner_label) {
  const bool is_published = !cluster_.GetProcess(GetOwnerId(outer)).job();
  if (is_published && GetOwnerId(inner) != GetOwnerId(outer) && !IsPlacementGroupId(inner) &&
      object_models_.at(inner_label).kind != ObjectModel::Kind::kActor) {
    ReportViolation(
        reader, "a published value holds " + DescribeObject(inner) + ", which is not the keeper's");
  }
}

bool InvariantChecker::IsErrorExpected(wire::ErrorKind kind) const {
  const Settings& settings = cluster_.settings;
  switch (kind) {
    case wire::ERROR_TASK:
      return HasOccurred(Event::kThrow);
    case wire::ERROR_TASK_TIMEOUT:
      return HasOccurred(Event::kTimeout);
    case wire::ERROR_CANCELLED:
      return HasOccurred(Event::kCancel);
    case wire::ERROR_WORKER_CRASHED:
    case wire::ERROR_OWNER_DIED:
    case wire::ERROR_CONNECTION:
      return HasOccurred(Event::kDeath);
    case wire::ERROR_ACTOR_DIED:  // any error can fail a constructor
      return !events_.empty() || settings.store_is_tight;
    case wire::ERROR_OBJECT_LOST:
      return HasOccurred(Event::kCopyLost);
    case wire::ERROR_UNSCHEDULABLE:
      return !dead_nodes_.empty() || HasOccurred(Event::kDrain);
    case wire::ERROR_PLACEMENT_GROUP_REMOVED:  // a reconstructed task may have a stale handle
      return HasOccurred(Event::kKill) || HasOccurred(Event::kCopyLost) ||
             HasOccurred(Event::kDeath);
    case wire::ERROR_STORE_FULL:
      return settings.store_is_tight;
    case wire::ERROR_OUT_OF_DISK:
      return HasOccurred(Event::kDiskFault) || settings.max_spill_bytes != 0;
    default:
      return false;
  }
}

void InvariantChecker::OnError(ProcessId reader, const wire::ErrorInfo& error,
                               const ObjectEntry* object, Label label) {
  const wire::ErrorKind kind = error.kind();
  if (kind == wire::ERROR_OWNER_DIED) RecordCoverage(CoveragePoint::kOwnerDied);
  if (kind == wire::ERROR_WORKER_CRASHED) RecordCoverage(CoveragePoint::kRetriesExhausted);
  if (kind == wire::ERROR_CANCELLED) RecordCoverage(CoveragePoint::kCancelled);
  if (kind == wire::ERROR_TASK_TIMEOUT) RecordCoverage(CoveragePoint::kTimedOut);
  if (kind == wire::ERROR_STORE_FULL) RecordCoverage(CoveragePoint::kStoreFull);
  if (kind == wire::ERROR_OUT_OF_DISK) RecordCoverage(CoveragePoint::kOutOfDisk);
  if (absl::StrContains(error.message(), "owner's budget"))
    RecordCoverage(CoveragePoint::kLineageEvicted);
  if (!IsAlive(reader)) return;

  bool expected =
      IsErrorExpected(kind) && !absl::StrContains(error.message(), "The object was freed");
  // The keeper's copy of a value has the same error as the original.
  if (object != nullptr && object_models_.at(label).kind == ObjectModel::Kind::kPut &&
      IsAlive(GetOwnerId(object->id)) && cluster_.GetProcess(GetOwnerId(object->id)).job()) {
    expected = expected && kind == wire::ERROR_OBJECT_LOST;
  }
  if (object != nullptr && kind == wire::ERROR_CANCELLED) cancelled_.insert(object->id);
  if (expected) return;
  ReportViolation(reader,
                  absl::StrCat("no injected event explains ", wire::ErrorKind_Name(kind),
                               object != nullptr ? " for " + DescribeObject(object->id) : "", ": ",
                               error.message()));
}

void InvariantChecker::RecordPlacementCoverage(MessageType type, const std::string& bytes) {
  if (const auto release = ParseMessageAs<wire::ReleaseBundles>(type, bytes);
      release && release->mode() == wire::ReleaseBundles::ABORT) {
    RecordCoverage(CoveragePoint::kReservationAborted);
  }
  if (type == GetMessageType<wire::ClaimResources>())
    RecordCoverage(CoveragePoint::kResourcesClaimed);
  if (type == GetMessageType<wire::PartialGroup>()) RecordCoverage(CoveragePoint::kBundlesLost);
  if (type == GetMessageType<wire::MoveBundleRequest>()) {
    RecordCoverage(CoveragePoint::kBundleRequestMoved);
  }
}

void InvariantChecker::OnDelivered(MessageType type, const std::string& bytes) {
  RecordPlacementCoverage(type, bytes);
  if (const auto revoked = ParseMessageAs<wire::TasksRevoked>(type, bytes)) {
    RecordCoverage(revoked->draining() ? CoveragePoint::kActorTasksMigrated
                                       : CoveragePoint::kTasksRevoked);
  }
  if (const auto summary = ParseMessageAs<wire::GetOwnershipSummaryReply>(type, bytes);
      summary && summary->borrowed_count() != 0) {
    RecordCoverage(CoveragePoint::kDrainWaitedForOwners);
  }
  if (type == GetMessageType<wire::TakeOverNameRequest>()) {
    RecordCoverage(CoveragePoint::kNameTakenOver);
  }
  if (type == GetMessageType<wire::AddBorrowerReply>() && !bytes.empty())
    RecordCoverage(CoveragePoint::kBorrowOfFreedObject);
  if (const auto reply = ParseMessageAs<wire::RequestLeaseReply>(type, bytes);
      reply && reply->has_redirect()) {
    RecordCoverage(CoveragePoint::kRedirected);
  }
  if (const auto reclaim = ParseMessageAs<wire::ReclaimLease>(type, bytes);
      reclaim && reclaim->preempt()) {
    RecordCoverage(CoveragePoint::kLeasePreempted);
  }
  if (const auto pinned = ParseMessageAs<wire::ObjectPinned>(type, bytes);
      pinned && pinned->has_failure()) {
    RecordCoverage(CoveragePoint::kTransferPinFailed);
  }
  if (const auto request = ParseMessageAs<wire::PinObjectAs>(type, bytes)) {
    const bool same = ToObjectKey(request->source()) == ToObjectKey(request->as());
    if (same && !IsAlive(GetRayletId({request->source().node()})))
      RecordCoverage(CoveragePoint::kSecondaryCopyPinned);
    if (same && IsAlive(GetRayletId({request->source().node()})))
      RecordCoverage(CoveragePoint::kObjectDrained);
    if (!same && cluster_.GetProcess({request->as().owner()}).job())
      RecordCoverage(CoveragePoint::kOwnershipTransferred);
  }
}

void InvariantChecker::OnLost(MessageType type) {
  if (type == GetMessageType<wire::PinObject>()) RecordEvent(Event::kCopyLost);
}

}  // namespace tenure::sim
