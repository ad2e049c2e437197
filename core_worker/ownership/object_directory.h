#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <optional>
#include <vector>

#include "core_worker/ownership/borrower_protocol.h"
#include "core_worker/ownership/reference_counter.h"
#include "core_worker/ownership/unread_error_tracker.h"

namespace tenure {

// Stores each object's result (a value, an error or an actor address), and notifies local waiters
// and remote subscribers when it is set. It is the publisher and the subscriber of
// CHANNEL_LOCATIONS, and the publisher of CHANNEL_EVICTION.
class ObjectDirectory {
 public:
  using Callback = std::function<void(ObjectEntry&)>;

  ObjectDirectory(Endpoint& endpoint, Pubsub& pubsub, ReferenceCounter& reference_counter,
                  BorrowerProtocol& borrower_protocol, WarningReporter& warning_reporter);

  // `handler` is called for an owned object that is requested in state kReleased, or whose new
  // location is a dead node.
  void SetMissingObjectHandler(Callback handler) { on_missing_ = std::move(handler); }

  // Ensures that `entry` becomes ready: subscribes at its owner, or starts its reconstruction.
  void Resolve(ObjectEntry& entry) {
    if (entry.pending()) RequestResult(entry);
  }
  // Resolves an `entry` that is not ready, and runs `callback` as deferred work once it is. It adds
  // no reference: if the entry is erased first, `callback` is destroyed without running.
  void WaitReadyAsync(ObjectEntry& entry, Callback callback);

  // Stores `result`, and notifies waiters and subscribers. A stored value that it replaces is
  // evicted, unless `result` is the same attempt at another location.
  void SetResult(ObjectEntry& entry, ObjectResult result);
  // Makes `entry` pending again, and evicts its copies if it is owned.
  void ResetResult(ObjectEntry& entry);
  // Frees this process's copy of the inline value of a borrowed `entry`, unless the value is tiny
  // or a task or a message needs it. Resolve fetches it from the owner again.
  void EvictBorrowedValue(ObjectEntry& entry);
  // Whether the value of `entry` was evicted, and Resolve has not been called since.
  [[nodiscard]] static bool NeedsRefetch(const ObjectEntry& entry) {
    return entry.value_evicted() && !entry.GetBorrowerState().subscribed;
  }
  // Evicts every copy of one attempt of an owned object.
  void EvictAttempt(std::uint64_t sequence, Attempt attempt);
  // Subscribes the raylet that has `copy` to its eviction, and evicts it at once if it is obsolete.
  void AddCopyLocation(const wire::ObjectLocation& copy);
  void OnErase(ObjectEntry& entry);
  // Fails the entries that are borrowed from `peer` with ERROR_OWNER_DIED.
  void HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death);

  // Serializes the value of a ready `entry` into `packed`, which must be sent to `to` exactly once.
  void PackValue(ProcessId to, const ObjectEntry& entry, wire::Value& packed);
  // Moves a received value out of `packed`, or returns nullopt if it is malformed. User code must
  // not see the value until its nested refs are registered.
  std::optional<ObjectValue> UnpackValue(ProcessId from, wire::Value& packed, RefOrigin origin,
                                         CallSiteId site, RefSpan transferred = {});

  UnreadErrorTracker& unread_errors() { return unread_errors_; }
  // The number of SetResult calls so far, and the number of those that stored an error.
  [[nodiscard]] std::uint64_t result_count() const { return result_count_; }
  [[nodiscard]] std::uint64_t error_count() const { return error_count_; }

 private:
  void RequestResult(ObjectEntry& entry);
  void TrackPrimaryCopy(ObjectEntry& entry, const wire::ObjectLocation& location);
  void NotifyWaiters();
  void PublishLocation(const ObjectEntry& entry);
  void OnLocationSubscribed(std::uint64_t sequence);
  void OnLocationPublished(ObjectId id, wire::ObjectResult& result);
  void OnValuePublished(ProcessId owner, ObjectEntry* entry, wire::Value& packed);
  void OnCopySubscribed(ProcessId raylet, Topic topic);

  Endpoint& endpoint_;
  Pubsub& pubsub_;
  ReferenceCounter& reference_counter_;
  BorrowerProtocol& borrower_protocol_;
  UnreadErrorTracker unread_errors_;
  Callback on_missing_;
  absl::flat_hash_map<ObjectEntry*, absl::InlinedVector<Callback, 1>> waiters_;
  std::vector<ScopedRefs> ready_entries_;
  DeferredTask notify_task_{endpoint_, [this] { NotifyWaiters(); }};
  std::uint64_t result_count_ = 0;
  std::uint64_t error_count_ = 0;
};

}  // namespace tenure
