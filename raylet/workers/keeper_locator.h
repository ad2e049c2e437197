#pragma once

#include <cstdint>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/rpc/pending_requests.h"
#include "proto/names.pb.h"
#include "raylet/gcs_client/membership.h"
#include "raylet/workers/worker_pool.h"

namespace tenure {

// Serves LocateKeeperRequest. Other nodes forward it to the head, which starts a keeper if the
// cluster has none.
//
// The head can change while a keeper lives, and two nodes may briefly both act as the head. So a
// process is the keeper only once it owns a reserved name in the GCS, bound by compare-and-swap.
// The GCS removes that name when the process dies.
class KeeperLocator {
 public:
  KeeperLocator(Endpoint& endpoint, WorkerPool& worker_pool, Membership& membership);

  // The keeper if it runs on this node, else an empty ID.
  [[nodiscard]] ProcessId GetLocalKeeper() const;

 private:
  struct Requester {
    ProcessId process;
    std::uint64_t request;
  };

  void LocateKeeper();
  // Looks up the keeper's name or, if `candidate` is not empty, binds it to `candidate` provided
  // that it is still bound to `expected`.
  void SendNameRequest(ProcessId candidate, ProcessId expected);
  void OnNameReply(ProcessId candidate, const wire::NameReply& reply);
  void ReplyWithKeeper(ProcessId keeper);
  void ReplyWithError(const wire::ErrorInfo& error);
  void ReplyToAll(wire::LocateKeeperReply reply);

  Endpoint& endpoint_;
  WorkerPool& worker_pool_;
  Membership& membership_;
  std::vector<Requester> requesters_;
  ProcessId keeper_;  // as last read from the GCS; it may have died since
  bool is_locating_ = false;
  Timer retry_timer_;
  PendingRequests<wire::LocateKeeperReply> head_requests_;
  PendingRequests<wire::NameReply> name_requests_;
  HandlerRegistration request_handler_;
};

}  // namespace tenure
