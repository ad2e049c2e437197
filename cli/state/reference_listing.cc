#include "cli/state/reference_listing.h"

#include <algorithm>

#include "cli/state/store_index.h"

namespace tenure::cli {
namespace {

using Copy = StoreIndex::Copy;
using Item = wire::StorePage::Item;
using Ref = wire::RefPage::Ref;

// An object's state as its owner reported it.
struct OwnerInfo {
  ObjectId object;
  std::uint64_t size = 0;
  std::uint32_t uncharged_inline_bytes = 0;
  Ref::ValueState value_state = Ref::UNKNOWN;
};

// Returns nullopt if only borrowers keep the entry in scope, since they have their own rows.
std::optional<RowType> GetRowType(const Ref& ref, Ref::ValueState value_state, bool is_read) {
  const bool in_scope = (ref.local() | ref.submitted() | ref.contained() | ref.transit()) != 0;
  if (!in_scope) return ref.lineage() != 0 ? std::optional(RowType::kLineage) : std::nullopt;
  if (value_state == Ref::ACTOR) return RowType::kActorHandle;
  if (is_read) return RowType::kPinnedInMemory;
  if (ref.submitted() != 0) return RowType::kUsedByPendingTask;
  if (ref.local() != 0) return RowType::kLocalReference;
  return ref.contained() != 0 ? RowType::kCapturedInObject : RowType::kUsedByPendingTask;
}

Location GetLocation(Ref::ValueState value_state, bool from_owner) {
  switch (value_state) {
    case Ref::INLINE:
      return Location::kInline;
    case Ref::STORED:
      return Location::kUnknown;  // until a copy is found in a store
    case Ref::UNKNOWN:
      return from_owner ? Location::kPending : Location::kUnknown;
    case Ref::FAILED:
      return Location::kFailed;
    default:
      return Location::kNone;
  }
}

// Sets the location of `row`, and charges it the bytes of `copy` unless they are already charged.
void ChargeCopyToRow(Row& row, Copy& copy) {
  row.stored_on = copy.node;
  row.location = Location::kMemory;
  if (copy.on_disk) row.location = copy.in_memory ? Location::kMemoryAndDisk : Location::kDisk;
  if (!std::exchange(row.has_size, true)) row.size = copy.size;
  if (std::exchange(copy.charged, true)) return;
  row.store_bytes = copy.store_bytes;
  row.disk_bytes = copy.disk_bytes;
  row.retained_bytes += copy.retained_bytes;
}

class ReferenceLister {
 public:
  ReferenceLister(InspectClient& client, ClusterSnapshot& snapshot,
                  const std::function<void(const Row&)>& consume_row)
      : snapshot_(snapshot), consume_row_(consume_row), stores_(client, snapshot) {}

  void ListPage(ProcessId process, const wire::RefPage& page) {
    const CallSiteDecoder sites(snapshot_.sites, page.sites());
    const std::uint32_t pid = snapshot_.GetPid(process);
    for (const Ref& ref : page.refs()) {
      ListRef(ref, {.object = {page.owner(), ref.sequence()},
                    .holder = process,
                    .pid = pid,
                    .age_tenths = ref.age_tenths(),
                    .site = sites[ref.site()],
                    .origin = ref.origin()});
    }
  }

  // Lists arrays that outlive their refs, and unsealed buffers.
  void ListOtherReaders() {
    for (const StoreIndex::Reader& reader : stores_.readers()) {
      if (reader.charged) continue;
      ListCopy(stores_.copies()[reader.copy], {.holder = reader.process,
                                               .pid = reader.pid,
                                               .site = reader.site,
                                               .origin = reader.origin,
                                               .type = RowType::kPinnedInMemory});
    }
  }

  void ListOtherCopies() {
    for (Copy& copy : stores_.copies()) {
      if (copy.charged) continue;
      ListCopy(copy,
               {.holder = GetRayletId(copy.node),
                .pid = snapshot_.GetPid(GetRayletId(copy.node)),
                .site = copy.site,
                .origin = GetOrigin(snapshot_.sites.GetInfo(copy.site)),
                .type = copy.kind == Item::COPY ? RowType::kSecondaryCopy : RowType::kUnreported});
    }
  }

