#include "core_worker/executor/executor_thread_pool.h"

#include <pthread.h>

#include <cstdint>
#include <vector>

namespace tenure {
namespace {

// With two, a thread that takes a short task need not wake another to take its place.
constexpr std::uint32_t kMaxPollingThreads = 2;
constexpr std::uint32_t kMaxAsyncTaskThreads = 1024;

// Call it when no task can start. If a queued call needs a slot, or the worker must exit, returns
// the calls whose caller has died and that wait for an AsyncEvent, which may never be set.
std::vector<ReceivedTask*> FindBlockingOrphanedCalls(const CoreWorkerView& view) {
  std::vector<ReceivedTask*> calls;
  const TaskReceiver& receiver = view.task_receiver;
  if (!receiver.exit_requested() && !receiver.HasReadyTask()) return calls;
  const AsyncTaskTable::TaskMap& tasks = receiver.async_tasks().tasks();
  for (auto next = tasks.begin(); next != tasks.end();) {
    ReceivedTask& task = *next->second;
    if (!view.endpoint.IsDown(task.caller)) {
      next = tasks.upper_bound({task.caller, UINT64_MAX});
      continue;
    }
    // Every TaskCoroutine of a real worker is a ScheduledCoroutine.
    const auto* coroutine = static_cast<const ScheduledCoroutine*>(task.async.coroutine);
    if (coroutine != nullptr && coroutine->IsWaitingForEvent()) calls.push_back(&task);
    ++next;
  }
  return calls;
}

}  // namespace

ExecutorThreadPool::ExecutorThreadPool(Endpoint& endpoint)
    : starter_(endpoint, "concurrent calls", [this] {
        session_mutex.AssertHeld();
        CreateThread();
      }) {}

void ExecutorThreadPool::ExecuteTasks() {
  SessionGuard guard;
  state_.scheduler.set_loop(&guard->loop());
  TaskExecutor executor(guard, state_);
  for (Work work = WaitForWork(guard); work != Work::kStop; work = WaitForWork(guard)) {
    if (work == Work::kStartTask) {
      StartTask(guard, executor);
    } else if (work == Work::kResumeCoroutine) {
      ResumeCoroutine(guard);
    } else if (work == Work::kInterruptOrphanedCalls) {
      for (ReceivedTask* call : FindBlockingOrphanedCalls(guard->core_worker().view())) {
        AsyncTaskTable::InterruptTask(*call);
      }
    } else {
      TrimHeap(guard);
    }
  }
  // Before the lock is released, or another thread could start a task that arrives late.
  guard->core_worker().StopExecuting();
  standby_.NotifyAll();
}

void ExecutorThreadPool::DestroyActor() {
  std::vector<std::thread> threads;
  {
    const MutexLock lock(session_mutex);
    threads.swap(threads_);
  }
  for (std::thread& thread : threads) thread.join();
  state_.actor.reset();
}

ExecutorThreadPool::Work ExecutorThreadPool::FindWork(const CoreWorker& core_worker) const {
  if (active_async_count_ != 0) return Work::kNone;
  const TaskLifecycle& lifecycle = core_worker.task_lifecycle();
  if (lifecycle.activity_check_count() != trimmed_check_count_ &&
      lifecycle.running_task_count() == 0 && !is_trimming_) {
    return Work::kTrimHeap;
  }
  const bool can_resume = state_.scheduler.ready_count() != 0;
  if (can_resume && resume_quota_ != 0) return Work::kResumeCoroutine;
  if (core_worker.CanStartTask()) return Work::kStartTask;
  if (can_resume) return Work::kResumeCoroutine;
  const bool has_suspended_calls = lifecycle.running_task_count() > lifecycle.busy_thread_count();
  if (has_suspended_calls && !FindBlockingOrphanedCalls(core_worker.view()).empty()) {
    return Work::kInterruptOrphanedCalls;
  }
  return core_worker.ShouldStopExecuting() ? Work::kStop : Work::kNone;
}

ExecutorThreadPool::Work ExecutorThreadPool::WaitForWork(SessionGuard& guard) {
  const CoreWorker& core_worker = guard->core_worker();
  CoroutineScheduler& scheduler = state_.scheduler;
  while (true) {
    scheduler.WakeExpired();
    if (const Work work = FindWork(core_worker); work != Work::kNone) {
      if (polling_count_ == 0 && thread_count_ > 1) standby_.NotifyOne();
      return work;
    }
    if (polling_count_ == kMaxPollingThreads) {
      guard->loop().Flush();
      standby_.Wait(session_mutex);
      continue;
    }
    const Time deadline = scheduler.GetNextDeadline();
    ++polling_count_;
    guard.WaitUntil(
        [&] {
          return FindWork(core_worker) != Work::kNone || scheduler.GetNextDeadline() < deadline;
        },
        deadline, CpuReleasePolicy::kRetain);
    --polling_count_;
  }
}

void ExecutorThreadPool::StartTask(SessionGuard& guard, TaskExecutor& executor) {
  const TaskLifecycle& lifecycle = guard->core_worker().task_lifecycle();
  const wire::PushTaskRequest& request = executor.StartTask();
  const bool is_async_task = request.kind() == wire::NORMAL_TASK && request.is_async();
  const bool is_threaded = request.kind() == wire::ACTOR_TASK && lifecycle.max_thread_count() > 1;
  // One idle thread must remain to start the next task.
  if (is_threaded && lifecycle.busy_thread_count() == thread_count_ &&
      thread_count_ < lifecycle.max_thread_count()) {
    StartThread();
  }
  if (is_async_task) BeginAsyncTask(guard);
  executor.RunTask(is_threaded || thread_count_ > 1);
  if (is_async_task) EndAsyncTask(guard);
  resume_quota_ = state_.scheduler.ready_count();
}

void ExecutorThreadPool::ResumeCoroutine(SessionGuard& guard) {
  if (resume_quota_ != 0) --resume_quota_;
  TaskInvocation& call = *state_.scheduler.PopReady().call();
  const bool is_async_task = call.task().request().kind() == wire::NORMAL_TASK;
  if (is_async_task) BeginAsyncTask(guard);
  call.Resume(guard, thread_count_ > 1);
  if (is_async_task) EndAsyncTask(guard);
}

void ExecutorThreadPool::TrimHeap(SessionGuard& guard) {
  const TaskLifecycle& lifecycle = guard->core_worker().task_lifecycle();
  trimmed_check_count_ = lifecycle.activity_check_count();
  is_trimming_ = true;
  guard.RunUnlocked([this, is_idle = lifecycle.is_idle()] { heap_trimmer_.MaybeTrim(is_idle); });
  is_trimming_ = false;
}

void ExecutorThreadPool::BeginAsyncTask(SessionGuard& guard) {
  ++active_async_count_;
  guard.SetThreadBlockingObserver(this);
}

void ExecutorThreadPool::EndAsyncTask(SessionGuard& guard) {
  --active_async_count_;
  guard.SetThreadBlockingObserver(nullptr);
}

void ExecutorThreadPool::OnThreadBlocked() {
  session_mutex.AssertHeld();
  --active_async_count_;
  ++blocked_async_count_;
  if (blocked_async_count_ == thread_count_ && thread_count_ < kMaxAsyncTaskThreads) StartThread();
}

void ExecutorThreadPool::OnThreadUnblocked() {
  --blocked_async_count_;
  ++active_async_count_;
}

void ExecutorThreadPool::StartThread() {
  pthread_sigmask(SIG_SETMASK, nullptr, &signal_mask_);
  starter_.StartThread();
}

void ExecutorThreadPool::CreateThread() {
  // A retry may run on the event loop's thread, which blocks every signal.
  threads_.emplace_back([this, signal_mask = signal_mask_] {
    pthread_sigmask(SIG_SETMASK, &signal_mask, nullptr);
    ExecuteTasks();
  });
  ++thread_count_;
}

}  // namespace tenure
