#include <gmock/gmock.h>

#include "common/config/runtime_config.h"
#include "tests/raylet/lease_fixture.h"

namespace tenure {
namespace {

class GpuReleaseTest : public LeaseTest {
 protected:
  void SetUp() override { StartNode(NodeResources(MakeCpus(1), {"0"})); }
};

TEST_F(GpuReleaseTest, TheNextTaskReusesTheSameWorker) {
  const LeaseId first = SendLeaseRequest({MakeGpus(1)});
  const LeaseId second = SendLeaseRequest({MakeGpus(1)});
  SendReturnLease(first);
  EXPECT_EQ(GetWorker(second), GetWorker(first));
}

TEST_F(GpuReleaseTest, AnActorWaitsForAnIdleTaskWorkerToExit) {
  const LeaseId task = SendLeaseRequest({MakeGpus(1)});
  SendReturnLease(task);
  const LeaseId actor = SendLeaseRequest({.demand = MakeGpus(1), .for_actor = true});
  EXPECT_THAT(TakeSentMessages<wire::ExitRequest>(GetWorker(task)), testing::SizeIs(1));
  DeliverMessage(GetWorker(task), wire::ExitReply());
  EXPECT_TRUE(IsPending(actor));
  DeliverDeath(GetWorker(task));
  EXPECT_TRUE(GetWorker(actor));
}

TEST_F(GpuReleaseTest, AFractionThatFitsBesideAnIdleWorkerDoesNotWait) {
  SendReturnLease(SendLeaseRequest({MakeGpus(0.5)}));
  EXPECT_TRUE(GetWorker(SendLeaseRequest({.demand = MakeGpus(0.5), .for_actor = true})));
  EXPECT_TRUE(IsPending(SendLeaseRequest({.demand = MakeGpus(0.5), .for_actor = true})));
}

TEST_F(GpuReleaseTest, AWorkerThatCannotExitDelaysTheGrantOnlyUntilTheTimeout) {
  const LeaseId first = SendLeaseRequest({.demand = MakeGpus(1), .for_actor = true});
  const LeaseId second = SendLeaseRequest({.demand = MakeGpus(1), .for_actor = true});
  SendReturnLease(first);
  DeliverMessage(GetWorker(first), wire::ExitReply());
  AdvanceTime(RuntimeConfig().gpu_release_timeout - std::chrono::seconds(1));
  EXPECT_TRUE(IsPending(second));
  EXPECT_THAT(warnings, testing::IsEmpty());
  AdvanceTime(std::chrono::seconds(1));
  EXPECT_TRUE(GetWorker(second));
  EXPECT_THAT(warnings, testing::ElementsAre(testing::Pair(
                            GetWorker(second), testing::HasSubstr(Hex(GetWorker(first))))));
}

TEST_F(GpuReleaseTest, TheWarningGoesToTheLeaseThatIsGrantedAndNotToACancelledOne) {
  const LeaseId first = SendLeaseRequest({.demand = MakeGpus(1), .for_actor = true});
  SendReturnLease(first);
  DeliverMessage(GetWorker(first), wire::ExitReply());
  SendReturnLease(SendLeaseRequest({.demand = MakeGpus(1), .for_actor = true}));
  DeliverDeath(launched.at(1));  // the cancelled request's worker
  AdvanceTime(RuntimeConfig().gpu_release_timeout);
  EXPECT_THAT(warnings, testing::IsEmpty());
  const LeaseId granted = SendLeaseRequest({.demand = MakeGpus(1), .for_actor = true});
  EXPECT_THAT(warnings, testing::ElementsAre(testing::Key(GetWorker(granted))));
}

TEST_F(GpuReleaseTest, AWorkerThatDiesBeforeTheGrantIsReplaced) {
  SendReturnLease(SendLeaseRequest({MakeGpus(1)}));
  const LeaseId actor = SendLeaseRequest({.demand = MakeGpus(1), .for_actor = true});
  DeliverDeath(launched.at(1));
  ExitRetiredWorkers();
  EXPECT_EQ(GetWorker(actor), launched.at(2));
}

}  // namespace
}  // namespace tenure
