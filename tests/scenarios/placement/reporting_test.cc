// What the tools and the deadlock detector say about placement groups.

#include "tests/scenarios/placement/placement_support.h"
#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

class PlacementReports : public UnstartedCluster {
 protected:
  void SetUp() override {
    SetEnvironmentVariable("TENURE_CONFIG_DEADLOCK_WARNING_DELAY", "100ms");
    StartHead();
  }

  // Waits for `ref` on this thread until the driver has printed `expected`.
  template <class T>
  void ExpectDeadlockWarning(const ObjectRef<T>& ref, const std::string& expected) {
    const auto wait_and_read = [&] {
      static_cast<void>(Wait(std::vector{ref}, 1, 2500ms));
      return capture_.ReadText();
    };
    EXPECT_THAT_WITHIN_TIMEOUT(wait_and_read(), AllOf(HasSubstr("deadlock"), HasSubstr(expected)));
  }

 private:
  const StderrCapture capture_;
};

TEST_F(PlacementReports, StatusListsGroupsAndWhatWaitsForThem) {
  const PlacementGroup placed = CreateReadyGroup(MakeCpuBundles(2));
  const PlacementGroup pending = CreatePlacementGroup(MakeCpuBundles(1));
  const auto holder = Actor<GroupMember>().Cpus(1).InGroup(placed, 1).Remote();
  CallMethod<&GroupMember::GetPid>(holder);
  const std::vector tasks{Task<Echo>().InGroup(pending).Remote(1),
                          Task<Echo>().InGroup(placed, 1).Remote(2)};
  EXPECT_THAT_WITHIN_TIMEOUT(
      RunTenure({"status"}),
      AllOf(HasSubstr("2/2 CPU"), HasSubstr("2 x 1 CPU"), HasSubstr("free at once"),
            HasSubstr("any bundle of placement group " + pending.Id().Hex() + " to be reserved"),
            HasSubstr("1 CPU to be free in bundle 1 of placement group " + placed.Id().Hex())));
  EXPECT_THAT(RunTenure({"status", "--format", "json"}), HasSubstr(R"("state":"pending")"));
  EXPECT_THAT(RunTenure({"why", placed.Id().Hex()}), HasSubstr("actor"));
  for (const auto& task : tasks) Cancel(task);
}

TEST_F(PlacementReports, WaitingForAGroupBehindOnesOwnIsADeadlock) {
  const PlacementGroup held = CreateReadyGroup(MakeCpuBundles(2));
  ExpectDeadlockWarning(CreatePlacementGroup(MakeCpuBundles(1)).Ready(),
                        "because of placement group " + held.Id().Hex());
}

TEST_F(PlacementReports, WaitingForABundleThatAnActorFillsIsADeadlock) {
  const PlacementGroup group = CreateReadyGroup(MakeCpuBundles(1));
  const auto holder = Actor<GroupMember>().Cpus(1).InGroup(group).Remote();
  CallMethod<&GroupMember::GetPid>(holder);
  const auto task = Task<Echo>().InGroup(group, 0).Remote(1);
  ExpectDeadlockWarning(task, "1 CPU in bundle 0 of placement group");
  Cancel(task);
}

}  // namespace
}  // namespace tenure::scenarios
