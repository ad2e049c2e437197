#include "core_worker/recovery/object_recovery_manager.h"

#include <algorithm>
#include <set>
#include <vector>

#include "common/util/logging.h"

namespace tenure {
namespace {

bool IsPinnedAt(const ObjectEntry& entry, std::uint32_t attempt, NodeId node) {
  const wire::ObjectLocation* location = entry.location();
  return location != nullptr && entry.ready() && location->attempt() == attempt &&
         NodeId{location->node()} == node;
}

Topic MakeEvictionTopic(const wire::ObjectLocation& location) {
  return {location.sequence(), location.attempt()};
}

std::string DescribeNodeDeath(NodeId node) {
  return "Node " + node.Hex() + ", which stored it, died.";
}

}  // namespace

ObjectRecoveryManager::ObjectRecoveryManager(Endpoint& endpoint, Pubsub& pubsub,
                                             ReferenceCounter& reference_counter,
                                             ObjectDirectory& directory, PinClient& pin_client,
                                             LineageManager& lineage)
    : endpoint_(endpoint),
      pubsub_(pubsub),
      reference_counter_(reference_counter),
      directory_(directory),
      pin_client_(pin_client),
      lineage_(lineage) {
  directory.SetMissingObjectHandler(std::bind_front(&ObjectRecoveryManager::OnObjectMissing, this));
  handlers_.push_back(endpoint.On<wire::RelocateObjectRequest>(
      [this](ProcessId, wire::RelocateObjectRequest& report) { OnRelocate(report); }));
}

void ObjectRecoveryManager::ReportLostCopy(ObjectEntry& entry,
                                           const wire::ObjectLocation& lost_location,
                                           const wire::ErrorInfo& error) {
  wire::RelocateObjectRequest report;
  report.set_sequence(entry.id.sequence);
  report.set_attempt(lost_location.attempt());
  report.set_node(lost_location.node());
  *report.mutable_lost() = error;
  if (entry.is_owned()) {
    OnRelocate(report);
    return;
  }
  // The report precedes the next subscription on the link, so the owner publishes a new location.
  endpoint_.Send(GetOwnerId(entry.id), report);
  if (IsPinnedAt(entry, lost_location.attempt(), {lost_location.node()})) {
    directory_.ResetResult(entry);
  }
}

void ObjectRecoveryManager::OnRelocate(const wire::RelocateObjectRequest& report) {
  ObjectEntry* entry = reference_counter_.FindOwned(report.sequence());
  if (entry == nullptr || !IsPinnedAt(*entry, report.attempt(), {report.node()})) return;
  if (report.has_drain_to()) {
    MigrateObject(*entry, {report.drain_to()});
  } else {
    RecoverObject(*entry, report.lost().message());
  }
}

void ObjectRecoveryManager::OnObjectMissing(ObjectEntry& entry) {
  if (entry.location() != nullptr) {
    RecoverObject(entry, DescribeNodeDeath({entry.location()->node()}));
    return;
  }
  // Deferred to avoid recursion: the producer's inputs may be missing too, to any depth.
  endpoint_.Defer([this, sequence = entry.id.sequence] {
    ObjectEntry* missing = reference_counter_.FindOwned(sequence);
    if (missing != nullptr && missing->GetState() == ObjectEntry::State::kReleased) {
      ResubmitProducers(*missing);
    }
  });
}

// A borrower's request suggests that tasks read the refs nested in their arguments. Reconstructing
// those on demand would block one worker for each level, so they are resubmitted now, oldest first.
void ObjectRecoveryManager::ResubmitProducers(ObjectEntry& entry) {
  const bool include_nested_refs = entry.borrower_count() != 0;
  std::set<TaskId> task_ids;
  std::vector<const ObjectEntry*> stack{&entry};
  while (!stack.empty()) {
    const PendingTask& producer = *GetProducerTask(*stack.back());
    stack.pop_back();
    if (!task_ids.insert(producer.id).second || !include_nested_refs) continue;
    for (detail::RefState* ref : producer.inputs.argument_refs()) {
      if (ToEntry(ref).GetState() == ObjectEntry::State::kReleased) stack.push_back(&ToEntry(ref));
    }
  }
  for (const TaskId id : task_ids) lineage_.ResubmitTask(id);
}

void ObjectRecoveryManager::HandlePeerDeath(ProcessId peer, const wire::DeathInfo& /*death*/) {
  if (!IsRaylet(peer)) return;
  const NodeId node = GetNodeId(peer);
  for (ObjectEntry* entry : reference_counter_.GetOwnedEntries()) {
    const wire::ObjectLocation* location = entry->location();
    if (location != nullptr && IsPinnedAt(*entry, location->attempt(), node)) {
      RecoverObject(*entry, DescribeNodeDeath(node));
    }
  }
}

void ObjectRecoveryManager::RecoverObject(ObjectEntry& entry, std::string cause) {
  LOG(INFO) << "Recovering " << reference_counter_.DescribeEntry(entry) << ". " << cause;
  entry.BeginRepinning();
  // Deferred, so that a task whose reply has just named a dead node finishes first.
  endpoint_.Defer([this, sequence = entry.id.sequence, cause = std::move(cause)] {
    ObjectEntry* lost = reference_counter_.FindOwned(sequence);
    if (lost == nullptr || lost->GetState() != ObjectEntry::State::kRepinning) return;
    const wire::ObjectLocation& location = *lost->location();
    Pubsub::Subscribers secondary_raylets =
        pubsub_.GetSubscribers(wire::CHANNEL_EVICTION, MakeEvictionTopic(location));
    secondary_raylets.erase(std::remove(secondary_raylets.begin(), secondary_raylets.end(),
                                        GetRayletId({location.node()})),
                            secondary_raylets.end());
    PinSecondaryCopy(*lost, std::move(secondary_raylets), cause);
  });
}

void ObjectRecoveryManager::PinSecondaryCopy(ObjectEntry& entry,
                                             Pubsub::Subscribers secondary_raylets,
                                             const std::string& cause) {
  if (secondary_raylets.empty()) {
    ReconstructObject(entry, cause);
    return;
  }
  const NodeId node = GetNodeId(secondary_raylets.back());
  secondary_raylets.pop_back();
  const std::shared_ptr<const wire::ObjectLocation> lost = entry.value()->location;
  pin_client_.PinObjectAs(
      node, *lost, entry, {lost->attempt()},
      [this, &entry, lost, secondary_raylets, cause](auto location, const ErrorPtr& error) {
        // A new attempt of the producer may have replaced the value meanwhile.
        if (entry.GetState() != ObjectEntry::State::kRepinning || entry.location() != lost.get()) {
          return;
        }
        if (error) {
          PinSecondaryCopy(entry, secondary_raylets, cause);
        } else {
          SetPrimaryLocation(entry, std::move(location));
        }
      });
}

void ObjectRecoveryManager::ReconstructObject(ObjectEntry& entry, const std::string& cause) {
  PendingTask* producer = GetProducerTask(entry);
  if (producer != nullptr && producer->stream != nullptr &&
      !producer->stream->RequestReconstruction(entry)) {
    entry.set_lineage_unavailable_reason(LineageUnavailableReason::kNoRetries);
    producer = nullptr;
  }
  if (producer == nullptr) {
    directory_.SetResult(entry, lineage_.MakeObjectLostError(entry, cause));
    return;
  }
  producer->lost_result_node = {entry.location()->node()};
  directory_.ResetResult(entry);
  directory_.Resolve(entry);
}

void ObjectRecoveryManager::MigrateObject(ObjectEntry& entry, NodeId to) {
  const std::shared_ptr<const wire::ObjectLocation> from = entry.value()->location;
  pin_client_.PinObjectAs(to, *from, entry, {from->attempt()},
                          [this, &entry, from](auto location, const ErrorPtr& error) {
                            // If the copy stays, the draining raylet repeats its request, to the
                            // next owner if ownership was transferred.
                            if (error || entry.ownership_transferred()) return;
                            // Compare by address: if the object has moved away and back, the new
                            // copy may be evicted.
                            if (entry.ready() && entry.location() == from.get()) {
                              SetPrimaryLocation(entry, std::move(location));
                            }
                          });
}

void ObjectRecoveryManager::SetPrimaryLocation(
    ObjectEntry& entry, std::shared_ptr<const wire::ObjectLocation> location) {
  ObjectValue value = *entry.value();
  if (value.location->node() != location->node()) {
    const ProcessId raylet = GetRayletId({value.location->node()});
    pubsub_.PublishTo(wire::CHANNEL_EVICTION, raylet, MakeEvictionTopic(*value.location));
    pubsub_.Flush(raylet);  // so that a later PinObjectAs cannot overtake the eviction
  }
  value.location = std::move(location);
  directory_.SetResult(entry, MakeResult(std::move(value)));
}

}  // namespace tenure
