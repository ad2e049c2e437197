#pragma once

#include <functional>
#include <map>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/rpc/pubsub.h"
#include "core_worker/ownership/object_entry.h"
#include "core_worker/util/object_pool.h"
#include "core_worker/util/sequence_map.h"

namespace tenure {

// The table of objects that this process owns or borrows, with their reference counts. It publishes
// and handles the events of CHANNEL_REF_REMOVED.
//
// Releasing a reference never frees an entry synchronously. The entry is queued for the next sweep,
// which runs in Endpoint::RunDeferred, so callers are not re-entered and nested values are freed
// without recursion.
class ReferenceCounter {
 public:
  class Observer {
   public:
    // `entry` has only kLineage references left. May be called again for the same entry.
    virtual void OnOutOfScope(ObjectEntry& entry) = 0;
    // `entry` is about to be deleted.
    virtual void OnErase(ObjectEntry& entry) = 0;
    // Called after each sweep and after each CreateOwnedEntry.
    virtual void OnCountChanged() = 0;

   protected:
    ~Observer() = default;
  };

  ReferenceCounter(Endpoint& endpoint, Pubsub& pubsub, Observer& observer);
  ReferenceCounter(const ReferenceCounter&) = delete;
  ReferenceCounter& operator=(const ReferenceCounter&) = delete;
  // Every ScopedRefs outside the entries' own values must be destroyed first. An entry that still
  // has user handles is deleted by the last of them.
  ~ReferenceCounter();

  // The sweep calls `handler` for an entry that has_lineage_record() and is in scope, after one of
  // its references was released or its result changed.
  void SetLineageUpdateHandler(std::function<void(ObjectEntry&)> handler) {
    on_lineage_update_ = std::move(handler);
  }

  // Creates an object with no references. The caller must add one before deferred work runs.
  // `sequence_tag` is set in its sequence number.
  ObjectEntry& CreateOwnedEntry(RefOrigin origin, CallSiteId site, std::uint64_t sequence_tag = 0);
  // Returns the entry of another process's object. The caller must add a reference likewise. If
  // `id` is a freed object of this process, the entry can never become registered.
  ObjectEntry& GetOrCreateBorrowedEntry(ObjectId id, RefOrigin origin, CallSiteId site);
  ObjectEntry* FindOwned(std::uint64_t sequence) {
    ObjectEntry** entry = owned_.Find(sequence);
    return entry != nullptr ? *entry : nullptr;
  }
  ObjectEntry* FindBorrowed(ObjectId id);

  // Counts one more registration of `borrower` for the owned `entry`, unless `borrower` is dead.
  void AddBorrower(ObjectEntry& entry, ProcessId borrower);
  // Stores `result` and notifies nobody. For ObjectDirectory, whose SetResult does.
  void SetResult(ObjectEntry& entry, ObjectResult result);
  // Removes `peer` as a borrower of every object.
  void HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death);

  void DropHandle(ObjectEntry& entry) {
    if (entry.handles.fetch_sub(1, std::memory_order_acq_rel) == 1) MaybeScheduleRelease(entry);
  }
  // Queues `entry` for the next sweep if it is out of scope or has a lineage record.
  void MaybeScheduleRelease(ObjectEntry& entry) {
    if (!entry.sweep_queued_ && (!entry.IsInScope() || entry.has_lineage_record_)) {
      ScheduleRelease(entry);
    }
  }
  // Frees the queued entries that are out of scope now, without waiting for deferred work.
  void Sweep();

  // Sorted by sequence number. The pointers are valid until the next sweep.
  std::vector<ObjectEntry*> GetOwnedEntries();
  std::vector<ObjectEntry*> GetEntriesBorrowedFrom(ProcessId owner);
  // Returns null unless `owner` is this process or one of GetPeers().
  [[nodiscard]] const SequenceMap<ObjectEntry*>* FindEntriesOwnedBy(ProcessId owner) const;
  // The owners of borrowed entries and the borrowers of owned entries, past and present.
  [[nodiscard]] std::vector<ProcessId> GetPeers() const;
  std::vector<ProcessId> GetBorrowers(const ObjectEntry& entry);

  [[nodiscard]] std::size_t owned_count() const { return owned_.size(); }
  [[nodiscard]] bool HasBorrowers() const { return borrow_count_ != 0; }
  // The total size of the entries' inline payloads.
  [[nodiscard]] std::uint64_t inline_bytes() const { return inline_bytes_; }
  CallSiteTable& sites() { return sites_; }
  [[nodiscard]] const CallSiteTable& sites() const { return sites_; }
  // Returns, for example, "object 00ab..., created at main.cc:12 (put)".
  [[nodiscard]] std::string DescribeEntry(const ObjectEntry& entry) const;

 private:
  struct Peer {
    SequenceMap<ObjectEntry*> borrowed;              // the objects that the peer owns
    SequenceMap<std::uint32_t> registration_counts;  // of the objects that the peer borrows
  };

  ObjectEntry* AllocateEntry(ObjectId id, RefOrigin origin, CallSiteId site);
  Peer& GetPeer(ProcessId process) {
    if (last_peer_.second == nullptr || last_peer_.first != process) {
      last_peer_ = {process, &peers_[process]};
    }
    return *last_peer_.second;
  }
  void ScheduleRelease(ObjectEntry& entry);
  void EraseEntry(ObjectEntry& entry);
  void ReleaseBorrows(Peer& borrower, std::uint64_t sequence, std::uint32_t released_count);
  void RemovePeerIfUnused(ProcessId process);

  Endpoint& endpoint_;
  Pubsub& pubsub_;
  Observer& observer_;
  std::function<void(ObjectEntry&)> on_lineage_update_;
  CallSiteTable sites_;
  ObjectPool<ObjectEntry> entry_pool_;
  SequenceMap<ObjectEntry*> owned_;
  std::map<ProcessId, Peer> peers_;
  std::pair<ProcessId, Peer*> last_peer_;
  std::vector<ObjectEntry*> sweep_queue_;
  DeferredTask deferred_sweep_{endpoint_, [this] { Sweep(); }};
  std::uint64_t last_sequence_ = 0;
  std::uint64_t borrow_count_ = 0;
  std::uint64_t inline_bytes_ = 0;
};

}  // namespace tenure
