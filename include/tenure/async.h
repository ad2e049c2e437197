#pragma once

// Waiting for a ref without blocking a thread.

#include <tenure/coroutine.h>  // IWYU pragma: export
#include <tenure/detail/backend.h>
#include <tenure/detail/ref_base.h>
#include <tenure/object_ref.h>
#include <tenure/objects.h>

#include <coroutine>
#include <memory>
#include <type_traits>
#include <utility>

namespace tenure {

// Runs callback(ref), or callback(), once the ref has a value or an error, or the Runtime ends;
// Get then returns or throws immediately. It retains the ref until then. All callbacks run on one
// library thread, so move long work to another thread. The callback may be move-only, and must not
// throw.
template <class T, class Callback>
void OnReady(const ObjectRef<T>& ref, Callback callback) {
  const auto state = std::make_shared<std::pair<ObjectRef<T>, Callback>>(ref, std::move(callback));
  detail::CallWhenReady(detail::PrivateAccess::GetHandle(state->first), [state] {
    if constexpr (std::is_invocable_v<Callback&, ObjectRef<T>>) {
      state->second(ObjectRef<T>(state->first));
    } else {
      state->second();
    }
  });
}

namespace detail {

template <class T>
struct Awaiter {
  [[nodiscard]] bool await_ready() const noexcept { return false; }
  void await_suspend(std::coroutine_handle<> coroutine) const {
    tenure::OnReady(ref, [coroutine] { coroutine.resume(); });
  }
  T await_resume() const { return tenure::Get(ref); }

  ObjectRef<T> ref;
};

}  // namespace detail

// `co_await ref` returns or throws as Get(ref) does. A coroutine that is not an Async resumes on
// OnReady's thread, and must not be destroyed while it waits.
template <class T>
detail::Awaiter<T> operator co_await(ObjectRef<T> ref) {
  return {std::move(ref)};
}

}  // namespace tenure
