#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/types/call_site_table.h"
#include "proto/inspect.pb.h"

namespace tenure::cli {

// If a process references an object in several ways, its row has the first applicable type.
enum class RowType : std::uint8_t {
  kActorHandle,
  kPinnedInMemory,
  kUsedByPendingTask,
  kLocalReference,
  kCapturedInObject,
  kLineage,
  // Bytes that no process's row accounts for.
  kSecondaryCopy,
  kUnreported,
  // Store memory that contains no user data.
  kPadding,
  kCachedFreePages,
};
inline constexpr std::array<std::string_view, 10> kRowTypeNames{
    "ACTOR_HANDLE",    "PINNED_IN_MEMORY",   "USED_BY_PENDING_TASK",
    "LOCAL_REFERENCE", "CAPTURED_IN_OBJECT", "LINEAGE",
    "SPARE_COPY",      "UNREPORTED",         "PADDING",
    "WARM_FREE_PAGES"};

// Where the value is stored, or the reason that there is none.
enum class Location : std::uint8_t {
  kInline,
  kMemory,
  kDisk,
  kMemoryAndDisk,
  kPending,
  kFailed,
  kUnknown,
  kNone,
};
inline constexpr std::array<std::string_view, 8> kLocationNames{
    "inline", "memory", "disk", "memory+disk", "pending", "failed", "unknown", "none"};

// Indexed by wire::RefOrigin.
inline constexpr std::array<std::string_view, wire::RefOrigin_ARRAYSIZE> kOriginNames{
    "put",
    "task",
    "actor_call",
    "actor",
    "call_arguments",
    "task_argument",
    "constructor_argument",
    "inside_result",
    "inside_value",
    "by_name",
    "draft"};

inline std::string_view ToName(RowType type) { return kRowTypeNames[static_cast<int>(type)]; }
inline std::string_view ToName(Location location) {
  return kLocationNames[static_cast<int>(location)];
}
inline std::string_view ToName(wire::RefOrigin origin) {
  return wire::RefOrigin_IsValid(origin) ? kOriginNames[origin] : "unknown";
}

// One process's reference to one object. It is compact because sorting buffers every row.
struct Row {
  ObjectId object;  // zero for an unsealed buffer, and for overhead
  ProcessId holder;
  std::uint64_t size = 0;  // of the object, or of the overhead
  // Each byte is charged to exactly one row, so these can be summed over rows.
  std::uint64_t store_bytes = 0;
  std::uint64_t disk_bytes = 0;
  std::uint64_t retained_bytes = 0;  // inline, or in the store, or on disk
  std::uint32_t inline_bytes = 0;
  std::uint32_t pid = 0;
  std::uint32_t age_tenths = 0;
  CallSiteId site;
  NodeId stored_on;
  wire::RefOrigin origin = wire::ORIGIN_PUT;
  RowType type = RowType::kLocalReference;
  Location location = Location::kNone;
  bool has_size = true;

  [[nodiscard]] bool is_reference() const { return type < RowType::kSecondaryCopy; }
  [[nodiscard]] bool is_overhead() const { return type >= RowType::kPadding; }
};

}  // namespace tenure::cli
