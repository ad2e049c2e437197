#pragma once

#include <functional>

#include "common/rpc/endpoint.h"
#include "common/util/backoff.h"
#include "core_worker/threads/session_mutex.h"

namespace tenure {

// Starts a thread, and retries with backoff while the system is out of threads or memory. The first
// of consecutive failures is reported on standard error.
class ThreadStarter {
 public:
  // `create_thread` throws std::system_error on failure. It runs under the session lock, and a
  // retry may run it on any thread. `purpose` completes "Cannot start a thread for ...".
  ThreadStarter(Endpoint& endpoint, const char* purpose, std::function<void()> create_thread);
  // Cancels a pending retry.
  ~ThreadStarter() TENURE_EXCLUDES_SESSION_LOCK;

  // Does nothing if a retry is pending.
  void StartThread() TENURE_REQUIRES_SESSION_LOCK;

 private:
  const char* const purpose_;
  const std::function<void()> create_thread_;
  Backoff backoff_ TENURE_GUARDED_BY_SESSION_LOCK;
  Timer retry_timer_ TENURE_GUARDED_BY_SESSION_LOCK;
};

}  // namespace tenure
