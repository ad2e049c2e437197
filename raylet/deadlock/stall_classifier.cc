#include "raylet/deadlock/stall_classifier.h"

#include <map>
#include <set>
#include <variant>
#include <vector>

namespace tenure {
namespace {

using Vertex = std::variant<ProcessId, ObjectId>;

std::vector<ObjectId> ListAwaitedObjects(const WaitGraph::Process& process) {
  std::vector<ObjectId> objects;
  for (const WaitGraph::Thread& thread : process.threads()) {
    for (const auto& object : thread.objects()) objects.push_back(ToObjectId(object));
  }
  return objects;
}

// Returns the vertices from which a lease request that the throttle denies is reachable.
std::set<Vertex> FindWaitersOfQueuedTasks(const WaitGraph& graph, const StalledJob& job,
                                          const NodeResources& node) {
  std::multimap<Vertex, Vertex> reverse_edges;
  std::vector<Vertex> stack;
  for (const auto& [id, process] : graph.processes) {
    for (const ObjectId object : ListAwaitedObjects(process)) reverse_edges.emplace(object, id);
  }
  for (const auto& [id, object] : graph.objects) {
    for (const wire::WaitEdge& edge : object.edges()) {
      if (edge.has_object()) reverse_edges.emplace(ToObjectId(edge.object()), id);
      if (edge.has_executor()) reverse_edges.emplace(ProcessId{edge.executor()}, id);
      if (!edge.has_lease() || edge.lease().for_actor()) continue;
      const bool fits = edge.lease().has_bundle()
                            ? job.has_denied_bundle_request
                            : node.IsAvailable(ResourcesFromWire(edge.lease().resources()));
      if (fits && job.throttled_holders.contains(GetOwnerId(id))) {
        stack.emplace_back(id);
      }
    }
  }
  std::set<Vertex> visited;
  while (!stack.empty()) {
    const Vertex vertex = stack.back();
    stack.pop_back();
    if (!visited.insert(vertex).second) continue;
    const auto [first, last] = reverse_edges.equal_range(vertex);
    for (auto edge = first; edge != last; ++edge) stack.push_back(edge->second);
  }
  return visited;
}

// Returns the processes that run the calls which `caller` made and waits for.
std::vector<ProcessId> ListOwnExecutors(const WaitGraph& graph, ProcessId caller) {
  std::vector<ProcessId> executors;
  for (const ObjectId id : ListAwaitedObjects(graph.processes.at(caller))) {
    const WaitGraph::Object* object = graph.FindObject(id);
    if (object == nullptr || GetOwnerId(id) != caller) continue;
    for (const wire::WaitEdge& edge : object->edges()) {
      if (edge.has_executor()) executors.push_back({edge.executor()});
    }
  }
  return executors;
}

// Another task can release a barrier only by adding a call of its own. So this follows the calls of
// `worker` and of its child tasks, and not the refs that they borrowed.
StallCause ClassifyOwnCalls(const WaitGraph& graph, ProcessId worker) {
  StallCause cause = StallCause::kRunningCode;
  std::vector<ProcessId> stack{worker};
  std::set<ProcessId> visited{worker};
  while (!stack.empty()) {
    const ProcessId caller = stack.back();
    stack.pop_back();
    for (const ProcessId id : ListOwnExecutors(graph, caller)) {
      const WaitGraph::Process* executor = graph.FindProcess(id);
      if (executor == nullptr || executor->running_count() == 0) continue;
      if (executor->running_count() < executor->concurrency()) return StallCause::kActorBarrier;
      if (executor->concurrency() > 1) cause = StallCause::kSaturatedActor;
      if (!executor->has_actor() && visited.insert(id).second) stack.push_back(id);
    }
  }
  return cause;
}

}  // namespace

StallCauses ClassifyStall(const WaitGraph& graph, const StalledJob& job,
                          const NodeResources& node) {
  const std::set<Vertex> queued_task_waiters = FindWaitersOfQueuedTasks(graph, job, node);
  StallCauses causes;
  for (const ProcessId worker : job.waiting_workers) {
    const WaitGraph::Process* process = graph.FindProcess(worker);
    if (process == nullptr || process->threads().empty()) continue;
    causes[worker] = queued_task_waiters.contains(worker) ? StallCause::kQueuedTask
                                                          : ClassifyOwnCalls(graph, worker);
  }
  return causes;
}

}  // namespace tenure
