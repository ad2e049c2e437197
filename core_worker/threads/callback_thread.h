#pragma once

#include <functional>

#include "common/os/thread_pool.h"
#include "core_worker/threads/thread_starter.h"

namespace tenure {

// Runs callbacks in order, under no lock, on a thread that starts with the first callback.
class CallbackThread {
 public:
  // `purpose` is passed to ThreadStarter.
  CallbackThread(Endpoint& endpoint, const char* purpose);
  // Runs the pending callbacks. It may be called from a callback.
  ~CallbackThread() TENURE_EXCLUDES_SESSION_LOCK;

  void Post(std::function<void()> callback) TENURE_REQUIRES_SESSION_LOCK;
  // Thread-safe. A callback that is running is not pending.
  [[nodiscard]] bool HasPendingCallbacks() const { return pool_.HasQueuedJobs(); }

 private:
  ThreadStarter starter_;
  // Destroyed first, because the remaining callbacks may call Post.
  ThreadPool pool_{1, ThreadPool::ShutdownPolicy::kRunQueued};
};

}  // namespace tenure
