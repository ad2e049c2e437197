#include "core_worker/ownership/reference_counter.h"

#include <absl/strings/str_cat.h>

#include <limits>

#include "common/placement/placement_groups.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

std::uint64_t GetInlineBytes(const ObjectEntry& entry) {
  return entry.value() != nullptr ? entry.value()->payload.size() : 0;
}

std::vector<ObjectEntry*> CollectEntries(SequenceMap<ObjectEntry*>& map) {
  std::vector<ObjectEntry*> entries;
  entries.reserve(map.size());
  for (const std::uint64_t sequence : map.GetSortedKeys()) entries.push_back(*map.Find(sequence));
  return entries;
}

}  // namespace

ReferenceCounter::ReferenceCounter(Endpoint& endpoint, Pubsub& pubsub, Observer& observer)
    : endpoint_(endpoint), pubsub_(pubsub), observer_(observer) {
  pubsub.OnEvent(wire::CHANNEL_REF_REMOVED,
                 [this](ProcessId from, Topic topic, wire::ObjectResult*) {
                   ReleaseBorrows(GetPeer(from), topic.sequence, topic.number);
                 });
}

ReferenceCounter::~ReferenceCounter() {
  std::vector<ObjectEntry*> entries = GetOwnedEntries();
  for (auto& [process, peer] : peers_) {
    std::ranges::copy(CollectEntries(peer.borrowed), std::back_inserter(entries));
  }
  for (ObjectEntry* entry : entries) entry->result_ = Pending{};
  for (ObjectEntry* entry : entries) {
    entry->reference_counter_ = nullptr;
    if (entry->handles.load(std::memory_order_acquire) == 0) delete entry;
  }
}

ObjectEntry* ReferenceCounter::AllocateEntry(ObjectId id, RefOrigin origin, CallSiteId site) {
  ObjectEntry* entry = entry_pool_.Create();
  entry->id = id;
  entry->origin_ = origin;
  entry->site_ = site;
  entry->creation_time_ =
      std::chrono::duration_cast<CoarseTime>(endpoint_.Now().time_since_epoch());
  entry->reference_counter_ = this;
  return entry;
}

ObjectEntry& ReferenceCounter::CreateOwnedEntry(RefOrigin origin, CallSiteId site,
                                                std::uint64_t sequence_tag) {
  ++last_sequence_;
  const std::uint64_t sequence = last_sequence_ | sequence_tag;
  ObjectEntry* entry = AllocateEntry({endpoint_.self().value, sequence}, origin, site);
  owned_.Insert(sequence, entry);
  observer_.OnCountChanged();
  return *entry;
}

ObjectEntry& ReferenceCounter::GetOrCreateBorrowedEntry(ObjectId id, RefOrigin origin,
                                                        CallSiteId site) {
  SequenceMap<ObjectEntry*>& borrowed = GetPeer(GetOwnerId(id)).borrowed;
  if (ObjectEntry** existing = borrowed.Find(id.sequence)) return **existing;
  if (borrowed.empty()) endpoint_.Watch(GetOwnerId(id));
  ObjectEntry* entry = AllocateEntry(id, origin, site);
  entry->role_ = ObjectEntry::BorrowerState{};
  return *borrowed.Insert(id.sequence, entry);
}

ObjectEntry* ReferenceCounter::FindBorrowed(ObjectId id) {
  const auto peer = peers_.find(GetOwnerId(id));
  ObjectEntry** entry = peer != peers_.end() ? peer->second.borrowed.Find(id.sequence) : nullptr;
  return entry != nullptr ? *entry : nullptr;
}

void ReferenceCounter::AddBorrower(ObjectEntry& entry, ProcessId borrower) {
  if (endpoint_.IsDown(borrower)) return;
  SequenceMap<std::uint32_t>& registration_counts = GetPeer(borrower).registration_counts;
  if (std::uint32_t* count = registration_counts.Find(entry.id.sequence)) {
    ++*count;
    return;
  }
  registration_counts.Insert(entry.id.sequence, 1);
  ++entry.GetOwnerState().borrower_count;
  ++borrow_count_;
}

void ReferenceCounter::ReleaseBorrows(Peer& borrower, std::uint64_t sequence,
                                      std::uint32_t released_count) {
  std::uint32_t* count = borrower.registration_counts.Find(sequence);
  if (count == nullptr) return;
  if (*count > released_count) {
    *count -= released_count;  // the other registrations crossed this event in transit
    return;
  }
  borrower.registration_counts.Extract(sequence);
  --borrow_count_;
  ObjectEntry* entry = FindOwned(sequence);
  DCHECK(entry != nullptr && entry->borrower_count() != 0);
  --entry->GetOwnerState().borrower_count;
  MaybeScheduleRelease(*entry);
}

