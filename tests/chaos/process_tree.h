#pragma once

// The descendants of this process, as /proc lists them. All functions are thread-safe.

#include <sys/types.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "common/os/process.h"

namespace tenure::chaos {

// These include zombies.
std::vector<pid_t> ListChildren(pid_t parent);
std::vector<pid_t> ListDescendants();

// Returns the arguments of `pid` separated by spaces, or an empty string if it has exited.
std::string ReadCommandLine(pid_t pid);
// Returns the resident memory of `pid` that is neither shared nor backed by a file, which excludes
// the object store. Returns 0 if it has exited.
std::uint64_t ReadAnonymousBytes(pid_t pid);

// Starts a program from the directory of this executable. `arguments[0]` is its name. Its standard
// output is discarded, and its standard error is `error_fd`. Throws on failure.
Process SpawnProgram(const std::vector<std::string>& arguments, int error_fd = STDERR_FILENO);
// Reaps `child`, and returns its exit status as a shell reports it: 128 + N for signal N.
int ReapChild(const Process& child);

// Stops every descendant with SIGSTOP for `duration`, as if their machines were suspended.
void PauseDescendants(std::chrono::milliseconds duration);

}  // namespace tenure::chaos
