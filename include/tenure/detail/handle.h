#pragma once

#include <tenure/detail/export.h>
#include <tenure/ids.h>

#include <atomic>
#include <cstdint>
#include <utility>

namespace tenure::detail {

// The part of an ObjectEntry that handles access without a lock.
struct RefState {
  ObjectId id;
  std::atomic<std::uint32_t> handles{0};
};

// Releases a handle that may be the last one. Takes the session lock.
TENURE_API void ReleaseLastHandle(RefState* state) noexcept;

// One unit of an object's `local` count: the untyped core of ObjectRef and ActorHandle.
class Handle {
 public:
  Handle() = default;
  // The caller holds the session lock, or a reference that keeps `state` alive.
  explicit Handle(RefState* state) noexcept : state_(state) {
    if (state_ != nullptr) state_->handles.fetch_add(1, std::memory_order_relaxed);
  }
  // Takes over one unit of `state->handles` that the caller has already added.
  static Handle Adopt(RefState* state) noexcept {
    Handle handle;
    handle.state_ = state;
    return handle;
  }
  Handle(const Handle& other) noexcept : Handle(other.state_) {}
  Handle(Handle&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~Handle() { Reset(); }

  void Reset() noexcept {
    RefState* state = std::exchange(state_, nullptr);
    if (state == nullptr) return;
    // The count reaches zero only under the lock, so that it is atomic with the entry's release.
    std::uint32_t count = state->handles.load(std::memory_order_relaxed);
    while (count > 1) {
      if (state->handles.compare_exchange_weak(count, count - 1, std::memory_order_acq_rel)) return;
    }
    ReleaseLastHandle(state);
  }

  [[nodiscard]] RefState* state() const noexcept { return state_; }
  [[nodiscard]] ObjectId id() const noexcept { return state_ != nullptr ? state_->id : ObjectId{}; }

 private:
  RefState* state_ = nullptr;
};

}  // namespace tenure::detail
