#pragma once

// Determines which processes occupy a full store, and whether waiting for them can free memory.

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "object_store/table/blob_pool.h"

namespace tenure {

// How likely it is that memory will be released, from least to most likely.
enum class ReclaimLikelihood : std::uint8_t {
  kNone,       // the requester itself or idle processes use it
  kDeadlock,   // running tasks or actor calls use it, and they wait for memory too
  kUncertain,  // drivers, actors' state or blocked tasks use it, and may never release it
  kActorCall,  // running actor calls use it; they usually return, but may loop forever
  kLikely,     // running tasks or transfers use it, and will end
};

struct MemoryShortfall {
  ProcessId requester;
  std::span<const Slot> requested_slots;  // sorted; the blobs that the request retains
  std::uint64_t bytes = 0;                // the amount that must be released
  std::set<ProcessId> stalled;            // processes whose running calls all wait for memory
};

// Returns the highest likelihood at which `shortfall.bytes` are released.
ReclaimLikelihood AssessShortfall(const BlobPool& pool, const Arena& arena,
                                  const MemoryShortfall& shortfall);

// Returns one line for each of the call sites and processes with the most bytes in use. Each line
// starts with a newline.
std::string DescribeMemoryUsers(const BlobPool& pool, const Arena& arena,
                                const CallSiteTable& sites, NodeId node);
// The same for the call sites with the most pinned bytes, in memory or on disk.
std::string DescribeTopSites(const BlobPool& pool, const CallSiteTable& sites);

}  // namespace tenure
