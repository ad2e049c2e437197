#include "object_store/shared/extent_set.h"

namespace tenure {

void ExtentSet::Add(Extent extent) {
  if (extent.size == 0) return;
  Remove(extent);
  if (const auto before = extent.offset == 0 ? std::nullopt : FindRun(extent.offset - 1)) {
    Erase(*before);
    extent = {before->offset, before->size + extent.size};
  }
  if (const auto after = FindRun(extent.end())) {
    Erase(*after);
    extent.size += after->size;
  }
  Insert(extent);
}

void ExtentSet::Remove(Extent extent) {
  while (extent.size != 0) {
    auto last = size_by_offset_.lower_bound(extent.end());
    if (last == size_by_offset_.begin()) return;
    --last;
    const Extent run{last->first, last->second};
    if (run.end() <= extent.offset) return;
    Erase(run);
    if (run.end() > extent.end()) Insert({extent.end(), run.end() - extent.end()});
    if (run.offset < extent.offset) Insert({run.offset, extent.offset - run.offset});
  }
}

std::optional<Extent> ExtentSet::FindRun(std::uint64_t offset) const {
  auto found = size_by_offset_.upper_bound(offset);
  if (found == size_by_offset_.begin()) return std::nullopt;
  --found;
  const Extent run{found->first, found->second};
  return offset < run.end() ? std::optional(run) : std::nullopt;
}

bool ExtentSet::Overlaps(Extent extent) const {
  auto last = size_by_offset_.lower_bound(extent.end());
  if (last == size_by_offset_.begin()) return false;
  --last;
  return last->first + last->second > extent.offset;
}

std::optional<Extent> ExtentSet::FindBestFit(std::uint64_t size) const {
  const auto found = sizes_and_offsets_.lower_bound({size, 0});
  if (found == sizes_and_offsets_.end()) return std::nullopt;
  return Extent{found->second, found->first};
}

Extent ExtentSet::GetLongestRun() const {
  if (sizes_and_offsets_.empty()) return {};
  const auto [size, offset] = *sizes_and_offsets_.rbegin();
  return {offset, size};
}

void ExtentSet::Insert(Extent run) {
  size_by_offset_.emplace(run.offset, run.size);
  sizes_and_offsets_.emplace(run.size, run.offset);
  bytes_ += run.size;
}

void ExtentSet::Erase(Extent run) {
  size_by_offset_.erase(run.offset);
  sizes_and_offsets_.erase({run.size, run.offset});
  bytes_ -= run.size;
}

}  // namespace tenure
