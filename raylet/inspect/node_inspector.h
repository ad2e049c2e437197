#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <map>
#include <vector>

#include "common/os/thread_pool.h"
#include "common/util/executor.h"
#include "raylet/inspect/event_buffer.h"
#include "raylet/inspect/handler_stats.h"
#include "raylet/inspect/node_metrics.h"
#include "raylet/inspect/store_lister.h"

namespace tenure {

// Serves InspectRequest for one node, and writes the node's state to a file. The file is rewritten
// only after activity, so an idle raylet has no timer.
class NodeInspector final : private StoreObserver {
 public:
  // `run_after_barrier` runs its argument after the raylet has handled every message already sent
  // to it.
  NodeInspector(InspectedNode node, std::filesystem::path state_file, Executor run_after_barrier);
  NodeInspector(const NodeInspector&) = delete;
  NodeInspector& operator=(const NodeInspector&) = delete;
  ~NodeInspector() { node_.store.SetObserver(nullptr); }

 private:
  void OnObjectAdded(const ObjectKey& key, const StoredObject& object) override;
  void OnEvicted(const ObjectKey& key, const StoredObject& object) override;
  void OnBlobMoved(Slot slot, SpillDirection direction) override;

  bool HandleRegisterProcess(ProcessId process, wire::RegisterProcess& info);
  bool HandleInspectRequest(ProcessId requester, const wire::InspectRequest& request);
  wire::NodeStats CollectNodeStats(const wire::GetNodeStateRequest& request);
  void ScheduleStateWrite();
  void WriteStateFile();

  const InspectedNode node_;
  const std::filesystem::path state_file_;
  const Executor run_after_barrier_;
  std::map<ProcessId, wire::RegisterProcess> processes_;
  StoreLister lister_;
  EventBuffer events_;
  std::atomic<bool> writing_state_ = false;
  ThreadPool state_writer_{1};  // disk writes must not block the event loop
  Timer state_timer_;
  HandlerStats handler_stats_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
