#pragma once

#include <pthread.h>

#include <csignal>
#include <initializer_list>

namespace tenure {

// Blocks asynchronous signals in this thread. Threads started meanwhile inherit the mask, so the
// host program's signals go to its own threads. Fault signals stay unblocked: a blocked fault kills
// the process without running the host's handler.
class ScopedSignalBlocker {
 public:
  ScopedSignalBlocker() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault_signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
      sigdelset(&blocked, fault_signal);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, &previous_mask_);
  }
  ScopedSignalBlocker(const ScopedSignalBlocker&) = delete;
  ScopedSignalBlocker& operator=(const ScopedSignalBlocker&) = delete;
  ~ScopedSignalBlocker() { pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr); }

 private:
  sigset_t previous_mask_{};
};

}  // namespace tenure
