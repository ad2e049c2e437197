#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/rpc/pending_requests.h"
#include "object_store/store.h"
#include "proto/admin.pb.h"
#include "raylet/gcs_client/membership.h"

namespace tenure {

// Serves GetMemoryStatsRequest. A worker or a driver gets the sum over the live nodes; another
// raylet gets this node's totals.
class MemoryStatsAggregator {
 public:
  // `measure` calls back asynchronously with this node's totals, after the raylet has handled every
  // message already sent to it.
  using MeasureCallback = std::function<void(std::function<void(const StoreTotals&)>)>;
  MemoryStatsAggregator(Endpoint& endpoint, Membership& membership, MeasureCallback measure);

 private:
  struct PendingQuery {
    ProcessId requester;
    wire::GetMemoryStatsReply sum;
    std::set<ProcessId> pending_raylets;
  };

  void StartQuery(ProcessId requester, std::uint64_t request);
  void AddNodeTotals(RequestId id, ProcessId raylet, const StoreTotals& totals);

  Endpoint& endpoint_;
  Membership& membership_;
  MeasureCallback measure_;
  std::map<RequestId, PendingQuery> queries_;
  RequestId last_query_id_;
  // The last reported values, retained after a node's death so that their sum is monotonic.
  std::map<ProcessId, std::uint64_t> total_spilled_by_raylet_;
  std::uint64_t dead_nodes_spilled_bytes_ = 0;
  PendingRequests<wire::GetMemoryStatsReply> node_requests_{endpoint_};
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
