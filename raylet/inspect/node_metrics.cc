#include "raylet/inspect/node_metrics.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "common/text/sizes.h"

namespace tenure {
namespace {

using Kind = StoreRequest::Kind;
using Phase = RequestQueue::Phase;

std::string DescribeStoreWait(const RequestQueue::Entry& entry) {
  if (entry.phase == Phase::kLoading) return "its bytes to come from disk or another node";
  std::string description = "room in the store";
  if (entry.request.kind == Kind::kCreate) {
    absl::StrAppend(&description, " for ", FormatSize(entry.request.size));
  } else if (entry.request.kind == Kind::kArguments ||
             entry.request.kind == Kind::kArgumentsExclusive) {
    description += " for its arguments";
  }
  if (!entry.stalled_since) return description;
  return description + (entry.likelihood == ReclaimLikelihood::kLikely
                            ? ", which running tasks hold"
                            : ", which spilling cannot make");
}

std::size_t CountRequests(const StoreManager& store, Phase phase) {
  return std::ranges::count(store.requests().entries(), phase,
                            [](const auto& id_and_entry) { return id_and_entry.second.phase; });
}

wire::MetricTable MakeStoreTable(const InspectedNode& node) {
  using enum BlobState;
  const wire::StoreUsage usage = MeasureStore(node);
  const BlobPool& pool = node.store.blobs();
  const ObjectTable& objects = node.store.objects();
  const auto sum = [&](auto... states) { return (pool.footprint(states) + ...); };
  wire::MetricTable table = MakeMetricTable("store");
  AddMetricRow(
      table, "",
      {{"capacity_bytes", usage.capacity(), "The size of the store."},
       {"used_bytes", usage.store_bytes(), "Users' bytes in memory."},
       {"padding_bytes", usage.padding_bytes(), "The unused ends of their pages."},
       {"warm_bytes", usage.cached_bytes(), "Free pages that are kept for reuse."},
       {"unsealed_bytes", sum(kUnsealed, kLoading), "Being written, restored or pulled."},
       {"in_use_bytes", sum(kRead, kRetained, kWriting), "Being read, sent or spilled."},
       {"spillable_bytes", sum(kDirty), "Idle, and only in memory."},
       {"evictable_bytes", sum(kClean, kSecondary), "Idle, and also on disk or on another node."},
       {"created_bytes_total", pool.created_bytes(), "Written here by users."},
       {"owned_objects", usage.objects(), "Objects and actors that the node's processes own."},
       {"pinned_objects", objects.pinned(), "Primary copies, pinned for their owners."},
       {"spare_copies", objects.objects().size() - objects.pinned(), "Of objects elsewhere."},
       {"waiting_requests", CountRequests(node.store, Phase::kWaiting),
        "Waiting for free capacity."},
       {"loading_requests", CountRequests(node.store, Phase::kLoading),
        "Waiting for a restore or a pull."}});
  return table;
}

wire::MetricTable MakeDiskTable(const StoreManager& store) {
  wire::MetricTable table = MakeMetricTable("disk");
  AddMetricRow(table, "",
               {{"used_bytes", store.blobs().disk_bytes(), "Spilled bytes that are on disk now."},
                {"spills_total", store.spills().spilled_blobs, "Blobs written to disk."},
                {"spilled_bytes_total", store.spills().spilled_bytes, "Bytes written to disk."},
                {"failed_writes_total", store.spills().failed_writes, "Spill writes that failed."},
                {"restores_total", store.loads().restored_blobs, "Blobs read back."},
                {"restored_bytes_total", store.loads().restored_bytes, "Bytes read back."}});
  return table;
}

wire::MetricTable MakeTransferTable(const StoreManager& store) {
  wire::MetricTable table = MakeMetricTable("transfer");
  AddMetricRow(table, "",
               {{"pulls_total", store.loads().pulled_blobs, "Blobs received from other nodes."},
                {"received_bytes_total", store.loads().pulled_bytes, "Bytes received."},
                {"pushes_total", store.serve_count(), "Requests from other nodes for an object."}});
  return table;
}

wire::MetricTable MakeResourceTable(const NodeResources& resources) {
  wire::MetricTable table = MakeMetricTable("resource", "resource");
  for (const auto& [name, total] : resources.totals()) {
    if (name.starts_with(kNodeResourcePrefix)) continue;
    AddMetricRow(table, name,
                 {{"capacity", ToResourceUnits(total), "How much the node has."},
                  {"free", ToResourceUnits(GetQuantity(resources.free(), name)),
                   "How much no lease holds."}});
  }
  return table;
}

wire::MetricTable MakeLeaseTable(const LocalLeaseManager& lease_manager) {
  wire::MetricTable table = MakeMetricTable("leases", "purpose");
  for (const bool for_actor : {false, true}) {
    AddMetricRow(
        table, for_actor ? "actor" : "task",
        {{"held", lease_manager.leases().CountLeases(for_actor), "Leases that hold resources."}});
  }
  return table;
}

wire::MetricTable MakeQueueTable(const LocalLeaseManager& lease_manager) {
  std::map<PendingReason, std::size_t> by_reason;
  for (const PendingLease& lease : lease_manager.ListPendingLeases()) ++by_reason[lease.reason];
  wire::MetricTable table = MakeMetricTable("queued", "waits_for");
  for (const auto& [reason, count] : by_reason) {
    AddMetricRow(table, std::string(ToMetricLabel(reason)),
                 {{"requests", count, "Requests for a worker that wait."}});
  }
  return table;
}

wire::MetricTable MakePoolTable(const WorkerPool& pool) {
  using enum WorkerPool::State;
  std::map<WorkerPool::State, std::size_t> worker_counts = pool.CountWorkersByState();
  wire::MetricTable table = MakeMetricTable("pool", "state");
  for (const auto& [state, name] :
       {std::pair{kStarting, "starting"}, std::pair{kIdle, "idle"}, std::pair{kInUse, "in use"},
        std::pair{kRetiring, "retiring"}, std::pair{kLingering, "lingering"},
        std::pair{kKilled, "killed"}}) {
    AddMetricRow(table, name, {{"workers", worker_counts[state], "Worker processes."}});
  }
  return table;
}

}  // namespace

wire::StoreUsage MeasureStore(const InspectedNode& node) {
  const StoreTotals totals = node.store.GetTotals();
  const BlobPool& pool = node.store.blobs();
  const std::uint64_t preallocated_bytes = pool.footprint(BlobState::kPreallocated);
  wire::StoreUsage usage;
  usage.set_objects(totals.owned_objects);
  usage.set_store_bytes(totals.store_bytes);
  usage.set_spilled_bytes(totals.spilled_bytes);
  usage.set_total_spilled_bytes(totals.total_spilled_bytes);
  usage.set_capacity(pool.capacity());
  usage.set_padding_bytes(pool.allocator().reserved() - totals.store_bytes - preallocated_bytes);
  usage.set_cached_bytes(pool.allocator().cached_bytes() + preallocated_bytes);
  return usage;
}

void ListWaits(const InspectedNode& node,
               google::protobuf::RepeatedPtrField<wire::WaitInfo>& waits) {
  std::map<std::tuple<ProcessId, std::string, wire::WaitInfo::Reason, std::string>, std::uint64_t>
      wait_counts;
  for (const PendingLease& lease : node.lease_manager.ListPendingLeases()) {
    ++wait_counts[{lease.request->key.holder, lease.request->site, wire::WaitInfo::RESOURCES,
                   DescribePendingReason(lease, node.lease_manager.resources())}];
  }
  for (const auto& [request_id, entry] : node.store.requests().entries()) {
    if (entry.phase != Phase::kWaiting && entry.phase != Phase::kLoading) continue;
    const std::string& site = node.store.sites().GetText(entry.request.site);
    ++wait_counts[{entry.request.client,
                   entry.request.kind == Kind::kGet ? "Get of the object from " + site : site,
                   wire::WaitInfo::STORE, DescribeStoreWait(entry)}];
  }
  for (const auto& [key, count] : wait_counts) {
    const auto& [process, waiter, reason, detail] = key;
    wire::WaitInfo& wait = *waits.Add();
    wait.set_process(process.value);
    wait.set_waiter(waiter);
    wait.set_reason(reason);
    wait.set_detail(detail);
    wait.set_count(count);
  }
}

void ListTables(const InspectedNode& node,
                google::protobuf::RepeatedPtrField<wire::MetricTable>& tables) {
  tables.Add(MakeStoreTable(node));
  tables.Add(MakeDiskTable(node.store));
  tables.Add(MakeTransferTable(node.store));
  tables.Add(MakeResourceTable(node.lease_manager.resources()));
  tables.Add(MakeLeaseTable(node.lease_manager));
  tables.Add(MakeQueueTable(node.lease_manager));
  tables.Add(MakePoolTable(node.pool));
  tables.Add(MakePubsubTable(node.pubsub));
}

}  // namespace tenure
