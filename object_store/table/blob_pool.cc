#include "object_store/table/blob_pool.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "common/util/logging.h"

namespace tenure {
namespace {

using enum BlobState;

std::vector<Slot> ListSlots(const BlobPool::LruList& lru_list) {
  std::vector<Slot> slots;
  slots.reserve(lru_list.size());
  for (const auto& [last_used, slot] : lru_list) slots.push_back(slot);
  return slots;
}

std::uint32_t& GetReplicaCount(Blob& blob, ReplicaKind replica_kind) {
  return replica_kind == ReplicaKind::kPrimary ? blob.pins : blob.copies;
}

bool IsValidTransition(BlobState from, BlobState to) {
  switch (to) {
    case kPreallocated:
    case kUnsealed:
      return from == kAbsent;
    case kLoading:
    case kFree:
      return from == kAbsent || from == kSpilled;
    case kSpilled:
      return from == kAbsent;
    case kAbsent:
      return from != kFree;
    case kRetained:
      return IsInMemory(from);
    default:
      return IsInMemory(from) && from != kLoading;
  }
}

}  // namespace

BlobPool::BlobPool(Arena& arena, SpillBackend& spill_backend, const TimerQueue& clock,
                   std::uint64_t capacity, std::function<void()> on_space_freed,
                   std::function<void()> on_inherited_read)
    : arena_(arena),
      spill_backend_(spill_backend),
      clock_(clock),
      on_space_freed_(std::move(on_space_freed)),
      on_inherited_read_(std::move(on_inherited_read)),
      allocator_(arena, capacity) {}

std::optional<Slot> BlobPool::Find(BlobId blob) const {
  const Slot slot = GetSlot(blob);
  if (slot >= slots() || blobs_[slot].state == kFree || GetBlobId(slot) != blob)
    return std::nullopt;
  return slot;
}

absl::Status BlobPool::ReserveSlots(std::size_t count) {
  if (count <= free_slots_.size()) return absl::OkStatus();
  const std::size_t total = blobs_.size() + count - free_slots_.size();
  if (total > kMaxSlots) {
    return absl::ResourceExhaustedError(
        absl::StrCat("it has reached its limit of ", kMaxSlots, " values"));
  }
  return arena_.ReserveSlots(static_cast<Slot>(total));
}

bool BlobPool::Fits(std::uint64_t bytes, std::uint64_t limit) {
  return bytes == 0 ||
         (allocator_.reserved() + bytes <= limit && allocator_.ReserveAddresses(bytes));
}

Slot BlobPool::AddAbsent(std::uint64_t size, CallSiteId site) {
  if (free_slots_.empty()) {
    CHECK_LT(slots(), kMaxSlots);
    free_slots_.push_back(slots());
    blobs_.emplace_back();
  }
  const Slot slot = free_slots_.back();
  free_slots_.pop_back();
  blobs_[slot] = {.extent = {0, size},
                  .last_used = clock_.Now(),
                  .generation = std::max(blobs_[slot].generation + 1, 1U),
                  .site = site,
                  .state = kAbsent};
  return slot;
}

Slot BlobPool::AddInMemory(std::uint64_t size, ProcessId writer, CallSiteId site, BlobState state) {
  const Slot slot = AddAbsent(size, site);
  Blob& blob = blobs_[slot];
  blob.writer = GetProcessIndex(writer);
  blob.extent.offset = allocator_.Allocate(size);
  SetState(slot, state);
  // Published immediately, since a reader may receive the blob's ID before the raylet receives its
  // pin.
  arena_.PublishBlob(GetBlobId(slot), blob.extent, /*watched=*/false);
  return slot;
}

Slot BlobPool::AddUnsealed(std::uint64_t size, ProcessId writer, CallSiteId site) {
  return AddInMemory(size, writer, site, kUnsealed);
}

Slot BlobPool::AddPreallocated(std::uint64_t size, ProcessId writer) {
  return AddInMemory(size, writer, {}, kPreallocated);
}

void BlobPool::ClaimPreallocated(Slot slot, std::uint64_t size, CallSiteId site) {
  Blob& blob = blobs_[slot];
  DCHECK_EQ(blob.state, kPreallocated);
  SetState(slot, kAbsent);
  allocator_.Shrink(blob.extent, size);
  blob.extent.size = size;
  blob.site = site;
  blob.last_used = clock_.Now();
  SetState(slot, kUnsealed);
  arena_.PublishBlob(GetBlobId(slot), blob.extent, /*watched=*/false);
}

void BlobPool::ReleaseWriter(Slot slot, ProcessId writer) {
  Blob& blob = blobs_[slot];
  if (blob.writer == 0 || blob.writer != GetProcessIndex(writer)) return;
  blob.writer = 0;
  UpdateState(slot);
}

void BlobPool::AddReplicaRef(Slot slot, ReplicaKind replica_kind) {
  ++GetReplicaCount(blobs_[slot], replica_kind);
  UpdateState(slot);
}

void BlobPool::RemoveReplicaRef(Slot slot, ReplicaKind replica_kind) {
  std::uint32_t& count = GetReplicaCount(blobs_[slot], replica_kind);
  DCHECK_GT(count, 0);
  --count;
  UpdateState(slot);
}

void BlobPool::RetainBlob(Slot slot) {
  ++blobs_[slot].retain_count;
  if (blobs_[slot].retain_count == 1) UpdateState(slot);
}

void BlobPool::ReleaseBlob(Slot slot) {
  DCHECK_GT(blobs_[slot].retain_count, 0);
  --blobs_[slot].retain_count;
  if (blobs_[slot].retain_count == 0) UpdateState(slot);
}

void BlobPool::Touch(Slot slot) { UpdateLastUsed(slot, clock_.Now()); }

void BlobPool::BeginLoad(Slot slot) {
  Blob& blob = blobs_[slot];
  blob.extent.offset = allocator_.Allocate(blob.extent.size);
  SetState(slot, kLoading);
}

void BlobPool::EndLoad(Slot slot, bool loaded) {
  DCHECK_EQ(blobs_[slot].state, kLoading);
  if (loaded) {
    if (observer_ != nullptr && blobs_[slot].on_disk()) {
      observer_->OnBlobMoved(slot, StoreObserver::SpillDirection::kFromDisk);
    }
    if (blobs_[slot].loads < 2) ++blobs_[slot].loads;
    SetState(slot, kRetained);
    Touch(slot);
    arena_.PublishBlob(GetBlobId(slot), blobs_[slot].extent, /*watched=*/false);
  } else {
    FreeMemory(slot);
  }
  UpdateState(slot);
}

void BlobPool::BeginWrite(Slot slot) {
  DCHECK_EQ(blobs_[slot].state, kDirty);
  blobs_[slot].being_written = true;
  blobs_[slot].used_before_write = blobs_[slot].last_used;
  UpdateState(slot);
}

void BlobPool::EndWrite(Slot slot, DiskLocation location) {
  Blob& blob = blobs_[slot];
  DCHECK(blob.being_written);
  blob.being_written = false;
  blob.disk = location;
  if (blob.on_disk()) disk_bytes_ += blob.extent.size;
  if (observer_ != nullptr && blob.on_disk())
    observer_->OnBlobMoved(slot, StoreObserver::SpillDirection::kToDisk);
  UpdateState(slot);
}

void BlobPool::DropDiskCopy(Slot slot) {
  Blob& blob = blobs_[slot];
  spill_backend_.Release(std::exchange(blob.disk, {}), blob.extent.size);
  disk_bytes_ -= blob.extent.size;
  if (blob.state == kClean) SetState(slot, kDirty);
  on_space_freed_();
}

bool BlobPool::ConfirmIdle(Slot slot) {
  const Arena::ReaderInfo info = arena_.GetReaderInfo(slot);
  if (!info.readers.empty()) {
    // Set kWatched before counting the readers again, or the last release could go unreported.
    arena_.PublishBlob(GetBlobId(slot), blobs_[slot].extent, /*watched=*/true);
    SetState(slot, kRead);
    RecheckReaders(slot);
    return false;
  }
  const Time last_read = clock_.FromSteadyTime(info.last_read);
  if (last_read <= blobs_[slot].last_used) return true;
  UpdateLastUsed(slot, last_read);
  return false;
}

void BlobPool::DropMemory(Slot slot) {
  DCHECK(blobs_[slot].state == kClean || blobs_[slot].state == kSecondary);
  if (TryFreeMemory(slot)) UpdateState(slot);
}

void BlobPool::RecheckReaders(Slot slot) {
  if (blobs_[slot].state == kRead && !HasReaders(slot)) UpdateState(slot);
}

void BlobPool::RecheckAllReaders() {
  for (const Slot slot : ListSlots(lru_list(kRead))) RecheckReaders(slot);
}

void BlobPool::FindReaders() {
  for (const BlobState state : {kSecondary, kDirty, kClean}) {
    for (const Slot slot : ListSlots(lru_list(state))) ConfirmIdle(slot);
  }
}

void BlobPool::UpdateState(Slot slot) {
  Blob& blob = blobs_[slot];
  if (blob.state == kLoading) return;
  if (blob.writer != 0) return;
  if (blob.pins == 0 && blob.on_disk()) DropDiskCopy(slot);
  const bool is_referenced = blob.pins != 0 || blob.copies != 0;

  if (IsInMemory(blob.state)) {
    if (blob.retain_count != 0) return SetState(slot, kRetained);
    if (blob.being_written) return SetState(slot, kWriting);
    if (blob.pins != 0) return SetState(slot, blob.on_disk() ? kClean : kDirty);
    if (is_referenced) return SetState(slot, kSecondary);
    if (!TryFreeMemory(slot)) return;
  }
  if (is_referenced || blob.retain_count != 0)
    return SetState(slot, blob.on_disk() ? kSpilled : kAbsent);
  SetState(slot, kFree);
  free_slots_.push_back(slot);
}

void BlobPool::SetState(Slot slot, BlobState to) {
  Blob& blob = blobs_[slot];
  const BlobState from = std::exchange(blob.state, to);
  if (from == to) return;
  DCHECK(IsValidTransition(from, to)) << ToIndex(from) << " to " << ToIndex(to);
  const std::uint64_t footprint = PageAllocator::GetFootprint(blob.extent.size);
  if (HasLruList(from)) lru_lists_[ToIndex(from)].erase(MakeLruKey(from, slot));
  if (HasLruList(to)) lru_lists_[ToIndex(to)].insert(MakeLruKey(to, slot));
  if (IsInMemory(from)) {
    footprints_[ToIndex(from)] -= footprint;
    if (from != kPreallocated) memory_bytes_ -= blob.extent.size;
  }
  if (IsInMemory(to)) {
    footprints_[ToIndex(to)] += footprint;
    if (to != kPreallocated) memory_bytes_ += blob.extent.size;
  }
  if (from == kRead && IsInMemory(to))
    arena_.PublishBlob(GetBlobId(slot), blob.extent, /*watched=*/false);
  if (to == kUnsealed) created_bytes_ += blob.extent.size;
  if (IsIdle(to)) on_space_freed_();
}

BlobPool::LruList::value_type BlobPool::MakeLruKey(BlobState lru_list, Slot slot) const {
  return {lru_list == kSpilled ? blobs_[slot].used_before_write : blobs_[slot].last_used, slot};
}

void BlobPool::UpdateLastUsed(Slot slot, Time last_used) {
  Blob& blob = blobs_[slot];
  if (last_used <= blob.last_used) return;
  if (IsInMemory(blob.state)) {
    lru_lists_[ToIndex(blob.state)].erase({blob.last_used, slot});
    lru_lists_[ToIndex(blob.state)].emplace(last_used, slot);
  }
  blob.last_used = last_used;
}

bool BlobPool::TryFreeMemory(Slot slot) {
  arena_.BlockNewReads(GetBlobId(slot));
  if (!HasReaders(slot)) {
    FreeMemory(slot);
    return true;
  }
  arena_.PublishBlob(GetBlobId(slot), blobs_[slot].extent, /*watched=*/true);
  SetState(slot, kRead);
  return false;
}

bool BlobPool::HasReaders(Slot slot) {
  const Arena::ReaderInfo info = arena_.GetReaderInfo(slot);
  if (info.is_inherited) on_inherited_read_();
  return !info.readers.empty();
}

void BlobPool::FreeMemory(Slot slot) {
  allocator_.Free(blobs_[slot].extent);
  SetState(slot, kAbsent);
  on_space_freed_();
}

}  // namespace tenure
