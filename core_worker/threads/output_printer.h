#pragma once

#include <tenure/detail/language_runtime.h>

#include <cstdint>
#include <functional>
#include <string>

#include "common/ipc/client/worker_event_loop.h"
#include "core_worker/threads/callback_thread.h"

namespace tenure {

namespace wire {
class WorkerOutput;
}

// Writes warnings, and the output of a job's workers, to this process's standard output and error.
// It uses a thread of its own, so a stalled reader stalls only the workers that print. The raylets
// bound the amount of queued output. The destructor writes all that is queued.
class OutputPrinter {
 public:
  // Call it before the loop starts.
  explicit OutputPrinter(WorkerEventLoop& loop);
  // Call it before destruction, if the loop has started.
  void StopReceiving() TENURE_REQUIRES_SESSION_LOCK { output_handler_.Reset(); }

  void PrintWarning(std::string text) TENURE_REQUIRES_SESSION_LOCK;

  // Redirects all of this process's later writes to `handler`, unless it is null. Thread-safe.
  static void SetHandler(detail::OutputHandler handler);
  static bool HasHandler();

  // The number of completed writes. These two need the session lock.
  [[nodiscard]] std::uint64_t printed_count() const { return printed_count_; }
  [[nodiscard]] bool IsIdle() const { return printed_count_ == queued_count_; }

 private:
  void OnWorkerOutput(ProcessId raylet, wire::WorkerOutput& output) TENURE_REQUIRES_SESSION_LOCK;
  // `on_written` may be null. It runs under the session lock.
  void QueueWrite(int fd, std::string text, std::uint32_t pid,
                  std::function<void()> on_written) TENURE_REQUIRES_SESSION_LOCK;

  WorkerEventLoop& loop_;
  std::uint64_t queued_count_ = 0;
  std::uint64_t printed_count_ = 0;
  CallbackThread thread_;
  HandlerRegistration output_handler_;
};

}  // namespace tenure
