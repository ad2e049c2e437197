#include "core_worker/runtime/value_writer.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "core_worker/runtime/exceptions.h"

namespace tenure {
namespace {

// A value's location lists every array, including duplicates, and must fit in a message.
constexpr std::size_t kMaxArraysPerValue = 20'000'000;

}  // namespace

detail::WritableBytes AllocateInStore(SessionGuard& guard, std::size_t size, CallSiteId site) {
  guard.UpdateTime();
  AllocateOperation allocation = guard->core_worker().AllocateBuffer(size, site);
  guard.RunToCompletion(allocation);
  if (const wire::ErrorInfo* error = allocation.error()) ThrowError(*error);
  return allocation.TakeBuffer();
}

SerializedValue SerializeValue(SessionGuard& guard, const detail::OutgoingValue& value,
                               CallSiteId site, bool store_small_values) {
  if (value.arrays.size() > kMaxArraysPerValue) {
    ThrowError(
        wire::ERROR_USAGE,
        absl::StrCat("One value holds ", value.arrays.size(), " large Arrays, and the limit is ",
                     kMaxArraysPerValue, ". Split them over several values."));
  }
  const StoreClient& store = guard->store();
  SerializedValue serialized;
  serialized.payload_is_stored =
      value.size > (store_small_values ? kAlwaysInlineBytes : detail::kInlineLimit);
  if (serialized.payload_is_stored) {
    detail::WritableBytes bytes = AllocateInStore(guard, value.size, site);
    guard.RunUnlocked([&] {
      store.Prepare(bytes);
      value.write(bytes.data);
    });
    serialized.blobs.push_back(std::move(bytes.sealed));
  } else {
    guard.RunUnlocked([&] { WritePayload(value, serialized.payload); });
  }
  for (const detail::SharedBytes& array : value.arrays) {
    if (store.Contains(array)) {
      serialized.blobs.push_back(array);
      continue;
    }
    detail::WritableBytes copy = AllocateInStore(guard, array.size, site);
    guard.RunUnlocked([&] { store.Fill(copy, array.data.get()); });
    serialized.blobs.push_back(std::move(copy.sealed));
  }
  return serialized;
}

}  // namespace tenure
