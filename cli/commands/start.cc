#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iostream>
#include <optional>

#include "cli/service_supervisor.h"
#include "cli/subcommand.h"
#include "common/discovery/run_directory.h"
#include "common/net/address.h"
#include "common/os/files.h"
#include "common/security/credentials.h"
#include "common/text/escape.h"
#include "common/text/flag_utils.h"
#include "gcs/storage/sqlite/sqlite_storage.h"

namespace tenure::cli {
namespace {

namespace fs = std::filesystem;
using Role = ServiceRecord::Role;

constexpr std::chrono::milliseconds kHeadProbeTimeout(2000);
constexpr Duration kHeadProbeInterval = std::chrono::milliseconds(500);

// A flag that is passed to a service, which validates it.
struct ForwardedFlag {
  const char* name;
  const char* value_name;
  const char* help;
  std::string value;
};

void ForwardFlag(const ForwardedFlag& flag, std::vector<std::string>& arguments) {
  if (!flag.value.empty()) arguments.push_back(absl::StrCat(flag.name, "=", flag.value));
}

class StartCommand final : public Subcommand {
 public:
  void DeclareFlags(Flags& flags) override {
    flags.AddSwitch("--head", head_, "Start a cluster: its GCS and its first node");
    flags.AddText(
        "--port", "PORT", port_,
        absl::StrCat("With --head: the GCS's port, or 0 for any (default: ", kDefaultGcsPort, ")"));
    flags.AddText("--address", "HOST:PORT", address_, "Join the cluster whose GCS is there");
    flags.AddSwitch(
        "--block", block_,
        "Run in the foreground: wait for the head, restart a failed GCS, stop on SIGTERM");
    for (ForwardedFlag* flag : {&host_, &credentials_, &database_flag_, &death_timeout_}) {
      DeclareFlag(flags, *flag);
    }
    for (ForwardedFlag& flag : raylet_flags_) DeclareFlag(flags, flag);
  }

  absl::Status Run() override {
    TENURE_RETURN_IF_ERROR(CheckFlags());
    TENURE_ASSIGN_OR_RETURN(run_directory, GetRunDirectory());
    run_directory_ = run_directory;
    TENURE_ASSIGN_OR_RETURN(supervisor, ServiceSupervisor::Create(run_directory, block_));
    supervisor_.emplace(std::move(supervisor));

    absl::Status status = head_ ? StartHead() : JoinCluster();
    if (!status.ok()) {
      supervisor_->StopAll();
      if (!resumed_ && !database_.empty()) {
        registry().RemoveIdleDatabases(SqliteStorage::ListFiles, database_);
      }
      if (created_record_) registry().RemoveDatabaseRecord(database_);
      return status;
    }
    std::cout.flush();
    if (!block_) return absl::OkStatus();
    // The database stays however this ends, so running the command again resumes the cluster.
    status = supervisor_->Supervise(database_);
    supervisor_->StopAll();
    return status;
  }

 private:
  static void DeclareFlag(Flags& flags, ForwardedFlag& flag) {
    flags.AddText(flag.name, flag.value_name, flag.value, flag.help);
  }

  [[nodiscard]] const ServiceRegistry& registry() const { return supervisor_->registry(); }

  [[nodiscard]] absl::Status CheckFlags() const {
    if (head_ == !address_.empty()) {
      return absl::InvalidArgumentError(
          "give either --head, to start a cluster, or --address HOST:PORT, to join one");
    }
    if (!head_ &&
        !(port_.empty() && death_timeout_.value.empty() && database_flag_.value.empty())) {
      return absl::InvalidArgumentError("--port, --database and --death-timeout require --head");
    }
    return absl::OkStatus();
  }

