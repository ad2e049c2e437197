#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/os/system_info.h"
#include "common/util/status_macros.h"
#include "raylet/scheduling/node_resources.h"

namespace tenure {

// The unparsed flags that set a node's resources. An empty string selects the default.
struct NodeFlags {
  bool from_options = false;  // errors name the fields of tenure::Options instead of the flags
  std::string num_cpus;
  std::string num_gpus;
  std::string resources;              // a JSON object, or NAME=AMOUNT,NAME=AMOUNT
  std::vector<std::string> resource;  // NAME=AMOUNT, where NAME may contain any character
  std::string labels;                 // a JSON object of strings
  std::string memory;
  std::string object_store_memory;
  std::string max_spill_bytes;
};

// The validated NodeFlags, with defaults applied.
struct NodeConfig {
  ResourceSet resources;          // excludes GPUs
  std::vector<std::string> gpus;  // entries of CUDA_VISIBLE_DEVICES
  bool hide_gpus = false;         // the node was restricted to no GPU, so its workers must see none
  StringMap labels;
  std::uint64_t store_bytes = 0;
  std::uint64_t max_spill_bytes = 0;
};

// Returns InvalidArgument with a one-line message that names the flag or option.
absl::StatusOr<NodeConfig> ParseNodeConfig(const NodeFlags& flags, const SystemInfo& system_info);

// Returns the resources of a node that has `ip_address`: those of `config`, and its "node:" ones.
NodeResources MakeNodeResources(const NodeConfig& config, const std::string& ip_address,
                                bool is_head);

}  // namespace tenure
