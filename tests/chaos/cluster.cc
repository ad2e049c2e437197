#include "tests/chaos/cluster.h"

#include <absl/strings/str_join.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "common/discovery/run_directory.h"
#include "common/util/clock.h"
#include "tests/chaos/process_tree.h"

namespace tenure::chaos {
namespace {

void RunCommand(const std::vector<std::string>& arguments) {
  if (ReapChild(SpawnProgram(arguments)) != 0) {
    throw std::runtime_error(absl::StrJoin(arguments, " ") + " failed");
  }
}

}  // namespace

bool WaitUntil(const std::function<bool()>& condition) {
  const Time deadline = Clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

Cluster::Cluster() {
  std::string directory = std::filesystem::temp_directory_path() / "tenure-chaos-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) throw std::runtime_error("cannot create " + directory);
  directory_ = directory;
  setenv("TENURE_TMPDIR", directory.c_str(), 1);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void Cluster::Start() {
  raylets_.push_back(StartNode({"--head", "--port", "0"}));
  raylets_.push_back(StartNode({"--address", gcs_address_}));
  raylets_.push_back(StartNode({"--address", gcs_address_}));
}

void Cluster::ReplaceNode(std::size_t index) {
  raylets_.at(index).SendSignal(SIGKILL);
  raylets_[index] = StartNode({"--address", gcs_address_});
}

Process Cluster::StartNode(std::vector<std::string> flags) {
  if (flags.front() != "--head") flags.insert(flags.end(), {"--labels", R"({"role": "worker"})"});
  flags.insert(flags.begin(), {"tenure", "start"});
  // The stores are small, so that kills also happen during spills.
  flags.insert(flags.end(), {"--num-cpus", "2", "--object-store-memory", "8MiB",
                             "--object-spilling-directory", directory_ / "spill"});
  RunCommand(flags);
  const std::vector<LocalNode> nodes = FindNodes(directory_);
  if (nodes.empty()) throw std::runtime_error("the started node is not in the run directory");
  gcs_address_ = nodes.back().gcs_address;
  return Process::Open(nodes.back().raylet_pid).value();
}

bool Cluster::Stop() const {
  RunCommand({"tenure", "stop"});
  const bool has_no_children = WaitUntil([] {
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    return ListChildren(getpid()).empty();
  });
  const auto is_node_directory = [](const std::filesystem::directory_entry& entry) {
    const std::string name = entry.path().filename();
    return name.starts_with("tenure-node") || name.starts_with("tenure-spill");
  };
  return has_no_children &&
         std::ranges::none_of(std::filesystem::recursive_directory_iterator(directory_),
                              is_node_directory);
}

}  // namespace tenure::chaos
