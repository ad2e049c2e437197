// Implements tenure/cluster.h.

#include <tenure/cluster.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "common/net/address.h"
#include "common/rpc/pending_requests.h"
#include "common/types/node_death.h"
#include "common/types/scheduling_class.h"
#include "core_worker/runtime/scheduling_class_cache.h"
#include "core_worker/runtime/session.h"
#include "proto/cluster.pb.h"

namespace tenure {
namespace {

// The calling task retains its CPUs, so that it does not count them as available.
template <class Reply, class Request>
Reply QueryRaylet(Request request) TENURE_EXCLUDES_SESSION_LOCK {
  SessionGuard guard;
  std::optional<Reply> result;
  PendingRequests<Reply> requests(guard->loop().endpoint());
  requests.Send(guard->raylet(), request, [&result](Reply* reply) {
    if (reply != nullptr) result = std::move(*reply);
  });
  // The wait throws if the raylet dies.
  guard.WaitUntil([&] { return result.has_value(); }, kNever, CpuReleasePolicy::kRetain);
  return std::move(result).value();
}

Resources ToResourceAmounts(const WireResources& resources) {
  Resources amounts;
  for (const auto& [name, quantity] : ResourcesFromWire(resources)) {
    amounts[name] = ToResourceUnits(quantity);
  }
  return amounts;
}

NodeInfo ToNodeInfo(const wire::GetNodesReply::Node& node) {
  const wire::NodeInfo& info = node.info();
  NodeInfo result{.id = {info.id()},
                  .alive = info.state() != wire::NODE_DEAD,
                  .hostname = info.hostname(),
                  .resources = ToResourceAmounts(info.resources()),
                  .available_resources = ToResourceAmounts(node.available()),
                  .labels = StringMapFromWire(info.labels()),
                  .address = GetNodeIpAddress(info.relay_address()),
                  .is_head = info.head(),
                  .draining = info.state() == wire::NODE_DRAINING,
                  .object_store_bytes = info.store_capacity()};
  if (result.alive) {
    for (const auto& [name, total] : result.resources) result.available_resources.try_emplace(name);
  } else {
    result.death_cause = FormatNodeDeathCause(info);
  }
  return result;
}

std::vector<NodeInfo> QueryNodes(bool measure_available) {
  wire::GetNodesRequest request;
  request.set_measure_available(measure_available);
  const auto reply = QueryRaylet<wire::GetNodesReply>(request);
  std::vector<NodeInfo> nodes;
  for (const wire::GetNodesReply::Node& node : reply.nodes()) nodes.push_back(ToNodeInfo(node));
  std::ranges::sort(nodes, {}, &NodeInfo::id);
  return nodes;
}

Resources SumLiveNodes(const std::vector<NodeInfo>& nodes, Resources NodeInfo::* field) {
  Resources sum;
  for (const NodeInfo& node : nodes) {
    if (!node.alive) continue;
    for (const auto& [name, amount] : node.*field) sum[name] += amount;
  }
  return sum;
}

// An async task leaves its lease when it first suspends, so the raylet does not know its resources.
// Returns nullopt for any other caller.
std::optional<Resources> FindAsyncTaskResources() TENURE_EXCLUDES_SESSION_LOCK {
  const SessionGuard guard;
  const ObjectId id = guard.task_context().task_id;
  const ReceivedTask* task =
      guard->core_worker().view().task_receiver.FindStartedTask(GetOwnerId(id), id.sequence);
  if (task == nullptr) return std::nullopt;
  const wire::PushTaskRequest& request = task->message;
  if (request.kind() != wire::NORMAL_TASK || !request.is_async()) return std::nullopt;
  const auto cpu_quantity = static_cast<ResourceQuantity>(request.async_cpu_quantity());
  if (cpu_quantity == 0) return Resources();
  return Resources{{kCpu, ToResourceUnits(cpu_quantity)}};
}

}  // namespace

std::vector<NodeInfo> GetNodes() { return QueryNodes(/*measure_available=*/true); }

Resources GetClusterResources() {
  return SumLiveNodes(QueryNodes(/*measure_available=*/false), &NodeInfo::resources);
}

Resources GetAvailableResources() {
  return SumLiveNodes(GetNodes(), &NodeInfo::available_resources);
}

RuntimeContext GetRuntimeContext() {
  const SessionGuard guard;
  const CoreWorker& core_worker = guard->core_worker();
  const CoreWorkerView core = core_worker.view();
  const TaskContext& task = guard.task_context();
  const TaskReceiver::HostedActor& actor = core.task_receiver.actor();
  return {.job_id = core_worker.job().id.value,
          .task_id = task.task_id,
          .actor_id = actor.id,
          .node_id = GetNodeId(core.endpoint.self()),
          .worker_id = core.endpoint.self().value,
          .gpu_ids = GetWorkerEnvironment().gpu_ids,
          .attempt_number = static_cast<int>(task.attempt_number),
          .actor_restart_count = static_cast<int>(actor.restart_count)};
}

Resources GetAssignedResources() {
  if (std::optional<Resources> resources = FindAsyncTaskResources()) return *std::move(resources);
  return ToResourceAmounts(
      QueryRaylet<wire::GetAssignedResourcesReply>(wire::GetAssignedResourcesRequest())
          .resources());
}

}  // namespace tenure
