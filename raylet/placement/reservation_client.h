#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "common/rpc/endpoint.h"
#include "raylet/gcs_client/membership.h"
#include "raylet/placement/placement_planner.h"

namespace tenure {

// A coordinator's side of the reservation protocol, and its estimate of each node's free resources.
//
// The reports that pass through the GCS are too stale for groups that live for a millisecond, so
// the nodes report directly for as long as the coordinator has groups to place.
class ReservationClient {
 public:
  enum class Capacity : std::uint8_t {
    kFree,        // what a group could reserve now
    kAttainable,  // what a claim could obtain
    kTotal,
  };
  struct Callbacks {
    // Exactly once for each ReserveBundles, and never inside it. False if the node died.
    std::function<void(ObjectId group, NodeId node, bool is_reserved)> on_result;
    std::function<void()> on_report;
  };

  ReservationClient(Endpoint& endpoint, const Membership& membership, Callbacks callbacks);

  // Watches every node. Call it again when a node joins.
  void StartWatching();
  // Stops watching after a delay, unless StartWatching is called first. No result may be pending.
  void ScheduleStopWatching();
  // Whether every node has reported since StartWatching, or has had time to.
  [[nodiscard]] bool HasReports() const { return unreported_count_ == 0 || !report_timer_.armed(); }
  // Call it when `node` has died.
  void RemoveNode(NodeId node);

  // Greater than every ticket that this raylet has issued or heard of.
  std::uint64_t IssueTicket() { return ++max_ticket_; }
  // Whether `node` is alive and is not draining.
  [[nodiscard]] bool AcceptsBundles(NodeId node) const;
  // The nodes that accept bundles, the local one first, as a group with `ticket` sees them.
  [[nodiscard]] std::vector<CandidateNode> ListNodes(Capacity capacity, std::uint64_t ticket) const;

  // `node` must be among those that ListNodes returns for kFree.
  [[nodiscard]] std::vector<wire::PartialGroup> ListPartialGroups(NodeId node) const;

  // `node` must be watched.
  void ReserveBundles(NodeId node, ObjectId group, std::uint64_t ticket,
                      const std::vector<PlannedBundle>& bundles);
  // `bundles` are counted as free at once.
  void ReleaseBundles(NodeId node, ObjectId group, wire::ReleaseBundles::Mode mode,
                      const std::vector<PlannedBundle>& bundles);

 private:
  struct Request {
    ObjectId group;
    std::vector<PlannedBundle> bundles;
  };
  struct WatchedNode {
    std::optional<wire::ResourceReport> report;
    NodeResources free{ResourceSet{}};  // as reported, adjusted by the messages sent since
    std::deque<Request> requests;       // unanswered, oldest first
  };

  [[nodiscard]] std::optional<NodeResources> GetResources(const wire::NodeInfo& info,
                                                          Capacity capacity,
                                                          std::uint64_t ticket) const;
  void HandleReport(NodeId node_id, const wire::ResourceReport& report);
  void StopWatching();

  Endpoint& endpoint_;
  const Membership& membership_;
  const Callbacks callbacks_;
  std::map<NodeId, WatchedNode> nodes_;
  std::size_t unreported_count_ = 0;
  std::uint64_t max_ticket_ = 0;
  Timer report_timer_;
  Timer idle_timer_;
  HandlerRegistration handler_;
};

}  // namespace tenure
