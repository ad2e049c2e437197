#pragma once

#include <array>
#include <cstdint>
#include <set>

#include "tests/sim/process.h"

namespace tenure::sim {

// The calls of one worker that overlap: async tasks, and the calls of async and threaded actors.
// Each runs as a fiber of the process. The async ones share one thread, which they leave in every
// wait that would release a CPU, as a coroutine does in co_await.
class ConcurrentCalls {
 public:
  explicit ConcurrentCalls(Process& worker) : worker_(worker) {}

  // Whether the started `task` needs a fiber of its own.
  [[nodiscard]] bool IsConcurrent(const RunningTask& task) const;
  // Whether no async call is running, so that another call may start.
  [[nodiscard]] bool is_thread_free() const { return is_thread_free_; }

  // Call these two when any task has started, and when it has replied.
  void OnTaskStarted(const RunningTask& task);
  void OnTaskFinished(bool is_async);
  // Call it when the arguments of `task` have been fetched.
  void OnArgumentsFetched(const RunningTask& task) { fetching_tasks_.erase(&task); }
  // Applies the actor's concurrency groups.
  void OnConstructorInvoked(Label label);

  // Runs `body`, the user code of `task`, and checks the actor's limits.
  Co<> RunBody(RunningTask& task, Label label, Co<> body);

 private:
  // The fiber's replacement for a blocking wait.
  Co<> SuspendUntil(RunningTask& task, Label label, std::function<bool()> done, Time deadline);

  // A worker starts another thread for its suspended tasks while an async task is blocked.
  [[nodiscard]] bool IsBlockedOnLostArgument() const;

  Process& worker_;
  std::set<const RunningTask*> fetching_tasks_;  // async, and not methods
  bool is_thread_free_ = true;
  // By concurrency group. An actor without groups uses only the first.
  std::array<std::uint32_t, 2> limits_{1, 0};
  std::array<std::uint32_t, 2> in_progress_counts_{};
};

// Draws the concurrency options of a new actor.
void DrawActorConcurrency(Random& random, std::uint32_t concurrent_odds, ObjectModel& model);

}  // namespace tenure::sim
