#include "tests/sim/simulation.h"

#include <absl/strings/str_cat.h>

#include <optional>

#include "tests/sim/fault_injector.h"

namespace tenure::sim {
namespace {

using std::chrono::milliseconds;

// Far longer than any run needs, and longer than every timeout that could end a wait.
constexpr Duration kPhaseTimeout = std::chrono::minutes(30);
constexpr std::uint64_t kMaxEvents = 2'000'000;
constexpr Duration kMinPollInterval = milliseconds(5);
constexpr Duration kMaxPollInterval = milliseconds(300);

class Simulation {
 public:
  Simulation(std::uint64_t seed, Coverage& coverage, std::ostream* trace)
      : cluster_(seed, coverage),
        fault_injector_(cluster_),
        invariant_checker_(cluster_.invariant_checker) {
    FakeNetwork& network = cluster_.network;
    if (trace != nullptr) network.TraceTo(*trace);
    network.on_malformed = [this](const std::string& what) {
      invariant_checker_.ReportViolation({}, what);
    };
    network.on_delivered = [this](ProcessId from, ProcessId to, MessageType type, auto& bytes) {
      invariant_checker_.OnDelivered(type, bytes);
      fault_injector_.OnDelivered(from, to, type, bytes);
    };
    network.on_lost = [this](ProcessId, ProcessId, MessageType type, auto&) {
      invariant_checker_.OnLost(type);
    };
  }

  SimulationResult Run() {
    const Settings& settings = cluster_.settings;
    for (std::uint32_t zone = 0; zone < settings.node_count; ++zone) cluster_.StartNode(zone);
    RunUntil("the nodes never joined",
             [&] { return cluster_.GetLiveNodes().size() == settings.node_count; });
    StartDrivers();
    RunUntil("a driver never finished", [&] { return cluster_.workload.is_finished(); });
    fault_injector_.Stop();
    RunUntil("the cluster never healed",
             [&] { return fault_injector_.healed() && AllDeathsAreKnown(); });
    RunUntil("a task never ended", [&] { return AllTasksHaveEnded(); });
    RunUntil("something leaked", [&] {
      EnsureCleanupDriver();
      DropAllHandles();
      return DescribeLeaks().empty();
    });
    for (const ProcessId driver : drivers_)
      cluster_.KillProcess(driver, FakeNetwork::Loss::kNone, "exited");
    RunUntil("something outlived its job", [&] { return AllJobsHaveEnded(); });
    RecordStoreCoverage();
    return {invariant_checker_.violation(), cluster_.network.delivered(),
            cluster_.network.digest()};
  }

 private:
  // `done` is polled, because some conditions are too expensive to test after each event.
  void RunUntil(const char* timeout_message, const std::function<bool()>& done) {
    FakeNetwork& network = cluster_.network;
    const Time start = network.Now();
    while (invariant_checker_.violation().empty() && !done()) {
      if (network.Now() - start > kPhaseTimeout || event_count_ > kMaxEvents) {
        invariant_checker_.ReportViolation(
            {}, absl::StrCat(timeout_message, ". Left:", DescribeLeaks()));
      }
      const Duration poll_interval =
          std::clamp((network.Now() - start) / 4, kMinPollInterval, kMaxPollInterval);
      const Time until = network.Now() + poll_interval;
      network.After(poll_interval, [] {});
      while (invariant_checker_.violation().empty() && event_count_ <= kMaxEvents) {
        ++event_count_;
        if (!network.Step(until)) break;
      }
    }
  }

  Process& AddDriver(Node& node) {
    Process& driver = cluster_.AddProcess(node, {});
    drivers_.push_back(driver.id());
    return driver;
  }

  void StartDrivers() {
    const int count = cluster_.settings.is_private ? 1 : cluster_.random.OneOf({1, 1, 2});
    for (int i = 0; i < count; ++i) {
      Process& driver =
          AddDriver(i == 0 ? cluster_.nodes.front() : cluster_.random.PickFrom(cluster_.nodes));
      cluster_.workload.StartDriver(driver);
    }
  }

