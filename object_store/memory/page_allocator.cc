#include "object_store/memory/page_allocator.h"

#include <algorithm>

#include "common/util/logging.h"

namespace tenure {
namespace {

constexpr std::uint64_t kAlignment = 64;

std::uint64_t GetPageOffset(std::uint64_t offset) { return offset / GetPageSize() * GetPageSize(); }

}  // namespace

void PageAllocator::AllocationEstimate::Add(std::uint64_t size) {
  const std::uint64_t footprint = GetFootprint(size);
  if (!SharesPage(size)) {
    large_bytes_ += footprint;
    return;
  }
  small_bytes_ += footprint;
  min_small_footprint_ = std::min(min_small_footprint_, footprint);
  max_small_footprint_ = std::max(max_small_footprint_, footprint);
}

std::uint64_t PageAllocator::AllocationEstimate::bytes() const {
  if (small_bytes_ == 0) return large_bytes_;
  // A shared page is closed only when the next extent does not fit, which bounds its unused end.
  const std::uint64_t page_size = GetPageSize();
  const std::uint64_t max_unused_bytes = min_small_footprint_ == max_small_footprint_
                                             ? page_size % max_small_footprint_
                                             : max_small_footprint_ - kAlignment;
  const std::uint64_t min_used_bytes = page_size - max_unused_bytes;
  return large_bytes_ + ((small_bytes_ + min_used_bytes - 1) / min_used_bytes * page_size);
}

PageAllocator::PageAllocator(Arena& arena, std::uint64_t capacity)
    : arena_(arena), capacity_(RoundUp(capacity, GetPageSize())) {}

bool PageAllocator::ReserveAddresses(std::uint64_t bytes) {
  promised_bytes_ = bytes;
  if (free_.GetLongestRun().size >= bytes) return true;
  if (bytes > capacity_) return false;
  const absl::StatusOr<Extent> segment = arena_.AddSegment();
  segment_error_ = segment.status();
  if (!segment.ok()) return false;
  free_.Add(*segment);
  arena_bytes_ += segment->size;
  return true;
}

std::uint64_t PageAllocator::GetFootprint(std::uint64_t size) {
  return RoundUp(std::max<std::uint64_t>(size, 1), SharesPage(size) ? kAlignment : GetPageSize());
}

std::uint64_t PageAllocator::Allocate(std::uint64_t size) {
  const std::uint64_t bytes = GetFootprint(size);
  if (!SharesPage(size)) return AllocatePages(bytes);
  if (open_.size < bytes) open_ = {AllocatePages(GetPageSize()), GetPageSize()};
  const std::uint64_t offset = open_.offset;
  open_ = {offset + bytes, open_.size - bytes};
  ++allocation_counts_[GetPageOffset(offset)];
  return offset;
}

void PageAllocator::Free(Extent extent) {
  if (!SharesPage(extent.size)) return FreePages({extent.offset, GetFootprint(extent.size)});
  const std::uint64_t page = GetPageOffset(extent.offset);
  std::uint32_t& count = allocation_counts_.at(page);
  --count;
  if (count != 0) return;
  allocation_counts_.erase(page);
  if (GetPageOffset(open_.offset) == page) open_ = {};
  FreePages({page, GetPageSize()});
}

void PageAllocator::Shrink(Extent extent, std::uint64_t size) {
  if (SharesPage(extent.size)) return;
  const std::uint64_t remaining_bytes = RoundUp(GetFootprint(size), GetPageSize());
  FreePages({extent.offset + remaining_bytes, GetFootprint(extent.size) - remaining_bytes});
  if (SharesPage(size)) allocation_counts_[extent.offset] = 1;
}

std::optional<Extent> PageAllocator::FindCachedPages(std::uint64_t bytes) const {
  if (const auto run = cached_.FindBestFit(bytes)) return Extent{run->offset, bytes};
  if (cached_bytes() == 0) return std::nullopt;
  const Extent cached_run = cached_.GetLongestRun();
  const Extent free_run = *free_.FindRun(cached_run.offset);
  if (free_run.size < bytes) return std::nullopt;
  return Extent{std::min(cached_run.offset, free_run.end() - bytes), bytes};
}

std::uint64_t PageAllocator::AllocatePages(std::uint64_t bytes) {
  promised_bytes_ -= std::min(promised_bytes_, bytes);
  std::optional<Extent> choice = FindCachedPages(bytes);
  if (choice) {
    free_.Remove(*choice);
    // Cached pages may lie in the middle of the only run that fits the remaining allocations.
    if (free_.GetLongestRun().size < promised_bytes_) {
      free_.Add(*choice);
      choice.reset();
    }
  }
  if (!choice) {
    const std::optional<Extent> run = free_.FindBestFit(bytes);
    CHECK(run.has_value());
    choice = Extent{run->offset, bytes};
    free_.Remove(*choice);
  }
  const Extent pages = *choice;
  cached_.Remove(pages);
  min_cached_bytes_ = std::min(min_cached_bytes_, cached_bytes());
  LimitCachedBytes();
  return pages.offset;
}

void PageAllocator::FreePages(Extent pages) {
  free_.Add(pages);
  cached_.Add(pages);
  LimitCachedBytes();
}

void PageAllocator::LimitCachedBytes() {
  if (reserved() + cached_bytes() > capacity_)
    DecommitBytes(reserved() + cached_bytes() - capacity_);
}

void PageAllocator::DecommitBytes(std::uint64_t bytes) {
  while (bytes != 0 && cached_bytes() != 0) {
    // The shortest runs are the least likely to be reused.
    const Extent run = *cached_.FindBestFit(1);
    const std::uint64_t size = std::min(run.size, RoundUp(bytes, GetPageSize()));
    const Extent pages{run.end() - size, size};
    cached_.Remove(pages);
    arena_.DiscardPages(pages);
    bytes -= std::min(bytes, size);
  }
  min_cached_bytes_ = std::min(min_cached_bytes_, cached_bytes());
}

}  // namespace tenure
