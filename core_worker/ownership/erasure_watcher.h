#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <functional>
#include <map>

#include "common/rpc/pubsub.h"
#include "core_worker/ownership/reference_counter.h"

namespace tenure {

// Reports that an owner has erased an object, to processes that cache what they derived from its
// value and must not keep it in scope. It is the publisher and the subscriber of CHANNEL_ERASURE.
class ErasureWatcher {
 public:
  ErasureWatcher(Endpoint& endpoint, Pubsub& pubsub, ReferenceCounter& reference_counter);

  // Calls `done` once the owner of `entry` has erased it or has died.
  void WatchEntry(const ObjectEntry& entry, std::function<void()> done);

  void OnErase(const ObjectEntry& entry) {
    if (!watched_sequences_.empty() && entry.origin() == RefOrigin::kPut) PublishErasure(entry.id);
  }
  void HandlePeerDeath(ProcessId peer) { RunCallbacks({peer.value, 0}, {peer.value, UINT64_MAX}); }

 private:
  void PublishErasure(ObjectId id);
  // For the objects from `first` to `last`, inclusive.
  void RunCallbacks(ObjectId first, ObjectId last);

  Endpoint& endpoint_;
  Pubsub& pubsub_;
  absl::flat_hash_set<std::uint64_t> watched_sequences_;  // of the objects that this process owns
  std::multimap<ObjectId, std::function<void()>> callbacks_;
};

}  // namespace tenure
