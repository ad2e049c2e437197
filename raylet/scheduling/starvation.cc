#include "raylet/scheduling/starvation.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <optional>

namespace tenure {
namespace {

constexpr Duration kStarvationAge = std::chrono::seconds(1);
constexpr int kMaxStarvationCandidates = 64;

}  // namespace

NodeResources GetAttainableResources(const LeaseTable& leases, const NodeResources& node) {
  NodeResources attainable = node;
  for (const auto& [key, lease] : leases.task_leases()) {
    if (lease->allocation.cpus_released || lease->bundle_resources != nullptr) continue;
    attainable.Release(lease->allocation);
  }
  return attainable;
}

StarvationCheck CheckStarvationWindow(const LeaseRequest& request, Duration age) {
  if (age < kStarvationAge) return {.next_check_time = request.creation_time + kStarvationAge};
  const auto periods = std::bit_floor(static_cast<std::uint64_t>(age / kStarvationAge));
  const Duration window_start = kStarvationAge * static_cast<Duration::rep>(periods);
  const Duration window_end = window_start * 3 / 2;
  if (age < window_end) return {&request, request.creation_time + window_end};
  return {.next_check_time = request.creation_time + (2 * window_start)};
}

bool IsOutranked(const Lease& lease, const LeaseTable& leases, const NodeResources& node) {
  const auto is_held = [&](const auto& resource) {
    return lease.request().demand().contains(resource.first) &&
           !(lease.allocation.cpus_released && resource.first == kCpu);
  };
  std::optional<NodeResources> attainable;
  int candidate_count = 0;
  for (const LeaseRequest* request : leases.queue().by_age()) {
    ++candidate_count;
    if (candidate_count > kMaxStarvationCandidates) break;
    if (request->priority() <= lease.request().priority()) break;
    if (std::ranges::none_of(node.GetShortfall(request->demand()), is_held)) continue;
    if (!attainable) attainable = GetAttainableResources(leases, node);
    if (attainable->IsAvailable(request->demand())) return true;
  }
  return false;
}

StarvationCheck FindStarvingRequest(const LeaseTable& leases, const NodeResources& node, Time now,
                                    LeaseRequestQueue::RequestFilter filter) {
  std::optional<NodeResources> attainable;
  const auto& requests = leases.queue().by_age();
  std::int32_t min_priority = std::numeric_limits<std::int32_t>::min();
  int candidate_count = 0;
  for (const LeaseRequest* request : requests) {
    ++candidate_count;
    if (candidate_count > kMaxStarvationCandidates || request->priority() < min_priority) break;
    Duration age = now - request->creation_time;
    if (request->priority() > (*requests.rbegin())->priority()) age = std::max(age, kStarvationAge);
    if (age < kStarvationAge) return {.next_check_time = request->creation_time + kStarvationAge};
    if (!filter(*request)) continue;
    if (leases.HasEquivalentLease(*request)) {
      min_priority = request->priority();
      continue;
    }
    if (!attainable) attainable = GetAttainableResources(leases, node);
    if (attainable->IsAvailable(request->demand())) return CheckStarvationWindow(*request, age);
  }
  return {};
}

}  // namespace tenure
