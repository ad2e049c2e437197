#include "tests/sim/simulated_cluster.h"

#include <csignal>

namespace tenure::sim {

using std::chrono::microseconds;
using std::chrono::milliseconds;

Settings Settings::DrawRandom(Random& random) {
  constexpr std::uint64_t kKiB = 1024;
  Settings settings;
  settings.network_conditions = {.latency = microseconds(random.OneOf({5, 50, 200})),
                                 .stall_odds = random.OneOf({0U, 4U, 16U, 64U}),
                                 .stall = milliseconds(random.OneOf({2, 20})),
                                 .late_idle_odds = random.OneOf({0U, 2U, 8U})};
  settings.node_count = random.OneOf({1U, 2U, 2U, 3U, 3U, 4U});
  settings.is_private = settings.node_count == 1 && !random.OneIn(4);
  settings.cpu_count = random.OneOf({1U, 1U, 2U, 3U});
  settings.store_is_tight = random.OneIn(3);
  settings.store_bytes = (settings.store_is_tight ? random.OneOf({16, 24, 48}) : 1024) * kKiB;
  // Tasks compete for a store only if they run concurrently.
  if (settings.store_is_tight && random.OneIn(3)) settings.cpu_count = 3;
  if (settings.store_is_tight && random.OneIn(6)) settings.max_spill_bytes = 16 * kKiB;
  settings.lineage_budget = random.OneIn(5) ? random.OneOf({0, 1, 8}) * kKiB : 1024 * kKiB;
  settings.disk_time = milliseconds(random.OneOf({1, 1, 30}));
  if (random.OneIn(8)) settings.submission_budget = kKiB;
  // A drain takes several polls of 50 ms, so only a slow workload overlaps its later stages.
  settings.has_drain = settings.node_count > 1 && random.OneIn(5);
  settings.think_time = settings.has_drain ? milliseconds(random.OneOf({50, 300}))
                                           : microseconds(random.OneOf({20, 500, 5000}));
  return settings;
}

SimulatedCluster::SimulatedCluster(std::uint64_t seed, Coverage& coverage,
                                   const std::optional<Settings>& given)
    : random(seed),
      settings(given ? *given : Settings::DrawRandom(random)),
      network(random, settings.network_conditions),
      invariant_checker(*this, coverage),
      workload(*this),
      gcs(network, {settings.is_private ? Duration{} : settings.death_timeout}) {}

void SimulatedCluster::StartNode(std::uint32_t zone) {
  if (gcs_is_running) nodes.emplace_back(*this, gcs.AddNode(), zone);
}

Process& SimulatedCluster::AddProcess(Node& node, JobId job) {
  Process& process = processes.emplace_back(*this, node, job);
  by_id_[process.id()] = &process;
  return process;
}

Node* SimulatedCluster::FindNode(NodeId id) {
  return id.value - 1 < nodes.size() ? &nodes[id.value - 1] : nullptr;
}

std::vector<Node*> SimulatedCluster::GetLiveNodes() {
  std::vector<Node*> live;
  for (Node& node : nodes) {
    if (node.joined() && invariant_checker.IsAlive(GetRayletId(node.id()))) live.push_back(&node);
  }
  return live;
}

void SimulatedCluster::KillProcess(ProcessId process, FakeNetwork::Loss loss,
                                   const std::string& cause) {
  invariant_checker.RecordEvent(InvariantChecker::Event::kDeath);
  network.Kill(process, loss, cause, SIGKILL);
}

}  // namespace tenure::sim
