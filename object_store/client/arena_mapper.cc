#include "object_store/client/arena_mapper.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <utility>

namespace tenure {

// Runs the fork hooks of every ArenaMapper. A process has several if Arrays outlive a Runtime.
struct ForkHandlers {
  struct Registry {
    Mutex mutex;
    std::vector<ArenaMapper*> mappers ABSL_GUARDED_BY(mutex);
  };

  // Never destroyed, since Arrays in globals are destroyed after main.
  static Registry& GetRegistry() {
    static auto* const registry = new Registry;
    return *registry;
  }

  static void OnPrepare() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    GetRegistry().mutex.lock();
    for (ArenaMapper* mapper : GetRegistry().mappers) {
      mapper->mutex_.lock();
      if (!mapper->is_inherited_) mapper->PrepareFork();
    }
  }

  static void OnParent() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    for (ArenaMapper* mapper : GetRegistry().mappers) {
      mapper->fork_lock_ = Fd();
      mapper->mutex_.unlock();
    }
    GetRegistry().mutex.unlock();
  }

  static void OnChild() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    for (ArenaMapper* mapper : GetRegistry().mappers) {
      if (!mapper->is_inherited_) mapper->RemapInChild();
    }
    OnParent();
  }
};

namespace {

// Prepare handlers run in the reverse order of registration. Registering at load time makes this
// one run after the session's, which takes the endpoint's lock, so no read starts between
// PrepareFork and the fork.
[[gnu::constructor(101)]] void RegisterForkHandlers() {
  ForkHandlers::GetRegistry();
  pthread_atfork(ForkHandlers::OnPrepare, ForkHandlers::OnParent, ForkHandlers::OnChild);
}

void AddForkIndex(std::atomic<ForkRange>& fork_range, std::uint32_t index) {
  ForkRange range = fork_range.load();
  while (
      !fork_range.compare_exchange_weak(range, {range.first == 0 ? index : range.first, index})) {
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<ArenaMapper>> ArenaMapper::Create(std::vector<Fd> descriptors) {
  if (descriptors.size() != kStoreDescriptors) {
    return absl::InvalidArgumentError("the raylet did not send the object store's descriptors");
  }
  // Unlike a descriptor, a POSIX lock is not inherited by the child of a fork.
  struct flock lock{.l_type = F_RDLCK, .l_whence = SEEK_SET};
  if (fcntl(descriptors[kClientFile].get(), F_SETLK, &lock) != 0) {
    return SystemError("cannot lock the object store's shared memory");
  }
  TENURE_ASSIGN_OR_RETURN(header, Mapping::CreateSparse(descriptors[kTableFile],
                                                        AccessMode::kReadOnly, 0, GetPageSize()));
  const auto& table = *reinterpret_cast<const SharedTable*>(header.data());
  std::unique_ptr<ArenaMapper> mapper(new ArenaMapper(std::move(descriptors), table.capacity));
  {
    const MutexLock mapper_lock(mapper->mutex_);
    TENURE_RETURN_IF_ERROR(mapper->MapTables(table.slot_count.load()));
  }

  ForkHandlers::Registry& registry = ForkHandlers::GetRegistry();
  const MutexLock registry_lock(registry.mutex);
  registry.mappers.push_back(mapper.get());
  return mapper;
}

ArenaMapper::ArenaMapper(std::vector<Fd> descriptors, std::uint64_t capacity)
    : files_(std::move(descriptors)),
      readable_(files_[kArenaFile], capacity, AccessMode::kReadOnly),
      writable_(files_[kArenaFile], capacity, AccessMode::kReadWrite),
      guarded_(files_[kArenaFile]) {}

ArenaMapper::~ArenaMapper() {
  ForkHandlers::Registry& registry = ForkHandlers::GetRegistry();
  const MutexLock lock(registry.mutex);
  std::erase(registry.mappers, this);
}

absl::Status ArenaMapper::MapTables(Slot count) {
  TENURE_ASSIGN_OR_RETURN(table_mapping,
                          Mapping::CreateSparse(files_[kTableFile], AccessMode::kReadOnly, 0,
                                                SharedTable::GetFileSize(count)));
  TENURE_ASSIGN_OR_RETURN(page_mapping,
                          Mapping::CreateSparse(files_[kClientFile], AccessMode::kReadWrite, 0,
                                                ClientPage::GetFileSize(count)));
  table_.store(reinterpret_cast<const SharedTable*>(table_mapping.data()));
  page_.store(reinterpret_cast<ClientPage*>(page_mapping.data()));
  slot_count_.store(count);
  table_mappings_.push_back(std::move(table_mapping));
  table_mappings_.push_back(std::move(page_mapping));
  return absl::OkStatus();
}

bool ArenaMapper::GrowTables(Slot slot) {
  const MutexLock lock(mutex_);
  if (slot < slot_count()) return true;
  const Slot count = table().slot_count.load();
  if (slot >= count) return false;
  error_ = MapTables(count);
  return error_.ok();
}

std::byte* ArenaMapper::MapSegment(std::uint64_t offset, AccessMode access) {
  const MutexLock lock(mutex_);
  error_ = (access == AccessMode::kReadOnly ? readable_ : writable_).MapSegment(offset);
  return FindAddress(offset, access);
}

absl::Status ArenaMapper::TakeError() {
  const MutexLock lock(mutex_);
  return std::exchange(error_, absl::OkStatus());
}

std::byte* ArenaMapper::AcquireGuarded(Extent extent, AccessMode access) {
  const MutexLock lock(mutex_);
  return guarded_.AcquireExtent(extent, access);
}

void ArenaMapper::ReleaseGuarded(Extent extent, AccessMode access) {
  const MutexLock lock(mutex_);
  guarded_.ReleaseExtent(extent, access);
}

std::shared_ptr<std::byte> ArenaMapper::MapCopyOnWrite(Extent extent) const {
  const std::uint64_t page_offset = extent.offset % GetPageSize();
  const std::size_t size = page_offset + extent.size;
  void* const mapping =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
           files_[kArenaFile].get(), static_cast<off_t>(extent.offset - page_offset));
  if (mapping == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(mapping) + page_offset,
          [mapping, size](std::byte* /*data*/) { munmap(mapping, size); }};
}

void ArenaMapper::PrepareFork() {
  for (Slot first = 0; first < slot_count(); first += ClientPage::kSlotsPerGroup) {
    if (!page().group_used[first / ClientPage::kSlotsPerGroup].load()) continue;
    for (Slot slot = first; slot < first + ClientPage::kSlotsPerGroup; ++slot) {
      ClientPage::SlotUsage& usage = page().uses[slot];
      if (usage.readers.load() == 0) continue;
      // Lock first, since the raylet clears a range that has no lock.
      if (!fork_lock_ && !LockNextForkIndex()) return;
      AddForkIndex(usage.fork_range, last_fork_index_);
    }
  }
}

bool ArenaMapper::LockNextForkIndex() {
  // dup would share the open file description, and so the lock, with every other process.
  std::array<char, 32> path{};
  static_cast<void>(
      std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", files_[kArenaFile].get()));
  Fd file(open(path.data(), O_RDONLY | O_CLOEXEC));
  ++last_fork_index_;
  struct flock lock{.l_type = F_RDLCK,
                    .l_whence = SEEK_SET,
                    .l_start = static_cast<off_t>(page().fork_lock_base + last_fork_index_),
                    .l_len = 1};
  if (!file || fcntl(file.get(), F_OFD_SETLK, &lock) != 0) return false;
  fork_lock_ = std::move(file);
  return true;
}

void ArenaMapper::RemapInChild() {
  is_inherited_ = true;
  // A mapping keeps the lock alive even if the child closes all its descriptors.
  const bool has_lock = fork_lock_ && mmap(nullptr, GetPageSize(), PROT_NONE, MAP_SHARED,
                                           fork_lock_.get(), 0) != MAP_FAILED;
  const int lock_fd = fork_lock_.get();
  const auto remap = [&](std::byte* address, Extent extent, AccessMode access) {
    if (!has_lock) {
      // The raylet may reuse this memory, so an access must fault.
      mprotect(address, extent.size, PROT_NONE);
    } else if (access == AccessMode::kReadWrite &&
               mmap(address, extent.size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, lock_fd,
                    static_cast<off_t>(extent.offset)) == MAP_FAILED) {
      mprotect(address, extent.size, PROT_READ);
    }
    madvise(address, extent.size, MADV_DONTDUMP);
  };
  readable_.ForEachSegment(
      [&](std::byte* address, Extent extent) { remap(address, extent, AccessMode::kReadOnly); });
  writable_.ForEachSegment(
      [&](std::byte* address, Extent extent) { remap(address, extent, AccessMode::kReadWrite); });
  guarded_.ForEachMapping(remap);
}

}  // namespace tenure
