#include "gcs/storage/gcs_storage.h"

#include <random>

namespace tenure {

GcsState GcsState::MakeInitial() {
  std::random_device random;
  // Starting in the lower half leaves two billion node IDs to allocate.
  constexpr std::uint32_t kMaxFirstNodeId = std::uint32_t{1} << 31;
  return {.cluster = std::uniform_int_distribution<std::uint64_t>(1)(random),
          .last_node = {std::uniform_int_distribution<std::uint32_t>(1, kMaxFirstNodeId)(random)}};
}

}  // namespace tenure