  // Under --block, retries until the head is listening. The raylet is tried first, so that an
  // invalid flag is reported at once. Returns OK, with no raylet, if a stop signal ends the wait.
  absl::Status JoinCluster() {
    TENURE_ASSIGN_OR_RETURN(gcs, PrefixErrorWithFlag("--address", Address::Parse(address_)));
    if (gcs.port == 0) {
      return absl::InvalidArgumentError(
          "--address: port 0 is invalid; give the port that `tenure start --head` printed");
    }
    if (!block_) return StartRaylet(Role::kNode);
    while (true) {
      absl::Status probe = CheckCanConnect(gcs, kHeadProbeTimeout);
      absl::Status status = StartRaylet(Role::kNode);
      if (status.ok() || absl::IsInvalidArgument(status) || absl::IsPermissionDenied(status)) {
        return status;
      }
      // The error is final if the head was listening both before and after the attempt.
      if (probe.ok()) probe = CheckCanConnect(gcs, kHeadProbeTimeout);
      if (probe.ok()) return status;
      std::cerr << "tenure start: waiting for the head: "
                << EscapeForTerminal(std::string(probe.message())) << '\n';
      while (!CheckCanConnect(gcs, kHeadProbeTimeout).ok()) {
        if (supervisor_->WaitForStopSignal(kHeadProbeInterval)) return absl::OkStatus();
      }
    }
  }

  absl::Status StartHead() {
    TENURE_ASSIGN_OR_RETURN(
        port, port_.empty() ? kDefaultGcsPort : PrefixErrorWithFlag("--port", ParsePort(port_)));
    const Address requested{host_.value.empty() ? kLoopback : host_.value, port};
    address_ = requested.ToString();
    if (HasGcs(requested) && !HasHeadRaylet()) {
      resumed_ = true;
      return StartRaylet(Role::kHead);
    }
    TENURE_RETURN_IF_ERROR(
        PrefixErrorWithFlag("--node-ip-address", CheckCanListen({.host = requested.host}))
            .status());
    TENURE_ASSIGN_OR_RETURN(gcs, CheckCanListen(requested));
    TENURE_RETURN_IF_ERROR(CheckNotWildcardAddress(gcs));
    address_ = gcs.ToString();
    std::error_code ignored_error;
    database_ = database_flag_.value.empty()
                    ? SqliteStorage::GetDefaultPath(run_directory_, gcs.port)
                    : fs::absolute(database_flag_.value, ignored_error).lexically_normal();
    resumed_ = fs::exists(database_, ignored_error);
    TENURE_ASSIGN_OR_RETURN(is_new, registry().RecordDatabase(database_));
    created_record_ = is_new;

    std::vector<std::string> arguments{absl::StrCat("--port=", gcs.port),
                                       "--node-ip-address=" + gcs.host};
    ForwardFlag(credentials_, arguments);
    ForwardFlag(death_timeout_, arguments);
    if (!database_flag_.value.empty()) arguments.push_back("--database=" + database_.string());
    TENURE_RETURN_IF_ERROR(supervisor_->LaunchService(Role::kGcs, arguments).status());
    if (resumed_ && HasHeadRaylet()) {
      std::cout << "Restarted the GCS at " << address_ << "; its nodes are reconnecting.\n";
      return absl::OkStatus();
    }
    TENURE_RETURN_IF_ERROR(StartRaylet(Role::kHead));
    PrintNextSteps(gcs);
    return absl::OkStatus();
  }

  [[nodiscard]] bool HasGcs(const Address& address) const {
    const std::string nul(1, '\0');
    const std::string flags =
        absl::StrCat("--port=", address.port, nul, "--node-ip-address=", address.host, nul);
    return std::ranges::any_of(registry().ListRunningServices(), [&](const ServiceRecord& service) {
      const auto command = ReadFile(absl::StrCat("/proc/", service.process.pid(), "/cmdline"));
      return service.role == Role::kGcs && command.ok() &&
             command->find(flags) != std::string::npos;
    });
  }

  [[nodiscard]] bool HasHeadRaylet() const {
    const std::vector<LocalNode> nodes = FindNodes(run_directory_);
    return std::ranges::any_of(registry().ListRunningServices(), [&](const ServiceRecord& service) {
      const auto node = std::ranges::find(nodes, service.process.pid(), &LocalNode::raylet_pid);
      return service.role == Role::kHead && node != nodes.end() && node->gcs_address == address_;
    });
  }

