// The library's side of Put, arrays, Counts and the callbacks on refs.

#include <tenure/detail/backend.h>
#include <tenure/errors.h>

#include <algorithm>
#include <cstdint>
#include <new>
#include <utility>

#include "core_worker/runtime/value_writer.h"
#include "object_store/client/arena_view.h"
#include "object_store/client/parallel_copy.h"

namespace tenure::detail {
namespace {

constexpr std::align_val_t kArrayAlignment{64};

WritableBytes AllocateOnHeap(std::size_t size) {
  auto* data = static_cast<std::byte*>(::operator new(size, kArrayAlignment));
  const auto deleter = [](std::byte* bytes) { ::operator delete(bytes, kArrayAlignment); };
  return {data, {std::shared_ptr<const std::byte>(data, deleter), size}};
}

enum class ArrayContents : std::uint8_t { kUninitialized, kZeros, kCopy };

// `source` is null unless `contents` is kCopy.
WritableBytes AllocateArray(std::size_t size, ArrayContents contents, const std::byte* source,
                            CallSite site) {
  if (size <= kInlineLimit || !Session::IsOpen()) {
    WritableBytes bytes = AllocateOnHeap(size);
    if (contents == ArrayContents::kZeros) std::fill_n(bytes.data, size, std::byte{0});
    if (contents == ArrayContents::kCopy) std::copy_n(source, size, bytes.data);
    return bytes;
  }
  const wire::CallSiteInfo::Operation operation = contents == ArrayContents::kCopy
                                                      ? wire::CallSiteInfo::PUT
                                                      : wire::CallSiteInfo::ARRAY_BUILDER;
  SessionGuard guard;
  WritableBytes bytes =
      AllocateInStore(guard, size, guard->call_site_cache().Intern(site, operation));
  const StoreClient& store = guard->store();
  guard.RunUnlocked([&] {
    if (contents == ArrayContents::kUninitialized) return store.Prepare(bytes);
    store.Fill(bytes, source);
  });
  return bytes;
}

}  // namespace

void ReleaseLastHandle(RefState* state) noexcept { Session::ReleaseLastHandle(ToEntry(state)); }

WritableBytes AllocateZeroed(std::size_t size, CallSite site) {
  return AllocateArray(size, ArrayContents::kZeros, nullptr, site);
}

WritableBytes AllocateUninitialized(std::size_t size, CallSite site) {
  return AllocateArray(size, ArrayContents::kUninitialized, nullptr, site);
}

SharedBytes SealBytes(WritableBytes bytes) noexcept { return SealBuffer(std::move(bytes)); }

SharedBytes CopyBytes(std::span<const std::byte> bytes, CallSite site) {
  return AllocateArray(bytes.size(), ArrayContents::kCopy, bytes.data(), site).sealed;
}

void CopyLarge(std::byte* to, const std::byte* from, std::size_t size) {
  ParallelCopy(to, from, size);
}

Handle PutValue(const OutgoingValue& value, CallSite site) {
  SerializedValue serialized;
  if (IsAlwaysInline(value)) WritePayload(value, serialized.payload);
  SessionGuard guard;
  CoreWorker& core_worker = guard->core_worker();
  guard->CheckRefs(value.refs);
  const CallSiteId site_id = guard->call_site_cache().Intern(site, wire::CallSiteInfo::PUT);
  if (!IsAlwaysInline(value)) {
    const bool store_small_values =
        guard.task_context().store_small_values || core_worker.IsOverInlineBudget();
    serialized = SerializeValue(guard, value, site_id, store_small_values);
  }
  guard.UpdateTimeCoarsely();
  return core_worker.PutObject(std::move(serialized), value.refs, site_id).ToHandle();
}

RefCounts GetRefCounts(const Handle& ref) {
  const SessionGuard guard;
  const ObjectEntry& entry = guard->GetEntry(ref.state());
  guard->loop().Poll();
  const bool is_pinned = entry.is_owned() && entry.ready() && entry.location() != nullptr;
  return {.local = entry.handles.load(),
          .submitted = entry.ref_count(RefKind::kSubmitted),
          .contained = entry.ref_count(RefKind::kContained),
          .borrowers = entry.borrower_count(),
          .pinned = is_pinned ? 1U : 0U};
}

void CallWhenFreed(const Handle& ref, std::function<void()> callback) {
  if (!callback) throw UsageError("OnFreed was given an empty function.");
  const SessionGuard guard;
  ObjectEntry& entry = guard->GetEntry(ref.state());
  if (!entry.is_owned()) {
    throw UsageError("OnFreed is for an object's owner, and this process only borrows " +
                     guard->core_worker().DescribeObject(entry) + ".");
  }
  guard->callback_dispatcher().AddFreedCallback(entry, std::move(callback));
}

void CallWhenReady(const Handle& ref, std::function<void()> callback) {
  if (!callback) throw UsageError("OnReady was given an empty function.");
  const SessionGuard guard;
  ObjectEntry& entry = guard->GetEntry(ref.state());
  guard->callback_dispatcher().AddReadyCallback(guard->core_worker(), entry, std::move(callback));
}

}  // namespace tenure::detail
