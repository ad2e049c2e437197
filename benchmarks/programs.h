#pragma once

// Running the programs that are built beside tenure-bench. Failures are exceptions.

#include <stdexcept>
#include <string>
#include <vector>

#include "common/discovery/run_directory.h"
#include "common/os/process.h"

namespace tenure::bench {

template <class T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

// arguments[0] names the program. `output` becomes its standard output.
Process StartProgram(std::vector<std::string> arguments, int output = kNullDevice);

// Waits for `process`, and throws unless its exit status is 0.
void WaitForSuccess(const Process& process, const std::string& name);

// The nodes under this process's run directory, oldest first.
inline std::vector<LocalNode> FindOwnNodes() { return FindNodes(ValueOrThrow(GetRunDirectory())); }

// Nodes from `tenure start`, under this process's run directory, while this object lives.
class StartedNodes {
 public:
  StartedNodes(int count, std::size_t store_bytes);
  StartedNodes(const StartedNodes&) = delete;
  StartedNodes& operator=(const StartedNodes&) = delete;
  ~StartedNodes();
};

}  // namespace tenure::bench
