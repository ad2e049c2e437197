#include "object_store/memory/shared_arena.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "common/text/sizes.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

constexpr Slot kInitialSlotCount = 8192;
static_assert(kInitialSlotCount % ClientPage::kSlotsPerGroup == 0);

std::uint64_t MakeRowState(BlobId blob, std::uint64_t flags) {
  return std::uint64_t{GetGeneration(blob)} << 32 | flags;
}

absl::StatusOr<Mapping> MapTable(const Fd& file, std::size_t size) {
  return Mapping::CreateSparse(file, Mapping::AccessMode::kReadWrite, 0, size);
}

absl::Status GrowTable(const Fd& file, Mapping& mapping, std::size_t size) {
  TENURE_RETURN_IF_ERROR(GrowSharedMemory(file, size));
  return mapping.Resize(size);
}

// Returns whether another open file description or any process locks part of the range. A `length`
// of zero extends to infinity. A failed query counts as locked, which keeps the blobs safe.
bool IsRangeLocked(const Fd& file, std::uint64_t start, std::uint64_t length) {
  struct flock lock{.l_type = F_WRLCK,
                    .l_whence = SEEK_SET,
                    .l_start = static_cast<off_t>(start),
                    .l_len = static_cast<off_t>(length)};
  return fcntl(file.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

}  // namespace

absl::StatusOr<std::unique_ptr<SharedArena>> SharedArena::Create(std::uint64_t capacity) {
  capacity = RoundUp(capacity, GetPageSize());
  constexpr std::size_t kTableSize = SharedTable::GetFileSize(kInitialSlotCount);
  TENURE_ASSIGN_OR_RETURN(bytes_file, CreateSharedMemory("tenure-arena", capacity));
  TENURE_ASSIGN_OR_RETURN(table_file, CreateSharedMemory("tenure-blobs", kTableSize));
  TENURE_ASSIGN_OR_RETURN(table_mapping, MapTable(table_file, kTableSize));
  if (fcntl(table_file.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE) != 0) {
    return SystemError("cannot make the store's table read-only");
  }
  std::unique_ptr<SharedArena> arena(new SharedArena(
      capacity, std::move(bytes_file), std::move(table_file), std::move(table_mapping)));
  TENURE_RETURN_IF_ERROR(arena->segments_.MapSegment(0));
  return arena;
}

SharedArena::SharedArena(std::uint64_t capacity, Fd bytes_file, Fd table_file,
                         Mapping table_mapping)
    : bytes_file_(std::move(bytes_file)),
      table_file_(std::move(table_file)),
      segments_(bytes_file_, capacity, Mapping::AccessMode::kReadWrite),
      table_(std::move(table_mapping)) {
  table().capacity = capacity;
  table().slot_count.store(kInitialSlotCount);
}

absl::StatusOr<std::vector<int>> SharedArena::AddClient(ProcessId client, int pid) {
  const std::size_t size = ClientPage::GetFileSize(table().slot_count.load());
  TENURE_ASSIGN_OR_RETURN(file, CreateSharedMemory("tenure-reads", size));
  TENURE_ASSIGN_OR_RETURN(mapping, MapTable(file, size));
  std::vector<int> descriptors(kStoreDescriptors);
  descriptors[kArenaFile] = bytes_file_.get();
  descriptors[kTableFile] = table_file_.get();
  descriptors[kClientFile] = file.get();
  const auto [entry, is_new] =
      clients_.emplace(client, Client{std::move(file), std::move(mapping), pid});
  CHECK(is_new);
  entry->second.page().fork_lock_base = std::uint64_t{GetProcessIndex(client)} << 32;
  return descriptors;
}

absl::StatusOr<Extent> SharedArena::AddSegment() {
  if (segment_count_ == kMaxSegments) {
    return absl::ResourceExhaustedError(
        absl::StrCat("it has reached ", kMaxSegments, " times the capacity"));
  }
  const Extent segment = GetSegmentExtent(table().capacity, segment_count_);
  if (segment_count_ != 0) {
    // Workers inherit this limit, and map each segment twice. Leave them a quarter of it.
    if (const std::uint64_t limit = GetAddressSpaceLimit(); 2 * segment.end() > limit / 4 * 3) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "workers would map ", FormatSize(2 * segment.end()),
          ", and the address space limit (RLIMIT_AS, ulimit -v) is ", FormatSize(limit)));
    }
    TENURE_RETURN_IF_ERROR(GrowSharedMemory(bytes_file_, segment.end()));
    TENURE_RETURN_IF_ERROR(segments_.MapSegment(segment.offset));
  }
  ++segment_count_;
  return segment;
}