  absl::Status StartRaylet(Role role) {
    std::vector<std::string> arguments{"--address=" + address_};
    if (role == Role::kHead) arguments.emplace_back("--head");
    ForwardFlag(host_, arguments);
    ForwardFlag(credentials_, arguments);
    for (const ForwardedFlag& flag : raylet_flags_) ForwardFlag(flag, arguments);
    TENURE_ASSIGN_OR_RETURN(pid, supervisor_->LaunchService(role, arguments));
    for (const LocalNode& node : FindNodes(run_directory_)) {
      if (node.raylet_pid != pid) continue;
      std::cout << "Started node " << node.id.Hex() << (role == Role::kHead ? ", the head" : "")
                << " of the cluster at " << address_ << ".\n";
      return absl::OkStatus();
    }
    return absl::UnavailableError("the raylet exited just after it started; " +
                                  supervisor_->GetLogHint());
  }

  void PrintNextSteps(const Address& gcs) const {
    const std::string credentials = credentials_.value.empty()
                                        ? (run_directory_ / Credentials::kFileName).string()
                                        : credentials_.value;
    std::cout << '\n';
    std::cout << "  Run a program:  TENURE_ADDRESS=" << EscapeForTerminal(address_)
              << " ./program\n"
              << "  Add a node:     tenure start --address " << EscapeForTerminal(address_) << '\n'
              << "  Credentials:    " << EscapeForTerminal(credentials) << '\n'
              << "  Logs:           "
              << EscapeForTerminal((run_directory_ / kLogDirectory).string()) << '\n'
              << "  Stop:           tenure stop\n";
    std::cout << (gcs.host.starts_with("127.") || gcs.host == "::1"
                      ? "\nOnly this machine can join. To let others, give --node-ip-address.\n"
                      : "\nA node on another machine needs a copy of the credentials file.\n");
  }

  bool head_ = false;
  bool block_ = false;
  std::string port_;
  std::string address_;
  ForwardedFlag host_{
      "--node-ip-address", "HOST",
      "Where to listen (default: loopback, or the address that leads to --address)"};
  ForwardedFlag credentials_{
      "--credentials", "FILE",
      "The head's credentials (default: credentials.pem in the run directory)"};
  ForwardedFlag database_flag_{"--database", "FILE",
                               "With --head: the GCS's database, which `tenure stop` removes "
                               "(default: in the run directory)"};
  ForwardedFlag death_timeout_{"--death-timeout", "SECONDS",
                               "With --head: the timeout for a node's heartbeats (default: 4.5)"};
  std::vector<ForwardedFlag> raylet_flags_{
      {"--node-port", "PORT", "The port for other nodes to connect to (default: any that is free)"},
      {"--num-cpus", "N", "CPUs for tasks (default: the affinity mask and the cgroup's quota)"},
      {"--num-gpus", "N", "GPUs for tasks (default: those that are visible)"},
      {"--resources", "JSON", "Custom resources, as in '{\"far\": 1}'"},
      {"--labels", "JSON", R"(Labels for NodeLabel, as in '{"zone": "a"}')"},
      {"--memory", "SIZE", "For tasks and actors to reserve (default: all but the store's)"},
      {"--object-store-memory", "SIZE", "As in 2GiB (default: 30% of the memory)"},
      {"--object-spilling-directory", "DIR",
       "Where objects spill (default: in the run directory, or in /var/tmp if that is a tmpfs)"},
      {"--max-spill-bytes", "SIZE", "The limit on spilled bytes (default: the disk's free space)"},
      {"--health-address", "HOST:PORT", "For the raylet's gRPC health checks (default: loopback)"}};

  fs::path run_directory_;
  std::optional<ServiceSupervisor> supervisor_;
  fs::path database_;
  bool resumed_ = false;         // `database_` already existed
  bool created_record_ = false;  // this command registered `database_`
};

}  // namespace

std::unique_ptr<Subcommand> MakeStartCommand() { return std::make_unique<StartCommand>(); }

}  // namespace tenure::cli
