// Scheduling options and cluster queries. Each workload also runs at ten times its size, to show
// whether time is linear.

#include <string>
#include <vector>

#include "benchmarks/workload.h"

namespace tenure::bench {
namespace {

// `configure(builder, index)` sets the options of one task.
template <class Configure>
void RunConfiguredTasks(const Run& run, int task_count, const Configure& configure) {
  const auto submit = [&](int index) {
    auto builder = Task<Echo<int>>();
    configure(builder, index);
    return builder.Remote(index);
  };
  Get(SubmitAll(12, submit));  // starts the workers
  const auto start = Clock::now();
  CheckAscending(Get(SubmitAll(task_count, submit)));
  run.Report(task_count / SecondsSince(start), "tasks/s");
}

void RunTwoPriorities(const Run& run, int task_count) {
  RunConfiguredTasks(run, task_count, [](auto& task, int index) { task.Priority(index % 2); });
}

void RunDistinctPriorities(const Run& run, int task_count) {
  RunConfiguredTasks(run, task_count, [](auto& task, int index) { task.Priority(index); });
}

void RunDistinctEnvironments(const Run& run, int task_count) {
  RunConfiguredTasks(run, task_count,
                     [](auto& task, int index) { task.Env("INDEX", std::to_string(index)); });
}

void RunSpreadTasks(const Run& run, int task_count) {
  RunConfiguredTasks(run, task_count, [](auto& task, int /*index*/) { task.Spread(); });
}

void RunTasksOnEachNode(const Run& run, int task_count) {
  const std::vector<NodeInfo> nodes = GetNodes();
  RunConfiguredTasks(run, task_count,
                     [&](auto& task, int index) { task.OnNode(nodes[index % nodes.size()].id); });
}

void QueryAvailableResources(const Run& run, int query_count) {
  const auto start = Clock::now();
  for (int count = 0; count < query_count; ++count) Check(GetAvailableResources().at("CPU") == 6);
  run.Report(query_count / SecondsSince(start), "queries/s");
}

}  // namespace

std::vector<Workload> SchedulingWorkloads() {
  std::vector<Workload> workloads;
  const auto add_sizes = [&](const std::string& name, void (*measure)(const Run&, int), int size,
                             int node_count) {
    const Cluster cluster{.store_bytes = 256 * kMiB, .started_nodes = node_count};
    workloads.push_back({name, [=](const Run& run) { measure(run, size); }, cluster});
    workloads.push_back({name + "_10x", [=](const Run& run) { measure(run, 10 * size); }, cluster});
  };
  add_sizes("two_priorities", &RunTwoPriorities, 20'000, 0);
  add_sizes("distinct_priorities", &RunDistinctPriorities, 2'000, 0);
  add_sizes("distinct_environments", &RunDistinctEnvironments, 100, 0);
  add_sizes("spread_tasks", &RunSpreadTasks, 50'000, 3);
  add_sizes("tasks_on_each_node", &RunTasksOnEachNode, 20'000, 3);
  add_sizes("available_resources", &QueryAvailableResources, 1'000, 3);
  return workloads;
}

}  // namespace tenure::bench
