// The library's side of deferred calls and coroutines.

#include <tenure/detail/async_backend.h>
#include <tenure/errors.h>

#include <algorithm>
#include <exception>
#include <list>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "core_worker/executor/coroutine_scheduler.h"
#include "core_worker/executor/task_invocation.h"
#include "core_worker/runtime/session.h"

namespace tenure::detail {

struct EventState {
  struct Waiter {
    ScheduledCoroutine* scheduled;  // null if the library does not run `coroutine`
    std::coroutine_handle<> coroutine;
  };

  bool is_set TENURE_GUARDED_BY_SESSION_LOCK = false;
  std::list<Waiter> waiters TENURE_GUARDED_BY_SESSION_LOCK;
};

namespace {

// A wait whose callbacks cannot be removed, and so may outlive it.
struct SharedWait {
  ScheduledCoroutine* scheduled;  // null once the wait has ended
  std::size_t pending_count;
};

std::shared_ptr<SharedWait> BeginSharedWait(
    ScheduledCoroutine& scheduled, ScheduledCoroutine::Wait wait,
    std::size_t pending_count) TENURE_REQUIRES_SESSION_LOCK {
  auto shared = std::make_shared<SharedWait>(SharedWait{&scheduled, pending_count});
  wait.unregister = [shared] { shared->scheduled = nullptr; };
  scheduled.BeginWait(std::move(wait));
  return shared;
}

// The callbacks share one thread, and do not run concurrently.
void ResumeOnCallbackThread(SessionGuard& guard, std::coroutine_handle<> coroutine,
                            RefSpan refs) TENURE_REQUIRES_SESSION_LOCK {
  const auto pending_count = std::make_shared<std::size_t>(refs.size());
  for (RefState* ref : refs) {
    guard->callback_dispatcher().AddReadyCallback(guard->core_worker(), ToEntry(ref),
                                                  [pending_count, coroutine] {
                                                    --*pending_count;
                                                    if (*pending_count == 0) coroutine.resume();
                                                  });
  }
}

// A coroutine that starts suspended, and destroys itself when it is done.
struct ResumeProxy {
  struct Promise {
    ResumeProxy get_return_object() {
      return {std::coroutine_handle<Promise>::from_promise(*this)};
    }
    [[nodiscard]] std::suspend_always initial_suspend() const noexcept { return {}; }
    [[nodiscard]] std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const noexcept {}
    [[noreturn]] void unhandled_exception() const noexcept { std::terminate(); }
  };
  using promise_type = Promise;

