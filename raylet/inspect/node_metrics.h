#pragma once

// Serializes a raylet's counters and queues to the messages of proto/inspect.proto.

#include "common/metrics/metric_table.h"
#include "object_store/store_manager.h"
#include "raylet/deadlock/deadlock_detector.h"
#include "raylet/scheduling/local_lease_manager.h"

namespace tenure {

struct InspectedNode {
  Endpoint& endpoint;
  const Pubsub& pubsub;
  const Membership& membership;
  StoreManager& store;
  const Arena& arena;
  const LocalLeaseManager& lease_manager;
  const DeadlockDetector& deadlock_detector;
  const WorkerPool& pool;
};

wire::StoreUsage MeasureStore(const InspectedNode& node);
// Appends the pending lease requests and the blocked store requests to `waits`.
void ListWaits(const InspectedNode& node,
               google::protobuf::RepeatedPtrField<wire::WaitInfo>& waits);
void ListTables(const InspectedNode& node,
                google::protobuf::RepeatedPtrField<wire::MetricTable>& tables);

}  // namespace tenure
