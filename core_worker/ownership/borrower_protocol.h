#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "core_worker/ownership/reference_counter.h"

namespace tenure {

// Registers this process as a borrower with the owners of the refs that it receives, and serves
// those requests as an owner (reference listing).
//
// The sender of a RefTable retains its refs until the receiver is registered for them. The receiver
// exposes them to user code only after that.
class BorrowerProtocol {
 public:
  BorrowerProtocol(Endpoint& endpoint, Pubsub& pubsub, ReferenceCounter& reference_counter);

  // Appends to `table`, which must then be sent to `to` exactly once. For each owned ref, it also
  // registers `to` as a borrower.
  void PackRefs(ProcessId to, ObjectEntry& entry, wire::RefTable& table);
  void PackRefs(ProcessId to, RefSpan refs, wire::RefTable& table);

  // Appends the entries of a received `table` to `entries`, and counts one registration for each
  // ref that `from` owns. Call it for every table, even one that is then discarded, and add a
  // reference to the entries at once. A ref with owner 0 is an index into `transferred`. Returns
  // false if the table is malformed.
  bool UnpackRefs(ProcessId from, const wire::RefTable& table, RefOrigin origin, CallSiteId site,
                  std::vector<detail::RefState*>& entries, RefSpan transferred = {});
  // For an object whose ID arrived outside a RefTable. It counts no registration.
  ObjectEntry& GetOrCreateEntry(ObjectId id, RefOrigin origin, CallSiteId site);

  // Whether all `refs` may be exposed to user code.
  [[nodiscard]] bool AreAllRegistered(RefSpan refs) const;
  // Sends an AddBorrowerRequest for the `refs` that are not registered. `done` receives false if
  // one of the objects has been freed. It runs synchronously if no request is needed.
  void RegisterBorrowsAsync(RefSpan refs, std::function<void(bool)> done);
  // Completes the requests that `peer` has not replied to.
  void HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death);

 private:
  struct Waiter {
    ScopedRefs refs;
    std::size_t pending_reply_count = 0;
    std::function<void(bool)> done;
  };
  struct Request {
    ScopedRefs refs;
    std::vector<std::shared_ptr<Waiter>> waiters;
  };

  [[nodiscard]] bool IsRegistered(const ObjectEntry& entry) const;
  void SendAddBorrower(ProcessId owner, RefSpan refs);
  void OnAddBorrowerRequest(ProcessId borrower, const wire::AddBorrowerRequest& request);
  bool OnAddBorrowerReply(ProcessId owner, const wire::AddBorrowerReply& reply);
  void CompleteRequest(Request request) const;

  Endpoint& endpoint_;
  Pubsub& pubsub_;
  ReferenceCounter& reference_counter_;
  std::map<ProcessId, std::deque<Request>> requests_;  // by owner, oldest first; never empty
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
