#include "raylet/placement/reservation_client.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace tenure {
namespace {

// After this long, groups are placed without the nodes that have not reported.
constexpr Duration kFirstReportTimeout = std::chrono::seconds(1);
constexpr Duration kWatchIdleTimeout = std::chrono::seconds(1);

}  // namespace

ReservationClient::ReservationClient(Endpoint& endpoint, const Membership& membership,
                                     Callbacks callbacks)
    : endpoint_(endpoint),
      membership_(membership),
      callbacks_(std::move(callbacks)),
      report_timer_(endpoint.timers(), callbacks_.on_report),
      idle_timer_(endpoint.timers(), [this] { StopWatching(); }),
      handler_(endpoint.On<wire::ResourceReport>(
          [this](ProcessId from, const auto& report) { HandleReport(GetNodeId(from), report); })) {}

void ReservationClient::StartWatching() {
  idle_timer_.Disarm();
  wire::WatchResources watch;
  watch.set_enabled(true);
  for (const auto& [id, node] : membership_.nodes()) {
    if (nodes_.contains(id) || !AcceptsBundles(id)) continue;
    nodes_.try_emplace(id);
    ++unreported_count_;
    report_timer_.FireWithin(kFirstReportTimeout);
    endpoint_.Send(GetRayletId(id), watch);
  }
}

void ReservationClient::ScheduleStopWatching() {
  if (!nodes_.empty()) idle_timer_.FireWithin(kWatchIdleTimeout);
}

void ReservationClient::StopWatching() {
  // The result for a group that has ended is still needed, to release what was reserved.
  const auto has_requests = [](const auto& item) { return !item.second.requests.empty(); };
  if (std::ranges::any_of(nodes_, has_requests)) {
    ScheduleStopWatching();
    return;
  }
  for (const auto& [id, node] : nodes_) endpoint_.Send(GetRayletId(id), wire::WatchResources());
  nodes_.clear();
  unreported_count_ = 0;
}

void ReservationClient::RemoveNode(NodeId node) {
  const auto removed = nodes_.extract(node);
  if (!removed) return;
  if (!removed.mapped().report) --unreported_count_;
  for (const Request& request : removed.mapped().requests) {
    callbacks_.on_result(request.group, node, /*is_reserved=*/false);
  }
}

bool ReservationClient::AcceptsBundles(NodeId node) const {
  const Membership::Node* member = membership_.FindNode(node);
  return member != nullptr && member->info.state() == wire::NODE_ALIVE &&
         !endpoint_.IsDown(GetRayletId(node));
}

std::optional<NodeResources> ReservationClient::GetResources(const wire::NodeInfo& info,
                                                             Capacity capacity,
                                                             std::uint64_t ticket) const {
  if (capacity == Capacity::kTotal) return NodeResources(ResourcesFromWire(info.resources()));
  const auto watched = nodes_.find({info.id()});
  if (watched == nodes_.end() || !watched->second.report) return std::nullopt;
  const wire::ResourceReport& report = *watched->second.report;
  if (capacity == Capacity::kAttainable) {
    return NodeResources::FromWire(info.resources(), report.attainable());
  }
  NodeResources free = watched->second.free;
  if (report.has_claim() && report.claim().ticket() < ticket) {
    free.Allocate(ResourcesFromWire(report.claim().resources()));
  }
  return free;
}

std::vector<wire::PartialGroup> ReservationClient::ListPartialGroups(NodeId node) const {
  const auto& groups = nodes_.at(node).report->partial_groups();
  return {groups.begin(), groups.end()};
}

std::vector<CandidateNode> ReservationClient::ListNodes(Capacity capacity,
                                                        std::uint64_t ticket) const {
  std::vector<CandidateNode> candidates;
  for (const auto& [id, member] : membership_.nodes()) {
    if (!AcceptsBundles(id)) continue;
    if (std::optional<NodeResources> resources = GetResources(member.info, capacity, ticket)) {
      candidates.push_back({id, *std::move(resources), StringMapFromWire(member.info.labels())});
    }
  }
  const auto local = std::ranges::find(candidates, GetNodeId(endpoint_.self()), &CandidateNode::id);
  if (local != candidates.end()) std::rotate(candidates.begin(), local, candidates.end());
  return candidates;
}

void ReservationClient::ReserveBundles(NodeId node, ObjectId group, std::uint64_t ticket,
                                       const std::vector<PlannedBundle>& bundles) {
  WatchedNode& watched = nodes_.at(node);
  wire::ReserveBundles request;
  SetObjectId(request, group);
  request.set_ticket(ticket);
  for (const PlannedBundle& planned : bundles) {
    watched.free.Acquire(planned.allocation);
    wire::Bundle& bundle = *request.add_bundles();
    bundle.set_index(planned.index);
    ResourcesToWire(planned.allocation.resources, *bundle.mutable_resources());
  }
  watched.requests.push_back({group, bundles});
  endpoint_.Send(GetRayletId(node), request);
}

void ReservationClient::ReleaseBundles(NodeId node, ObjectId group, wire::ReleaseBundles::Mode mode,
                                       const std::vector<PlannedBundle>& bundles) {
  wire::ReleaseBundles message;
  SetObjectId(message, group);
  message.set_mode(mode);
  endpoint_.Send(GetRayletId(node), message);
  const auto watched = nodes_.find(node);
  if (watched == nodes_.end()) return;
  for (const PlannedBundle& planned : bundles) watched->second.free.Release(planned.allocation);
}

void ReservationClient::HandleReport(NodeId node_id, const wire::ResourceReport& report) {
  max_ticket_ = std::max(max_ticket_, report.max_ticket());
  const auto found = nodes_.find(node_id);
  const Membership::Node* member = membership_.FindNode(node_id);
  if (found == nodes_.end() || member == nullptr) return;
  WatchedNode& node = found->second;
  if (!node.report) --unreported_count_;
  if (unreported_count_ == 0) report_timer_.Disarm();
  node.report = report;
  std::vector<std::pair<ObjectId, bool>> results;
  for (const bool is_reserved : report.reserve_results()) {
    if (node.requests.empty()) break;
    results.emplace_back(node.requests.front().group, is_reserved);
    node.requests.pop_front();
  }
  node.free = NodeResources::FromWire(member->info.resources(), report.free());
  for (const Request& request : node.requests) {
    for (const PlannedBundle& planned : request.bundles) node.free.Acquire(planned.allocation);
  }
  for (const auto& [group, is_reserved] : results)
    callbacks_.on_result(group, node_id, is_reserved);
  callbacks_.on_report();
}

}  // namespace tenure
