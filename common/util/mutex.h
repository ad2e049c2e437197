#pragma once

// std::mutex and std::condition_variable with the annotations that clang's -Wthread-safety checks.
// Annotate users with ABSL_GUARDED_BY, ABSL_EXCLUSIVE_LOCKS_REQUIRED and ABSL_LOCKS_EXCLUDED.
//
// absl::Mutex is not used: its waiter queues and deadlock detector are process-wide state that is
// shared with the host program, and it cannot be unlocked safely in the child of a fork.

#include <absl/base/thread_annotations.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "common/util/clock.h"

namespace tenure {

// Not recursive. It can be constinit, and is trivially destructible if std::mutex is.
class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }
  // Tells the analysis that the caller holds the mutex, where it cannot infer that: in a lambda or
  // a virtual method. It has no effect at run time.
  void AssertHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  friend class CondVar;

  std::mutex mutex_;
};

// Holds a mutex for its lifetime.
class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) {
    mutex_.lock();
  }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

// Releases a held mutex for its lifetime. The analysis treats the mutex as held in its scope.
class MutexUnlock {
 public:
  explicit MutexUnlock(Mutex& mutex) ABSL_NO_THREAD_SAFETY_ANALYSIS : mutex_(mutex) {
    mutex_.unlock();
  }
  MutexUnlock(const MutexUnlock&) = delete;
  MutexUnlock& operator=(const MutexUnlock&) = delete;
  ~MutexUnlock() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.lock(); }

 private:
  Mutex& mutex_;
};

// Waits may return spuriously, so call them in a loop. Unlike a predicate lambda, the condition of
// a loop is checked by the analysis.
class CondVar {
 public:
  void Wait(Mutex& mutex) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    condition_.wait(lock);
    lock.release();
  }
  // Returns false if `deadline`, which may be kNever, has passed.
  bool WaitUntil(Mutex& mutex, Time deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    // Some builds of libstdc++ convert to the system clock, where a distant deadline overflows.
    const Time until = std::min(deadline, Clock::now() + std::chrono::hours(24));
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    const std::cv_status status = condition_.wait_until(lock, until);
    lock.release();
    return status == std::cv_status::no_timeout || until < deadline;
  }

  void NotifyOne() { condition_.notify_one(); }
  void NotifyAll() { condition_.notify_all(); }

 private:
  std::condition_variable condition_;
};

}  // namespace tenure