  std::coroutine_handle<> coroutine;
};

void WakeAndNotify(ScheduledCoroutine& scheduled) TENURE_REQUIRES_SESSION_LOCK {
  scheduled.Wake();
  scheduled.scheduler().Notify();
}

void EndSharedWait(const SharedWait& wait) TENURE_EXCLUDES_SESSION_LOCK {
  const MutexLock lock(session_mutex);
  if (wait.scheduled != nullptr) WakeAndNotify(*wait.scheduled);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the frame must own it
ResumeProxy MakeResumeProxy(std::shared_ptr<SharedWait> wait) {
  EndSharedWait(*wait);
  co_return;
}

}  // namespace

void DeferCall(Invocation& call) { TaskInvocation::From(call).Defer(); }

void FinishCall(Invocation& call, FunctionRef<void()> body) {
  TaskInvocation::From(call).Finish(body);
}

ObjectId GetTaskId(const Invocation& call) {
  return TaskInvocation::From(call).task().context().task_id;
}

CallScope::CallScope(const Invocation& call)
    : previous_context_(ExchangeThreadTaskContext(&TaskInvocation::From(call).task().context())) {}

CallScope::~CallScope() {
  ExchangeThreadTaskContext(static_cast<const TaskContext*>(previous_context_));
}

void SetConcurrencyGroups(Invocation& constructor, std::span<const std::uint32_t> limits) {
  if (TaskInvocation::From(constructor).task().request().kind() != wire::ACTOR_CREATION_TASK) {
    throw UsageError("Concurrency groups can be set only in an actor's constructor.");
  }
  if (std::ranges::find(limits, 0U) != limits.end()) {
    throw UsageError("Invalid limit 0 for a concurrency group: expected 1 or more.");
  }
  const SessionGuard guard;
  guard->core_worker().SetConcurrencyGroups(limits);
}

void RunAsyncCall(Invocation& call, std::unique_ptr<AsyncBody> body) {
  TaskInvocation::From(call).RunAsync(std::move(body));
}

void RunAsyncBlocking(FunctionRef<std::coroutine_handle<>(CoroutineContext&)> bind) {
  CoroutineScheduler scheduler;
  ScheduledCoroutine scheduled(scheduler, nullptr);
  scheduled.SetOutermost(bind(scheduled));
  scheduled.RunUntilDone();
}

bool SuspendForRefs(CoroutineContext* context, std::coroutine_handle<> coroutine, Handles refs) {
  if (refs.empty()) return false;
  SessionGuard guard;
  const RefSpan entries = guard->GetEntries(refs);
  if (context != nullptr) ScheduledCoroutine::FromContext(*context).ThrowIfInterrupted();
  std::size_t pending_count = 0;
  for (RefState* ref : entries) {
    if (ToEntry(ref).error() != nullptr) return false;
    if (!ToEntry(ref).ready()) ++pending_count;
  }
  if (pending_count == 0) return false;
  if (context == nullptr) {
    ResumeOnCallbackThread(guard, coroutine, entries);
    return true;
  }
  const std::shared_ptr<SharedWait> wait =
      BeginSharedWait(ScheduledCoroutine::FromContext(*context),
                      {.resume_point = coroutine, .refs = entries}, pending_count);
  for (RefState* ref : entries) {
    ObjectEntry& entry = ToEntry(ref);
    if (entry.ready()) continue;
    guard->core_worker().WaitReadyAsync(entry, [wait, &entry] {
      session_mutex.AssertHeld();
      --wait->pending_count;
      const bool is_over = wait->pending_count == 0 || entry.error() != nullptr;
      if (is_over && wait->scheduled != nullptr) wait->scheduled->Wake();
    });
  }
  return true;
}

bool SuspendForTime(CoroutineContext* context, std::coroutine_handle<> coroutine,
                    Timeout duration) {
  if (context == nullptr) {
    std::this_thread::sleep_for(duration);
    return false;
  }
  ScheduledCoroutine& scheduled = ScheduledCoroutine::FromContext(*context);
  const Time deadline = ToDeadline(duration);
  const MutexLock lock(session_mutex);
  scheduled.ThrowIfInterrupted();
  scheduled.scheduler().WaitForDeadline(scheduled, coroutine, deadline);
  return true;
}

std::shared_ptr<EventState> CreateEventState() { return std::make_shared<EventState>(); }

bool SuspendForEvent(CoroutineContext* context, std::coroutine_handle<> coroutine,
                     EventState& event) {
  ScheduledCoroutine* scheduled =
      context != nullptr ? &ScheduledCoroutine::FromContext(*context) : nullptr;
  const MutexLock lock(session_mutex);
  if (scheduled != nullptr) scheduled->ThrowIfInterrupted();
  if (event.is_set) return false;
  const auto waiter = event.waiters.insert(event.waiters.end(), {scheduled, coroutine});
  if (scheduled != nullptr) {
    const auto unregister = [&event, waiter] {
      session_mutex.AssertHeld();
      event.waiters.erase(waiter);
    };
    scheduled->BeginWait({.resume_point = coroutine, .unregister = unregister, .is_event = true});
  }
  return true;
}

void SetEventState(EventState& event, bool is_set) {
  std::vector<std::coroutine_handle<>> unscheduled;
  {
    const MutexLock lock(session_mutex);
    event.is_set = is_set;
    while (is_set && !event.waiters.empty()) {
      const EventState::Waiter waiter = event.waiters.front();
      if (waiter.scheduled != nullptr) {
        WakeAndNotify(*waiter.scheduled);
      } else {
        unscheduled.push_back(waiter.coroutine);
        event.waiters.pop_front();
      }
    }
  }
  for (const std::coroutine_handle<> coroutine : unscheduled) coroutine.resume();
}

bool IsEventSet(const EventState& event) {
  const MutexLock lock(session_mutex);
  return event.is_set;
}

std::coroutine_handle<> CreateResumeProxy(CoroutineContext& context,
                                          std::coroutine_handle<> coroutine) {
  ScheduledCoroutine& scheduled = ScheduledCoroutine::FromContext(context);
  const MutexLock lock(session_mutex);
  scheduled.ThrowIfInterrupted();
  // The other library refers to its awaiter, which is in the frame, until it resumes the proxy.
  const ScheduledCoroutine::Wait wait{.resume_point = coroutine, .is_interruptible = false};
  return MakeResumeProxy(BeginSharedWait(scheduled, wait, 1)).coroutine;
}

void DestroyResumeProxy(CoroutineContext& context, std::coroutine_handle<> proxy) {
  proxy.destroy();
  const MutexLock lock(session_mutex);
  ScheduledCoroutine::FromContext(context).CancelWait();
}

void ThrowInterruption(CoroutineContext& context) {
  context.is_interrupted = false;
  throw TaskCancelledError("The call was cancelled while it waited in co_await.");
}

}  // namespace tenure::detail