absl::Status SharedArena::ReserveSlots(Slot count) {
  DCHECK_LE(count, kMaxSlots);
  while (table().slot_count.load() < count) {
    const Slot new_count = 2 * table().slot_count.load();
    TENURE_RETURN_IF_ERROR(GrowTable(table_file_, table_, SharedTable::GetFileSize(new_count)));
    for (auto& [id, client] : clients_) {
      TENURE_RETURN_IF_ERROR(
          GrowTable(client.file, client.mapping, ClientPage::GetFileSize(new_count)));
    }
    table().slot_count.store(new_count);
  }
  return absl::OkStatus();
}

void SharedArena::DiscardPages(Extent pages) {
  if (fallocate(bytes_file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                static_cast<off_t>(pages.offset), static_cast<off_t>(pages.size)) != 0) {
    PLOG(WARNING) << "Cannot decommit the store's free pages";
  }
  table().discards.fetch_add(1);
}

void SharedArena::PublishBlob(BlobId blob, Extent extent, bool watched) {
  SharedTable::Row& row = table().rows[GetSlot(blob)];
  row.offset.store(extent.offset, std::memory_order_relaxed);
  row.size.store(extent.size, std::memory_order_relaxed);
  row.state.store(
      MakeRowState(blob, SharedTable::kReadable | (watched ? SharedTable::kWatched : 0)));
}

void SharedArena::BlockNewReads(BlobId blob) {
  table().rows[GetSlot(blob)].state.store(MakeRowState(blob, SharedTable::kWatched));
}

Arena::ReaderInfo SharedArena::GetReaderInfo(Slot slot) const {
  ReaderInfo info;
  for (const auto& [id, client] : clients_) {
    const ClientPage& page = client.page();
    if (!page.group_used[slot / ClientPage::kSlotsPerGroup].load()) continue;
    const ClientPage::SlotUsage& usage = page.uses[slot];
    // The count is loaded before the fork range, which the client sets while the count is nonzero.
    if (usage.readers.load() != 0 && !client.is_detached) {
      info.readers.push_back(id);
      if (page.activity.load() == ClientActivity::kRunningActorCall &&
          usage.call_epoch.load() == page.call_epoch.load()) {
        info.call_readers.push_back(id);
      }
    } else if (IsInherited(client, slot)) {
      info.readers.push_back(id);
      info.is_inherited = true;
    }
    const Time last_read{Duration(usage.last_read.load(std::memory_order_relaxed))};
    info.last_read = std::max(info.last_read, last_read);
  }
  return info;
}

bool SharedArena::HasLiveFork(const Client& client, ForkRange range) const {
  return IsRangeLocked(bytes_file_, client.page().fork_lock_base + range.first,
                       std::uint64_t{range.last} - range.first + 1);
}

bool SharedArena::IsInherited(const Client& client, Slot slot) const {
  std::atomic<ForkRange>& fork_range = client.page().uses[slot].fork_range;
  ForkRange range = fork_range.load();
  if (range.first == 0) return false;
  // The exchange fails if the client is forking again.
  return HasLiveFork(client, range) || !fork_range.compare_exchange_strong(range, ForkRange{});
}

void SharedArena::OfferBuffer(ProcessId client, std::size_t cell, BlobId blob) {
  clients_.at(client).page().preallocated_cells[cell].store(blob.value);
}

bool SharedArena::RevokeBuffer(ProcessId client, std::size_t cell) {
  return clients_.at(client).page().preallocated_cells[cell].exchange(0) != 0;
}

void SharedArena::SetAdmitAll(bool admit_all) { table().admit_all.store(admit_all); }

ClientActivity SharedArena::GetActivity(ProcessId client) const {
  const auto found = clients_.find(client);
  if (found == clients_.end()) return ClientActivity::kIdle;
  return found->second.page().activity.load();
}

std::uint32_t SharedArena::GetRunningCallCount(ProcessId client) const {
  const auto found = clients_.find(client);
  return found == clients_.end() ? 0 : found->second.page().running_call_count.load();
}

std::uint64_t SharedArena::GetOwnedObjectCount(ProcessId client) const {
  return clients_.at(client).page().owned_objects.load();
}

int SharedArena::GetPid(ProcessId client) const { return clients_.at(client).pid; }

bool SharedArena::CheckAttached(ProcessId client) {
  Client& state = clients_.at(client);
  state.is_detached = !IsRangeLocked(state.file, 0, 0);
  return !state.is_detached || HasLiveFork(state, {1, UINT32_MAX});
}

void SharedArena::RemoveClient(ProcessId client) { clients_.erase(client); }

}  // namespace tenure
