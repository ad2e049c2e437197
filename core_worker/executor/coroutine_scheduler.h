#pragma once

#include <tenure/detail/async_backend.h>

#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>

#include "core_worker/runtime/session.h"

namespace tenure {

class CoroutineScheduler;
class TaskInvocation;

// The coroutines of one call. They are running on one thread, waiting, or in their scheduler's
// ready queue. It can be reused once they are done. It needs the session lock, but no session.
class ScheduledCoroutine final : public detail::CoroutineContext, public TaskCoroutine {
 public:
  // `call` is null for a coroutine that was called directly. `scheduler` must outlive its waits.
  ScheduledCoroutine(CoroutineScheduler& scheduler, TaskInvocation* call)
      : scheduler_(scheduler), call_(call) {}

  static ScheduledCoroutine& FromContext(detail::CoroutineContext& context) {
    return static_cast<ScheduledCoroutine&>(context);
  }
  [[nodiscard]] CoroutineScheduler& scheduler() const { return scheduler_; }
  [[nodiscard]] TaskInvocation* call() const { return call_; }

  void SetOutermost(std::coroutine_handle<> outermost) {
    outermost_ = outermost;
    next = outermost;
  }
  // Runs user code until it waits or is done, and returns whether it is done. If not, call
  // MarkSuspended. Until then no other thread resumes it.
  bool Run() TENURE_EXCLUDES_SESSION_LOCK;
  void MarkSuspended() TENURE_REQUIRES_SESSION_LOCK;
  // Alternates Run with blocking until it is done. It must be its scheduler's only coroutine.
  void RunUntilDone() TENURE_EXCLUDES_SESSION_LOCK;

  // Throws TaskCancelledError if the call has an interrupt that no wait has thrown yet.
  void ThrowIfInterrupted() TENURE_REQUIRES_SESSION_LOCK;
  struct Wait {
    std::coroutine_handle<> resume_point;
    // Detaches the coroutine from what would wake it. Called once, however the wait ends.
    std::function<void()> unregister;
    RefSpan refs;
    bool is_interruptible = true;
    bool is_event = false;  // only code in this process can end it
  };
  void BeginWait(Wait wait) TENURE_REQUIRES_SESSION_LOCK;
  // Ends the wait, and schedules the coroutine. Outside a message handler, call Notify afterwards.
  void Wake() TENURE_REQUIRES_SESSION_LOCK;
  // Ends the wait, if any, of a coroutine that continues running or will be destroyed.
  void CancelWait() TENURE_REQUIRES_SESSION_LOCK;

  [[nodiscard]] bool IsWaitingForEvent() const { return IsWaiting() && wait_.is_event; }

  void OnInterrupt() override;
  [[nodiscard]] RefSpan GetAwaitedRefs() const override { return wait_.refs; }
  [[nodiscard]] std::uint32_t GetWaitCount() const override { return wait_count_; }

 private:
  friend class CoroutineScheduler;

  [[nodiscard]] bool IsWaiting() const { return wait_.unregister != nullptr; }
  // Returns whether an interrupt was pending.
  bool ConsumeInterrupt() TENURE_REQUIRES_SESSION_LOCK;
  void BlockUntilReady() TENURE_EXCLUDES_SESSION_LOCK;

  CoroutineScheduler& scheduler_;
  TaskInvocation* const call_;
  std::coroutine_handle<> outermost_;
  Wait wait_;
  std::uint32_t wait_count_ = 0;
  bool is_running_ = true;
};

// The ready queue and the timers of the coroutines that share a thread.
class CoroutineScheduler {
 public:
  [[nodiscard]] std::size_t ready_count() const { return ready_.size(); }
  // Returns the coroutine that has been ready longest. The caller must Run it.
  ScheduledCoroutine& PopReady() TENURE_REQUIRES_SESSION_LOCK;

  void WaitForDeadline(ScheduledCoroutine& coroutine, std::coroutine_handle<> resume_point,
                       Time deadline) TENURE_REQUIRES_SESSION_LOCK;
  [[nodiscard]] Time GetNextDeadline() const {
    return timers_.empty() ? kNever : timers_.begin()->first;
  }
  void WakeExpired() TENURE_REQUIRES_SESSION_LOCK;

  // The event loop that the scheduler's thread waits in, or null if it has no session.
  void set_loop(WorkerEventLoop* loop) TENURE_REQUIRES_SESSION_LOCK { loop_ = loop; }
  // Wakes that thread if a coroutine is ready.
  void Notify() TENURE_REQUIRES_SESSION_LOCK;

 private:
  friend class ScheduledCoroutine;

  // All of these are accessed under the session lock.
  std::deque<ScheduledCoroutine*> ready_;
  std::multimap<Time, ScheduledCoroutine*> timers_;
  WorkerEventLoop* loop_ = nullptr;
  CondVar wakeup_;  // used while `loop_` is null
};

}  // namespace tenure
