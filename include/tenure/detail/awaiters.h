#pragma once

// What `co_await` does inside an Async coroutine.

#include <tenure/detail/async_backend.h>
#include <tenure/detail/ref_base.h>
#include <tenure/object_ref.h>
#include <tenure/objects.h>

#include <coroutine>
#include <exception>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace tenure::detail {

// The base of the promise of every Async.
struct AsyncPromiseBase;

// Returns null unless `coroutine` is an Async that the library runs.
template <class Promise>
CoroutineContext* GetCoroutineContext(std::coroutine_handle<Promise> coroutine) {
  if constexpr (std::is_base_of_v<AsyncPromiseBase, Promise>) {
    return coroutine.promise().context;
  } else {
    return nullptr;
  }
}

// Returns the result of an await_suspend that passes control to `next`, which may be null.
inline std::coroutine_handle<> TransferTo(CoroutineContext* context, std::coroutine_handle<> next) {
  if (context == nullptr) return next;
  context->next = next;
  return std::noop_coroutine();
}

// The base of the awaitables that resume an Async on its own thread, and so need no proxy.
struct NativeAwaitable {};

// An awaiter of one of the library's waits. `Wait` has Suspend(context, coroutine) and GetResult().
template <class Wait>
class WaitAwaiter : public NativeAwaitable {
 public:
  explicit WaitAwaiter(Wait wait) : wait_(std::move(wait)) {}

  [[nodiscard]] bool await_ready() const noexcept { return false; }
  template <class Promise>
  bool await_suspend(std::coroutine_handle<Promise> coroutine) {
    context_ = detail::GetCoroutineContext(coroutine);
    return wait_.Suspend(context_, coroutine);
  }
  auto await_resume() const {
    if (context_ != nullptr && context_->is_interrupted) ThrowInterruption(*context_);
    return wait_.GetResult();
  }

 private:
  Wait wait_;
  CoroutineContext* context_ = nullptr;
};

template <class T>
Handles GetAwaitedHandles(const ObjectRef<T>& ref) {
  return PrivateAccess::GetHandles(&ref, 1);
}

template <class T>
Handles GetAwaitedHandles(const std::vector<ObjectRef<T>>& refs) {
  return PrivateAccess::GetHandles(refs.data(), refs.size());
}

// It has a copy, because another call may modify the original during the wait.
template <class Refs>
struct RefWait {
  bool Suspend(CoroutineContext* context, std::coroutine_handle<> coroutine) const {
    return SuspendForRefs(context, coroutine, detail::GetAwaitedHandles(refs));
  }
  [[nodiscard]] auto GetResult() const { return tenure::Get(refs); }

  Refs refs;
};

struct TimerWait {
  bool Suspend(CoroutineContext* context, std::coroutine_handle<> coroutine) const {
    return SuspendForTime(context, coroutine, duration);
  }
  void GetResult() const {}

  Timeout duration;
};

struct EventWait {
  bool Suspend(CoroutineContext* context, std::coroutine_handle<> coroutine) const {
    return SuspendForEvent(context, coroutine, *event);
  }
  void GetResult() const {}

  std::shared_ptr<EventState> event;
};

// Applies `operator co_await`, as the language would.
template <class Awaitable>
decltype(auto) GetAwaiter(Awaitable&& awaitable) {
  if constexpr (requires { std::forward<Awaitable>(awaitable).operator co_await(); }) {
    return std::forward<Awaitable>(awaitable).operator co_await();
  } else if constexpr (requires { operator co_await(std::forward<Awaitable>(awaitable)); }) {
    return operator co_await(std::forward<Awaitable>(awaitable));
  } else {
    return static_cast<Awaitable&>(awaitable);
  }
}

// Forwards to an awaiter that cannot be returned from await_transform as it is, since g++ would
// copy it. `Awaiter` is a reference if the operand of co_await is its own awaiter.
template <class Awaiter>
class ForwardingAwaiter {
 public:
  template <class Awaitable>
  ForwardingAwaiter(std::in_place_t /*tag*/, Awaitable&& awaitable)
      : awaiter_(detail::GetAwaiter(std::forward<Awaitable>(awaitable))) {}

  [[nodiscard]] bool await_ready() { return awaiter_.await_ready(); }
  template <class Promise>
  auto await_suspend(std::coroutine_handle<Promise> coroutine) {
    if constexpr (std::is_base_of_v<NativeAwaitable, std::remove_reference_t<Awaiter>>) {
      return awaiter_.await_suspend(coroutine);
    } else {
      return SuspendThroughProxy(coroutine.promise().context, coroutine);
    }
  }
  decltype(auto) await_resume() { return awaiter_.await_resume(); }

 private:
  // Another library's awaiter may resume what it is given on any thread.
  auto SuspendThroughProxy(CoroutineContext* context, std::coroutine_handle<> coroutine) {
    if (context == nullptr) return awaiter_.await_suspend(coroutine);
    const std::coroutine_handle<> proxy = CreateResumeProxy(*context, coroutine);
    try {
      if constexpr (std::is_same_v<decltype(awaiter_.await_suspend(proxy)), bool>) {
        const bool is_suspended = awaiter_.await_suspend(proxy);
        if (!is_suspended) DestroyResumeProxy(*context, proxy);
        return is_suspended;
      } else {
        return awaiter_.await_suspend(proxy);
      }
    } catch (...) {
      DestroyResumeProxy(*context, proxy);
      throw;
    }
  }

  Awaiter awaiter_;
};

struct AsyncPromiseBase {
  struct FinalAwaiter {
    [[nodiscard]] bool await_ready() const noexcept { return false; }
    template <class Promise>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> coroutine) noexcept {
      return TransferTo(coroutine.promise().context, coroutine.promise().continuation);
    }
    void await_resume() const noexcept {}
  };

  [[nodiscard]] std::suspend_always initial_suspend() const noexcept { return {}; }
  [[nodiscard]] FinalAwaiter final_suspend() const noexcept { return {}; }
  void unhandled_exception() noexcept { exception = std::current_exception(); }

  template <class Awaitable>
  auto await_transform(Awaitable&& awaitable) const {
    using Type = std::remove_cvref_t<Awaitable>;
    if constexpr (requires { detail::GetAwaitedHandles(awaitable); }) {
      return WaitAwaiter(RefWait<Type>{std::forward<Awaitable>(awaitable)});
    } else {
      using Awaiter = decltype(detail::GetAwaiter(std::forward<Awaitable>(awaitable)));
      constexpr bool kIsAwaitable = requires(Awaiter awaiter) { awaiter.await_ready(); };
      static_assert(kIsAwaitable,
                    "tenure: co_await needs an ObjectRef, a vector of them, an Async, or another "
                    "awaitable.");
      if constexpr (kIsAwaitable) {
        return ForwardingAwaiter<Awaiter>(std::in_place, std::forward<Awaitable>(awaitable));
      } else {
        return std::suspend_never();
      }
    }
  }

  CoroutineContext* context = nullptr;
  std::coroutine_handle<> continuation;  // null for the outermost coroutine
  std::exception_ptr exception;
};

}  // namespace tenure::detail
