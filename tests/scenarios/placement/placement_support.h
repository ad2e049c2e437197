#pragma once

#include <cstdlib>
#include <string>
#include <vector>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {

inline std::vector<Resources> MakeCpuBundles(int bundle_count, double cpus = 1) {
  return {static_cast<std::size_t>(bundle_count), Resources{{"CPU", cpus}}};
}

inline PlacementGroup CreateReadyGroup(const std::vector<Resources>& bundles,
                                       PlacementStrategy strategy = PlacementStrategy::kPack,
                                       CallSite site = CallSite()) {
  PlacementGroup group = CreatePlacementGroup(bundles, strategy, site);
  Await(group.Ready());
  return group;
}

inline double GetAvailableCpus() { return GetAvailableResources().at("CPU"); }

template <class T>
bool StaysPending(const ObjectRef<T>& ref) {
  return Wait(std::vector{ref}, 1, kNegativeCheckDuration).ready.empty();
}

inline std::string GetVisibleGpus() {
  const char* devices = std::getenv("CUDA_VISIBLE_DEVICES");
  return devices != nullptr ? devices : "unset";
}

// An actor that runs in groups, and creates and retains them.
class GroupMember {
 public:
  int GetPid() { return getpid(); }
  std::string GetNode() { return GetCurrentNodeHex(); }
  std::string GetGpus() { return GetVisibleGpus(); }
  PlacementGroup GetOwnGroup() { return GetCurrentPlacementGroup(); }

  PlacementGroup CreateGroup(const std::vector<Resources>& bundles, PlacementStrategy strategy) {
    group_ = CreatePlacementGroup(bundles, strategy);
    return group_;
  }
  void RetainGroup(const PlacementGroup& group) { group_ = group; }
  // The result is in another node's store if the group is, so this process retains its lineage.
  DataRef MakeDataInGroup(const PlacementGroup& group);

  // Reserves `bundles` and runs a task in each, `round_count` times. Returns the number of tasks.
  int RunGangs(const std::vector<Resources>& bundles, int round_count) {
    int task_count = 0;
    for (int round = 0; round < round_count; ++round) {
      const PlacementGroup group = CreatePlacementGroup(bundles);
      std::vector<ObjectRef<int>> results;
      for (int index = 0; index < std::ssize(bundles); ++index) {
        results.push_back(Task<Echo>().InGroup(group, index).Remote(1));
      }
      for (const int result : Await(results)) task_count += result;
    }
    return task_count;
  }

 private:
  PlacementGroup group_;
};

inline Data MakeDataWithHandle(const PlacementGroup& /*group*/, int seed) {
  return MakeData(seed, kLarge);
}

inline DataRef GroupMember::MakeDataInGroup(const PlacementGroup& group) {
  return WaitForReady(Task<MakeDataWithHandle>().InGroup(group).Remote(group, 1));
}

}  // namespace tenure::scenarios
