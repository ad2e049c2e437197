// tenure-raylet: one node's store, scheduler and workers.

#include <absl/strings/str_cat.h>
#include <linux/magic.h>
#include <sys/signalfd.h>
#include <sys/vfs.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "common/discovery/run_directory.h"
#include "common/logging/logging.h"
#include "common/os/process.h"
#include "common/text/flag_utils.h"
#include "common/util/logging.h"
#include "raylet/raylet.h"
#include "raylet/workers/cpu_time_alarm.h"

namespace tenure {
namespace {

struct Flags {
  NodeFlags node;
  ClusterJoinOptions cluster_join;
  std::string spill_directory;
  bool forwards_output = false;
  int driver_fd = -1;
  int ready_fd = -1;
};

void DefineFlags(CLI::App& app, Flags& flags) {
  const auto add_text_option = [&app](const char* name, std::string& value, const char* type_name,
                                      const char* help) {
    return app.add_option(name, value, help)->type_name(type_name);
  };
  ClusterJoinOptions& cluster_join = flags.cluster_join;
  add_text_option("--address", cluster_join.gcs_address, "HOST:PORT",
                  "The GCS of the cluster to join (required)");
  app.add_flag("--head", cluster_join.head,
               "Run the keeper of published objects and detached actors");
  add_text_option("--credentials", cluster_join.credentials_file, "FILE",
                  "The cluster's credentials (default: those in the run directory)");
  add_text_option("--node-ip-address", cluster_join.node_ip, "IP",
                  "Where other nodes call this one (default: the address on the route to the GCS)");
  add_text_option("--node-port", cluster_join.node_port, "PORT",
                  "The port for that (default: any that is free)");
  add_text_option("--health-address", cluster_join.health_address, "HOST:PORT",
                  "Where to serve gRPC health checks (default: a free port on loopback)");

  NodeFlags& node = flags.node;
  add_text_option("--num-cpus", node.num_cpus, "N",
                  "Default: the affinity mask and the cgroup quota");
  add_text_option("--num-gpus", node.num_gpus, "N", "Default: those visible to this process");
  add_text_option("--resources", node.resources, "JSON",
                  R"(Custom resources: '{"far": 1}', or far=1)");
  add_text_option("--labels", node.labels, "JSON", R"(Labels for NodeLabel: '{"zone": "a"}')");
  add_text_option("--memory", node.memory, "SIZE",
                  "For tasks and actors to reserve (default: what the store does not occupy)");
  add_text_option("--object-store-memory", node.object_store_memory, "SIZE",
                  "As in 2GiB (default: 30% of RAM or of the cgroup limit)");
  add_text_option("--object-spilling-directory", flags.spill_directory, "DIR",
                  "Default: under the run directory, or /var/tmp if that is a tmpfs");
  add_text_option("--max-spill-bytes", node.max_spill_bytes, "SIZE",
                  "Default: what the disk holds");

  // Hidden: for tenure::Init and `tenure start`.
  app.add_option("--resource", node.resource)->group("")->allow_extra_args(false);
  app.add_flag("--forward-output", flags.forwards_output)->group("");
  app.add_option("--driver-fd", flags.driver_fd)->group("");
  app.add_option("--ready-fd", flags.ready_fd)->group("");
  app.footer("Sockets, logs and spill files go under $TENURE_TMPDIR, else /tmp/tenure-UID.");
}

// Call it before any thread starts, so that every thread inherits the signal mask. Raylet::OnSignal
// reads the result.
absl::StatusOr<Fd> CreateSignalFd() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, workers' statuses would be lost
  const bool under_nohup = std::signal(SIGHUP, SIG_IGN) == SIG_IGN;
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, CpuTimeAlarm::kSignal}) {
    sigaddset(&signals, signal);
  }
  if (!under_nohup) sigaddset(&signals, SIGHUP);  // a blocked signal is queued even if ignored
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  Fd file(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!file) return SystemError("cannot create a signalfd");
  return file;
}

bool IsMemoryBacked(const std::filesystem::path& path) {
  struct statfs status{};
  return statfs(path.c_str(), &status) == 0 &&
         (status.f_type == TMPFS_MAGIC || status.f_type == RAMFS_MAGIC);
}

