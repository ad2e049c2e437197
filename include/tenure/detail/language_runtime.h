#pragma once

// Starts a job whose driver and workers are interpreters of another language.

#include <tenure/detail/export.h>
#include <tenure/ids.h>
#include <tenure/runtime.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tenure::detail {

// Receives the output of the job's workers, and Tenure's warnings, for which `pid` is zero. It runs
// on one thread, under no lock, and must not throw. Workers that print block while it does.
using OutputHandler = void (*)(std::string_view text, bool is_error, std::uint32_t pid);

struct LanguageOptions {
  std::vector<std::string> raylet_flags;  // added to those of a private cluster's raylet
  std::vector<std::string> environment;   // NAME=value, for the workers on every node
  // On a node that lacks the program of `worker_command`, this variable of the raylet names one.
  std::string interpreter_variable;
  // Whether `worker_command` implements the protocol in raylet/workers/fork_server_pool.h.
  bool has_fork_server = false;
  // A memfd that is copied to each node that runs the job, or -1. The caller closes it. A worker
  // finds its path in $TENURE_JOB_ATTACHMENT, and in $TENURE_JOB_DIRECTORY a directory that the
  // job's workers on that node share until the job ends.
  int attachment = -1;
  OutputHandler output_handler = nullptr;  // default: this process's standard output and error
};

// Like Init, with these differences. `options.worker_command` is required. An empty
// `options.address` starts a private cluster, whatever $TENURE_ADDRESS is. Workers need not load
// the driver's shared libraries.
[[nodiscard]] TENURE_API Runtime InitLanguageRuntime(const Options& options,
                                                     const LanguageOptions& language_options);

struct StartedNode {
  NodeId id;
  int raylet_pid = 0;
  std::string gcs_address;
};

// Returns this machine's nodes of started clusters, oldest first. Needs no Runtime.
TENURE_API std::vector<StartedNode> ListStartedNodes();

}  // namespace tenure::detail
