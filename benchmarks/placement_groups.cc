// Placement groups on three nodes.

#include <string>
#include <vector>

#include "benchmarks/workload.h"

namespace tenure::bench {
namespace {

constexpr Cluster kThreeNodes{.store_bytes = 256 * kMiB, .started_nodes = 3};

PlacementGroup CreateSpreadGroup(double cpus) {
  return CreatePlacementGroup(std::vector(3, Resources{{"CPU", cpus}}),
                              PlacementStrategy::kStrictSpread);
}

// Each group needs every CPU, so it is placed only after the previous one is released everywhere.
void MeasureSerialGroups(const Run& run) {
  run.Report(run.MeasureRate(1, [] { Get(CreateSpreadGroup(2).Ready()); }), "groups/s");
}

// Ray's microbenchmark: creates `group_count` groups, waits for each, and then releases them all.
void MeasureGroupBatches(const Run& run, int group_count) {
  const auto step = [group_count] {
    const auto groups = SubmitAll(group_count, [](int) { return CreateSpreadGroup(0.001); });
    for (const PlacementGroup& group : groups) Get(group.Ready());
  };
  run.Report(run.MeasureRate(group_count, step), "groups/s");
}

// All of `group_count` groups wait for the same CPUs.
void MeasureQueuedGroups(const Run& run, int group_count) {
  const auto start = Clock::now();
  auto groups = SubmitAll(group_count, [](int) { return CreateSpreadGroup(2); });
  for (PlacementGroup& group : groups) {
    Get(group.Ready());
    group.Reset();
  }
  run.Report(SecondsSince(start), "s");
}

void MeasureLargeGroup(const Run& run, int bundle_count) {
  const auto start = Clock::now();
  const std::vector bundles(static_cast<std::size_t>(bundle_count), Resources{{"CPU", 0.0001}});
  Get(CreatePlacementGroup(bundles, PlacementStrategy::kSpread).Ready());
  run.Report(SecondsSince(start), "s");
}

void MeasureTasksInGroup(const Run& run) {
  const PlacementGroup group = CreateSpreadGroup(1);
  const auto submit = [&](int value) { return Task<Echo<int>>().InGroup(group).Remote(value); };
  run.Report(run.MeasureRate(1000, [&] { CheckAscending(Get(SubmitAll(1000, submit))); }),
             "tasks/s");
}

}  // namespace

std::vector<Workload> PlacementGroupWorkloads() {
  std::vector<Workload> workloads{{"group_serial", MeasureSerialGroups, kThreeNodes},
                                  {"group_tasks", MeasureTasksInGroup, kThreeNodes}};
  const auto add_sizes = [&](const std::string& name, void (*measure)(const Run&, int), int size) {
    for (const int count : {size, 10 * size}) {
      workloads.push_back({name + "_" + std::to_string(count),
                           [=](const Run& run) { measure(run, count); }, kThreeNodes});
    }
  };
  add_sizes("group_batch", MeasureGroupBatches, 100);
  add_sizes("group_queue", MeasureQueuedGroups, 1000);
  add_sizes("group_bundles", MeasureLargeGroup, 1000);
  return workloads;
}

}  // namespace tenure::bench
