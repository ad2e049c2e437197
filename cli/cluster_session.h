#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "cli/subcommand.h"
#include "common/discovery/run_directory.h"
#include "common/ipc/client/worker_event_loop.h"
#include "proto/admin.pb.h"

namespace tenure::cli {

// How long a command waits for the reply of a process that may be paused or dead.
inline constexpr Duration kReplyTimeout = std::chrono::seconds(2);

// A command's connection to a cluster. It registers with a local raylet as a process with no job,
// and can then send to any process on any node.
//
// Handlers run only inside WaitUntil and GetClusterInfo, though not always on the calling thread.
class ClusterSession {
 public:
  static void DeclareAddressFlag(Flags& flags, std::string& address);

  // `address` is HOST:PORT, or the ID of a node on this machine. If it is empty, selects
  // $TENURE_ADDRESS, else the oldest started cluster, else the oldest private one.
  static absl::StatusOr<std::unique_ptr<ClusterSession>> Open(const std::string& address);
  ClusterSession(const ClusterSession&) = delete;
  ClusterSession& operator=(const ClusterSession&) = delete;
  ~ClusterSession();

  // The node that the session is registered with.
  [[nodiscard]] const LocalNode& node() const { return node_; }
  Endpoint& endpoint() { return loop_->endpoint(); }

  // Delivers messages until `done` is true, `deadline` passes or node() dies. Returns `done()`.
  bool WaitUntil(detail::FunctionRef<bool()> done, Time deadline);
  // Returns the cluster's nodes and jobs, or Unavailable if the local raylet does not reply.
  absl::StatusOr<wire::GetClusterInfoReply> GetClusterInfo();

 private:
  explicit ClusterSession(LocalNode node) : node_(std::move(node)) {}

  LocalNode node_;
  Mutex mutex_;
  std::unique_lock<Mutex> lock_;
  std::unique_ptr<WorkerEventLoop> loop_;
  std::optional<wire::GetClusterInfoReply> cluster_info_;
  HandlerRegistration cluster_info_handler_;
};

}  // namespace tenure::cli
