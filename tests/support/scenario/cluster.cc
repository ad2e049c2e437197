#include "tests/support/scenario/cluster.h"

#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <random>
#include <sstream>

namespace tenure::scenarios {
namespace {

std::vector<nlohmann::json> ListLiveNodes(const std::string& address) {
  std::istringstream lines(GetCommandOutput(
      {GetProgramPath("tenure"), "status", "--address", address, "--format", "json"}));
  std::vector<nlohmann::json> rows;
  for (std::string line; std::getline(lines, line);) {
    auto row = nlohmann::json::parse(line);
    if (row.at("alive").get<bool>()) rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace

DataRef MakeDataOnNode(const std::string& node, int seed, std::size_t size, int retries) {
  return WaitForReady(TaskOnNode<MakeData>(node).MaxRetries(retries).Remote(seed, size));
}

int FindFreePort() {
  std::random_device random;
  while (true) {
    const auto port = static_cast<std::uint16_t>(10'000 + random() % 20'000);
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int result = bind(probe, reinterpret_cast<const sockaddr*>(&address), sizeof address);
    const int error = errno;
    close(probe);
    if (result == 0) return port;
    if (error != EADDRINUSE) throw std::system_error(error, std::generic_category(), "bind");
  }
}

std::string Cluster::RunTenure(const Command& arguments) {
  return GetCommandOutput(ConcatCommands({GetProgramPath("tenure")}, arguments));
}

bool Cluster::EnterNetworkNamespace() {
  if (unshare(CLONE_NEWNET) != 0) return false;
  GetCommandOutput({"ip", "link", "set", "lo", "up"});
  return true;
}

void Cluster::StartHead(const NodeSpec& spec, const std::string& host) {
  const std::string port = std::to_string(FindFreePort());
  address_ = host + ":" + port;
  head_ = StartNode(spec, {"--head", "--port", port});
  Start({.address = "auto"});
}

Node Cluster::AddNodeWithSpec(const NodeSpec& spec) {
  return StartNode(spec, {"--address", address_});
}

Node Cluster::StartNode(const NodeSpec& spec, const Command& role) {
  const Command start{GetProgramPath("tenure"),
                      "start",
                      "--num-cpus",
                      "2",
                      "--object-store-memory",
                      std::to_string(spec.store_bytes),
                      "--object-spilling-directory",
                      GetSpillDirectory(),
                      "--resources",
                      "{\"" + spec.name + "\": 1000" + spec.extra_resources + "}"};
  GetCommandOutput(
      ConcatCommands(ConcatCommands(spec.wrapper, start), ConcatCommands(role, spec.flags)));
  for (const nlohmann::json& row : ListLiveNodes(address_)) {
    if (row.at("resources").contains(spec.name)) {
      return {row.at("node_id").get<std::string>(), row.at("raylet_pid").get<pid_t>()};
    }
  }
  throw std::runtime_error("tenure status does not list the node " + spec.name);
}

bool Cluster::IsAliveInStatus(const Node& node) {
  return std::ranges::any_of(ListLiveNodes(address_), [&](const nlohmann::json& row) {
    return row.at("node_id").get<std::string>() == node.id;
  });
}

void Cluster::KillNode(const Node& node) { TerminateNode(node, SIGKILL); }

void Cluster::StopNode(const Node& node) { TerminateNode(node, SIGTERM); }

void Cluster::TerminateNode(const Node& node, int signal) {
  SignalProcess(node.raylet, signal);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(node.raylet), false);
  WaitForNodeDeath(node);
}

void Cluster::WaitForNodeDeath(const Node& node) {
  const auto declared_dead = [&] {
    if (!IsAliveInStatus(node)) return true;
    std::this_thread::sleep_for(kNegativeCheckDuration);  // each check starts a process
    return false;
  };
  EXPECT_TRUE(WaitUntil(declared_dead));
}

void Cluster::KillGcs() {
  const pid_t gcs = ListDescendantsNamed("tenure-gcs").at(0);
  gcs_command_ = GetCommandLine(gcs);
  const auto ready_fd = std::ranges::find(gcs_command_, "--ready-fd");
  if (ready_fd != gcs_command_.end()) gcs_command_.erase(ready_fd, ready_fd + 2);
  KillProcess(gcs);
}

void Cluster::RestartGcs() {
  restarted_gcs_ = ChildProcess(gcs_command_).pid();
  EXPECT_THAT_WITHIN_TIMEOUT(
      RunCommand({GetProgramPath("tenure"), "status", "--address", address_}).status, 0);
}

void Cluster::StopServices() {
  if (address_.empty()) return;
  // `tenure stop` stops only what `tenure start` started.
  if (restarted_gcs_ != 0 && IsAlive(restarted_gcs_)) SignalProcess(restarted_gcs_, SIGTERM);
  RunTenure({"stop"});
}

}  // namespace tenure::scenarios
