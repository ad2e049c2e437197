#include "core_worker/ownership/ownership_reporter.h"

#include <algorithm>

#include "proto/admin.pb.h"

namespace tenure {
namespace {

wire::GetOwnershipSummaryReply SummarizeOwnership(ReferenceCounter& reference_counter,
                                                  NodeId local_node) {
  wire::GetOwnershipSummaryReply reply;
  reply.set_owned_count(reference_counter.owned_count());
  if (!reference_counter.HasBorrowers()) return reply;
  const auto is_remote = [local_node](ProcessId peer) { return GetNodeId(peer) != local_node; };
  for (const ObjectEntry* entry : reference_counter.GetOwnedEntries()) {
    if (std::ranges::none_of(reference_counter.GetBorrowers(*entry), is_remote)) continue;
    if (reply.borrowed_count() == 0) reply.set_example(reference_counter.DescribeEntry(*entry));
    reply.set_borrowed_count(reply.borrowed_count() + 1);
  }
  return reply;
}

}  // namespace

HandlerRegistration ServeOwnershipSummary(Endpoint& endpoint, ReferenceCounter& reference_counter) {
  return endpoint.On<wire::GetOwnershipSummaryRequest>(
      [&endpoint, &reference_counter](ProcessId from, wire::GetOwnershipSummaryRequest& request) {
        auto reply = SummarizeOwnership(reference_counter, GetNodeId(endpoint.self()));
        reply.set_request(request.request());
        endpoint.Send(from, reply);
      });
}

}  // namespace tenure
