#pragma once

#include <tenure/detail/actor_backend.h>

#include <filesystem>

namespace tenure {

// Loads a shared library of tasks and actors with dlopen: in this process now, and in each of the
// job's workers before it starts a call that is submitted later. Every node needs the same file at
// the same absolute path. Loading a library again does nothing. Throws UsageError if it cannot be
// loaded here.
inline void LoadTaskLibrary(const std::filesystem::path& path) {
  detail::LoadTaskLibraryFile(path.native());
}

}  // namespace tenure
