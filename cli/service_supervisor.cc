#include "cli/service_supervisor.h"

#include <absl/strings/str_cat.h>
#include <poll.h>
#include <sys/signalfd.h>

#include <csignal>
#include <iostream>
#include <utility>

#include "common/discovery/run_directory.h"
#include "common/text/escape.h"
#include "common/util/active_clock.h"
#include "common/util/backoff.h"

namespace tenure::cli {
namespace {

constexpr Duration kMinGcsRestartDelay = std::chrono::milliseconds(100);
constexpr Duration kMaxGcsRestartDelay = std::chrono::seconds(5);
// A GCS that ran for this long resets the backoff.
constexpr Duration kStableGcsUptime = std::chrono::seconds(10);

Fd MakeStopSignalFd() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // A blocked signal is queued even if it is ignored, as SIGHUP is under nohup.
  struct sigaction hangup_action{};
  sigaction(SIGHUP, nullptr, &hangup_action);
  if (hangup_action.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC));
}

}  // namespace

ServiceSupervisor::ServiceSupervisor(std::filesystem::path run_directory, ServiceRegistry registry,
                                     Fd signals, bool inherit_stderr)
    : run_directory_(std::move(run_directory)),
      registry_(std::move(registry)),
      signals_(std::move(signals)),
      inherit_stderr_(inherit_stderr) {}

absl::StatusOr<ServiceSupervisor> ServiceSupervisor::Create(
    const std::filesystem::path& run_directory, bool inherit_stderr) {
  TENURE_ASSIGN_OR_RETURN(registry, ServiceRegistry::Open(run_directory));
  registry.RemoveStaleRecords();
  // If SIGCHLD were ignored, exit statuses would be lost, and a crash would look like a clean exit.
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  Fd signals = MakeStopSignalFd();
  if (!signals) return SystemError("cannot create a signalfd");
  return ServiceSupervisor(run_directory, std::move(registry), std::move(signals), inherit_stderr);
}

absl::StatusOr<pid_t> ServiceSupervisor::LaunchService(ServiceRecord::Role role,
                                                       std::vector<std::string> flags) {
  const bool is_gcs = role == ServiceRecord::Role::kGcs;
  if (is_gcs) gcs_flags_ = flags;
  const std::filesystem::path executable =
      GetExecutableDirectory() / (is_gcs ? "tenure-gcs" : "tenure-raylet");
  flags.insert(flags.begin(), executable);
  // A daemon that inherited our output would keep a pipe's reader, or ssh, waiting forever.
  const int error_fd = inherit_stderr_ ? STDERR_FILENO : kNullDevice;
  TENURE_ASSIGN_OR_RETURN(
      service,
      registry_.LaunchService(role, {.executable = executable,
                                     .arguments = std::move(flags),
                                     .descriptors = {kNullDevice, kNullDevice, error_fd}}));
  return services_.emplace_back(std::move(service)).process.pid();
}

bool ServiceSupervisor::WaitForStopSignal(Duration timeout) const {
  pollfd poll_fd{.fd = signals_.get(), .events = POLLIN};
  return TEMP_FAILURE_RETRY(poll(&poll_fd, 1, ToPollTimeout(Clock::now() + timeout))) > 0;
}

std::optional<ServiceSupervisor::ServiceExit> ServiceSupervisor::WaitForServiceExit(
    int timeout_millis) {
  std::vector<pollfd> poll_fds{{.fd = signals_.get(), .events = POLLIN}};
  for (const ServiceRecord& service : services_) {
    poll_fds.push_back({.fd = service.process.pidfd().get(), .events = POLLIN});
  }
  TEMP_FAILURE_RETRY(poll(poll_fds.data(), poll_fds.size(), timeout_millis));
  for (auto service = services_.begin(); service != services_.end(); ++service) {
    if (!service->process.WaitForExit({})) continue;
    ServiceExit result{.role = service->role};
    const std::optional<siginfo_t> exit = service->process.Reap();
    if (exit && (exit->si_code != CLD_EXITED || exit->si_status != 0)) {
      result.failure = DescribeExit(*exit);
    }
    services_.erase(service);
    registry_.RemoveStaleRecords();
    return result;
  }
  return std::nullopt;
}

absl::Status ServiceSupervisor::Supervise(const std::filesystem::path& database) {
  Backoff backoff(kMinGcsRestartDelay, kMaxGcsRestartDelay);
  Time launch_time = Clock::now();
  Time restart_time = kNever;
  absl::Status last_launch_status;
  while (!WaitForStopSignal({})) {
    if (Clock::now() >= restart_time) {
      // Without its database, the GCS would start a new cluster.
      std::error_code error;
      if (!std::filesystem::exists(database, error) && !error) {
        return absl::AbortedError("cannot restart the GCS: " + database.string() + " was removed");
      }
      const absl::Status status = LaunchService(ServiceRecord::Role::kGcs, gcs_flags_).status();
      if (!status.ok() && status != last_launch_status) {
        std::cerr << "tenure start: cannot restart the GCS yet: "
                  << EscapeForTerminal(std::string(status.message())) << '\n';
      }
      last_launch_status = status;
      launch_time = Clock::now();
      restart_time = status.ok() ? kNever : launch_time + backoff.NextDelay();
    }
    const auto exit = WaitForServiceExit(restart_time == kNever ? -1 : ToPollTimeout(restart_time));
    if (!exit) continue;
    if (exit->failure.empty()) break;
    if (exit->role != ServiceRecord::Role::kGcs) {
      return absl::AbortedError(absl::StrCat("the raylet ", exit->failure, "; ", GetLogHint()));
    }
    std::cerr << "tenure start: the GCS " << exit->failure << "; restarting it\n";
    if (Clock::now() - launch_time > kStableGcsUptime) backoff.Reset();
    restart_time = Clock::now() + backoff.NextDelay();
  }
  return absl::OkStatus();
}

void ServiceSupervisor::StopAll() {
  StopServices(services_).IgnoreError();
  for (const ServiceRecord& service : std::exchange(services_, {})) {
    if (service.process.WaitForExit({})) service.process.Reap();
  }
  registry_.RemoveStaleRecords();
}

std::string ServiceSupervisor::GetLogHint() const {
  return "see the logs in " + (run_directory_ / kLogDirectory).string();
}

}  // namespace tenure::cli
