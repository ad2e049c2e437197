#pragma once

#include <map>
#include <set>
#include <vector>

#include "common/rpc/endpoint.h"
#include "raylet/gcs_client/gcs_connection.h"

namespace tenure {

// Forwards local processes' name requests to the GCS, resends them after a reconnection, and
// reports the death of a local process that owns names.
class NameForwarder {
 public:
  // A request with no reply after `timeout` fails with ERROR_CONNECTION.
  NameForwarder(Endpoint& endpoint, GcsConnection& connection, Duration timeout);

  void OnJoined(const wire::Snapshot& snapshot);
  void OnDisconnected() { joined_ = false; }
  void OnReply(wire::NameReply reply);
  void WatchOwner(ProcessId owner);

 private:
  struct PendingNameRequest {
    wire::NameRequest request;  // with the requester's request ID
    ProcessId requester;        // empty once it has been sent an error
    Time deadline;
    bool sent = false;
  };

  void OnRequest(ProcessId from, const wire::NameRequest& request);
  void SendError(ProcessId requester, const wire::NameRequest& request, wire::ErrorInfo failure);
  void SendPendingRequests();
  void ReportDeath(ProcessId owner);
  void ExpireRequests();

  Endpoint& endpoint_;
  GcsConnection& connection_;
  Duration timeout_;
  bool joined_ = false;
  std::map<RequestId, PendingNameRequest> pending_;
  RequestId last_request_;
  RequestId last_sent_;  // in the current session
  RequestId last_expired_;
  int in_flight_ = 0;
  std::set<ProcessId> owners_;
  Timer expiry_timer_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
