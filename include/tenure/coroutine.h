#pragma once

// Tasks and methods as C++20 coroutines.

#include <tenure/detail/arguments.h>
#include <tenure/detail/async_backend.h>
#include <tenure/detail/awaiters.h>
#include <tenure/detail/functions.h>
#include <tenure/object_ref.h>
#include <tenure/objects.h>

#include <coroutine>
#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace tenure {

template <class T>
class Async;

namespace detail {

template <class T>
struct AsyncPromise : AsyncPromiseBase {
  Async<T> get_return_object() { return Async<T>(*this); }
  void return_value(T value) { result.emplace(std::move(value)); }

  std::optional<T> result;
};

template <>
struct AsyncPromise<void> : AsyncPromiseBase {
  Async<void> get_return_object();
  void return_void() const noexcept {}
};

// Owns the frame of a coroutine that has been taken from its Async to be run.
template <class T>
class AsyncAwaiter : public NativeAwaitable {
 public:
  explicit AsyncAwaiter(Async<T>&& async) : async_(std::move(async)) {
    if (!async_.coroutine_) {
      detail::ThrowUsageError("The Async is empty: it was moved from, or has been awaited before.");
    }
  }

  std::coroutine_handle<> Bind(CoroutineContext* context) {
    async_.coroutine_.promise().context = context;
    return async_.coroutine_;
  }

  [[nodiscard]] bool await_ready() const noexcept { return false; }
  template <class Promise>
  std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> caller) {
    CoroutineContext* context = detail::GetCoroutineContext(caller);
    async_.coroutine_.promise().continuation = caller;
    return TransferTo(context, Bind(context));
  }
  T await_resume() {
    AsyncPromise<T>& promise = async_.coroutine_.promise();
    if (promise.exception) std::rethrow_exception(promise.exception);
    if constexpr (!std::is_void_v<T>) return *std::move(promise.result);
  }

 private:
  Async<T> async_;
};

}  // namespace detail

// The return type of a coroutine that is a task, a method, or a helper of one. Remote() gives an
// ObjectRef<T>. The coroutine may co_await an ObjectRef, a vector of them, another Async, SleepFor,
// an AsyncEvent or any other awaitable, and always resumes on its own thread.
//
// A direct call does not start the coroutine. Pass the Async to co_await or Get, once, while the
// arguments that it took by reference are alive.
template <class T = void>
class [[nodiscard]] Async {
  static_assert(!std::is_reference_v<T>, "tenure: Async<T> needs a T that is not a reference.");

 public:
  using promise_type = detail::AsyncPromise<T>;

  Async(Async&& other) noexcept : coroutine_(std::exchange(other.coroutine_, nullptr)) {}
  Async& operator=(Async other) noexcept {
    std::swap(coroutine_, other.coroutine_);
    return *this;
  }
  ~Async() {
    if (coroutine_) coroutine_.destroy();
  }

  // Runs the coroutine, and returns its result or throws its exception.
  detail::AsyncAwaiter<T> operator co_await() { return detail::AsyncAwaiter<T>(std::move(*this)); }

 private:
  friend promise_type;
  friend detail::AsyncAwaiter<T>;

  explicit Async(promise_type& promise)
      : coroutine_(std::coroutine_handle<promise_type>::from_promise(promise)) {}

  std::coroutine_handle<promise_type> coroutine_;
};

// Runs the coroutine on the calling thread, which blocks while it is suspended. Returns its result
// or throws its exception. It needs no Runtime unless the coroutine does.
template <class T>
T Get(Async<T> async) {
  detail::AsyncAwaiter<T> awaiter(std::move(async));
  detail::RunAsyncBlocking(
      [&awaiter](detail::CoroutineContext& context) { return awaiter.Bind(&context); });
  return awaiter.await_resume();
}

// `co_await SleepFor(duration)` suspends an Async. A duration of zero lets other calls run.
[[nodiscard]] inline detail::WaitAwaiter<detail::TimerWait> SleepFor(Timeout duration) {
  return detail::WaitAwaiter(detail::TimerWait{duration.length()});
}

// A flag that coroutines of one process wait for: `co_await event` suspends until Set, unless it is
// set already. Thread-safe, and needs no Runtime.
class AsyncEvent {
 public:
  AsyncEvent() = default;
  AsyncEvent(const AsyncEvent&) = delete;
  AsyncEvent& operator=(const AsyncEvent&) = delete;

  // Schedules the waiting coroutines, in the order in which they began to wait.
  void Set() { detail::SetEventState(*state_, true); }
  // Makes later waits suspend. The coroutines that Set has scheduled still resume.
  void Reset() { detail::SetEventState(*state_, false); }
  [[nodiscard]] bool IsSet() const { return detail::IsEventSet(*state_); }

  detail::WaitAwaiter<detail::EventWait> operator co_await() const {
    return detail::WaitAwaiter(detail::EventWait{state_});
  }

 private:
  std::shared_ptr<detail::EventState> state_ = detail::CreateEventState();
};

namespace detail {

inline Async<void> AsyncPromise<void>::get_return_object() { return Async<void>(*this); }

// A call of a function that returns Async<T>. It owns the arguments, so that reference parameters
// stay valid across suspensions.
template <class T, class Indexes, class... Parameters>
class AsyncFunctionBody;

template <class T, std::size_t... I, class... Parameters>
class AsyncFunctionBody<T, std::index_sequence<I...>, Parameters...> final : public AsyncBody {
 public:
  template <class Callable>
  AsyncFunctionBody(ArgumentReader&& reader, const Callable& function)
      : arguments_{{reader.ReadNext<Parameters>()}...}, awaiter_(CallFunction(reader, function)) {}

  std::coroutine_handle<> Bind(CoroutineContext& context) override {
    return awaiter_.Bind(&context);
  }
  void ReturnResult(Invocation& call) override {
    detail::ReturnResultOf<T>(call, [this] { return awaiter_.await_resume(); });
  }

 private:
  struct Arguments : DecodedArgument<I, Parameters>... {};

  template <class Callable>
  Async<T> CallFunction(const ArgumentReader& reader, const Callable& function) {
    reader.Finish();
    return function(std::move(static_cast<DecodedArgument<I, Parameters>&>(arguments_).value)...);
  }

  Arguments arguments_;
  AsyncAwaiter<T> awaiter_;
};

template <class T>
struct ResultTraits<Async<T>> {
  using Value = T;
  using Refs = ObjectRef<T>;
  static constexpr bool kIsAsync = true;

  // The arguments outlive the coroutine that `function` returns, but `function` does not.
  template <class Parameters, class Callable>
  static void Run(Invocation& call, const Callable& function) {
    RunAsyncCall(call, CreateBody(call, Parameters{}, function));
  }

 private:
  template <class... Parameters, class Callable>
  static std::unique_ptr<AsyncBody> CreateBody(const Invocation& call,
                                               TypeList<Parameters...> /*parameters*/,
                                               const Callable& function) {
    using Body = AsyncFunctionBody<T, std::index_sequence_for<Parameters...>, Parameters...>;
    return std::make_unique<Body>(ArgumentReader(call), function);
  }
};

}  // namespace detail
}  // namespace tenure
