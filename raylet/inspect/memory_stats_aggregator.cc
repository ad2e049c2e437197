#include "raylet/inspect/memory_stats_aggregator.h"

#include "proto/admin.pb.h"

namespace tenure {

MemoryStatsAggregator::MemoryStatsAggregator(Endpoint& endpoint, Membership& membership,
                                             MeasureCallback measure)
    : endpoint_(endpoint), membership_(membership), measure_(std::move(measure)) {
  handlers_.push_back(endpoint.On<wire::GetMemoryStatsRequest>(
      [this](ProcessId from, const wire::GetMemoryStatsRequest& options) {
        StartQuery(from, options.request());
      }));
  handlers_.push_back(endpoint.OnDown([this](ProcessId process, const wire::DeathInfo&) {
    if (const auto last = total_spilled_by_raylet_.extract(process)) {
      dead_nodes_spilled_bytes_ += last.mapped();
    }
  }));
}

void MemoryStatsAggregator::StartQuery(ProcessId requester, std::uint64_t request) {
  const RequestId id = last_query_id_.Next();
  PendingQuery& query = queries_[id];
  query.requester = requester;
  query.sum.set_request(request);
  query.pending_raylets.insert(endpoint_.self());
  measure_([this, id](const StoreTotals& totals) { AddNodeTotals(id, endpoint_.self(), totals); });
  if (IsRaylet(requester)) return;

  wire::GetMemoryStatsRequest node_request;
  for (const auto& [node, info] : membership_.nodes()) {
    const ProcessId raylet = GetRayletId(node);
    if (endpoint_.IsDown(raylet) || query.pending_raylets.contains(raylet)) continue;
    query.pending_raylets.insert(raylet);
    node_requests_.Send(raylet, node_request, [this, id, raylet](wire::GetMemoryStatsReply* reply) {
      StoreTotals totals{};
      if (reply != nullptr) {
        totals = {reply->objects(), reply->store_bytes(), reply->spilled_bytes(),
                  reply->total_spilled_bytes()};
      }
      AddNodeTotals(id, raylet, totals);
    });
  }
}

void MemoryStatsAggregator::AddNodeTotals(RequestId id, ProcessId raylet,
                                          const StoreTotals& totals) {
  const auto found = queries_.find(id);
  if (found == queries_.end() || found->second.pending_raylets.erase(raylet) == 0) return;
  PendingQuery& query = found->second;
  wire::GetMemoryStatsReply& sum = query.sum;
  sum.set_objects(sum.objects() + totals.owned_objects);
  sum.set_store_bytes(sum.store_bytes() + totals.store_bytes);
  sum.set_spilled_bytes(sum.spilled_bytes() + totals.spilled_bytes);
  if (totals.total_spilled_bytes > 0) total_spilled_by_raylet_[raylet] = totals.total_spilled_bytes;
  if (!query.pending_raylets.empty()) return;

  std::uint64_t total_spilled_bytes = totals.total_spilled_bytes;
  if (!IsRaylet(query.requester)) {
    total_spilled_bytes = dead_nodes_spilled_bytes_;
    for (const auto& [other, bytes] : total_spilled_by_raylet_) total_spilled_bytes += bytes;
  }
  sum.set_total_spilled_bytes(total_spilled_bytes);
  endpoint_.Send(query.requester, sum);
  queries_.erase(found);
}

}  // namespace tenure
