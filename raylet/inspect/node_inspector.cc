#include "raylet/inspect/node_inspector.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "common/os/files.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

constexpr Duration kStateWriteDelay = std::chrono::seconds(2);

}  // namespace

NodeInspector::NodeInspector(InspectedNode node, std::filesystem::path state_file,
                             Executor run_after_barrier)
    : node_(node),
      state_file_(std::move(state_file)),
      run_after_barrier_(std::move(run_after_barrier)),
      lister_(node.store, node.arena, node.endpoint.timers()),
      events_(node.endpoint, node.store),
      state_timer_(node.endpoint.timers(), [this] { WriteStateFile(); }),
      handler_stats_(node.endpoint, [this] { ScheduleStateWrite(); }) {
  handlers_.push_back(node.endpoint.On<wire::RegisterProcess>(
      std::bind_front(&NodeInspector::HandleRegisterProcess, this)));
  handlers_.push_back(node.endpoint.On<wire::InspectRequest>(
      std::bind_front(&NodeInspector::HandleInspectRequest, this)));
  handlers_.push_back(node.endpoint.OnDown(
      [this](ProcessId process, const wire::DeathInfo&) { processes_.erase(process); }));
  node.store.SetObserver(this);
  ScheduleStateWrite();
}

void NodeInspector::OnObjectAdded(const ObjectKey& key, const StoredObject& object) {
  events_.OnObjectAdded(key, object);
}

void NodeInspector::OnEvicted(const ObjectKey& key, const StoredObject& object) {
  lister_.OnEvicted(key, object);
  events_.OnEvicted(key, object);
}

void NodeInspector::OnBlobMoved(Slot slot, SpillDirection direction) {
  events_.OnBlobMoved(slot, direction);
  ScheduleStateWrite();
}

bool NodeInspector::HandleRegisterProcess(ProcessId process, wire::RegisterProcess& info) {
  if (GetNodeId(process) != GetNodeId(node_.endpoint.self())) return false;
  info.set_process(process.value);
  processes_[process] = info;
  events_.AddReporter(process);
  return true;
}

bool NodeInspector::HandleInspectRequest(ProcessId requester, const wire::InspectRequest& request) {
  wire::InspectReply reply;
  reply.set_request_id(request.request_id());
  if (request.has_events()) {
    events_.HandlePollRequest(requester, request.request_id());
  } else if (request.has_store()) {
    lister_.ListPage(request.store(), *reply.mutable_store());
    node_.endpoint.Send(requester, reply);
  } else if (request.has_node()) {
    run_after_barrier_([this, requester, reply, options = request.node()]() mutable {
      // The scan visits every idle blob, which is too slow for the periodic state file.
      if (options.with_tables()) node_.store.FindReaders();
      *reply.mutable_node() = CollectNodeStats(options);
      if (GetNodeId(requester) == GetNodeId(node_.endpoint.self())) {
        for (const auto& [id, live_node] : node_.membership.nodes()) {
          *reply.mutable_node()->add_nodes() = live_node.info;
        }
      }
      node_.endpoint.Send(requester, reply);
    });
  } else {
    return false;
  }
  return true;
}

wire::NodeStats NodeInspector::CollectNodeStats(const wire::GetNodeStateRequest& request) {
  wire::NodeStats stats;
  for (const auto& [process, info] : processes_) *stats.add_processes() = info;
  *stats.mutable_store() = MeasureStore(node_);
  ResourcesToWire(node_.lease_manager.resources().free(), *stats.mutable_free());
  if (request.with_waits()) {
    ListWaits(node_, *stats.mutable_waits());
    if (const auto* scheduler = node_.lease_manager.bundle_scheduler()) {
      scheduler->DescribeGroups(stats);
    }
    node_.deadlock_detector.ListDeadlocks(*stats.mutable_deadlocks());
  }
  if (request.with_tables()) {
    ListTables(node_, *stats.mutable_tables());
    *stats.add_tables() = handler_stats_.ToTable();
  }
  return stats;
}

void NodeInspector::ScheduleStateWrite() {
  if (!state_timer_.armed()) state_timer_.FireWithin(kStateWriteDelay);
}

void NodeInspector::WriteStateFile() {
  if (writing_state_.exchange(true)) return ScheduleStateWrite();
  wire::GetNodeStateRequest request;
  request.set_with_tables(true);
  std::string text = absl::StrCat("Node ", GetNodeId(node_.endpoint.self()).Hex(), " at ",
                                  absl::FormatTime("%F %T UTC", absl::Now(), absl::UTCTimeZone()),
                                  "\n", FormatMetricTables(CollectNodeStats(request).tables()));
  state_writer_.Submit([this, text = std::move(text)] {
    const absl::Status write_status = ReplaceFileAtomically(state_file_, text);
    LOG_IF(WARNING, !write_status.ok()) << "cannot write the state file " << state_file_.string();
    writing_state_ = false;
  });
}

}  // namespace tenure
