#pragma once

#include <cstdint>
#include <functional>
#include <variant>
#include <vector>

#include "common/types/call_site_table.h"
#include "common/types/ids.h"
#include "object_store/shared/request_types.h"
#include "object_store/shared/types.h"

namespace tenure {

using StoreRequestId = StrongId<struct StoreRequestTag>;

// A request that needs store memory.
struct StoreRequest {
  enum class Kind : std::uint8_t {
    kCreate,
    kGet,
    kArguments,
    kArgumentsExclusive,
    kServe,  // a read for another node, which never pulls
  };
  // On success, the new buffer, or the blobs of each object in order.
  using Result = std::variant<std::vector<Slot>, StoreError>;

  Kind kind = Kind::kGet;
  ProcessId client;
  CallSiteId site;
  std::uint64_t size = 0;                     // for kCreate
  std::vector<wire::ObjectLocation> objects;  // for the other kinds
  std::function<void(StoreRequestId, Result)> done;

  [[nodiscard]] bool IsArguments() const {
    return kind == Kind::kArguments || kind == Kind::kArgumentsExclusive;
  }
};

}  // namespace tenure
