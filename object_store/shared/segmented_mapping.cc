#include "object_store/shared/segmented_mapping.h"

#include <utility>

#include "common/util/logging.h"

namespace tenure {

SegmentedMapping::SegmentedMapping(const Fd& file, std::uint64_t capacity,
                                   Mapping::AccessMode access)
    : file_(file),
      capacity_(capacity),
      stride_(GetSegmentExtent(capacity, 1).offset),
      access_(access) {}

absl::Status SegmentedMapping::MapSegment(std::uint64_t offset) {
  const std::size_t index = offset / stride_;
  CHECK_LT(index, kMaxSegments);
  if (mappings_[index].data() != nullptr) return absl::OkStatus();
  TENURE_ASSIGN_OR_RETURN(mapping,
                          Mapping::CreateSparse(file_, access_, index * stride_, capacity_));
  mappings_[index] = std::move(mapping);
  bases_[index].store(mappings_[index].data(), std::memory_order_release);
  return absl::OkStatus();
}

}  // namespace tenure
