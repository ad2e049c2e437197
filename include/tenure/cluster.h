#pragma once

// Queries about the cluster and about the calling task. Each is thread-safe, and throws UsageError
// if no Runtime exists.

#include <tenure/detail/export.h>
#include <tenure/ids.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tenure {

// Amounts by name: "CPU", "GPU", "memory" (in bytes) or a custom name.
using Resources = std::map<std::string, double>;

struct NodeInfo {
  NodeId id;
  bool alive{};
  std::string hostname;
  Resources resources;            // the totals
  Resources available_resources;  // has each key of `resources`; empty for a dead node
  std::map<std::string, std::string> labels;
  std::string address;  // the IP address
  bool is_head{};
  bool draining{};  // alive, but accepts no more work
  std::uint64_t object_store_bytes{};
  std::string death_cause;  // empty for a live node
};

// The live nodes and those that died most recently, in order of ID. It asks each live node for its
// available resources.
TENURE_API std::vector<NodeInfo> GetNodes();
// The sum of the live nodes' totals.
TENURE_API Resources GetClusterResources();
// The part of GetClusterResources() that no running task, actor or placement group holds. It has
// the same keys, and draining nodes contribute zero.
TENURE_API Resources GetAvailableResources();

struct RuntimeContext {
  std::uint64_t job_id{};
  ObjectId task_id;   // the ID of the task's first result; zero in a driver
  ObjectId actor_id;  // zero outside an actor
  NodeId node_id;
  std::uint64_t worker_id{};         // of this process, as the tools show it in hexadecimal
  std::vector<std::string> gpu_ids;  // the reserved devices, as in CUDA_VISIBLE_DEVICES
  int attempt_number{};              // from 0; counts retries and reconstructions
  int actor_restart_count{};         // how many processes this actor had before this one
};

// The context of the calling task. A thread that a task started gets that of the task that started
// most recently in its process.
TENURE_API RuntimeContext GetRuntimeContext();
// The resources reserved for the calling task or actor. Empty in a driver.
TENURE_API Resources GetAssignedResources();

}  // namespace tenure
