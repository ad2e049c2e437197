#include "benchmarks/programs.h"

#include <sys/wait.h>

#include <iostream>
#include <utility>

namespace tenure::bench {
namespace {

void StopNodes() try {
  WaitForSuccess(StartProgram({"tenure", "stop"}), "tenure stop");
} catch (const std::exception& error) {
  std::cerr << "tenure-bench: " << error.what() << '\n';
}

}  // namespace

Process StartProgram(std::vector<std::string> arguments, int output) {
  Command command{.executable = GetExecutableDirectory() / arguments.front(),
                  .arguments = std::move(arguments),
                  .descriptors = {kNullDevice, output, STDERR_FILENO}};
  command.arguments.front() = command.executable;
  return ValueOrThrow(Process::Open(ValueOrThrow(SpawnProcess(command))));
}

void WaitForSuccess(const Process& process, const std::string& name) {
  const std::optional<siginfo_t> exit = process.Reap();
  if (!exit) throw std::runtime_error("the status of " + name + " was lost");
  if (exit->si_code != CLD_EXITED || exit->si_status != 0) {
    throw std::runtime_error(name + " " + DescribeExit(*exit));
  }
}

StartedNodes::StartedNodes(int count, std::size_t store_bytes) try {
  for (int node = 0; node < count; ++node) {
    std::vector<std::string> command{"tenure", "start", "--num-cpus=2",
                                     "--object-store-memory=" + std::to_string(store_bytes),
                                     "--resources={\"node" + std::to_string(node) + "\": 9}"};
    if (node == 0) {
      command.insert(command.end(), {"--head", "--port=0"});
    } else {
      command.push_back("--address=" + FindOwnNodes().at(0).gcs_address);
    }
    WaitForSuccess(StartProgram(command), "tenure start");
  }
} catch (...) {
  StopNodes();
}

StartedNodes::~StartedNodes() { StopNodes(); }

}  // namespace tenure::bench
