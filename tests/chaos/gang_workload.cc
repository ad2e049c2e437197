#include "tests/chaos/gang_workload.h"

#include <tenure/tenure.h>

#include <chrono>
#include <stdexcept>
#include <vector>

namespace tenure::chaos {
namespace {

constexpr std::chrono::seconds kGangTimeout{120};
constexpr int kGangSize = 3;
constexpr double kBundleCpus = 0.25;

struct GangMember {
  [[nodiscard]] ObjectId GetGroupId() const { return GetCurrentPlacementGroup().Id(); }
};

std::uint64_t DoubleInGroup(const PlacementGroup& group, std::uint64_t value) {
  if (GetCurrentPlacementGroup() != group) throw std::logic_error("a task ran outside its group");
  return 2 * value;
}

std::uint64_t RunDouble(const PlacementGroup& group, int bundle_index, std::uint64_t value) {
  return Get(Task<DoubleInGroup>()
                 .Cpus(kBundleCpus / 2)
                 .InGroup(group, bundle_index)
                 .MaxRetries(-1)
                 .Remote(group, value),
             kGangTimeout);
}

// If this task is killed, its group must end with it, or the cluster runs out of CPUs.
std::uint64_t DoubleInOwnGroup(std::uint64_t value) {
  return RunDouble(CreatePlacementGroup({{{"CPU", kBundleCpus}}}), 0, value);
}

}  // namespace

void RunGang(std::uint64_t seed) {
  const PlacementGroup group =
      CreatePlacementGroup(std::vector(kGangSize, Resources{{"CPU", kBundleCpus}}),
                           seed % 2 == 0 ? PlacementStrategy::kSpread : PlacementStrategy::kPack);
  const auto member = Actor<GangMember>()
                          .Cpus(kBundleCpus / 2)
                          .InGroup(group, kGangSize - 1)
                          .MaxRestarts(-1)
                          .Remote();
  const auto nested = Task<DoubleInOwnGroup>().MaxRetries(-1).Remote(seed);
  bool is_correct = true;
  for (int index = -1; index < kGangSize; ++index) {
    is_correct = is_correct && RunDouble(group, index, seed) == 2 * seed;
  }
  const auto group_id = member.Task<&GangMember::GetGroupId>().MaxRetries(-1).Remote();
  is_correct = is_correct && Get(group_id, kGangTimeout) == group.Id();
  is_correct = is_correct && Get(nested, kGangTimeout) == 2 * seed;
  if (!is_correct) throw std::logic_error("a call in a placement group has a wrong result");
}

}  // namespace tenure::chaos