  // A node may still be declared dead for a partition that has healed, and end the first one.
  void EnsureCleanupDriver() {
    if (cleanup_driver_ && invariant_checker_.IsAlive(*cleanup_driver_)) return;
    const std::vector<Node*> live = cluster_.GetLiveNodes();
    if (!cluster_.workload.has_used_names() || live.empty()) return;
    Process& cleanup_driver = AddDriver(*cluster_.random.PickFrom(live));
    cleanup_driver_ = cleanup_driver.id();
    cleanup_driver.Start(cluster_.workload.RunCleanupDriver(cleanup_driver));
  }

  bool AllDeathsAreKnown() {
    const std::vector<wire::NodeInfo> saved_nodes = cluster_.gcs.GetSavedState().nodes;
    return std::ranges::all_of(saved_nodes, [&](const wire::NodeInfo& info) {
      Node& node = *cluster_.FindNode({info.id()});
      return info.state() == wire::NODE_DEAD ? !node.host().alive()
                                             : node.host().alive() && node.joined();
    });
  }

  bool AllTasksHaveEnded() {
    return std::ranges::all_of(cluster_.processes, [&](Process& process) {
      return !invariant_checker_.IsAlive(process.id()) ||
             (process.core_worker().view().task_manager.unfinished_count() == 0 &&
              process.core_worker().view().task_receiver.GetTasks().empty());
    });
  }

  // Actors may reference each other in a cycle, which counting cannot free.
  void DropAllHandles() {
    for (Process& process : cluster_.processes) {
      const ValueContents& state = process.state();
      if (!process.host().alive() || (state.refs.empty() && state.arrays.empty())) continue;
      cluster_.network.Post(process.host(), {}, [&process] {
        if (process.core_worker().view().task_receiver.GetTasks().empty()) process.state() = {};
      });
    }
  }

  std::string DescribeLeaks() {
    std::string all;
    const auto add = [&](ProcessId where, const std::string& found) {
      if (!found.empty()) absl::StrAppend(&all, "\n  ", FormatProcessId(where), ":", found);
    };
    for (Process& process : cluster_.processes) {
      if (invariant_checker_.IsAlive(process.id())) add(process.id(), process.DescribeLeaks());
    }
    for (Node* node : cluster_.GetLiveNodes()) add(GetRayletId(node->id()), node->DescribeLeaks());
    for (const auto& [name, binding] : cluster_.gcs.GetSavedState().names) {
      if (name.space == wire::NAMES_SYSTEM) continue;  // the keeper's own
      absl::StrAppend(&all, "\n  the GCS: name ", name.text);
    }
    return all;
  }

  bool AllJobsHaveEnded() {
    const auto is_left = [&](Process& item) {
      return item.job() && invariant_checker_.IsAlive(item.id());
    };
    return std::ranges::none_of(cluster_.processes, is_left) &&
           cluster_.gcs.GetSavedState().jobs.empty();
  }

  void RecordStoreCoverage() {
    for (Node& node : cluster_.nodes) {
      invariant_checker_.RecordCoverage(CoveragePoint::kSpilled,
                                        node.store().spills().spilled_blobs);
      invariant_checker_.RecordCoverage(CoveragePoint::kRestored,
                                        node.store().loads().restored_blobs);
      invariant_checker_.RecordCoverage(CoveragePoint::kPulled, node.store().loads().pulled_blobs);
    }
  }

  SimulatedCluster cluster_;
  FaultInjector fault_injector_;
  InvariantChecker& invariant_checker_;
  std::vector<ProcessId> drivers_;
  std::optional<ProcessId> cleanup_driver_;
  std::uint64_t event_count_ = 0;
};

}  // namespace

SimulationResult Simulate(std::uint64_t seed, Coverage& coverage, std::ostream* trace) {
  return Simulation(seed, coverage, trace).Run();
}

}  // namespace tenure::sim
