// tenure-chaos: runs self-checking workloads on three real nodes while it kills and pauses their
// processes, then checks that nothing has leaked. The seed determines the workloads and the choice
// of faults, but not their timing.

#include <tenure/tenure.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <optional>
#include <string>

#include "tests/chaos/chaos_runner.h"
#include "tests/chaos/cluster.h"

namespace tenure::chaos {
namespace {

int RunTransientJobMain(int argc, char** argv, std::uint64_t seed) {
  try {
    const Runtime runtime = Init(argc, argv, {.address = "auto"});
    return RunTransientJob(seed);
  } catch (const std::exception& error) {
    std::cerr << "A transient job failed: " << error.what() << '\n';
    return kJobFailed;
  }
}

int RunChaosMain(int argc, char** argv, const ChaosOptions& options) {
  setenv("TENURE_CONFIG_DCHECKS", "1", /*replace=*/0);
  Cluster cluster;
  std::string failure;
  try {
    cluster.Start();
    const Runtime runtime = Init(argc, argv, {.address = "auto"});
    failure = ChaosRunner(options, cluster).Run();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  if (!cluster.Stop() && failure.empty()) {
    failure = "a process or a node's directory remains after tenure stop";
  }
  if (!failure.empty()) {
    std::cerr << "FAILED: " << failure << "\nThe logs are in " << cluster.directory() << '\n';
    return 1;
  }
  std::filesystem::remove_all(cluster.directory());
  return 0;
}

int Main(int argc, char** argv) {
  if (IsWorker()) RunWorker();
  ChaosOptions options;
  std::optional<std::uint64_t> transient_job_seed;
  CLI::App app("Runs checked workloads on three nodes while it kills and pauses their processes.");
  app.option_defaults()->always_capture_default();
  const auto add_positive_option = [&app](const char* name, auto& value, const char* help) {
    app.add_option(name, value, help)->check(CLI::PositiveNumber);
  };
  app.add_option("--seed", options.seed, "Determines the workloads and the faults");
  add_positive_option("--kills", options.kills, "The number of processes to kill");
  add_positive_option("--kills-per-node-death", options.kills_per_node_death,
                      "Kill a raylet after this many kills");
  add_positive_option("--kills-per-cluster-pause", options.kills_per_cluster_pause,
                      "Pause the whole cluster after this many kills");
  add_positive_option("--cluster-pause-seconds", options.cluster_pause_seconds,
                      "The duration of such a pause");
  add_positive_option("--threads", options.threads, "The number of concurrent workloads");
  add_positive_option("--max-processes", options.max_processes,
                      "Fail if more processes are alive at once");
  add_positive_option("--max-process-mib", options.max_process_mib,
                      "Fail if a process has more private memory");
  app.add_option("--transient-job", transient_job_seed)->group("");
  CLI11_PARSE(app, argc, argv);

  if (transient_job_seed) return RunTransientJobMain(argc, argv, *transient_job_seed);
  return RunChaosMain(argc, argv, options);
}

}  // namespace
}  // namespace tenure::chaos

int main(int argc, char** argv) { return tenure::chaos::Main(argc, argv); }
