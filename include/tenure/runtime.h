#pragma once

#include <tenure/detail/export.h>
#include <tenure/ids.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tenure {

// Zero or empty means the default.
struct Options {
  // Default: $TENURE_ADDRESS, else a private one-node cluster. "auto" joins the first node started
  // on this machine; "HOST:PORT" joins this machine's node of the cluster whose GCS is there.
  std::string address{};
  int num_cpus{};                             // default: the affinity mask and the cgroup quota
  std::uint64_t object_store_bytes{};         // default: 30% of RAM or of the cgroup limit
  std::string spill_dir{};                    // default: the run directory; /var/tmp if a tmpfs
  std::uint64_t max_spill_bytes{};            // default: limited by the disk
  std::vector<std::string> worker_command{};  // default: this executable and its arguments
  std::string raylet_path{};                  // default: found beside the library
  int num_gpus{};                             // default: those visible to this process
  std::map<std::string, double> resources{};  // custom resources, for a private cluster
  std::vector<std::string> forward_env{};     // variables to copy to every node's workers
  // Scopes the names of actors and published objects, in this job's workers and detached actors
  // too. Default: the namespace that all such jobs share.
  std::string name_space{};
};

namespace detail {
struct RuntimeFactory;
}

// The program's connection to a cluster. Its destructor ends the job, and stops a private cluster.
// Refs, arrays and handles may outlive it.
class Runtime {
 public:
  TENURE_API Runtime(Runtime&& other) noexcept;
  TENURE_API Runtime& operator=(Runtime&& other) noexcept;
  TENURE_API ~Runtime();

 private:
  friend struct detail::RuntimeFactory;
  Runtime() = default;

  bool active_ = true;
};

// Starts or joins a cluster. In a worker it serves tasks and never returns. Only one Runtime can
// exist at a time. Throws UsageError or ConnectionError.
[[nodiscard]] TENURE_API Runtime Init(int argc, char** argv, const Options& options = {});

// Whether a raylet started this process to serve tasks.
TENURE_API bool IsWorker();

// Serves tasks. Throws UsageError unless IsWorker().
[[noreturn]] TENURE_API void RunWorker();

TENURE_API NodeId CurrentNode();

struct MemoryStats {
  std::uint64_t objects;              // live objects of any size, and actors
  std::uint64_t store_bytes;          // in the nodes' stores
  std::uint64_t spilled_bytes;        // on disk now
  std::uint64_t total_spilled_bytes;  // cumulative
};

TENURE_API MemoryStats ClusterMemory();

// What keeps an object alive, as one process sees it. `borrowers` and `pinned` are zero except in
// the owner.
struct RefCounts {
  std::size_t local;      // handles in this process
  std::size_t submitted;  // unfinished tasks that use it
  std::size_t contained;  // live values that hold it
  std::size_t borrowers;  // other processes that hold it
  std::size_t pinned;     // nodes that pin a copy
};

}  // namespace tenure
