#pragma once

// The untyped boundary for calls that outlive their `invoke`: deferred calls for language bindings,
// and C++ coroutines. The rules of backend.h apply.

#include <tenure/detail/backend.h>
#include <tenure/detail/export.h>
#include <tenure/detail/function_ref.h>
#include <tenure/ids.h>

#include <coroutine>
#include <cstdint>
#include <memory>
#include <span>

namespace tenure::detail {

// Deferred calls.

// Call it in the `invoke` of a task or a method. The call then stays in progress, and `call` stays
// valid, until FinishCall, while the thread starts other calls. A method counts against its actor's
// `max_concurrency` meanwhile. The arguments are released when `invoke` returns. If `invoke`
// throws, the call fails as usual, and FinishCall must not be called.
TENURE_API void DeferCall(Invocation& call);
// Runs `body` on the calling thread as the remainder of `invoke`: it returns the results through
// `call`, or throws. Then sends the reply. Any thread may call it, even before `invoke` returns.
TENURE_API void FinishCall(Invocation& call, FunctionRef<void()> body);
// The ID of the call's first result. Takes no lock.
TENURE_API ObjectId GetTaskId(const Invocation& call);

// While it exists, the calling thread works for `call`, which determines its runtime context, its
// stop token and the parent of the tasks that it submits. Takes no lock. Scopes may nest.
class TENURE_API CallScope {
 public:
  explicit CallScope(const Invocation& call);
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope();

 private:
  const void* previous_context_;
};

// Call it in an actor's constructor. At most `limits[i]` calls whose `concurrency_group` is i are
// in progress at once, and a full group delays no other. Group 0 is the default. The actor's
// `max_concurrency` should be the sum. Throws UsageError for a limit of 0.
TENURE_API void SetConcurrencyGroups(Invocation& constructor,
                                     std::span<const std::uint32_t> limits);

// C++ coroutines.

// Shared by the coroutines of one call, each of which awaits the next.
struct CoroutineContext {
  // What to resume when the running coroutine suspends. This keeps the stack constant, which
  // symmetric transfer does only in optimized builds.
  std::coroutine_handle<> next;
  // The last wait ended because the call was cancelled.
  bool is_interrupted = false;
};

// The outermost coroutine of a call, with its arguments.
class AsyncBody {
 public:
  virtual ~AsyncBody() = default;

  // Binds the coroutine, which has not started, to `context`, and returns it.
  virtual std::coroutine_handle<> Bind(CoroutineContext& context) = 0;
  // After the coroutine is done: returns its result through `call`, or rethrows its exception.
  virtual void ReturnResult(Invocation& call) = 0;
};

// Runs `body` as the remainder of `invoke`. If the call is an async task or belongs to an async
// actor, it is deferred when it first suspends. Any other call keeps its thread until it is done.
TENURE_API void RunAsyncCall(Invocation& call, std::unique_ptr<AsyncBody> body);
// Runs the coroutine that `bind` returns on the calling thread until it is done. Needs no runtime.
TENURE_API void RunAsyncBlocking(FunctionRef<std::coroutine_handle<>(CoroutineContext&)> bind);

// Each SuspendFor function arranges for `coroutine` to be resumed, or returns false if it need not
// wait. It throws TaskCancelledError if the call has been cancelled. `context` is null if the
// outermost coroutine is not an Async; `coroutine` then resumes on whichever thread ends the wait.

// Waits until all of `refs` are ready or one has failed. `refs` must stay valid meanwhile.
TENURE_API bool SuspendForRefs(CoroutineContext* context, std::coroutine_handle<> coroutine,
                               Handles refs);
// Blocks the thread if `context` is null.
TENURE_API bool SuspendForTime(CoroutineContext* context, std::coroutine_handle<> coroutine,
                               Timeout duration);

struct EventState;
TENURE_API std::shared_ptr<EventState> CreateEventState();
TENURE_API bool SuspendForEvent(CoroutineContext* context, std::coroutine_handle<> coroutine,
                                EventState& event);
TENURE_API void SetEventState(EventState& event, bool is_set);
TENURE_API bool IsEventSet(const EventState& event);

// Returns a proxy for `coroutine` that any thread may resume once, to schedule `coroutine` on its
// own thread.
TENURE_API std::coroutine_handle<> CreateResumeProxy(CoroutineContext& context,
                                                     std::coroutine_handle<> coroutine);
// For a proxy that will not be resumed, because its coroutine did not suspend.
TENURE_API void DestroyResumeProxy(CoroutineContext& context, std::coroutine_handle<> proxy);

// Clears `context.is_interrupted`, and throws TaskCancelledError.
[[noreturn]] TENURE_API void ThrowInterruption(CoroutineContext& context);

}  // namespace tenure::detail
