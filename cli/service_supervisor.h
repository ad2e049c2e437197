#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/service_registry.h"
#include "common/os/fd.h"
#include "common/util/clock.h"
#include "common/util/status_macros.h"

namespace tenure::cli {

// Launches the services of one `tenure start` command as its children and, under --block,
// supervises them.
class ServiceSupervisor {
 public:
  // Blocks SIGINT, SIGTERM and SIGHUP in the calling thread, so that an interruption cannot leave a
  // service running with no record. With `inherit_stderr`, services write to this standard error.
  static absl::StatusOr<ServiceSupervisor> Create(const std::filesystem::path& run_directory,
                                                  bool inherit_stderr);

  [[nodiscard]] const ServiceRegistry& registry() const { return registry_; }

  // Starts `tenure-gcs` or `tenure-raylet`, according to `role`, and returns its pid when it is
  // ready. An error is the service's own message.
  absl::StatusOr<pid_t> LaunchService(ServiceRecord::Role role, std::vector<std::string> flags);
  // Sleeps for `timeout`. Returns true, at once, if a stop signal is pending.
  [[nodiscard]] bool WaitForStopSignal(Duration timeout) const;
  // Returns OK on a stop signal or a service's clean exit, and an error if the raylet fails.
  // Restarts a GCS that fails, with backoff, for as long as `database` exists.
  absl::Status Supervise(const std::filesystem::path& database);
  // Stops and reaps the services that this object launched.
  void StopAll();

  // Returns "see the logs in DIRECTORY".
  [[nodiscard]] std::string GetLogHint() const;

 private:
  ServiceSupervisor(std::filesystem::path run_directory, ServiceRegistry registry, Fd signals,
                    bool inherit_stderr);

  struct ServiceExit {
    ServiceRecord::Role role;
    std::string failure;  // empty for a clean exit
  };
  // Waits for a service to exit, then reaps and removes it. Returns nullopt on a stop signal or
  // after `timeout_millis`, where -1 is no timeout.
  std::optional<ServiceExit> WaitForServiceExit(int timeout_millis);

  std::filesystem::path run_directory_;
  ServiceRegistry registry_;
  Fd signals_;
  bool inherit_stderr_;
  std::vector<ServiceRecord> services_;
  std::vector<std::string> gcs_flags_;
};

}  // namespace tenure::cli
