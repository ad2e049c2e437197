#include "core_worker/task_submission/task_spreader.h"

#include <chrono>
#include <cstdint>
#include <utility>

#include "common/types/round_robin.h"

namespace tenure {
namespace {

// Less than a node takes to start, so that tasks submitted after a node joins use it.
constexpr Duration kNodeListLifetime = std::chrono::milliseconds(10);

}  // namespace

TaskSpreader::TaskSpreader(Endpoint& endpoint, const wire::RequestLease& lease_request,
                           AssignCallback assign)
    : endpoint_(endpoint),
      lease_request_(lease_request),
      assign_(std::move(assign)),
      requests_(endpoint) {}

void TaskSpreader::AddTask(TaskId task) {
  if (endpoint_.Now() < expiry_time_) {
    AssignTask(task);
    return;
  }
  unassigned_.push_back(task);
  if (unassigned_.size() > 1) return;
  wire::ListFeasibleNodesRequest request;
  *request.mutable_lease() = lease_request_;
  requests_.Send(endpoint_.raylet(), request, [this](const wire::ListFeasibleNodesReply* reply) {
    if (reply != nullptr) HandleReply(*reply);
  });
}

void TaskSpreader::HandleReply(const wire::ListFeasibleNodesReply& reply) {
  nodes_.clear();
  for (const std::uint32_t node : reply.nodes()) nodes_.push_back({node});
  if (last_node_ == NodeId{} && reply.first_node() != 0) last_node_ = {reply.first_node() - 1};
  expiry_time_ = endpoint_.Now() + kNodeListLifetime;
  for (const TaskId task : std::exchange(unassigned_, {})) AssignTask(task);
}

void TaskSpreader::AssignTask(TaskId task) {
  last_node_ = GetNextNode(nodes_, last_node_);
  assign_(task, last_node_);
}

}  // namespace tenure
