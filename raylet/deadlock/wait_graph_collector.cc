#include "raylet/deadlock/wait_graph_collector.h"

#include <cstddef>
#include <map>
#include <set>
#include <utility>

#include "raylet/scheduling/starvation.h"

namespace tenure {
namespace {

// A process that does not reply, such as one stopped in a debugger, counts as making progress.
constexpr Duration kWaitStateTimeout = std::chrono::seconds(3);
constexpr std::size_t kMaxCollectedObjects = 65'536;

}  // namespace

struct WaitGraphCollector::Collection {
  void AddProcess(ProcessId process) {
    if (process && !IsRaylet(process) && seen_processes.insert(process).second) unsent[process];
  }
  void AddObject(ObjectId object) {
    const ProcessId owner = GetOwnerId(object);
    if (IsRaylet(owner) || seen_objects.size() == kMaxCollectedObjects) return;
    if (!seen_objects.insert(object).second) return;
    seen_processes.insert(owner);
    unsent[owner].add_sequences(object.sequence);
  }
  void AddAllocations(NodeId node, wire::GetAllocationsReply allocations) {
    for (const auto& lease : allocations.leases()) AddProcess({lease.worker()});
    for (const auto& reservation : allocations.reservations()) {
      AddObject(ToObjectId(reservation.bundle()));
    }
    graph.nodes.at(node).allocations = std::move(allocations);
  }

  WaitGraph graph;
  Callback callback;
  std::set<ProcessId> seen_processes;
  std::set<ObjectId> seen_objects;
  std::map<ProcessId, wire::GetWaitStateRequest> unsent;
  std::size_t in_flight_count = 0;
  std::optional<NodeResources> attainable;  // on the local node; computed for the first demand
  bool has_requested_allocations = false;
};

WaitGraphCollector::WaitGraphCollector(Endpoint& endpoint, const Membership& membership,
                                       const LocalLeaseManager& lease_manager)
    : endpoint_(endpoint),
      membership_(membership),
      lease_manager_(lease_manager),
      wait_state_requests_(endpoint),
      allocation_requests_(endpoint),
      handler_(endpoint.On<wire::GetAllocationsRequest>(
          [this](ProcessId from, const wire::GetAllocationsRequest& request) {
            wire::GetAllocationsReply reply = ListLocalAllocations();
            reply.set_request(request.request());
            endpoint_.Send(from, reply);
          })) {}

void WaitGraphCollector::Collect(const Roots& roots, Callback callback) {
  const auto collection = std::make_shared<Collection>();
  collection->callback = std::move(callback);
  for (const ProcessId process : roots.processes) collection->AddProcess(process);
  for (const LeaseDemand& demand : roots.demands) AddDemand(collection, demand);
  SendQueries(collection);
}

wire::GetAllocationsReply WaitGraphCollector::ListLocalAllocations() const {
  wire::GetAllocationsReply reply;
  for (const auto& [worker, lease] : lease_manager_.leases().by_worker()) {
    if (lease->state() != LeaseState::kGranted) continue;
    if (!lease->request().for_actor && !lease->allocation.cpus_released) continue;
    wire::GetAllocationsReply::Lease entry;
    entry.set_worker(worker.value);
    if (lease->bundle_resources != nullptr) {
      SetObjectId(*entry.mutable_bundle(), lease->request().scheduling_class.bundle.group);
      entry.mutable_bundle()->set_index(static_cast<std::int32_t>(lease->bundle_index));
    }
    AllocationToWire(lease->allocation, *entry.mutable_resources());
    if (!entry.resources().empty()) *reply.add_leases() = std::move(entry);
  }
  if (const auto* scheduler = lease_manager_.bundle_scheduler()) {
    scheduler->DescribeReservations(reply);
  }
  return reply;
}

void WaitGraphCollector::AddDemand(const CollectionPtr& collection, const LeaseDemand& demand) {
  if (collection->has_requested_allocations) return;
  // The common case, a demand that waits only for running tasks, needs no query of other nodes.
  if (!collection->attainable) {
    collection->attainable =
        GetAttainableResources(lease_manager_.leases(), lease_manager_.resources());
  }
  const NodeId local_node_id = GetNodeId(endpoint_.self());
  const Membership::Node* local_node = membership_.FindNode(local_node_id);
  const StringMap labels =
      local_node != nullptr ? StringMapFromWire(local_node->info.labels()) : StringMap();
  if (demand.bundle.group == ObjectId{} && demand.selector.Matches(local_node_id, labels) &&
      collection->attainable->IsAvailable(demand.resources)) {
    return;
  }

  collection->has_requested_allocations = true;
  for (const auto& [node_id, node] : membership_.nodes()) {
    if (node.info.state() != wire::NODE_ALIVE) continue;
    collection->graph.nodes[node_id].totals = ResourcesFromWire(node.info.resources());
    collection->graph.nodes[node_id].labels = StringMapFromWire(node.info.labels());
    if (GetRayletId(node_id) == endpoint_.self()) {
      collection->AddAllocations(node_id, ListLocalAllocations());
      continue;
    }
    ++collection->in_flight_count;
    wire::GetAllocationsRequest request;
    const auto handle_reply = [this, collection, id = node_id](wire::GetAllocationsReply* reply) {
      --collection->in_flight_count;
      if (reply != nullptr) collection->AddAllocations(id, std::move(*reply));
      SendQueries(collection);
    };
    allocation_requests_.Send(GetRayletId(node_id), request, handle_reply, kWaitStateTimeout);
  }
}

void WaitGraphCollector::AddWaitState(const CollectionPtr& collection, ProcessId process,
                                      wire::GetWaitStateReply& reply) {
  for (WaitGraph::Object& object : *reply.mutable_objects()) {
    for (const wire::WaitEdge& edge : object.edges()) {
      if (edge.has_object()) collection->AddObject(ToObjectId(edge.object()));
      if (edge.has_executor()) collection->AddProcess({edge.executor()});
      if (edge.has_lease()) AddDemand(collection, GetLeaseDemand(edge));
    }
    const ObjectId id{process.value, object.sequence()};
    collection->graph.objects[id] = std::move(object);
  }
  reply.clear_objects();
  // Only a process's first reply is followed, so the collection ends even if its waits keep
  // changing.
  if (collection->graph.processes.contains(process)) return;
  for (const WaitGraph::Thread& thread : reply.threads()) {
    for (const auto& object : thread.objects()) collection->AddObject(ToObjectId(object));
  }
  if (reply.has_actor()) collection->AddObject(ToObjectId(reply.actor()));
  collection->graph.processes[process] = std::move(reply);
}

void WaitGraphCollector::SendQueries(const CollectionPtr& collection) {
  for (auto& [process, request] : std::exchange(collection->unsent, {})) {
    ++collection->in_flight_count;
    const auto handle_reply = [this, collection, id = process](wire::GetWaitStateReply* reply) {
      --collection->in_flight_count;
      if (reply != nullptr) AddWaitState(collection, id, *reply);
      SendQueries(collection);
    };
    wait_state_requests_.Send(process, request, handle_reply, kWaitStateTimeout);
  }
  if (collection->in_flight_count == 0) collection->callback(std::move(collection->graph));
}

}  // namespace tenure
