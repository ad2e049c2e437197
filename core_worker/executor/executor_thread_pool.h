#pragma once

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

#include "common/os/heap_trimmer.h"
#include "core_worker/executor/task_executor.h"
#include "core_worker/threads/thread_starter.h"

namespace tenure {

// The threads that start tasks and resume coroutines: the main thread, and more as they are needed.
//
// A concurrent actor has a thread for each call in progress, and an async actor has only one. Async
// tasks run one at a time. If one blocks in Get or Wait, another thread takes over, because it may
// be waiting for a task that is suspended in this process.
class ExecutorThreadPool final : private BlockingObserver {
 public:
  explicit ExecutorThreadPool(Endpoint& endpoint);

  // Returns once the raylet has requested an exit, and no task is in progress or ready.
  void ExecuteTasks() TENURE_EXCLUDES_SESSION_LOCK;
  // Also joins the additional threads, so that their thread_local destructors finish.
  void DestroyActor() TENURE_EXCLUDES_SESSION_LOCK;

 private:
  enum class Work : std::uint8_t {
    kNone,
    kStartTask,
    kResumeCoroutine,
    kInterruptOrphanedCalls,
    kTrimHeap,
    kStop,
  };

  [[nodiscard]] Work FindWork(const CoreWorker& core_worker) const;
  // Never returns kNone.
  Work WaitForWork(SessionGuard& guard) TENURE_REQUIRES_SESSION_LOCK;
  void StartTask(SessionGuard& guard, TaskExecutor& executor) TENURE_REQUIRES_SESSION_LOCK;
  void ResumeCoroutine(SessionGuard& guard) TENURE_REQUIRES_SESSION_LOCK;
  void TrimHeap(SessionGuard& guard) TENURE_REQUIRES_SESSION_LOCK;
  void BeginAsyncTask(SessionGuard& guard) TENURE_REQUIRES_SESSION_LOCK;
  void EndAsyncTask(SessionGuard& guard) TENURE_REQUIRES_SESSION_LOCK;
  void OnThreadBlocked() override;
  void OnThreadUnblocked() override;
  void StartThread() TENURE_REQUIRES_SESSION_LOCK;
  void CreateThread() TENURE_REQUIRES_SESSION_LOCK;

  ExecutorState state_;
  sigset_t signal_mask_ TENURE_GUARDED_BY_SESSION_LOCK{};
  std::vector<std::thread> threads_ TENURE_GUARDED_BY_SESSION_LOCK;
  // The members below are accessed under the session lock, also by the predicates of waits.
  std::uint32_t thread_count_ = 1;
  // Idle threads that wait in the event loop. The others wait for `standby_`, so that one task
  // does not wake them all.
  std::uint32_t polling_count_ = 0;
  CondVar standby_;
  // Threads that are in an async task.
  std::uint32_t active_async_count_ = 0;
  std::uint32_t blocked_async_count_ = 0;
  // How many ready coroutines precede the next task.
  std::size_t resume_quota_ = 0;
  std::uint64_t trimmed_check_count_ = 0;
  bool is_trimming_ = false;
  HeapTrimmer heap_trimmer_;  // used only by the thread that set `is_trimming_`
  ThreadStarter starter_;
};

}  // namespace tenure
