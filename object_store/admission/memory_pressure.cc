#include "object_store/admission/memory_pressure.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "common/text/sizes.h"

namespace tenure {
namespace {

using enum BlobState;

constexpr std::size_t kMaxReportLines = 5;
constexpr std::size_t kMaxReportedReaders = 3;

struct UsageTotal {
  std::uint64_t bytes = 0;
  std::uint64_t blobs = 0;

  void Add(const Blob& blob) {
    bytes += blob.extent.size;
    ++blobs;
  }
};

std::string FormatTopTotals(const std::map<std::string, UsageTotal>& totals) {
  std::vector<std::pair<std::string, UsageTotal>> rows(totals.begin(), totals.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.bytes; });
  std::string text;
  for (const auto& [description, usage] :
       std::span(rows).first(std::min(rows.size(), kMaxReportLines))) {
    absl::StrAppend(&text, "\n  ", FormatSize(usage.bytes), " in ", usage.blobs,
                    usage.blobs == 1 ? " object" : " objects", " made at ", description);
  }
  return text;
}

// `is_call_reader` means that `process_id` acquired the blob in an actor call that still runs.
ReclaimLikelihood GetProcessLikelihood(const Arena& arena, ProcessId process_id,
                                       bool is_call_reader, const MemoryShortfall& shortfall) {
  const ClientActivity activity = arena.GetActivity(process_id);
  const bool is_stalled = shortfall.stalled.contains(process_id);
  const bool is_own = process_id == shortfall.requester;
  // In a concurrent actor, the blob may belong to another call than the requesting one.
  const bool is_other_call = !is_own || arena.GetRunningCallCount(process_id) > 1;
  if (activity == ClientActivity::kRunningActorCall && is_call_reader && is_other_call) {
    return is_stalled ? ReclaimLikelihood::kDeadlock : ReclaimLikelihood::kActorCall;
  }
  // A call whose Get waits for memory reports itself as blocked.
  if (activity == ClientActivity::kBlocked && is_stalled && is_other_call) {
    return ReclaimLikelihood::kDeadlock;
  }
  if (is_own || activity == ClientActivity::kIdle) return ReclaimLikelihood::kNone;
  if (activity != ClientActivity::kRunningTask) return ReclaimLikelihood::kUncertain;
  return is_stalled ? ReclaimLikelihood::kDeadlock : ReclaimLikelihood::kLikely;
}

ReclaimLikelihood GetBlobLikelihood(const BlobPool& pool, const Arena& arena, Slot slot,
                                    const MemoryShortfall& shortfall) {
  if (std::ranges::binary_search(shortfall.requested_slots, slot)) return ReclaimLikelihood::kNone;
  const Arena::ReaderInfo info = arena.GetReaderInfo(slot);
  if (info.readers.empty() && pool[slot].writer != 0) {
    // The writer has not received the buffer yet, or its pin is in flight.
    const ProcessId writer = MakeProcessId(GetNodeId(shortfall.requester), pool[slot].writer);
    return GetProcessLikelihood(arena, writer, /*is_call_reader=*/true, shortfall);
  }
  // Without readers, the blob is retained only until a transfer ends or a reply is handled.
  ReclaimLikelihood likelihood = ReclaimLikelihood::kLikely;
  for (const ProcessId reader : info.readers) {
    const bool is_call_reader = std::ranges::binary_search(info.call_readers, reader);
    likelihood =
        std::min(likelihood, GetProcessLikelihood(arena, reader, is_call_reader, shortfall));
  }
  return likelihood;
}

std::string DescribeUse(const BlobPool& pool, const Arena& arena, Slot slot, NodeId node) {
  const Blob& blob = pool[slot];
  if (blob.writer != 0) {
    return absl::StrCat("not yet put, in process ", arena.GetPid(MakeProcessId(node, blob.writer)));
  }
  std::vector<int> pids;
  const std::vector<ProcessId> readers = arena.GetReaderInfo(slot).readers;
  if (readers.empty()) return "requested by a Get or a task";
  for (const ProcessId reader : std::views::take(readers, kMaxReportedReaders)) {
    pids.push_back(arena.GetPid(reader));
  }
  return absl::StrCat(readers.size() == 1 ? "read by process " : "read by processes ",
                      absl::StrJoin(pids, ", "), readers.size() > pids.size() ? " and others" : "");
}

}  // namespace

ReclaimLikelihood AssessShortfall(const BlobPool& pool, const Arena& arena,
                                  const MemoryShortfall& shortfall) {
  std::map<ReclaimLikelihood, std::uint64_t, std::greater<>> bytes_by_likelihood;
  for (const BlobState state : {kPreallocated, kUnsealed, kLoading, kRetained, kRead}) {
    for (const auto& [last_used, slot] : pool.lru_list(state)) {
      bytes_by_likelihood[GetBlobLikelihood(pool, arena, slot, shortfall)] +=
          PageAllocator::GetFootprint(pool[slot].extent.size);
    }
  }
  std::uint64_t total = 0;
  for (const auto& [likelihood, bytes] : bytes_by_likelihood) {
    total += bytes;
    if (total >= shortfall.bytes) return likelihood;
  }
  return ReclaimLikelihood::kNone;
}

std::string DescribeMemoryUsers(const BlobPool& pool, const Arena& arena,
                                const CallSiteTable& sites, NodeId node) {
  std::map<std::string, UsageTotal> totals;
  for (const BlobState state : {kUnsealed, kLoading, kRetained, kRead}) {
    for (const auto& [last_used, slot] : pool.lru_list(state)) {
      const std::string use = DescribeUse(pool, arena, slot, node);
      totals[absl::StrCat(sites.GetText(pool[slot].site), ", ", use)].Add(pool[slot]);
    }
  }
  return FormatTopTotals(totals);
}

std::string DescribeTopSites(const BlobPool& pool, const CallSiteTable& sites) {
  std::map<std::string, UsageTotal> totals;
  for (Slot slot = 0; slot < pool.slots(); ++slot) {
    if (pool[slot].pins != 0) totals[sites.GetText(pool[slot].site)].Add(pool[slot]);
  }
  return FormatTopTotals(totals);
}

}  // namespace tenure
