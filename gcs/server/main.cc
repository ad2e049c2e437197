// tenure-gcs: the cluster's nodes, jobs and names.

#include <absl/strings/str_cat.h>

#include <CLI/CLI.hpp>
#include <atomic>
#include <csignal>
#include <iostream>

#include "common/discovery/run_directory.h"
#include "common/grpc/grpc_support.h"
#include "common/logging/logging.h"
#include "common/os/process.h"
#include "common/text/durations.h"
#include "common/text/flag_utils.h"
#include "common/util/logging.h"
#include "gcs/server/grpc_server.h"

namespace tenure {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Duration kMinDeathTimeout = std::chrono::milliseconds(500);
constexpr Duration kMaxDeathTimeout = std::chrono::hours(1);

struct Flags {
  std::string host = kLoopback;
  std::string port = absl::StrCat(kDefaultGcsPort);  // CLI11 would read "0700" as octal
  std::string database;
  std::string credentials;
  std::string health_address = absl::StrCat(kLoopback, ":0");
  std::string log_file;
  std::string death_timeout = absl::StrCat(Seconds(FailureDetectorOptions{}.death_timeout).count());
  int ready_fd = -1;
};

void AddFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->always_capture_default();
  const auto add = [&app](const char* name, auto& value, const char* kind, const char* help) {
    app.add_option(name, value, help)->type_name(kind);
  };
  add("--port", flags.port, "PORT", "The port to listen on; 0 for any that is free");
  add("--node-ip-address", flags.host, "HOST", "The address to listen on");
  add("--database", flags.database, "FILE",
      "The cluster's state (default: gcs-PORT.db in the run directory)");
  add("--credentials", flags.credentials, "FILE",
      "Made if it is missing (default: credentials.pem in the run directory)");
  add("--health-address", flags.health_address, "HOST:PORT",
      "For gRPC health checks, which need no credentials");
  add("--death-timeout", flags.death_timeout, "SECONDS", "The timeout for a node's heartbeats");
  add("--log-file", flags.log_file, "FILE",
      "(default: logs/gcs-PORT@HOST.log in the run directory)");
  app.add_option("--ready-fd", flags.ready_fd)->group("");
}

absl::StatusOr<Duration> ParseDeathTimeout(const std::string& text) {
  if (const auto duration = ParseDuration(text, kMinDeathTimeout, kMaxDeathTimeout)) {
    return *duration;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("--death-timeout: \"", text, "\" is not a number of seconds from ",
                   Seconds(kMinDeathTimeout).count(), " to ", Seconds(kMaxDeathTimeout).count()));
}

// Every thread inherits the mask, so these signals only ever reach sigwait.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

std::filesystem::path GetPathOrDefault(const std::string& flag,
                                       const std::filesystem::path& fallback) {
  return flag.empty() ? fallback : std::filesystem::path(flag);
}

absl::StatusOr<Address> SelectListenAddress(const Flags& flags) {
  TENURE_ASSIGN_OR_RETURN(port, PrefixErrorWithFlag("--port", ParsePort(flags.port)));
  TENURE_RETURN_IF_ERROR(
      PrefixErrorWithFlag("--node-ip-address", CheckCanListen({.host = flags.host})).status());
  return CheckCanListen({flags.host, port});
}

// Keeps systemd-tmpfiles from removing `files` while the returned descriptors are open.
std::vector<Fd> ProtectFromCleanup(const std::filesystem::path& run_directory,
                                   const std::vector<std::filesystem::path>& files) {
  std::vector<Fd> locks = LockRunDirectoryAgainstCleanup(run_directory);
  for (const std::filesystem::path& file : files) {
    if (file.parent_path() == run_directory) {
      MarkAgainstCleanup(file);
    } else {
      locks.push_back(LockAgainstCleanup(file.parent_path() / "."));
    }
  }
  return locks;
}

// Serves until SIGTERM or SIGINT. Reports readiness on `ready`, and closes it.
absl::Status Serve(const Flags& flags, Fd& ready) {
  const sigset_t stop_signals = BlockStopSignals();
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // so that a file size limit is a write error
  RaiseDescriptorLimit();                            // each node has a connection
  TENURE_ASSIGN_OR_RETURN(death_timeout, ParseDeathTimeout(flags.death_timeout));
  TENURE_ASSIGN_OR_RETURN(
      health_address,
      PrefixErrorWithFlag("--health-address", Address::Parse(flags.health_address)));
  TENURE_ASSIGN_OR_RETURN(address, SelectListenAddress(flags));
  TENURE_ASSIGN_OR_RETURN(run_directory, GetRunDirectory());
  const auto log = flags.log_file.empty() ? LogFile::OpenInRunDirectory(
                                                run_directory, absl::StrCat("gcs-", address.port))
                                          : LogFile::Open(flags.log_file);
  TENURE_RETURN_IF_ERROR(log.status());
  const std::filesystem::path credentials_path =
      GetPathOrDefault(flags.credentials, run_directory / Credentials::kFileName);
  const std::filesystem::path database_path =
      GetPathOrDefault(flags.database, SqliteStorage::GetDefaultPath(run_directory, address.port));
  TENURE_ASSIGN_OR_RETURN(credentials, Credentials::LoadOrCreate(credentials_path));
  TENURE_ASSIGN_OR_RETURN(database, SqliteStorage::Open(database_path));
  std::vector<std::filesystem::path> files = SqliteStorage::ListFiles(database_path);
  files.push_back(credentials_path);
  const std::vector<Fd> cleanup_locks = ProtectFromCleanup(run_directory, files);
  std::atomic<bool> commit_failed = false;
  const auto on_commit_failure = [&commit_failed] {
    commit_failed = true;
    kill(getpid(), SIGTERM);
  };
  TENURE_ASSIGN_OR_RETURN(
      server, GcsServer::Start(address, credentials, *database, {.death_timeout = death_timeout},
                               on_commit_failure));
  TENURE_ASSIGN_OR_RETURN(health, StartHealthServer(health_address));

  const std::string serving = absl::StrCat("The GCS is at ", server->address().ToString(),
                                           ", with health checks at ", health.address.ToString());
  LOG(INFO) << serving;
  std::cout << serving << '\n' << std::flush;
  if (ready) ReportServiceStart(std::move(ready), absl::OkStatus());

  int signal = 0;
  sigwait(&stop_signals, &signal);
  server.reset();
  absl::Status status = database->Commit();
  // Status 0 would tell the supervisor that the stop was requested, so it would not restart the
  // GCS.
  if (commit_failed && (status.ok() || absl::IsResourceExhausted(status))) {
    status = absl::AbortedError(absl::StrCat("a commit to ", database_path.string(), " failed"));
  }
  LOG(INFO) << "Stopped" << (status.ok() ? "" : ": ") << status.message();
  // No client has observed an uncommitted change, so a full disk does not make this stop a failure.
  return absl::IsResourceExhausted(status) ? absl::OkStatus() : status;
}

int Main(int argc, char** argv) {
  CLI::App app("Keeps a Tenure cluster's nodes, jobs and names. `tenure start --head` runs it.",
               "tenure-gcs");
  Flags flags;
  AddFlags(app, flags);
  ConfigureFlagErrors(app);
  CLI11_PARSE(app, argc, argv);

  Fd ready(flags.ready_fd);
  const absl::Status status = Serve(flags, ready);
  return ReportServiceExit("tenure-gcs", std::move(ready), status);
}

}  // namespace
}  // namespace tenure

int main(int argc, char** argv) { return tenure::Main(argc, argv); }
