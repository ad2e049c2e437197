#include "raylet/inspect/store_lister.h"

#include <algorithm>
#include <set>

namespace tenure {
namespace {

using Item = wire::StorePage::Item;

// Each item scans every client's page, and blocks the raylet's event loop meanwhile.
constexpr int kItemsPerPage = 1024;
constexpr Slot kSlotsPerPage = 65'536;

bool IsUnreferenced(const Blob& blob) {
  return blob.pins + blob.copies == 0 && IsInMemory(blob.state) &&
         blob.state != BlobState::kPreallocated;
}

}  // namespace

ObjectId ToObjectId(const ObjectKey& key) { return {key.owner.value, key.sequence}; }

void StoreLister::OnEvicted(const ObjectKey& key, const StoredObject& object) {
  const BlobPool& pool = store_.blobs();
  for (const Slot slot : object.slots()) {
    if (!IsUnreferenced(pool[slot])) continue;
    if (evicted_object_ids_.size() >= prune_threshold_) {
      absl::erase_if(evicted_object_ids_,
                     [&](const auto& entry) { return !pool.Find(entry.first); });
      prune_threshold_ = (2 * evicted_object_ids_.size()) + 16;
    }
    evicted_object_ids_[pool.GetBlobId(slot)] = ToObjectId(key);
  }
}

void StoreLister::ListPage(const wire::StoreCursor& from, wire::StorePage& page) const {
  if (from.objects_done()) {
    ListUnreferencedBlobs(from.slot(), page);
  } else {
    ListObjects(from, page);
  }
}

void StoreLister::ListObjects(const wire::StoreCursor& from, wire::StorePage& page) const {
  const ObjectTable::Objects& objects = store_.objects().objects();
  CallSiteEncoder sites(*page.mutable_sites());
  const ObjectKey first{{from.object().owner()}, from.object().sequence(), {from.attempt()}};
  for (auto next = objects.lower_bound(first); next != objects.end(); ++next) {
    const auto& [key, object] = *next;
    if (page.items_size() == kItemsPerPage) {
      SetObjectId(*page.mutable_next()->mutable_object(), ToObjectId(key));
      page.mutable_next()->set_attempt(key.attempt.value);
      return;
    }
    Item& item = *page.add_items();
    item.set_kind(object.replica_kind() == ReplicaKind::kPrimary ? Item::PINNED : Item::COPY);
    SetObjectId(*item.mutable_object(), ToObjectId(key));
    item.set_site(sites.GetSiteIndex(store_.sites().GetEncoded(object.site())));
    DescribeBlobs(object.slots(), item);
  }
  page.mutable_next()->set_objects_done(true);
}

void StoreLister::ListUnreferencedBlobs(Slot from, wire::StorePage& page) const {
  const BlobPool& pool = store_.blobs();
  CallSiteEncoder sites(*page.mutable_sites());
  for (Slot slot = from; slot < pool.slots(); ++slot) {
    if (page.items_size() == kItemsPerPage || slot - from == kSlotsPerPage) {
      page.mutable_next()->set_objects_done(true);
      page.mutable_next()->set_slot(slot);
      return;
    }
    if (!IsUnreferenced(pool[slot])) continue;
    Item& item = *page.add_items();
    item.set_kind(pool[slot].writer != 0 ? Item::UNSEALED : Item::FREED);
    if (const auto name = evicted_object_ids_.find(pool.GetBlobId(slot));
        name != evicted_object_ids_.end()) {
      SetObjectId(*item.mutable_object(), name->second);
    }
    item.set_site(sites.GetSiteIndex(store_.sites().GetEncoded(pool[slot].site)));
    DescribeBlobs({&slot, 1}, item);
  }
}

void StoreLister::DescribeBlobs(std::span<const Slot> slots, Item& item) const {
  const BlobPool& pool = store_.blobs();
  std::set<ProcessId> readers;
  Time last_used{};
  for (const Slot slot : slots) {
    const Blob& blob = pool[slot];
    wire::StorePage::Blob& blob_info = *item.add_blobs();
    if (blob.pins + blob.copies > 1) blob_info.set_shared_id(pool.GetBlobId(slot).value);
    blob_info.set_size(blob.extent.size);
    blob_info.set_in_memory(IsInMemory(blob.state));
    blob_info.set_on_disk(blob.on_disk());
    last_used = std::max(last_used, blob.last_used);
    if (!IsInMemory(blob.state)) continue;
    const Arena::ReaderInfo usage = arena_.GetReaderInfo(slot);
    readers.insert(usage.readers.begin(), usage.readers.end());
  }
  item.set_age_tenths(ToTenthsOfSecond(clock_.Now() - last_used));
  for (const ProcessId process : readers) {
    wire::StorePage::Reader& reader = *item.add_readers();
    reader.set_process(process.value);
    reader.set_pid(arena_.GetPid(process));
  }
}

}  // namespace tenure
