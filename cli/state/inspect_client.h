#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/cluster_session.h"
#include "proto/inspect.pb.h"

namespace tenure::cli {

// Sends pipelined InspectRequests, and runs their handlers in request order. A process that dies,
// or does not reply within kReplyTimeout, is marked unresponsive, and its requests are skipped. A
// session has at most one client, which must not outlive it.
class InspectClient {
 public:
  using Handler = std::function<void(wire::InspectReply&)>;
  struct NodeEvents {
    NodeId node;
    wire::Events events;
  };

  explicit InspectClient(ClusterSession& session);
  InspectClient(const InspectClient&) = delete;
  InspectClient& operator=(const InspectClient&) = delete;

  [[nodiscard]] NodeId local_node() const { return session_.node().id; }
  // Whether the local raylet has exited, which ends the session.
  [[nodiscard]] bool IsLocalNodeDead() const {
    return session_.endpoint().IsDown(GetRayletId(local_node()));
  }

  // Only enqueues `request`. A handler may enqueue further requests.
  void EnqueueRequest(ProcessId process, wire::InspectRequest request, Handler handler);
  // Both return once every request has been handled or skipped. The first sends all requests at
  // once, and is for small replies. The second bounds the memory of the pages in flight.
  void AwaitAllUnbounded();
  void AwaitAllWindowed();

  // Each unresponsive process, with a reason that completes "it ...".
  [[nodiscard]] const std::map<ProcessId, std::string>& unresponsive() const {
    return unresponsive_;
  }
  void ClearUnresponsive() { unresponsive_.clear(); }
  void ClearUnresponsive(ProcessId process) { unresponsive_.erase(process); }

  // Starts a long poll for the next events of `node`.
  void PollEvents(NodeId node);
  // Returns the received events as soon as there are any, or none at `deadline`.
  std::vector<NodeEvents> AwaitEvents(Time deadline);

 private:
  struct PendingRequest {
    ProcessId process;
    wire::InspectRequest request;
    Handler handler;
    Duration deadline{};  // on the scale of `total_wait_`
    std::optional<wire::InspectReply> reply;
  };

  void AwaitAll(std::size_t window);
  void FillWindow(std::size_t window);
  void AwaitReply(const PendingRequest& pending);
  void HandleReply(ProcessId from, wire::InspectReply& reply);

  ClusterSession& session_;
  std::deque<PendingRequest> queued_;
  std::deque<PendingRequest> in_flight_;  // their request IDs are consecutive
  std::uint64_t last_request_id_ = 0;
  // Excludes time blocked on standard output, which must not count toward a timeout.
  Duration total_wait_{};
  std::map<ProcessId, std::string> unresponsive_;
  std::vector<NodeEvents> events_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure::cli
