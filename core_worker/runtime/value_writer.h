#pragma once

// Serializes users' values, placing their large parts in the store.

#include <tenure/detail/backend.h>

#include <cstddef>
#include <string>

#include "core_worker/runtime/session.h"

namespace tenure {

// If so, WritePayload serializes all of `value`, and the store is not involved.
inline bool IsAlwaysInline(const detail::OutgoingValue& value) {
  return value.size <= kAlwaysInlineBytes && value.arrays.empty();
}

// Runs user code.
inline void WritePayload(const detail::OutgoingValue& value,
                         std::string& payload) TENURE_EXCLUDES_SESSION_LOCK {
  payload.resize(value.size);
  value.write(reinterpret_cast<std::byte*>(payload.data()));
}

// Waits for free memory in the store. Throws ObjectStoreFullError or OutOfDiskError.
detail::WritableBytes AllocateInStore(SessionGuard& guard, std::size_t size,
                                      CallSiteId site) TENURE_REQUIRES_SESSION_LOCK;

// With `store_small_values`, any payload over kAlwaysInlineBytes goes to the store. Releases the
// lock meanwhile, and throws as AllocateInStore does.
SerializedValue SerializeValue(SessionGuard& guard, const detail::OutgoingValue& value,
                               CallSiteId site,
                               bool store_small_values) TENURE_REQUIRES_SESSION_LOCK;

}  // namespace tenure