  void ListOverhead() {
    for (const auto& [id, node] : snapshot_.nodes) {
      if (!node.stats) continue;
      const wire::StoreUsage& usage = node.stats->store();
      for (const auto& [type, bytes] :
           {std::pair{RowType::kPadding, usage.padding_bytes()},
            std::pair{RowType::kCachedFreePages, usage.cached_bytes()}}) {
        if (bytes == 0) continue;
        consume_row_({.holder = GetRayletId(id),
                      .size = bytes,
                      .pid = node.info.raylet_pid(),
                      .site = snapshot_.sites.InternInfo(
                          MakeCallSiteInfo("", 0, wire::CallSiteInfo::STORE_OVERHEAD)),
                      .stored_on = id,
                      .type = type,
                      .location = Location::kMemory});
      }
    }
  }

 private:
  void ListRef(const Ref& ref, Row row) {
    const bool owned = GetOwnerId(row.object) == row.holder;
    OwnerInfo local_info{row.object, ref.size(),
                         owned ? static_cast<std::uint32_t>(ref.inline_bytes()) : 0,
                         ref.value_state()};
    OwnerInfo* const owner_info =
        owned ? (ref.borrowers() != 0 ? &borrowed_infos_.emplace_back(local_info) : &local_info)
              : FindBorrowedInfo(row.object);
    OwnerInfo& info = owner_info != nullptr ? *owner_info : local_info;
    StoreIndex::Reader* const reader = stores_.FindReader(row.object, row.holder);
    const std::optional<RowType> type = GetRowType(ref, info.value_state, reader != nullptr);
    if (!type) return;

    row.type = *type;
    if (row.type == RowType::kPinnedInMemory) reader->charged = true;
    row.size = info.size;
    row.has_size = info.value_state != Ref::UNKNOWN;
    row.location = GetLocation(info.value_state, owner_info != nullptr);
    row.inline_bytes = std::exchange(info.uncharged_inline_bytes, 0);
    row.retained_bytes = row.inline_bytes;
    if (row.location == Location::kUnknown) {
      if (Copy* copy = ChooseCopy(row)) ChargeCopyToRow(row, *copy);
    }
    consume_row_(row);
  }

  // The object's first row gets the primary copy. Later rows prefer a copy on the holder's node.
  Copy* ChooseCopy(const Row& row) {
    Copy* const pinned =
        stores_.FindCopy(row.object, [](const Copy& copy) { return copy.kind == Item::PINNED; });
    if (pinned != nullptr && !pinned->charged) return pinned;
    Copy* const local_copy = stores_.FindCopy(
        row.object, [&](const Copy& copy) { return copy.node == GetNodeId(row.holder); });
    return local_copy != nullptr ? local_copy : pinned;
  }

  void ListCopy(Copy& copy, Row row) {
    row.object = copy.object;
    row.size = copy.size;
    row.age_tenths = copy.age_tenths;
    ChargeCopyToRow(row, copy);
    consume_row_(row);
  }

  OwnerInfo* FindBorrowedInfo(ObjectId object) {
    const auto found = std::ranges::lower_bound(borrowed_infos_, object, {}, &OwnerInfo::object);
    return found != borrowed_infos_.end() && found->object == object ? &*found : nullptr;
  }

  ClusterSnapshot& snapshot_;
  const std::function<void(const Row&)>& consume_row_;
  StoreIndex stores_;
  std::deque<OwnerInfo> borrowed_infos_;  // sorted by object ID
};

}  // namespace

void ListRows(InspectClient& client, ClusterSnapshot& snapshot,
              const std::function<void(const Row&)>& consume_row) {
  ReferenceLister lister(client, snapshot, consume_row);
  ReadReferenceTables(client, snapshot, /*with_edges=*/false,
                      std::bind_front(&ReferenceLister::ListPage, &lister));
  lister.ListOtherReaders();
  lister.ListOtherCopies();
  lister.ListOverhead();
}

}  // namespace tenure::cli
