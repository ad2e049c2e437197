#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <set>
#include <vector>

#include "common/metrics/metric_table.h"
#include "object_store/store_manager.h"

namespace tenure {

// Buffers a node's events for each subscriber until it polls. When a buffer is full, further events
// are dropped and counted. Nothing is recorded while there is no subscriber.
class EventBuffer {
 public:
  static constexpr int kMaxBufferedEvents = 65'536;  // for each subscriber

  EventBuffer(Endpoint& endpoint, const StoreManager& store);

  // Registers a local core worker, which reports when a borrower of one of its objects is removed.
  void AddReporter(ProcessId worker);
  void HandlePollRequest(ProcessId requester, std::uint64_t request);

  void OnObjectAdded(const ObjectKey& key, const StoredObject& object);
  void OnEvicted(const ObjectKey& key, const StoredObject& object);
  void OnBlobMoved(Slot slot, StoreObserver::SpillDirection direction);

 private:
  struct Subscriber {
    wire::Events buffered;
    std::uint64_t request = 0;  // the ID of the pending poll, or zero
  };

  void SetRecording(bool enabled);
  void RecordEvent(wire::Events::Event::Kind kind, ObjectId object, std::uint64_t size,
                   CallSiteId site);
  void BufferEvent(const wire::Events::Event& event);
  void SendReply(ProcessId requester, Subscriber& subscriber);

  Endpoint& endpoint_;
  const StoreManager& store_;
  std::set<ProcessId> reporters_;
  std::map<ProcessId, Subscriber> subscribers_;
  absl::flat_hash_map<Slot, ObjectId> slot_object_ids_;  // empty without subscribers
  Timer batch_timer_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
