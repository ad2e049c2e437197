#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace tenure::sim {

template <class T>
struct CoResult {
  void return_value(T value) { result.emplace(std::move(value)); }
  T Take() { return *std::move(result); }

  std::optional<T> result;
};

template <>
struct CoResult<void> {
  void return_void() {}
  void Take() {}
};

// A lazily started coroutine. It suspends where production would block a thread.
template <class T = void>
class [[nodiscard]] Co {
 public:
  struct Promise;
  using Handle = std::coroutine_handle<Promise>;
  using promise_type = Promise;

  struct Promise : CoResult<T> {
    struct ResumeCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(Handle self) noexcept { return self.promise().caller; }
    };

    Co get_return_object() { return Co(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    ResumeCaller final_suspend() noexcept { return {}; }
    void unhandled_exception() { std::terminate(); }

    std::coroutine_handle<> caller = std::noop_coroutine();
  };

  Co(Co&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Co() {
    if (handle_) handle_.destroy();
  }

  [[nodiscard]] Handle handle() const { return handle_; }

  bool await_ready() { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    return handle_;
  }
  T await_resume() { return handle_.promise().Take(); }

 private:
  explicit Co(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace tenure::sim
