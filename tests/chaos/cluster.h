#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "common/os/process.h"

namespace tenure::chaos {

// Polls `condition`, and returns whether it became true within 30 s.
bool WaitUntil(const std::function<bool()>& condition);

// Three nodes that `tenure start` starts in a new run directory. Methods throw on failure. Not
// thread-safe.
class Cluster {
 public:
  // Sets TENURE_TMPDIR, and makes this process a subreaper so that the nodes remain descendants.
  Cluster();

  [[nodiscard]] const std::filesystem::path& directory() const { return directory_; }
  // The head's raylet is first.
  [[nodiscard]] const std::vector<Process>& raylets() const { return raylets_; }

  void Start();
  // Kills the raylet at `index` with SIGKILL, and starts another node in its place.
  void ReplaceNode(std::size_t index);
  // Runs `tenure stop`. Returns whether every process and node directory is gone afterwards.
  [[nodiscard]] bool Stop() const;

 private:
  // Returns the new node's raylet.
  Process StartNode(std::vector<std::string> flags);

  std::filesystem::path directory_;
  std::string gcs_address_;
  std::vector<Process> raylets_;
};

}  // namespace tenure::chaos
