#pragma once

#include <string>
#include <vector>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {

// Each node has 1000 units of a resource named after it, which pins a task or an actor to it.
template <auto Function>
auto TaskOnNode(const std::string& node, CallSite site = CallSite()) {
  return Task<Function>(site).Resource(node, 1);
}

template <class Class>
auto ActorOnNode(const std::string& node, CallSite site = CallSite()) {
  return Actor<Class>(site).Resource(node, 1);
}

inline std::string GetCurrentNodeHex() { return CurrentNode().Hex(); }

// Returns a ready object that this process owns, stored on `node`.
DataRef MakeDataOnNode(const std::string& node, int seed, std::size_t size, int retries = 3);

struct NodeSpec {
  std::string name;
  std::size_t store_bytes = kStoreBytes;
  std::string extra_resources{};  // JSON members, each after a comma
  Command wrapper{};              // a prefix of `tenure start`, to simulate another host
  Command flags{};
};

struct Node {
  std::string id;
  pid_t raylet = 0;
};

// Nodes that `tenure start` starts, with two CPUs each. This process is a driver on the head.
class Cluster : public Scenario {
 protected:
  void SetUp() override { StartHead(); }
  void StopServices() override;

  void StartHead(const NodeSpec& spec = {"head"}, const std::string& host = "127.0.0.1");
  // A name may be used again once its node is dead.
  Node AddNodeWithSpec(const NodeSpec& spec);
  Node AddNode(const std::string& name) { return AddNodeWithSpec({name}); }

  // Kills the raylet, and returns once the cluster has declared the node dead.
  void KillNode(const Node& node);
  // Like KillNode, but with SIGTERM: the objects are also lost, and the GCS is told immediately.
  void StopNode(const Node& node);
  void WaitForNodeDeath(const Node& node);
  bool IsAliveInStatus(const Node& node);

  void KillGcs();
  void RestartGcs();

  // Runs the `tenure` command, and throws unless it succeeds.
  static std::string RunTenure(const Command& arguments);
  // Moves this thread and its future children to a new network namespace with only loopback.
  // Returns false if that is not permitted.
  static bool EnterNetworkNamespace();

  [[nodiscard]] const Node& head() const { return head_; }
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  Node StartNode(const NodeSpec& spec, const Command& role);
  void TerminateNode(const Node& node, int signal);

  Node head_;
  std::string address_;
  Command gcs_command_;
  pid_t restarted_gcs_ = 0;
};

// The test starts the head itself.
class UnstartedCluster : public Cluster {
 protected:
  void SetUp() override {}
};

// Returns an unused loopback port below the kernel's ephemeral range.
int FindFreePort();

}  // namespace tenure::scenarios