// Spilling to a tmpfs frees no memory, so prefer the first writable directory that is on a disk.
absl::StatusOr<ScopedTempDirectory> CreateDefaultSpillDirectory(
    const ScopedTempDirectory& node_directory) {
  if (IsMemoryBacked(node_directory.path())) {
    const char* home = std::getenv("HOME");
    for (const char* parent : {"/var/tmp", "/tmp", home}) {
      std::error_code error;
      if (parent == nullptr || !std::filesystem::is_directory(parent, error) ||
          IsMemoryBacked(parent))
        continue;
      absl::StatusOr<ScopedTempDirectory> directory = ScopedTempDirectory::Create(parent, "spill");
      if (!directory.ok()) continue;
      TENURE_RETURN_IF_ERROR(node_directory.LinkDirectory(*directory));
      return directory;
    }
  }
  return ScopedTempDirectory::Create(node_directory.path(), "spill");
}

absl::StatusOr<ScopedTempDirectory> CreateSpillDirectory(
    const Flags& flags, const ScopedTempDirectory& node_directory) {
  if (flags.spill_directory.empty()) return CreateDefaultSpillDirectory(node_directory);
  absl::StatusOr<ScopedTempDirectory> directory =
      ScopedTempDirectory::Create(flags.spill_directory, "spill");
  if (!directory.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat(flags.node.from_options ? "spill_dir" : "--object-spilling-directory", ": ",
                     directory.status().message(), "; name a directory that you can write in"));
  }
  TENURE_RETURN_IF_ERROR(node_directory.LinkDirectory(*directory));
  return directory;
}

absl::Status RunService(const Flags& flags, Fd& ready) {
  const bool is_private = flags.driver_fd >= 0;
  if (!is_private && flags.cluster_join.gcs_address.empty()) {
    return absl::InvalidArgumentError(
        "--address HOST:PORT must name the GCS; `tenure start --head` starts a new cluster");
  }
  TENURE_RETURN_IF_ERROR(CheckKernelSupport());
  TENURE_ASSIGN_OR_RETURN(config, ParseNodeConfig(flags.node, SystemInfo()));
  TENURE_ASSIGN_OR_RETURN(signals, CreateSignalFd());
  RaiseDescriptorLimit();  // each client process needs several

  std::unique_ptr<ProcessReaper> process_reaper;  // must outlive the directories
  TENURE_ASSIGN_OR_RETURN(run_directory, GetRunDirectory());
  TENURE_ASSIGN_OR_RETURN(node_directory,
                          ScopedTempDirectory::Create(run_directory, kNodeDirectoryKind));
  TENURE_ASSIGN_OR_RETURN(spill_directory, CreateSpillDirectory(flags, node_directory));
  TENURE_ASSIGN_OR_RETURN(forked, ProcessReaper::Fork({flags.driver_fd, ready.get()}, [&] {
                            spill_directory.Remove();
                            node_directory.Remove();
                          }));
  process_reaper = std::move(forked);
  const auto log =
      is_private ? LogFile::Open(node_directory.path() / "raylet.log")
                 : LogFile::OpenInRunDirectory(run_directory, absl::StrCat("raylet-", getpid()));
  TENURE_RETURN_IF_ERROR(log.status());
  const std::vector<Fd> cleanup_locks =
      is_private ? std::vector<Fd>() : LockRunDirectoryAgainstCleanup(run_directory);

  absl::Status status = RunRaylet({.config = config,
                                   .node_directory = node_directory.path(),
                                   .spill_directory = spill_directory.path(),
                                   .signal_fd = std::move(signals),
                                   .driver_socket = Fd(flags.driver_fd),
                                   .cluster_join = flags.cluster_join,
                                   .forwards_output = flags.forwards_output},
                                  *process_reaper, [&ready] {
                                    if (!ready) return;
                                    ReportServiceStart(std::move(ready), absl::OkStatus());
                                  });
  LOG_IF(ERROR, !status.ok()) << status.message();
  return status;
}

}  // namespace
}  // namespace tenure

int main(int argc, char** argv) {
  CLI::App app("Runs one node of a Tenure cluster: its object store, scheduler and workers.",
               "tenure-raylet");
  tenure::Flags flags;
  tenure::DefineFlags(app, flags);
  tenure::ConfigureFlagErrors(app);
  CLI11_PARSE(app, argc, argv);
  flags.node.from_options = flags.driver_fd >= 0;

  tenure::Fd ready(flags.ready_fd);
  const absl::Status status = tenure::RunService(flags, ready);
  return tenure::ReportServiceExit("tenure-raylet", std::move(ready), status);
}
