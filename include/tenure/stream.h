#pragma once

// Reading the items of a generator task or method.

#include <tenure/coroutine.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/call_builder.h>
#include <tenure/detail/ref_base.h>
#include <tenure/detail/serialization/codec.h>
#include <tenure/detail/stream_backend.h>
#include <tenure/errors.h>
#include <tenure/object_ref.h>
#include <tenure/objects.h>
#include <tenure/task.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace tenure {
namespace detail {

// Closes a stream when it is destroyed.
class StreamOwner {
 public:
  explicit StreamOwner(Handle stream) : stream_(std::move(stream)) {}
  StreamOwner(const StreamOwner&) = delete;
  StreamOwner& operator=(const StreamOwner&) = delete;
  ~StreamOwner() { CloseStream(stream_); }

  [[nodiscard]] const Handle& stream() const { return stream_; }

 private:
  Handle stream_;
};

}  // namespace detail

// The items of a call whose function returns Generator<T>, in order. Each is an ordinary object of
// this process, and outlives the stream. If the generator fails, the last ref has the error.
//
// Copies share one position, so each item goes to one reader, and threads may read at once.
// Destroying the last copy cancels the generator and frees the unread items. A default or
// moved-from stream is null, and using it is a UsageError. A stream cannot be serialized.
template <class T>
class ObjectRefGenerator {
 public:
  // An input iterator. Its first comparison or dereference at each position waits as Next() does,
  // so std::views::take consumes no extra item.
  class Iterator {
   public:
    using value_type = ObjectRef<T>;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    explicit Iterator(const ObjectRefGenerator& stream) : stream_(&stream) {}
    // Not copyable, because an item that a copy fetched would be lost.
    Iterator(Iterator&&) noexcept = default;
    Iterator& operator=(Iterator&&) noexcept = default;
    ~Iterator() = default;

    ObjectRef<T>& operator*() const { return *FetchItem(); }
    ObjectRef<T>* operator->() const { return &*FetchItem(); }
    Iterator& operator++() {
      FetchItem().reset();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !FetchItem().has_value(); }

   private:
    std::optional<ObjectRef<T>>& FetchItem() const {
      if (!item_ && stream_ != nullptr) item_ = stream_->Next();
      return item_;
    }

    const ObjectRefGenerator* stream_ = nullptr;
    mutable std::optional<ObjectRef<T>> item_;
  };

  ObjectRefGenerator() = default;

  // Waits for the next item, and returns std::nullopt at the end. Throws GetTimeoutError, after
  // which no item is lost.
  std::optional<ObjectRef<T>> Next(Timeout timeout = {}) const {
    detail::Handle item = detail::ReadStream(GetHandle(), timeout.length());
    if (item.state() == nullptr) return std::nullopt;
    return detail::PrivateAccess::WrapHandle<ObjectRef<T>>(std::move(item));
  }
  // `co_await stream.NextAsync()` returns as Next() does, without blocking the thread.
  Async<std::optional<ObjectRef<T>>> NextAsync() const { return AwaitNextItem(*this); }

  // Starts at the first unread item.
  [[nodiscard]] Iterator begin() const { return Iterator(*this); }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

  // A ref that is ready once Next would not wait, for OnReady. Call it again after each Next.
  [[nodiscard]] ObjectRef<void> Ready() const {
    return detail::PrivateAccess::WrapHandle<ObjectRef<void>>(
        detail::GetStreamReadyRef(GetHandle()));
  }
  // A ref that is ready when the generator has ended, with its error if it failed. A generator
  // cannot end while MaxBuffered items are unread.
  [[nodiscard]] ObjectRef<void> Completed() const {
    return detail::PrivateAccess::WrapHandle<ObjectRef<void>>(GetHandle());
  }

  // Releases this copy, and becomes null.
  void Reset() noexcept { owner_.reset(); }
  explicit operator bool() const noexcept { return owner_ != nullptr; }
  // Whether both are copies of one stream.
  bool operator==(const ObjectRefGenerator&) const = default;

 private:
  friend struct detail::CallSubmitter<ObjectRefGenerator>;

  static Async<std::optional<ObjectRef<T>>> AwaitNextItem(ObjectRefGenerator stream) {
    while (true) {
      const ObjectRef<void> ready = stream.Ready();
      co_await ready;
      try {
        co_return stream.Next(std::chrono::seconds(0));
      } catch (const GetTimeoutError&) {
        // Another reader has taken the item.
      }
    }
  }

