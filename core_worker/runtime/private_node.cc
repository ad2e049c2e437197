#include "core_worker/runtime/private_node.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <poll.h>

#include <vector>

#include "common/config/runtime_config.h"
#include "common/os/process.h"

namespace tenure {
namespace {

bool IsStandardErrorFull() {
  pollfd poll_fd{.fd = STDERR_FILENO, .events = POLLOUT};
  return poll(&poll_fd, 1, 0) == 0;
}

class SpawnedNode final : public PrivateNode {
 public:
  SpawnedNode(Process raylet, Fd socket, Duration stop_timeout)
      : raylet_(std::move(raylet)),
        socket_(std::move(socket)),
        stop_timeout_(std::chrono::ceil<std::chrono::milliseconds>(stop_timeout)) {}

  ~SpawnedNode() override {
    if (getpid() != driver_) return;  // a forked child does not own the raylet
    // Closing the socket is not enough: a child of the driver may have inherited a copy.
    raylet_.SendSignal(SIGTERM);
    raylet_.SendSignal(SIGCONT);
    while (!raylet_.WaitForExit(stop_timeout_) && IsStandardErrorFull()) {
      // The raylet may be blocked on writing the workers' last output to standard error.
    }
    raylet_.SendSignal(SIGKILL);  // the reaper process removes its workers and files
    raylet_.Reap();
  }

  Fd TakeSocket() override { return std::move(socket_); }

 private:
  const pid_t driver_ = getpid();
  Process raylet_;
  Fd socket_;
  const std::chrono::milliseconds stop_timeout_;
};

// The raylet validates the values, so that options and flags follow the same rules.
absl::StatusOr<std::vector<std::string>> MakeRayletFlags(
    const Options& options, const std::vector<std::string>& extra_flags) {
  std::vector<std::string> flags{"tenure-raylet"};
  const auto add = [&flags](const char* flag, const auto& value) {
    if (value != std::decay_t<decltype(value)>{}) {
      flags.push_back(absl::StrCat("--", flag, "=", value));
    }
  };
  add("num-cpus", options.num_cpus);
  add("num-gpus", options.num_gpus);
  add("object-store-memory", options.object_store_bytes);
  add("object-spilling-directory", options.spill_dir);
  add("max-spill-bytes", options.max_spill_bytes);
  for (const auto& [name, amount] : options.resources) {
    add("resource", absl::StrFormat("%s=%.15g", name, amount));
  }
  flags.insert(flags.end(), extra_flags.begin(), extra_flags.end());
  for (const std::string& flag : flags) {
    if (flag.find('\0') != std::string::npos) {
      return absl::InvalidArgumentError("spill_dir and resource names cannot hold a NUL character");
    }
  }
  return flags;
}

int GetFdOrNullDevice(int fd) { return fcntl(fd, F_GETFD) == 0 ? fd : kNullDevice; }

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateNode>> PrivateNode::Start(
    const Options& options, const std::vector<std::string>& extra_flags,
    const std::string& program_directory) {
  const bool has_raylet_path = !options.raylet_path.empty();
  const absl::StatusOr<std::filesystem::path> raylet =
      FindExecutable(has_raylet_path ? options.raylet_path : program_directory + "/tenure-raylet",
                     "", GetSearchPath());
  if (!raylet.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot start the raylet: ", raylet.status().message(),
                     "; set raylet_path to the tenure-raylet of this installation"));
  }
  TENURE_ASSIGN_OR_RETURN(flags, MakeRayletFlags(options, extra_flags));
  Command command{.executable = *raylet,
                  .arguments = flags,
                  .descriptors = {kNullDevice, GetFdOrNullDevice(STDOUT_FILENO),
                                  GetFdOrNullDevice(STDERR_FILENO)},
                  .detach = Command::DetachMode::kSession};
  TENURE_ASSIGN_OR_RETURN(sockets, MakeSocketPair());
  command.arguments.push_back(absl::StrCat("--driver-fd=", command.descriptors.size()));
  command.descriptors.push_back(sockets.child_end.get());
  RuntimeConfig config;
  config.ApplyEnvironment().IgnoreError();  // the raylet reports an invalid setting
  const auto start_timeout =
      std::chrono::ceil<std::chrono::milliseconds>(config.service_start_timeout);
  TENURE_ASSIGN_OR_RETURN(process, StartService(std::move(command), start_timeout));
  return std::make_unique<SpawnedNode>(std::move(process), std::move(sockets.parent_end),
                                       config.GetRayletStopTimeout());
}

}  // namespace tenure
