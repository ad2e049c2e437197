#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace tenure {

// Runs blocking jobs in FIFO order on at most `max_threads` threads, which start on demand and
// block asynchronous signals. Thread-safe.
class ThreadPool {
 public:
  // What the destructor does with the jobs that have not started.
  enum class ShutdownPolicy : std::uint8_t { kDiscardQueued, kRunQueued };

  explicit ThreadPool(std::size_t max_threads,
                      ShutdownPolicy shutdown_policy = ShutdownPolicy::kDiscardQueued);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  // Joins the threads. A job may destroy the pool; its own thread is then detached.
  ~ThreadPool();

  // Queues `job`. If the pool has no thread and cannot start one, runs `job` before returning.
  void Submit(std::function<void()> job);
  // Queues `job` and never runs it in the caller. Returns false if the pool has no thread and
  // cannot start one; `job` then stays queued until a later call starts a thread.
  [[nodiscard]] bool Enqueue(std::function<void()> job);

  // Starts a thread if the pool has none. Throws std::system_error if that fails.
  void EnsureThread();

  // Whether a job is waiting for a thread.
  [[nodiscard]] bool HasQueuedJobs() const;

 private:
  struct State;

  // Shared with the threads, because one of them may outlive the pool.
  const std::shared_ptr<State> state_;
};

}  // namespace tenure
