#pragma once

// Loads task libraries into this process, where they stay until it exits. Every function is
// thread-safe. Loading runs a library's initializers, so never hold the session lock. An error's
// message consists of complete sentences for the user.

#include <string>

#include "common/util/status_macros.h"
#include "proto/task_library.pb.h"

namespace tenure {

// Resolves `path` against the working directory, and hashes the file.
absl::StatusOr<wire::TaskLibrary> IdentifyLibrary(const std::string& path);

// Loads a `library` that this process has just identified. Fails if it is not a valid shared
// library, or if another build was loaded from its path.
absl::Status OpenLibrary(const wire::TaskLibrary& library);

// Loads a `library` that another process identified, provided that the file has the same content
// here. A failure is recorded for RetryFailedLibraries.
absl::Status OpenJobLibrary(const wire::TaskLibrary& library);

// Repeats each OpenJobLibrary that has failed. Returns the first error that remains.
absl::Status RetryFailedLibraries();

}  // namespace tenure
