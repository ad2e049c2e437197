#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <optional>
#include <vector>

#include "tests/sim/invariant_checker.h"
#include "tests/sim/node.h"
#include "tests/sim/process.h"
#include "tests/sim/settings.h"
#include "tests/sim/workload/scheduling_constraints.h"
#include "tests/sim/workload/service_actions.h"
#include "tests/sim/workload/workload.h"
#include "tests/support/fakes/fake_gcs.h"

namespace tenure::sim {

// All the state of one run. Dead nodes and processes remain in it, inactive, until the end.
class SimulatedCluster {
 public:
  // The settings are drawn from `seed` unless `given` has a value.
  SimulatedCluster(std::uint64_t seed, Coverage& coverage,
                   const std::optional<Settings>& given = {});

  // Does nothing while the GCS is down. The node has the custom resource of `zone`.
  void StartNode(std::uint32_t zone);
  // `job` is zero for the keeper, and for a driver.
  Process& AddProcess(Node& node, JobId job);
  Process& GetProcess(ProcessId id) { return *by_id_.at(id); }
  // Null if it never existed.
  Node* FindNode(NodeId id);
  // The nodes that have joined, are running, and have not been declared dead.
  std::vector<Node*> GetLiveNodes();
  void KillProcess(ProcessId process, FakeNetwork::Loss loss, const std::string& cause);

  Random random;
  const Settings settings;
  FakeNetwork network;
  InvariantChecker invariant_checker;
  SchedulingConstraints scheduling_constraints{*this};
  ServiceActions service_actions{*this};
  Workload workload;
  FakeGcs gcs;
  bool gcs_is_running = true;
  FakeBulkTransport::Directory bulk_transports;
  std::deque<Node> nodes;
  std::deque<Process> processes;

 private:
  absl::flat_hash_map<ProcessId, Process*> by_id_;
};

}  // namespace tenure::sim
