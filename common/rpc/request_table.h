#pragma once

#include <google/protobuf/message_lite.h>

#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "common/rpc/timers.h"
#include "common/types/ids.h"

namespace tenure {

// An endpoint's requests that await replies, of all types. Use it through PendingRequests. Each
// entry is removed before its callback runs, so a callback may add or remove requests.
class RequestTable {
 public:
  struct Entry {
    const void* owner = nullptr;
    // The default instance of the expected reply type.
    const google::protobuf::MessageLite* reply_prototype = nullptr;
    // `reply` is null if the request failed.
    std::function<void(google::protobuf::MessageLite* reply)> callback;
    std::unique_ptr<Timer> timeout;  // may be null
  };

  RequestId AllocateId() { return last_id_.Next(); }
  void Add(ProcessId peer, RequestId id, Entry entry);

  // These do nothing if the request is not pending.
  void Complete(ProcessId peer, RequestId id, const google::protobuf::MessageLite& prototype,
                google::protobuf::MessageLite& reply);
  void Fail(ProcessId peer, RequestId id);
  void Remove(ProcessId peer, RequestId id);

  // Fails the requests to `peer`, oldest first.
  void FailRequestsTo(ProcessId peer);
  void RemoveRequestsOf(const void* owner);

 private:
  RequestId last_id_;
  std::map<std::pair<ProcessId, RequestId>, Entry> entries_;
};

}  // namespace tenure
