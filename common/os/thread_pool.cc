#include "common/os/thread_pool.h"

#include <deque>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "common/os/signal_mask.h"
#include "common/util/mutex.h"

namespace tenure {

struct ThreadPool::State : std::enable_shared_from_this<State> {
  // Throws std::system_error on failure.
  void StartThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const ScopedSignalBlocker signal_blocker;
    threads.emplace_back([state = shared_from_this()] { state->RunJobs(/*wait=*/true); });
  }

  // Returns null if the queue is empty and either `wait` is false or the pool is stopping.
  std::function<void()> PopJob(bool wait) {
    const MutexLock lock(mutex);
    ++idle_thread_count;
    while (wait && jobs.empty() && !stopping) state_changed.Wait(mutex);
    --idle_thread_count;
    if (jobs.empty() || (stopping && shutdown_policy == ShutdownPolicy::kDiscardQueued)) {
      return nullptr;
    }
    std::function<void()> job = std::move(jobs.front());
    jobs.pop_front();
    return job;
  }

  void RunJobs(bool wait) {
    while (const std::function<void()> job = PopJob(wait)) job();
  }

  std::size_t max_threads = 0;
  ShutdownPolicy shutdown_policy = ShutdownPolicy::kDiscardQueued;
  Mutex mutex;
  CondVar state_changed;
  std::deque<std::function<void()>> jobs ABSL_GUARDED_BY(mutex);
  std::vector<std::thread> threads ABSL_GUARDED_BY(mutex);
  std::size_t idle_thread_count ABSL_GUARDED_BY(mutex) = 0;
  bool stopping ABSL_GUARDED_BY(mutex) = false;
};

ThreadPool::ThreadPool(std::size_t max_threads, ShutdownPolicy shutdown_policy)
    : state_(std::make_shared<State>()) {
  state_->max_threads = max_threads;
  state_->shutdown_policy = shutdown_policy;
}

ThreadPool::~ThreadPool() {
  State& state = *state_;
  std::vector<std::thread> threads;
  {
    const MutexLock lock(state.mutex);
    state.stopping = true;
    threads.swap(state.threads);
  }
  state.state_changed.NotifyAll();
  if (threads.empty()) state.RunJobs(/*wait=*/false);
  for (std::thread& thread : threads) {
    if (thread.get_id() == std::this_thread::get_id()) {
      thread.detach();
    } else {
      thread.join();
    }
  }
}

void ThreadPool::Submit(std::function<void()> job) {
  if (!Enqueue(std::move(job))) state_->RunJobs(/*wait=*/false);
}

bool ThreadPool::Enqueue(std::function<void()> job) {
  State& state = *state_;
  {
    const MutexLock lock(state.mutex);
    state.jobs.push_back(std::move(job));
    if (state.stopping) return true;
    if (state.jobs.size() > state.idle_thread_count && state.threads.size() < state.max_threads) {
      try {
        state.StartThread();
      } catch (const std::system_error&) {
        // The existing threads run the job later. The next call tries to start one again.
      }
    }
    if (state.threads.empty()) return false;
  }
  state.state_changed.NotifyOne();
  return true;
}

void ThreadPool::EnsureThread() {
  State& state = *state_;
  const MutexLock lock(state.mutex);
  if (state.threads.empty() && !state.stopping) state.StartThread();
}

bool ThreadPool::HasQueuedJobs() const {
  State& state = *state_;
  const MutexLock lock(state.mutex);
  return !state.jobs.empty();
}

}  // namespace tenure
