#pragma once

#include <cstddef>

#include "core_worker/runtime/session.h"

namespace tenure {

// Loads the job's task libraries into a worker. Each executor thread has its own instance, so that
// it starts no task while another thread is still loading a library.
class TaskLibraryLoader {
 public:
  // Call it before each task. It releases the lock if it has a library to load.
  void LoadNewLibraries(SessionGuard& guard) TENURE_REQUIRES_SESSION_LOCK {
    while (loaded_count_ != guard->core_worker().task_libraries().libraries().size()) {
      LoadNextLibrary(guard);
    }
  }

 private:
  void LoadNextLibrary(SessionGuard& guard) TENURE_REQUIRES_SESSION_LOCK;

  std::size_t loaded_count_ = 0;  // including those that failed to load
};

}  // namespace tenure
