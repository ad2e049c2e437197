// tenure-bench: runs each workload in a process of its own, so that none inherits another's warm
// pages or freed memory.

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <optional>

#include "benchmarks/programs.h"
#include "benchmarks/workload.h"

namespace tenure::bench {
namespace {

struct Group {
  std::string name;
  std::vector<Workload> workloads;
};

std::string DescribeGroups(const std::vector<Group>& groups) {
  std::string text;
  for (const Group& group : groups) {
    text += group.name + ":";
    for (std::size_t i = 0; i < group.workloads.size(); ++i) {
      text += (i % 4 == 0 ? "\n  " : " ") + group.workloads[i].name;
    }
    text += '\n';
  }
  return text;
}

std::vector<Workload> SelectWorkloads(const std::vector<Group>& groups,
                                      const std::vector<std::string>& names) {
  std::vector<Workload> selected;
  for (const std::string& name : names) {
    const std::size_t before = selected.size();
    for (const Group& group : groups) {
      for (const Workload& workload : group.workloads) {
        if (name == group.name || name == workload.name) selected.push_back(workload);
      }
    }
    if (selected.size() == before) {
      throw std::runtime_error("no workload or group is named '" + name + "'; --help lists them");
    }
  }
  return selected;
}

void RunInProcess(const Workload& workload, double window, int argc, char** argv) {
  std::optional<Runtime> runtime;
  if (workload.cluster.store_bytes != 0) {
    const Options own{.num_cpus = 2, .object_store_bytes = workload.cluster.store_bytes};
    runtime = Init(argc, argv, std::getenv("TENURE_ADDRESS") != nullptr ? Options{} : own);
    CheckAscending(Get(SubmitAll(200, [](int i) { return Task<Echo<int>>().Remote(i); })));
  }
  workload.run({workload.name, window});
}

volatile std::sig_atomic_t received_signal = 0;

void RunInSubprocess(const Workload& workload, double window, const std::filesystem::path& parent) {
  const ScopedTempDirectory run_directory =
      ValueOrThrow(ScopedTempDirectory::Create(parent, "bench"));
  setenv("TENURE_TMPDIR", run_directory.path().c_str(), 1);
  unsetenv("TENURE_ADDRESS");
  std::optional<StartedNodes> nodes;
  if (workload.cluster.started_nodes != 0) {
    nodes.emplace(workload.cluster.started_nodes, workload.cluster.store_bytes);
    setenv("TENURE_ADDRESS", "auto", 1);
  }
  const Process child = StartProgram(
      {"tenure-bench", "--here", "--window", std::to_string(window), workload.name}, STDOUT_FILENO);
  while (!child.WaitForExit(std::chrono::milliseconds(200))) {
    if (received_signal != 0) child.SendSignal(SIGKILL);
  }
  WaitForSuccess(child, workload.name);
}

int RunAllInSubprocesses(const std::vector<Workload>& workloads, double window) {
  // Started nodes would outlive an unhandled signal.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    std::signal(signal, [](int number) { received_signal = number; });
  }
  const std::filesystem::path parent = ValueOrThrow(GetRunDirectory());
  int status = 0;
  for (const Workload& workload : workloads) {
    try {
      RunInSubprocess(workload, window, parent);
    } catch (const std::exception& error) {
      if (received_signal == 0) std::cerr << "tenure-bench: " << error.what() << '\n';
      status = 1;
    }
    if (received_signal != 0) return 128 + received_signal;
  }
  return status;
}

int Main(int argc, char** argv) {
  const std::vector<Group> groups{
      {"targets", TargetWorkloads()},        {"envelope", ScalabilityWorkloads()},
      {"services", ServiceWorkloads()},      {"groups", PlacementGroupWorkloads()},
      {"scheduling", SchedulingWorkloads()}, {"streams", StreamWorkloads()},
      {"options", CallOptionWorkloads()},    {"sweeps", SweepWorkloads()}};
  std::vector<std::string> names{"targets"};
  double window = 1;
  bool in_process = false;

  CLI::App app("Measures Tenure, and prints a line `tenure NAME VALUE UNIT` for each figure.");
  app.add_option("workload", names, "Workloads, or groups of them (default: targets)");
  app.add_option("--window", window, "The seconds of each of a rate's four windows (default: 1)")
      ->check(CLI::Range(0.001, 3600.0));
  app.add_flag("--here", in_process,
               "Run in this process, as for a profiler, on $TENURE_ADDRESS if set");
  app.footer(DescribeGroups(groups));
  CLI11_PARSE(app, argc, argv);

  const std::vector<Workload> workloads = SelectWorkloads(groups, names);
  if (!in_process) return RunAllInSubprocesses(workloads, window);
  for (const Workload& workload : workloads) RunInProcess(workload, window, argc, argv);
  return 0;
}

}  // namespace
}  // namespace tenure::bench

int main(int argc, char** argv) try {
  if (tenure::IsWorker()) tenure::RunWorker();
  return tenure::bench::Main(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "tenure-bench: " << error.what() << '\n';
  return 1;
}
