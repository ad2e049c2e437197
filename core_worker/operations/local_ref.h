#pragma once

#include <absl/container/inlined_vector.h>

#include <utility>

#include "core_worker/ownership/reference_counter.h"

namespace tenure {

// One unit of an object's local reference count. Unlike detail::Handle, it must be created and
// destroyed under the lock of the CoreWorker.
class [[nodiscard]] LocalRef {
 public:
  explicit LocalRef(ObjectEntry& entry) : entry_(&entry) {
    entry.handles.fetch_add(1, std::memory_order_relaxed);
  }
  LocalRef(LocalRef&& other) noexcept : entry_(std::exchange(other.entry_, nullptr)) {}
  LocalRef& operator=(LocalRef&& other) noexcept {
    std::swap(entry_, other.entry_);
    return *this;
  }
  ~LocalRef() {
    if (entry_ != nullptr) entry_->reference_counter()->DropHandle(*entry_);
  }

  // False after a move.
  explicit operator bool() const { return entry_ != nullptr; }
  [[nodiscard]] ObjectEntry& entry() const { return *entry_; }
  // Transfers the count to a handle for user code, which must not be destroyed under the lock.
  detail::Handle ToHandle() && { return detail::Handle::Adopt(std::exchange(entry_, nullptr)); }

 private:
  ObjectEntry* entry_;
};

using LocalRefs = absl::InlinedVector<LocalRef, 1>;

}  // namespace tenure
