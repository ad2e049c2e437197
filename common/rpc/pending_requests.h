#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "common/rpc/endpoint.h"

namespace tenure {

// Sends requests and matches replies of type `Reply` to them, through the `request` field that both
// messages have. An endpoint may have any number of instances for one reply type, but then no
// On<Reply> handler. Destruction drops the callbacks that have not run. A reply that matches no
// pending request is ignored.
template <class Reply>
class PendingRequests {
 public:
  // Runs exactly once, and never inside Send. `reply` is null if the peer died or the timeout
  // expired; Endpoint::IsDown tells which. For a death, it runs after all OnDown handlers.
  using Callback = std::function<void(Reply* reply)>;

  // `endpoint` must outlive this object.
  explicit PendingRequests(Endpoint& endpoint) : endpoint_(endpoint) {
    endpoint.RouteRepliesToRequestTable<Reply>();
  }
  PendingRequests(const PendingRequests&) = delete;
  PendingRequests& operator=(const PendingRequests&) = delete;
  ~PendingRequests() { endpoint_.requests_.RemoveRequestsOf(this); }

  // Assigns the request's ID, sends it, and returns the ID. `timeout` counts from Endpoint::Now.
  template <class Request>
  RequestId Send(ProcessId to, Request& request, Callback callback,
                 std::optional<Duration> timeout = std::nullopt) {
    RequestTable& table = endpoint_.requests_;
    const RequestId id = table.AllocateId();
    RequestTable::Entry entry{.owner = this,
                              .reply_prototype = &Reply::default_instance(),
                              .callback = [callback = std::move(callback)](Message* reply) {
                                callback(static_cast<Reply*>(reply));
                              }};
    const auto fail = [&table, to, id] { table.Fail(to, id); };
    if (endpoint_.IsDown(to)) {
      endpoint_.Defer(fail);
    } else if (timeout) {
      entry.timeout = std::make_unique<Timer>(endpoint_.timers(), fail);
      entry.timeout->FireWithin(*timeout);
    }
    table.Add(to, id, std::move(entry));
    request.set_request(id.value);
    endpoint_.Send(to, request);
    return id;
  }

  // Drops the callback of request `id` without calling it. The peer is not notified.
  void Cancel(ProcessId to, RequestId id) { endpoint_.requests_.Remove(to, id); }

 private:
  Endpoint& endpoint_;
};

}  // namespace tenure
