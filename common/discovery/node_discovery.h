#pragma once

// Finds a local raylet and connects to it, for WorkerEventLoop::Attach.

#include <string>

#include "common/discovery/run_directory.h"
#include "common/os/fd.h"
#include "common/util/status_macros.h"

namespace tenure {

// The environment variable in which a raylet passes a worker the descriptor of its socket.
inline constexpr const char* kWorkerSocketVariable = "TENURE_WORKER_FD";

// Returns this machine's oldest node of the started cluster at `address`, which is "auto" or
// "HOST:PORT". Returns InvalidArgument if it is neither, and Unavailable if no node matches.
absl::StatusOr<LocalNode> FindStartedNode(const std::string& address);

// Connects to the node that FindStartedNode returns, or for the address "node:ID" to that node of
// this machine, which may be a private cluster's.
absl::StatusOr<Fd> JoinNode(const std::string& address);

}  // namespace tenure
