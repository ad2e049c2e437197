#include "core_worker/threads/thread_starter.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "common/config/runtime_config.h"
#include "common/os/files.h"

namespace tenure {

ThreadStarter::ThreadStarter(Endpoint& endpoint, const char* purpose,
                             std::function<void()> create_thread)
    : purpose_(purpose),
      create_thread_(std::move(create_thread)),
      backoff_(endpoint.config().min_retry_backoff, endpoint.config().max_retry_backoff),
      retry_timer_(endpoint.timers(), [this] {
        session_mutex.AssertHeld();
        StartThread();
      }) {}

ThreadStarter::~ThreadStarter() {
  const MutexLock lock(session_mutex);
  retry_timer_.Disarm();
}

void ThreadStarter::StartThread() {
  if (retry_timer_.armed()) return;
  try {
    create_thread_();
    backoff_.Reset();
  } catch (const std::system_error& error) {
    if (backoff_.failure_count() == 0) {
      WriteAll(STDERR_FILENO,
               absl::StrCat("tenure: Cannot start a thread for ", purpose_, " in process ",
                            getpid(), ": ", error.code().message(),
                            ". Retrying. Check `ulimit -u`, `ulimit -v` and the cgroup's "
                            "pids.max.\n"))
          .IgnoreError();
    }
    retry_timer_.FireWithin(backoff_.NextDelay());
  }
}

}  // namespace tenure
