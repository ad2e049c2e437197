#include "object_store/spill/blob_loader.h"

#include <absl/strings/str_cat.h>

#include "common/types/error_info.h"
#include "common/util/logging.h"

namespace tenure {

StoreError MakeObjectLostError(std::size_t failed_index, const std::string& reason) {
  return {MakeErrorInfo(wire::ERROR_OBJECT_LOST, reason), false, failed_index};
}

void BlobLoader::LoadObjects(std::span<const wire::ObjectLocation> objects,
                             std::span<const Slot> slots, bool urgent, Done done) {
  const auto batch = std::make_shared<Batch>(0, std::move(done));
  for (std::size_t object_index = 0; object_index < objects.size(); ++object_index) {
    const std::span<const Slot> object_slots = slots.first(objects[object_index].sizes_size());
    slots = slots.subspan(object_slots.size());
    PullObject(objects[object_index], object_slots, urgent);
    for (const Slot slot : object_slots) {
      if (pool_[slot].state == BlobState::kSpilled) RestoreBlob(slot);
      if (pool_[slot].state != BlobState::kLoading) continue;
      waiters_[slot].push_back({batch, object_index});
      ++batch->missing;
    }
  }
  if (batch->missing == 0) batch->done(std::nullopt);
}

void BlobLoader::CancelPulls(const ObjectKey& object) {
  const auto [first, last] = pulls_.equal_range(object);
  for (auto pull = first; pull != last; ++pull) object_puller_->Cancel(pull->second);
}

void BlobLoader::RestoreBlob(Slot slot) {
  pool_.BeginLoad(slot);
  spill_backend_.Read(
      pool_[slot].disk, pool_[slot].extent, [this, slot](const absl::Status& status) {
        if (status.ok()) {
          ++counters_.restored_blobs;
          counters_.restored_bytes += pool_[slot].extent.size;
          return FinishLoad(slot, std::nullopt);
        }
        LOG(WARNING) << "Cannot restore an object: " << status.message();
        FinishLoad(
            slot,
            MakeErrorInfo(wire::ERROR_OBJECT_LOST,
                          absl::StrCat("It was spilled, and cannot be restored: ", status.message(),
                                       ". Check the disk, and keep other "
                                       "programs out of the spill directory.")));
      });
}

void BlobLoader::PullObject(const wire::ObjectLocation& source, std::span<const Slot> slots,
                            bool urgent) {
  std::vector<ObjectPuller::Part> parts;
  std::vector<Slot> pulled;
  for (std::size_t index = 0; index < slots.size(); ++index) {
    if (pool_[slots[index]].state != BlobState::kAbsent) continue;
    pool_.BeginLoad(slots[index]);
    parts.push_back({static_cast<int>(index), pool_[slots[index]].extent});
    pulled.push_back(slots[index]);
  }
  if (parts.empty()) return;
  const auto pull = pulls_.emplace(ToObjectKey(source), ObjectPuller::PullId{});
  pull->second = object_puller_->Pull(
      source, std::move(parts), urgent,
      [this, pull, pulled = std::move(pulled)](const std::optional<wire::ErrorInfo>& failure) {
        pulls_.erase(pull);
        for (const Slot slot : pulled) {
          if (!failure) {
            ++counters_.pulled_blobs;
            counters_.pulled_bytes += pool_[slot].extent.size;
          }
          FinishLoad(slot, failure);
        }
      });
}

void BlobLoader::FinishLoad(Slot slot, const std::optional<wire::ErrorInfo>& failure) {
  const auto waiters = waiters_.extract(slot);
  pool_.EndLoad(slot, /*loaded=*/!failure);
  if (!waiters) return;
  for (const auto& [batch, object_index] : waiters.mapped()) {
    if (!batch->done) continue;
    --batch->missing;
    if (!failure && batch->missing != 0) continue;
    const Done done = std::exchange(batch->done, nullptr);
    done(failure ? std::optional(StoreError{*failure, false, object_index}) : std::nullopt);
  }
}

}  // namespace tenure
