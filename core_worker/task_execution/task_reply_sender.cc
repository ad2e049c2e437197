#include "core_worker/task_execution/task_reply_sender.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/text/sizes.h"
#include "common/types/error_info.h"
#include "core_worker/ownership/message_size.h"

namespace tenure {
namespace {

bool IsOnlyContainedInValues(const ObjectEntry& entry) {
  return entry.is_owned() && entry.origin() == RefOrigin::kPut && entry.ready() &&
         entry.error() == nullptr && !entry.has_freed_callbacks() && entry.handles.load() == 0 &&
         entry.borrower_count() == 0 && entry.ref_count(RefKind::kSubmitted) == 0 &&
         entry.ref_count(RefKind::kTransit) == 0 && entry.ref_count(RefKind::kLineage) == 0;
}

// Returns the objects that only `results` reference, directly or through each other. Outer objects
// come first.
std::vector<ObjectEntry*> FindTransferable(const std::vector<ObjectValue>& results) {
  std::vector<ObjectEntry*> transferable;
  absl::flat_hash_map<ObjectEntry*, std::uint32_t>
      container_counts;  // in `results` and `transferable`
  const auto count = [&](const ObjectValue& container) {
    absl::flat_hash_set<ObjectEntry*> seen;
    for (detail::RefState* ref : container.refs.refs()) {
      ObjectEntry& entry = ToEntry(ref);
      if (IsOnlyContainedInValues(entry) && seen.insert(&entry).second &&
          ++container_counts[&entry] == entry.ref_count(RefKind::kContained)) {
        transferable.push_back(&entry);
      }
    }
  };
  for (const ObjectValue& result : results) count(result);
  // NOLINTNEXTLINE(modernize-loop-convert): it grows
  for (std::size_t i = 0; i < transferable.size(); ++i) {
    if (transferable[i]->value() != nullptr) count(*transferable[i]->value());
  }
  return transferable;
}

std::uint64_t EstimateResultBytes(const std::vector<ObjectValue>& results) {
  std::uint64_t bytes = 0;
  for (const ObjectValue& result : results) bytes += EstimateWireBytes(result);
  return bytes;
}

// A raylet does not subscribe to the eviction of an object that the owner itself pinned: it relies
// on the owner to add it as a subscriber. That must happen even if the results are out of scope.
void RegisterOwnPins(ObjectDirectory& directory, const std::vector<ObjectValue>& results) {
  for (const ObjectValue& result : results) {
    if (result.location) directory.AddCopyLocation(*result.location);
  }
}

}  // namespace

TaskReplySender::TaskReplySender(Endpoint& endpoint, Pubsub& pubsub,
                                 ReferenceCounter& reference_counter,
                                 BorrowerProtocol& borrower_protocol, ObjectDirectory& directory,
                                 TaskReceiver& task_receiver, std::uint64_t budget_bytes)
    : endpoint_(endpoint),
      pubsub_(pubsub),
      reference_counter_(reference_counter),
      borrower_protocol_(borrower_protocol),
      directory_(directory),
      task_receiver_(task_receiver),
      budget_bytes_(budget_bytes) {
  ack_handler_ = endpoint.On<wire::ReplyAck>([this](ProcessId caller, const wire::ReplyAck& ack) {
    unacked_refs_.erase({caller, ack.ack_id()});
  });
}

void TaskReplySender::HandlePeerDeath(ProcessId peer) {
  const auto end = unacked_refs_.upper_bound({peer, UINT64_MAX});
  unacked_refs_.erase(unacked_refs_.lower_bound({peer, 0}), end);
}

void TaskReplySender::SendReply(std::unique_ptr<ReceivedTask> task) {
  if (task->caller == endpoint_.self()) RegisterOwnPins(directory_, task->results);
  // Borrows are released before the reply, so that a caller that has the result sees lower counts.
  task->refs.Reset();
  if (!task->results.empty()) CheckResultsFit(*task);
  if (task->reply.has_error()) task->results.clear();
  reference_counter_.Sweep();
  if (pubsub_.HasBatches()) pubsub_.FlushAll();

  task->reply.set_task(task->message.task());
  if (!task->results.empty() && !endpoint_.IsDown(task->caller)) {
    PackResults(task->caller, task->results, task->reply);
  }
  endpoint_.Send(task->caller, task->reply, WakeupPolicy::kDeferred);
  task_receiver_.RecycleTask(std::move(task));
}

void TaskReplySender::CheckResultsFit(ReceivedTask& task) const {
  const std::uint64_t bytes = EstimateResultBytes(task.results);
  if (bytes <= budget_bytes_ || task.reply.has_error()) return;
  *task.reply.mutable_error() = MakeErrorInfo(
      wire::ERROR_USAGE,
      absl::StrCat("The call at ", reference_counter_.sites().GetText(task.site), " returned ",
                   FormatSize(bytes),
                   " of refs and small values, which travel inside its reply, and the limit is ",
                   FormatSize(budget_bytes_), ". Split the work over several calls."));
}

std::vector<ObjectEntry*> TaskReplySender::SelectTransferred(
    const std::vector<ObjectValue>& results) const {
  std::vector<ObjectEntry*> transferred = FindTransferable(results);
  std::uint64_t bytes = EstimateResultBytes(results);
  transferred.erase(
      std::ranges::find_if(transferred,
                           [&](const ObjectEntry* entry) {
                             bytes += EstimateWireBytes(*entry) +
                                      reference_counter_.sites().GetEncoded(entry->site()).size();
                             return bytes > budget_bytes_;
                           }),
      transferred.end());
  return transferred;
}

void TaskReplySender::PackResults(ProcessId caller, const std::vector<ObjectValue>& results,
                                  wire::PushTaskReply& reply) {
  const std::vector<ObjectEntry*> transferred = SelectTransferred(results);
  absl::flat_hash_map<const ObjectEntry*, std::uint64_t> indexes;
  for (const ObjectEntry* entry : transferred) indexes.emplace(entry, indexes.size());

  // Packing a ref that this process owns registers the caller as its borrower. A ref that the
  // caller owns is safe too, since its release would follow the reply on the same link. So only
  // third parties' refs and the pins of transferred objects are retained. If this process is the
  // caller, there is no registration and no release message, so every ref is retained.
  std::vector<detail::RefState*> retained;
  const auto pack = [&](const ObjectValue& value, wire::Value& packed) {
    packed.set_payload(value.payload);
    if (value.location) *packed.mutable_location() = *value.location;
    for (detail::RefState* ref : value.refs.refs()) {
      ObjectEntry& entry = ToEntry(ref);
      if (const auto index = indexes.find(&entry); index != indexes.end()) {
        packed.mutable_refs()->add_owners(0);
        packed.mutable_refs()->add_sequences(index->second);
        continue;
      }
      borrower_protocol_.PackRefs(caller, entry, *packed.mutable_refs());
      const bool is_foreign = !entry.is_owned() && GetOwnerId(entry.id) != caller;
      if (is_foreign || caller == endpoint_.self()) retained.push_back(ref);
    }
  };
  for (const ObjectValue& result : results) pack(result, *reply.add_results());
  for (ObjectEntry* entry : transferred) {
    entry->MarkOwnershipTransferred();
    wire::TransferredObject& packed = *reply.add_transferred();
    packed.set_site(reference_counter_.sites().GetEncoded(entry->site()));
    if (const auto* small_value = std::get_if<SmallValue>(&entry->result())) {
      packed.mutable_value()->set_payload(small_value->bytes.data(), small_value->size);
    } else {
      pack(*entry->value(), *packed.mutable_value());
    }
    if (entry->location() != nullptr) retained.push_back(entry);
  }
  if (retained.empty()) return;
  reply.set_ack_id(++last_ack_id_);
  unacked_refs_.emplace(std::pair(caller, last_ack_id_), ScopedRefs(RefKind::kTransit, retained));
}

}  // namespace tenure