  [[nodiscard]] const detail::Handle& GetHandle() const {
    if (owner_ == nullptr) {
      detail::ThrowUsageError(
          "The ObjectRefGenerator is null: it was default-constructed, moved from or Reset.");
    }
    return owner_->stream();
  }

  std::shared_ptr<const detail::StreamOwner> owner_;
};

// Exists only for its compile error.
template <class T>
void Get(const ObjectRefGenerator<T>& /*stream*/, Timeout /*timeout*/ = {}) {
  static_assert(sizeof(T) == 0,
                "tenure: Get needs a ref, not a stream, so iterate over the stream and Get each "
                "item.");
}

// Both vectors preserve the order of Wait's `streams`.
template <class T>
struct StreamWaitResult {
  std::vector<ObjectRefGenerator<T>> ready;
  std::vector<ObjectRefGenerator<T>> pending;
};

// Waits until `count` of the streams have an unread item or have ended, or `timeout` expires. It
// reads no item. `ready` has at most `count` streams.
template <class T>
StreamWaitResult<T> Wait(std::vector<ObjectRefGenerator<T>> streams, std::size_t count = 1,
                         Timeout timeout = {}) {
  std::vector<ObjectRef<void>> signals;
  signals.reserve(streams.size());
  for (const ObjectRefGenerator<T>& stream : streams) signals.push_back(stream.Ready());
  const std::vector<std::size_t> ready_indices = detail::WaitForValues(
      detail::PrivateAccess::GetHandles(signals.data(), signals.size()), count, timeout.length());
  StreamWaitResult<T> result;
  for (const std::size_t index : ready_indices) result.ready.push_back(std::move(streams[index]));
  std::erase_if(streams, [](const ObjectRefGenerator<T>& stream) { return !stream; });
  result.pending = std::move(streams);
  return result;
}

template <class T>
StreamWaitResult<T> Wait(std::initializer_list<ObjectRefGenerator<T>> streams,
                         std::size_t count = 1, Timeout timeout = {}) {
  return tenure::Wait(std::vector<ObjectRefGenerator<T>>(streams), count, timeout);
}

// Stops the generator at its next co_yield, and sets its stop token. The items that it has yielded
// stay readable, and the last ref gets TaskCancelledError.
template <class T>
void Cancel(const ObjectRefGenerator<T>& stream) {
  tenure::Cancel(stream.Completed());
}

// Also cancels, recursively, the unfinished calls that the generator has submitted.
template <class T>
void Cancel(const ObjectRefGenerator<T>& stream, Recursive recursive) {
  tenure::Cancel(stream.Completed(), recursive);
}

// Also kills the worker of a running task.
template <class T>
void Cancel(const ObjectRefGenerator<T>& stream, Force force) {
  tenure::Cancel(stream.Completed(), force);
}

namespace detail {

// Exists only for its compile error.
template <class T>
struct Codec<ObjectRefGenerator<T>, SerializationKind::kUnsupported> {
  static_assert(sizeof(T) == 0,
                "tenure: a stream cannot be serialized, because only its caller can read it; pass "
                "the refs of its items.");

  template <class Out>
  static void Write(Out& /*out*/, const ObjectRefGenerator<T>& /*stream*/) {}
  static ObjectRefGenerator<T> Read(Reader& /*in*/) { return {}; }
};

template <class T>
struct CallSubmitter<ObjectRefGenerator<T>> {
  [[nodiscard]] ObjectRefGenerator<T> Submit(const TaskTarget& target,
                                             const CallRequest& call) const {
    return WrapStream(SubmitStreamTask(call, target.options, max_buffered));
  }
  [[nodiscard]] ObjectRefGenerator<T> Submit(const MethodTarget& target,
                                             const CallRequest& call) const {
    return WrapStream(SubmitStreamMethod(target.actor, call, target.options, max_buffered));
  }

  std::int64_t max_buffered = kDefaultMaxBuffered;

 private:
  static ObjectRefGenerator<T> WrapStream(Handle handle) {
    ObjectRefGenerator<T> stream;
    stream.owner_ = std::make_shared<const StreamOwner>(std::move(handle));
    return stream;
  }
};

}  // namespace detail
}  // namespace tenure
