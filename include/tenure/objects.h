#pragma once

// Creating, reading, observing and publishing objects. Each function is thread-safe, and throws
// UsageError for a null ref or when no Runtime exists.

#include <tenure/array.h>
#include <tenure/call_site.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/error_cause.h>
#include <tenure/detail/ref_base.h>
#include <tenure/detail/serialization/codec.h>
#include <tenure/detail/serialization/layout.h>
#include <tenure/object_ref.h>
#include <tenure/runtime.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace tenure {

// How long to wait: any std::chrono duration. Zero or less does not block. The default, and any
// duration over 100 years, means no timeout.
class Timeout {
 public:
  constexpr Timeout() = default;
  template <class Rep, class Period>
  // NOLINTNEXTLINE(google-explicit-constructor): callers pass a plain duration
  constexpr Timeout(std::chrono::duration<Rep, Period> length) {
    const std::chrono::duration<double> seconds = length;  // cannot overflow
    if (!(seconds.count() > 0)) {
      length_ = detail::Timeout::zero();
    } else if (seconds < std::chrono::years(100)) {
      length_ = std::chrono::ceil<detail::Timeout>(seconds);
    }
  }
  // Exists only for its compile error.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  constexpr Timeout(Number /*number*/) {  // NOLINT(google-explicit-constructor): must match
    static_assert(sizeof(Number) == 0,
                  "tenure: a timeout has a unit, as in std::chrono::seconds(5) or 5s.");
  }

  [[nodiscard]] constexpr detail::Timeout length() const { return length_; }

 private:
  detail::Timeout length_ = detail::kNoTimeout;
};

namespace detail {

template <class T, class Write>
ObjectRef<T> PutSerialized(const Write& write, CallSite site) {
  return PrivateAccess::WrapHandle<ObjectRef<T>>(detail::WithEncoding(
      write, [site](const OutgoingValue& value) { return PutValue(value, site); }));
}

template <class T>
auto GetAll(std::span<const ObjectRef<T>> refs, tenure::Timeout timeout) {
  const Handles handles = PrivateAccess::GetHandles(refs.data(), refs.size());
  if constexpr (std::is_void_v<T>) {
    GetValues(handles, timeout.length(), [](const IncomingValue& /*value*/) {});
  } else {
    std::vector<T> values;
    values.reserve(refs.size());
    GetValues(handles, timeout.length(),
              [&values](const IncomingValue& value) { values.push_back(Decode<T>(value)); });
    return values;
  }
}

}  // namespace detail

// Stores a copy of `value`, owned by this process. A large value waits for space in the store, and
// throws ObjectStoreFullError or OutOfDiskError if none can be freed.
template <class T>
ObjectRef<T> Put(const T& value, CallSite site = CallSite()) {
  return detail::PutSerialized<T>([&value](auto& out) { detail::Write(out, value); }, site);
}

// Stores the elements as an Array, with one copy.
template <class T, std::size_t Extent>
ObjectRef<Array<std::remove_cv_t<T>>> Put(std::span<T, Extent> elements,
                                          CallSite site = CallSite()) {
  using Stored = Array<std::remove_cv_t<T>>;
  if (elements.size_bytes() > detail::kInlineLimit)
    return tenure::Put(Stored(elements, site), site);
  return detail::PutSerialized<Stored>(
      [elements](auto& out) { detail::Codec<Stored>::WriteSmall(out, elements); }, site);
}

// Stores a string literal as a std::string.
template <std::size_t N>
ObjectRef<std::string> Put(const char (&text)[N], CallSite site = CallSite()) {
  const std::string_view all(text, N);
  return Put(std::string(all.substr(0, all.find('\0'))), site);
}

// Waits for the value and returns a copy; large Arrays in it are shared, not copied. Throws the
// object's error, or GetTimeoutError, after which the ref is still valid.
template <class T>
T Get(const ObjectRef<T>& ref, Timeout timeout = {}) {
  if constexpr (std::is_void_v<T>) {
    detail::GetAll<T>({&ref, 1}, timeout);
  } else {
    std::optional<T> value;
    detail::GetValues(
        detail::PrivateAccess::GetHandles(&ref, 1), timeout.length(),
        [&value](const detail::IncomingValue& bytes) { value.emplace(detail::Decode<T>(bytes)); });
    return *std::move(value);
  }
}

// Returns a std::vector<T> in the order of `refs`, or void for void. `timeout` covers them all.
template <class T>
auto Get(const std::vector<ObjectRef<T>>& refs, Timeout timeout = {}) {
  return detail::GetAll<T>(refs, timeout);
}

template <class T>
auto Get(std::initializer_list<ObjectRef<T>> refs, Timeout timeout = {}) {
  return detail::GetAll<T>(refs, timeout);
}

// Both vectors preserve the order of Wait's `refs`.
template <class T>
struct WaitResult {
  std::vector<ObjectRef<T>> ready;
  std::vector<ObjectRef<T>> pending;
};

// Waits until `count` of the refs have a value or an error, or `timeout` expires. It fetches no
// value. `ready` has at most `count` refs. Move the vector in to avoid copying its refs.
template <class T>
WaitResult<T> Wait(std::vector<ObjectRef<T>> refs, std::size_t count = 1, Timeout timeout = {}) {
  const std::vector<std::size_t> ready_indices = detail::WaitForValues(
      detail::PrivateAccess::GetHandles(refs.data(), refs.size()), count, timeout.length());
  WaitResult<T> result;
  result.ready.reserve(ready_indices.size());
  for (const std::size_t index : ready_indices) result.ready.push_back(std::move(refs[index]));
  std::erase_if(refs, [](const ObjectRef<T>& ref) { return !ref; });
  result.pending = std::move(refs);
  return result;
}

template <class T>
WaitResult<T> Wait(std::initializer_list<ObjectRef<T>> refs, std::size_t count = 1,
                   Timeout timeout = {}) {
  return tenure::Wait(std::vector<ObjectRef<T>>(refs), count, timeout);
}

// The counts of an ObjectRef or an ActorHandle, as this process sees them.
template <class Ref>
RefCounts Counts(const detail::RefBase<Ref>& ref) {
  return detail::GetRefCounts(detail::PrivateAccess::GetHandle(ref));
}

// Runs `callback` once, under no lock, when the object or actor goes out of scope. Only the owner
// may call this. A callback that captures `ref` keeps it in scope.
template <class Ref>
void OnFreed(const detail::RefBase<Ref>& ref, std::function<void()> callback) {
  detail::CallWhenFreed(detail::PrivateAccess::GetHandle(ref), std::move(callback));
}

// Binds `name` to a copy of the value and of the objects nested in it. The copy outlives this
// process and its job.
template <class T>
void Publish(std::string_view name, const ObjectRef<T>& ref) {
  detail::PublishValue(name, detail::PrivateAccess::GetHandle(ref),
                       detail::ValueType<T>().description());
}

// Throws NotFoundError, or TypeMismatchError if the name was published with another type, or
// with another definition of T or of a type inside it.
template <class T>
ObjectRef<T> Lookup(std::string_view name, CallSite site = CallSite()) {
  return detail::PrivateAccess::WrapHandle<ObjectRef<T>>(
      detail::LookupValue(name, detail::ValueType<T>().description(), site));
}

// Unbinds `name`. Refs from earlier Lookups stay valid.
inline void Unpublish(std::string_view name) { detail::UnpublishValue(name); }

}  // namespace tenure
