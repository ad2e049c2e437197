#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/inspect.pb.h"
#include "raylet/deadlock/blocker_finder.h"
#include "raylet/deadlock/wait_graph.h"

namespace tenure {

struct DeadlockReport {
  wire::DeadlockInfo info;
  // Differs between two graphs if any of the waits made progress between them.
  std::uint64_t fingerprint = 0;
};

// Finds the waits of one WaitGraph that cannot end: the greatest set of vertices in which
// - an object is stuck if any of its edges is;
// - a thread is stuck if more of its objects are than it can do without;
// - a process is stuck if each of its running tasks has a stuck thread;
// - a demand is stuck if it fits no node after subtracting the leases of stuck processes, and of
//   actors that handles keep alive, and the placement groups that are detached or that a stuck
//   owner holds.
// Timeouts are ignored. Since the graph is not an atomic snapshot, the caller must confirm a report
// by its fingerprint in a later graph.
class DeadlockAnalyzer {
 public:
  // `graph` must outlive the analyzer.
  explicit DeadlockAnalyzer(const WaitGraph& graph);

  // Returns nullopt unless `thread`, of `process`, is stuck.
  [[nodiscard]] std::optional<DeadlockReport> AnalyzeThread(ProcessId process,
                                                            const WaitGraph::Thread& thread) const;
  // For a lease request that no thread may be waiting for. Returns nullopt unless `demand` is
  // stuck. An actor that has been running one task since `previous_graph` may be dropped when the
  // task ends, so it counts as making progress.
  [[nodiscard]] std::optional<DeadlockReport> AnalyzeRequest(ProcessId holder,
                                                             const std::string& site,
                                                             const LeaseDemand& demand,
                                                             const WaitGraph& previous_graph) const;

 private:
  class ReportBuilder;

  bool RemoveLiveVertices();
  [[nodiscard]] bool IsProcessStuck(const WaitGraph::Process& process) const;
  [[nodiscard]] bool IsThreadStuck(const WaitGraph::Thread& thread) const;
  [[nodiscard]] bool IsEdgeStuck(const wire::WaitEdge& edge) const;
  [[nodiscard]] bool IsLeasePermanent(ProcessId worker) const;
  // Returns the permanent holders that keep `demand` from running, or none if it is not stuck.
  [[nodiscard]] const std::vector<Blocker>& FindBlockers(const LeaseDemand& demand) const;
  [[nodiscard]] bool IsReservationPermanent(ObjectId group) const;

  const WaitGraph& graph_;
  std::set<ProcessId> stuck_processes_;
  std::set<ObjectId> stuck_objects_;
  mutable std::map<LeaseDemand, std::vector<Blocker>> blocker_cache_;
};

}  // namespace tenure
