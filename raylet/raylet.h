#pragma once

#include <filesystem>
#include <functional>

#include "common/os/fd.h"
#include "common/util/status_macros.h"
#include "raylet/cluster_bootstrap.h"
#include "raylet/node_config.h"
#include "raylet/workers/process_reaper.h"

namespace tenure {

struct RayletOptions {
  NodeConfig config;
  std::filesystem::path node_directory;
  std::filesystem::path spill_directory;
  Fd signal_fd;      // for SIGCHLD and the shutdown signals
  Fd driver_socket;  // only for a private cluster, which ends with this driver
  ClusterJoinOptions cluster_join;
  bool forwards_output = false;  // a private cluster sends workers' output to its driver
};

// Runs a node until a shutdown signal arrives or a private cluster's driver exits. Calls `on_ready`
// when processes can register. Returns an error if the node could not start or was declared dead.
// In every case, all workers have exited when it returns.
absl::Status RunRaylet(RayletOptions options, ProcessReaper& process_reaper,
                       const std::function<void()>& on_ready);

}  // namespace tenure
