#pragma once

// The return type of a task or a method that yields a stream of items.

#include <tenure/coroutine.h>
#include <tenure/detail/awaiters.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/functions.h>
#include <tenure/detail/serialization/codec.h>
#include <tenure/detail/stream_backend.h>
#include <tenure/object_ref.h>
#include <tenure/stream.h>

#include <coroutine>
#include <cstddef>
#include <exception>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

namespace tenure {

// A coroutine that yields values of type T. It starts when its first item is requested, and may
// co_await whatever an Async may.
//
//   Generator<int> Count(int limit) { for (int i = 0; i < limit; ++i) co_yield i; }
//
// As a task or a method, it is read through an ObjectRefGenerator<T>, and its arguments live as
// long as it does. Called directly, it is an input range that rethrows the coroutine's exception.
template <class T>
class [[nodiscard]] Generator {
  static_assert(std::is_object_v<T> && std::is_same_v<T, std::remove_cv_t<T>>,
                "tenure: the T of Generator<T> must be a value type: not void, const or a "
                "reference.");

 public:
  // NOLINTNEXTLINE(readability-identifier-naming): the language's name
  class promise_type : public detail::AsyncPromiseBase {
   public:
    Generator get_return_object() { return Generator(Coroutine::from_promise(*this)); }
    // The operand of co_yield lives until the coroutine resumes.
    FinalAwaiter yield_value(const T& item) noexcept {
      item_ = std::addressof(item);
      movable_item_ = nullptr;
      return {};
    }
    FinalAwaiter yield_value(T&& item) noexcept {
      item_ = std::addressof(item);
      movable_item_ = std::addressof(item);
      return {};
    }
    void return_void() const noexcept {}

   private:
    friend Generator;

    // Moves from an rvalue operand, whether or not the item was sent, so that the generator sees
    // the same state in every attempt and in a direct call. That also releases the operand's refs,
    // so that the objects that only the item references change owner.
    void ReleaseItem() {
      [[maybe_unused]] T* const item = std::exchange(movable_item_, nullptr);
      if constexpr (!std::is_trivially_destructible_v<T> && std::is_move_constructible_v<T>) {
        if (item != nullptr) static_cast<void>(T(std::move(*item)));
      }
    }

    const T* item_ = nullptr;
    T* movable_item_ = nullptr;  // `item_`, if the operand was an rvalue
  };

  class Iterator {
   public:
    using value_type = T;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    explicit Iterator(Generator& generator) : generator_(&generator) { ++*this; }

    const T& operator*() const { return *generator_->coroutine_.promise().item_; }
    Iterator& operator++() {
      if (generator_->coroutine_) generator_->coroutine_.promise().ReleaseItem();
      if (!tenure::Get(generator_->ProduceItem())) generator_ = nullptr;
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return generator_ == nullptr; }

   private:
    Generator* generator_ = nullptr;
  };

  Generator(Generator&& other) noexcept : coroutine_(std::exchange(other.coroutine_, {})) {}
  Generator& operator=(Generator other) noexcept {
    std::swap(coroutine_, other.coroutine_);
    return *this;
  }
  // Destroys the local variables of an unfinished coroutine.
  ~Generator() {
    if (coroutine_) coroutine_.destroy();
  }

  [[nodiscard]] Iterator begin() { return Iterator(*this); }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  friend struct detail::ResultTraits<Generator>;

  using Coroutine = std::coroutine_handle<promise_type>;

  // Runs the coroutine to its next co_yield. The result is false if it has ended.
  struct ItemAwaiter : detail::NativeAwaitable {
    [[nodiscard]] bool await_ready() const noexcept { return !coroutine || coroutine.done(); }
    template <class Promise>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> reader) const {
      promise_type& promise = coroutine.promise();
      promise.context = reader.promise().context;
      promise.continuation = reader;
      return detail::TransferTo(promise.context, coroutine);
    }
    bool await_resume() const {
      if (coroutine && coroutine.promise().exception) {
        std::rethrow_exception(coroutine.promise().exception);
      }
      return !await_ready();
    }

    Coroutine coroutine;
  };

  explicit Generator(Coroutine coroutine) : coroutine_(coroutine) {}

  Async<bool> ProduceItem() {
    ItemAwaiter next_item{{}, coroutine_};
    co_return co_await next_item;
  }

  // The body of a remote call.
  static Async<void> SendItems(detail::Invocation& call, Generator generator) {
    const std::unique_ptr<detail::StreamWriter> writer = detail::OpenStreamWriter(call);
    const bool can_block = !writer->IsAsync();
    ItemAwaiter next_item{{}, generator.coroutine_};
    while (true) {
      const detail::StreamStatus status = can_block ? writer->Wait() : writer->Flush();
      if (status == detail::StreamStatus::kClosed) break;
      if (status == detail::StreamStatus::kSuspended) {
        const auto resumed =
            detail::PrivateAccess::WrapHandle<ObjectRef<void>>(writer->GetResumeRef());
        co_await resumed;
        continue;
      }
      const bool has_item = co_await next_item;
      if (!has_item) break;
      generator.WriteItem(*writer);
    }
  }

  void WriteItem(detail::StreamWriter& writer) {
    const auto write = [&writer](const detail::OutgoingValue& value) { writer.Write(value); };
    promise_type& promise = coroutine_.promise();
    if (writer.BeginItem()) detail::Encode(*promise.item_, write);
    promise.ReleaseItem();
  }

  Coroutine coroutine_;
};

namespace detail {

template <class T>
struct ResultTraits<Generator<T>> {
  using Value = T;
  using Refs = ObjectRefGenerator<T>;

  template <class Parameters, class Callable>
  static void Run(Invocation& call, const Callable& function) {
    ResultTraits<Async<void>>::Run<Parameters>(call, [&]<class... A>(A&&... arguments) {
      return Generator<T>::SendItems(call, function(std::forward<A>(arguments)...));
    });
  }
};

}  // namespace detail
}  // namespace tenure
