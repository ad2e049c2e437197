#include "cli/cluster_session.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <poll.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <set>

#include "common/discovery/node_discovery.h"
#include "common/net/address.h"
#include "common/util/active_clock.h"

namespace tenure::cli {
namespace {

constexpr std::chrono::milliseconds kLocalRayletTimeout(10'000);
// How long to wait for one raylet before also connecting to the next one of its cluster.
constexpr std::chrono::milliseconds kNextRayletDelay(250);

// Returns the value of --address that selects the cluster of `node`.
std::string GetClusterName(const LocalNode& node) {
  if (node.gcs_address.empty()) return node.id.Hex();
  // Two nodes of one cluster may have been given different spellings of its address.
  absl::StatusOr<Address> gcs = Address::Parse(node.gcs_address);
  if (gcs.ok()) gcs = ResolveAddress(*gcs);
  return gcs.ok() ? gcs->ToString() : node.gcs_address;
}

absl::StatusOr<LocalNode> SelectNode(std::string address) {
  const char* const environment_address = std::getenv("TENURE_ADDRESS");
  if (address.empty() && environment_address != nullptr) address = environment_address;
  TENURE_ASSIGN_OR_RETURN(run_directory, GetRunDirectory());
  std::vector<LocalNode> nodes = FindNodes(run_directory);
  if (!address.empty()) {
    const auto matching_node = std::ranges::find(
        nodes, absl::AsciiStrToLower(address), [](const LocalNode& node) { return node.id.Hex(); });
    return matching_node != nodes.end() ? *matching_node : FindStartedNode(address);
  }
  if (nodes.empty()) {
    return absl::UnavailableError(
        absl::StrCat("no cluster is running under ", run_directory.string(),
                     "; start one with `tenure start --head`, or set TENURE_TMPDIR to the value "
                     "that a running node was started with"));
  }
  std::ranges::stable_partition(nodes, [](const auto& node) { return !node.gcs_address.empty(); });
  std::set<std::string> cluster_names{GetClusterName(nodes.front())};
  for (const LocalNode& node : nodes) {
    if (!cluster_names.insert(GetClusterName(node)).second) continue;
    std::cerr << "There is another cluster on this machine: --address " << GetClusterName(node)
              << '\n';
  }
  return nodes.front();
}

absl::Status MakeNoReplyError(const LocalNode& node) {
  return absl::UnavailableError(absl::StrCat("the raylet of node ", node.id.Hex(), " (pid ",
                                             node.raylet_pid,
                                             ") does not answer; it is paused, or has just ended"));
}

struct NodeConnection {
  LocalNode node;
  Fd socket;
};

// Connects to the first local raylet of `selected_node`'s cluster that responds.
absl::StatusOr<NodeConnection> ConnectToCluster(const LocalNode& selected_node) {
  std::vector<LocalNode> nodes{selected_node};
  for (LocalNode& node : FindNodes(selected_node.directory.parent_path())) {
    if (node.directory != selected_node.directory &&
        GetClusterName(node) == GetClusterName(selected_node)) {
      nodes.push_back(std::move(node));
    }
  }
  std::vector<NodeConnection> connections;
  std::vector<pollfd> poll_fds;
  for (const LocalNode& node : nodes) {
    const bool is_last = &node == &nodes.back();
    if (absl::StatusOr<Fd> socket = ConnectToNode(node); socket.ok()) {
      poll_fds.push_back({.fd = socket->get(), .events = POLLIN});
      connections.push_back({node, *std::move(socket)});
    } else if (is_last && connections.empty()) {
      return socket.status();
    }
    const std::chrono::milliseconds timeout = is_last ? kLocalRayletTimeout : kNextRayletDelay;
    WaitWithActiveTimeout(timeout, [&poll_fds](Time deadline) {
      return poll(poll_fds.data(), poll_fds.size(), ToPollTimeout(deadline)) > 0;
    });
    for (std::size_t i = 0; i < connections.size(); ++i) {
      if (poll_fds[i].revents != 0) return std::move(connections[i]);
    }
  }
  return MakeNoReplyError(selected_node);
}

}  // namespace

void ClusterSession::DeclareAddressFlag(Flags& flags, std::string& address) {
  flags.AddText(
      "--address", "HOST:PORT", address,
      "Which cluster on this machine, if there are several; a private one by its node's id");
}

absl::StatusOr<std::unique_ptr<ClusterSession>> ClusterSession::Open(const std::string& address) {
  TENURE_ASSIGN_OR_RETURN(selected_node, SelectNode(address));
  TENURE_ASSIGN_OR_RETURN(connection, ConnectToCluster(selected_node));

  std::unique_ptr<ClusterSession> session(new ClusterSession(connection.node));
  TENURE_ASSIGN_OR_RETURN(loop,
                          WorkerEventLoop::Attach(std::move(connection.socket), session->mutex_));
  session->lock_ = std::unique_lock(session->mutex_);
  session->loop_ = std::move(loop);
  session->cluster_info_handler_ = session->endpoint().On<wire::GetClusterInfoReply>(
      [self = session.get()](ProcessId, wire::GetClusterInfoReply& cluster_info) {
        self->cluster_info_ = std::move(cluster_info);
      });
  session->loop_->Start();
  return session;
}

ClusterSession::~ClusterSession() {
  if (!loop_) return;
  loop_->Flush();
  loop_->Stop();
  lock_.unlock();
  loop_.reset();
}

bool ClusterSession::WaitUntil(detail::FunctionRef<bool()> done, Time deadline) {
  const ProcessId raylet = GetRayletId(node_.id);
  loop_->WaitUntil([&] { return done() || endpoint().IsDown(raylet); }, deadline, [] {});
  return done();
}

absl::StatusOr<wire::GetClusterInfoReply> ClusterSession::GetClusterInfo() {
  cluster_info_.reset();
  endpoint().Send(GetRayletId(node_.id), wire::GetClusterInfoRequest());
  WaitWithActiveTimeout(kLocalRayletTimeout, [this](Time deadline) {
    return WaitUntil([this] { return cluster_info_.has_value(); }, deadline) ||
           endpoint().IsDown(GetRayletId(node_.id));
  });
  if (!cluster_info_) return MakeNoReplyError(node_);
  return *std::move(cluster_info_);
}

}  // namespace tenure::cli
