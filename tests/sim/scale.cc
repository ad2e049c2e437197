#include "tests/sim/scale.h"

#include <absl/strings/str_format.h>

#include "tests/sim/simulated_cluster.h"
#include "tests/sim/workload/action_generator.h"

namespace tenure::sim {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr std::uint32_t kActorsPerNode = 20;
constexpr Duration kStartupTime = seconds(2);
constexpr Duration kFillTimeout = seconds(120);
constexpr Duration kIdleTime = seconds(10);
// For each node in kIdleTime: one heartbeat and one reply each second, plus a margin.
constexpr double kMaxIdleMessages = 22;
constexpr double kMaxGrowthFactor = 1.5;

// The messages that each component handles, divided by the number of nodes.
struct Traffic {
  std::string problem;
  double gcs = 0;
  double busiest_raylet = 0;
  double all_raylets = 0;
  double idle = 0;  // of every process
  double seconds_to_fill = 0;
};

TaskRequest MakeShortTaskRequest(Process& driver, Label label) {
  return {.function = kShortTask,
          .site = driver.InternCallSite("call"),
          .arguments = SerializeValue(label, {})};
}

Co<> FillWithActors(Process& driver, std::uint32_t count, std::uint32_t& reply_count) {
  SimulatedCluster& cluster = driver.cluster();
  CoreWorker& core_worker = driver.core_worker();
  co_await Workload::StartJob(driver);
  wire::ActorSpec spec;
  spec.mutable_lease()->set_job(driver.job().value);
  wire::Resource& cpu = *spec.mutable_lease()->add_resources();
  cpu.set_name(kCpu);
  cpu.set_amount(kResourceScale);
  std::vector<ScopedRefs> actors;
  for (std::uint32_t i = 0; i < count; ++i) {
    const Label actor = cluster.invariant_checker.AddObject({ObjectModel::Kind::kActor});
    const Label method = cluster.invariant_checker.AddObject(
        {.kind = ObjectModel::Kind::kMethodResult, .actor = actor});
    // An unnamed actor's creation completes at once.
    core_worker.CreateActorAsync(
        MakeShortTaskRequest(driver, actor), {}, spec, {},
        [&](CoreWorker::CreateActorResult result) { actors.push_back(std::move(result.actor)); });
    const LocalRefs results = core_worker.SubmitActorTask(MakeShortTaskRequest(driver, method), {},
                                                          actors.back()[0], /*max_retries=*/0);
    core_worker.WaitReadyAsync(results[0].entry(), [&reply_count, &entry = results[0].entry()] {
      if (entry.error() == nullptr) ++reply_count;
    });
  }
  co_await driver.Compute(std::chrono::hours(1));
}

Traffic MeasureTraffic(std::uint32_t nodes) {
  Coverage coverage{};
  SimulatedCluster cluster(
      /*seed=*/0, coverage,
      Settings{.network_conditions = {.latency = std::chrono::microseconds(200)},
               .death_timeout = FailureDetectorOptions().death_timeout,
               .node_count = nodes,
               .cpu_count = kActorsPerNode,
               .store_bytes = GetPageSize()});
  FakeNetwork& network = cluster.network;
  std::vector<std::uint64_t> received(nodes + 1);
  network.on_delivered = [&](ProcessId, ProcessId to, MessageType, const std::string&) {
    if (IsRaylet(to)) ++received.at(GetNodeId(to).value);
  };
  for (std::uint32_t i = 0; i < nodes; ++i) {
    cluster.StartNode(/*zone=*/0);
    network.RunFor(kStartupTime / nodes);
  }
  network.RunFor(kStartupTime);

  const std::uint32_t actors = nodes * kActorsPerNode;
  std::uint32_t reply_count = 0;
  Process& driver = cluster.AddProcess(cluster.nodes.front(), {});
  driver.Start(FillWithActors(driver, actors, reply_count));
  const Time start = network.Now();
  while (reply_count < actors && network.Now() - start < kFillTimeout)
    network.RunFor(milliseconds(100));

  Traffic traffic{cluster.invariant_checker.violation()};
  if (reply_count < actors)
    traffic.problem = absl::StrFormat("only %d actors replied", reply_count);
  traffic.seconds_to_fill = std::chrono::duration<double>(network.Now() - start).count();
  const auto per_node = [&](std::uint64_t count) { return static_cast<double>(count) / nodes; };
  network.RunFor(kIdleTime);
  traffic.gcs = per_node(cluster.gcs.traffic());
  for (const Node& node : cluster.nodes) {
    const double item = per_node(received[node.id().value] + cluster.gcs.GetNodeTraffic(node.id()));
    traffic.all_raylets += item;
    traffic.busiest_raylet = std::max(traffic.busiest_raylet, item);
  }
  const std::uint64_t before = cluster.gcs.traffic() + network.delivered();
  network.RunFor(kIdleTime);
  traffic.idle = per_node(cluster.gcs.traffic() + network.delivered() - before);
  return traffic;
}

}  // namespace

bool CheckScale(std::uint32_t nodes, std::ostream& out) {
  out << "Messages for each node of the cluster:\n"
      << " nodes  actors     GCS  all raylets  busiest raylet  idle 10 s  seconds to fill\n";
  std::vector<Traffic> runs;
  for (const std::uint32_t size : {nodes / 4, nodes}) {
    const Traffic& run = runs.emplace_back(MeasureTraffic(size));
    out << absl::StrFormat("%6d %7d %7.1f %12.1f %15.1f %10.1f %16.1f  %s\n", size,
                           size * kActorsPerNode, run.gcs, run.all_raylets, run.busiest_raylet,
                           run.idle, run.seconds_to_fill, run.problem)
        << std::flush;
    if (!run.problem.empty() || run.idle > kMaxIdleMessages) return false;
  }
  const auto is_linear = [&](double Traffic::* count) {
    return runs[1].*count <= runs[0].*count * kMaxGrowthFactor;
  };
  return is_linear(&Traffic::gcs) && is_linear(&Traffic::all_raylets) &&
         is_linear(&Traffic::busiest_raylet);
}

}  // namespace tenure::sim
