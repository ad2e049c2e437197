// tenure events

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "cli/format/json_formatter.h"
#include "cli/format/output.h"
#include "cli/format/text_formatter.h"

namespace tenure::cli {
namespace {

// The maximum delay before subscribing to a node that has joined.
constexpr Duration kSnapshotInterval = std::chrono::seconds(1);

class EventsCommand final : public ReportCommand {
  // Returns when the local raylet exits.
  absl::Status WriteReport(InspectClient& client, Output& output) override {
    Time next_snapshot_time = Clock::now();
    while (true) {
      const std::vector<InspectClient::NodeEvents> batches = client.AwaitEvents(next_snapshot_time);
      for (const auto& [node, events] : batches) client.PollEvents(node);
      if (batches.empty() || Clock::now() >= next_snapshot_time || HasUnknownBorrower(batches)) {
        RefreshSnapshot(client);
        next_snapshot_time = Clock::now() + kSnapshotInterval;
      }
      for (const auto& [node, events] : batches) PrintEvents(node, events, output);
      TENURE_RETURN_IF_ERROR(output.Flush());
      if (batches.empty() && client.IsLocalNodeDead()) break;
    }
    std::cerr << "The node has ended.\n";
    return absl::OkStatus();
  }

  void RefreshSnapshot(InspectClient& client) {
    client.ClearUnresponsive(GetRayletId(client.local_node()));
    absl::StatusOr<ClusterSnapshot> snapshot = TakeSnapshot(client, {});
    if (!snapshot.ok()) return;
    snapshot_ = *std::move(snapshot);
    for (const auto& [id, node] : snapshot_.nodes) {
      if (polled_nodes_.insert(id).second) client.PollEvents(id);
    }
  }

  [[nodiscard]] bool HasUnknownBorrower(
      const std::vector<InspectClient::NodeEvents>& batches) const {
    return std::ranges::any_of(batches, [this](const InspectClient::NodeEvents& batch) {
      return std::ranges::any_of(batch.events.events(), [this](const wire::Events::Event& event) {
        return event.borrower() != 0 && snapshot_.GetPid({event.borrower()}) == 0;
      });
    });
  }

  void PrintEvents(NodeId node, const wire::Events& events, Output& output) {
    if (announced_nodes_.insert(node).second) std::cerr << "Following node " << node.Hex() << ".\n";
    const std::string time = absl::FormatTime(as_json() ? "%FT%H:%M:%E3S%Ez" : "%H:%M:%E3S",
                                              absl::Now(), absl::LocalTimeZone());
    for (const wire::Events::Event& event : events.events()) {
      output.Write(
          (as_json() ? FormatEventAsJson : FormatEventAsText)(event, node, time, snapshot_));
    }
    if (events.dropped() == 0) return;
    output.Write(as_json() ? FormatDroppedAsJson(events.dropped(), node, time)
                           : absl::StrCat(time, "  ", events.dropped(), " events of node ",
                                          node.Hex(), " were dropped: the buffer was full\n"));
  }

  ClusterSnapshot snapshot_;
  std::set<NodeId> polled_nodes_;
  std::set<NodeId> announced_nodes_;
};

}  // namespace

std::unique_ptr<Subcommand> MakeEventsCommand() { return std::make_unique<EventsCommand>(); }

}  // namespace tenure::cli