void ReferenceCounter::HandlePeerDeath(ProcessId peer, const wire::DeathInfo& /*death*/) {
  Peer& borrower = GetPeer(peer);
  for (const std::uint64_t sequence : borrower.registration_counts.GetSortedKeys()) {
    ReleaseBorrows(borrower, sequence, std::numeric_limits<std::uint32_t>::max());
  }
  RemovePeerIfUnused(peer);
}

void ReferenceCounter::RemovePeerIfUnused(ProcessId process) {
  if (!endpoint_.IsDown(process) || !GetPeer(process).borrowed.empty()) return;
  peers_.erase(process);
  last_peer_ = {};
}

void ReferenceCounter::SetResult(ObjectEntry& entry, ObjectResult result) {
  inline_bytes_ -= GetInlineBytes(entry);
  entry.result_ = std::move(result);
  inline_bytes_ += GetInlineBytes(entry);
  if (entry.has_lineage_record_ && entry.IsInScope()) MaybeScheduleRelease(entry);
}

void ReferenceCounter::ScheduleRelease(ObjectEntry& entry) {
  entry.sweep_queued_ = true;
  if (sweep_queue_.empty()) deferred_sweep_.Schedule();
  sweep_queue_.push_back(&entry);
}

void ReferenceCounter::Sweep() {
  if (sweep_queue_.empty()) return;
  // By index, since erasing a value queues its nested refs.
  for (std::size_t i = 0; i < sweep_queue_.size(); ++i) {  // NOLINT(*-loop-convert): it grows
    ObjectEntry& entry = *sweep_queue_[i];
    entry.sweep_queued_ = false;
    if (entry.IsInScope()) {
      if (entry.has_lineage_record_) on_lineage_update_(entry);
    } else if (entry.ref_count(RefKind::kLineage) != 0) {
      observer_.OnOutOfScope(entry);
    } else {
      EraseEntry(entry);
    }
  }
  sweep_queue_.clear();
  observer_.OnCountChanged();
}

void ReferenceCounter::EraseEntry(ObjectEntry& entry) {
  entry.sweep_queued_ = true;  // the observer's releases must not queue it again
  observer_.OnErase(entry);
  inline_bytes_ -= GetInlineBytes(entry);
  if (entry.is_owned()) {
    owned_.Extract(entry.id.sequence);
  } else {
    const ProcessId owner = GetOwnerId(entry.id);
    if (const std::uint32_t count = entry.GetBorrowerState().registration_count; count != 0) {
      pubsub_.PublishTo(wire::CHANNEL_REF_REMOVED, owner, {entry.id.sequence, count});
    }
    GetPeer(owner).borrowed.Extract(entry.id.sequence);
    RemovePeerIfUnused(owner);
  }
  entry_pool_.Destroy(&entry);
}

std::vector<ObjectEntry*> ReferenceCounter::GetOwnedEntries() { return CollectEntries(owned_); }

std::vector<ObjectEntry*> ReferenceCounter::GetEntriesBorrowedFrom(ProcessId owner) {
  const auto peer = peers_.find(owner);
  return peer != peers_.end() ? CollectEntries(peer->second.borrowed) : std::vector<ObjectEntry*>{};
}

const SequenceMap<ObjectEntry*>* ReferenceCounter::FindEntriesOwnedBy(ProcessId owner) const {
  if (owner == endpoint_.self()) return &owned_;
  const auto peer = peers_.find(owner);
  return peer != peers_.end() ? &peer->second.borrowed : nullptr;
}

std::vector<ProcessId> ReferenceCounter::GetPeers() const {
  std::vector<ProcessId> processes;
  processes.reserve(peers_.size());
  for (const auto& [process, peer] : peers_) processes.push_back(process);
  return processes;
}

std::vector<ProcessId> ReferenceCounter::GetBorrowers(const ObjectEntry& entry) {
  std::vector<ProcessId> borrowers;
  if (entry.borrower_count() == 0) return borrowers;
  for (auto& [process, peer] : peers_) {
    if (peer.registration_counts.Find(entry.id.sequence) != nullptr) borrowers.push_back(process);
  }
  return borrowers;
}

std::string ReferenceCounter::DescribeEntry(const ObjectEntry& entry) const {
  const char* noun = IsPlacementGroupId(entry.id) ? "placement group " : "object ";
  return absl::StrCat(entry.origin() == RefOrigin::kActor ? "actor " : noun, entry.id.Hex(),
                      entry.is_owned() ? ", created at " : ", received through ",
                      sites_.GetText(entry.site()));
}

}  // namespace tenure
