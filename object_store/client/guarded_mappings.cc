#include "object_store/client/guarded_mappings.h"

#include <sys/mman.h>

// Weak, so that the dynamic linker binds them only in a program that has AddressSanitizer.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the sanitizer's names
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __asan_poison_memory_region(const volatile void*,
                                                                           std::size_t);
[[gnu::weak, gnu::visibility("default")]] void __asan_unpoison_memory_region(const volatile void*,
                                                                             std::size_t);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace tenure {
namespace {

// Each mapping takes three of the 65,530 areas that vm.max_map_count allows by default.
constexpr std::size_t kMaxGuardedMappings = 4096;
constexpr std::size_t kMaxQuarantinedRegions = 64;
constexpr int kReservationFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// Calls `update` for the parts of `region` before and after `data`.
void UpdateRedZones(void (*update)(const volatile void*, std::size_t), std::span<std::byte> region,
                    std::span<std::byte> data) {
  const auto prefix_size = static_cast<std::size_t>(data.data() - region.data());
  update(region.data(), prefix_size);
  update(data.data() + data.size(), region.size() - prefix_size - data.size());
}

}  // namespace

bool GuardedMappings::IsSanitizerLoaded() { return __asan_poison_memory_region != nullptr; }

GuardedMappings::~GuardedMappings() {
  for (const std::span<std::byte> region : quarantine_) munmap(region.data(), region.size());
}

std::byte* GuardedMappings::AcquireExtent(Extent extent, AccessMode access) {
  const Key key{extent.offset, extent.size, access};
  if (const auto found = entries_.find(key); found != entries_.end()) {
    ++found->second.ref_count;
    return found->second.data;
  }
  const std::size_t page_size = GetPageSize();
  if (extent.offset % page_size != 0 || entries_.size() >= kMaxGuardedMappings) return nullptr;

  const std::size_t region_size = RoundUp(extent.size, page_size) + (2 * page_size);
  void* reservation = mmap(nullptr, region_size, PROT_NONE, kReservationFlags, -1, 0);
  if (reservation == MAP_FAILED) return nullptr;
  const std::span region(static_cast<std::byte*>(reservation), region_size);
  const std::span<std::byte> data = region.subspan(page_size, extent.size);
  const int protection = access == AccessMode::kReadOnly ? PROT_READ : PROT_READ | PROT_WRITE;
  if (mmap(data.data(), data.size(), protection, MAP_SHARED | MAP_FIXED, file_.get(),
           static_cast<off_t>(extent.offset)) == MAP_FAILED) {
    munmap(region.data(), region.size());
    return nullptr;
  }
  UpdateRedZones(__asan_poison_memory_region, region, data);
  entries_.emplace(key, Entry{region, data.data(), 1});
  return data.data();
}

void GuardedMappings::ReleaseExtent(Extent extent, AccessMode access) {
  const Key key{extent.offset, extent.size, access};
  Entry& entry = entries_.at(key);
  --entry.ref_count;
  if (entry.ref_count != 0) return;

  const std::span<std::byte> region = entry.region;
  UpdateRedZones(__asan_unpoison_memory_region, region, {entry.data, extent.size});
  entries_.erase(key);
  // A use after free then faults, instead of reaching the next blob that is mapped here.
  static_cast<void>(
      mmap(region.data(), region.size(), PROT_NONE, kReservationFlags | MAP_FIXED, -1, 0));
  quarantine_.push_back(region);
  if (quarantine_.size() <= kMaxQuarantinedRegions) return;
  munmap(quarantine_.front().data(), quarantine_.front().size());
  quarantine_.pop_front();
}

}  // namespace tenure
