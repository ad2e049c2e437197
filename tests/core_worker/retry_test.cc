// What spends a retry, and how rejected lease requests are repeated.

#include "common/config/runtime_config.h"
#include "common/types/error_info.h"
#include "tests/core_worker/protocol_fixture.h"

namespace tenure::protocol_test {
namespace {

using std::chrono::seconds;
using RetryLimit = ProtocolTest;
using LeaseRejection = ProtocolTest;
using SchedulingClasses = ProtocolTest;

TEST_F(RetryLimit, RerunAfterStoreContentionSpendsARetry) {
  raylet.AddIdleWorkers({&b, &c});
  const auto result = a.Submit({.retries = 1});
  RunUntilIdle();
  b.ReturnContended();
  RunUntilIdle();
  ASSERT_EQ(b.started_count(), 2);
  b.Kill();
  RunUntilIdle();
  EXPECT_EQ(a.Read(result), "ERROR_WORKER_CRASHED");
  EXPECT_EQ(c.started_count(), 0);
}

TEST_F(LeaseRejection, IsNotFinalWhileAnotherRequestIsPending) {
  const auto first = a.Submit();
  a.Submit();
  RunUntilIdle();
  ASSERT_EQ(raylet.pending_request_count(), 2);
  raylet.RejectLeaseRequest(MakeErrorInfo(wire::ERROR_WORKER_CRASHED, "Cannot start a worker."));
  RunUntilIdle();
  EXPECT_EQ(a.Read(first), "pending");
  raylet.AddIdleWorkers({&b});
  RunUntilIdle();
  b.Return(MakeSmall("done"));
  RunUntilIdle();
  EXPECT_EQ(a.Read(first), "done");
}

TEST_F(LeaseRejection, OfEveryRequestIsFinalDespiteNewSubmissions) {
  const auto first = a.Submit();
  a.Submit();
  RunUntilIdle();
  for (int i = 0; i < 2; ++i) {
    raylet.RejectLeaseRequest(MakeErrorInfo(wire::ERROR_UNSCHEDULABLE, "No node has a GPU."));
    RunUntilIdle();
    if (i == 0) a.Submit();
    RunUntilIdle();
  }
  EXPECT_EQ(a.Read(first), "ERROR_UNSCHEDULABLE");
}

TEST_F(LeaseRejection, ThatIsRetryableBacksOffAndThenBecomesFinal) {
  const auto result = a.Submit();
  RunUntilIdle();
  const wire::ErrorInfo error = MakeRetryableErrorInfo(wire::ERROR_WORKER_CRASHED, "fork failed.");
  for (std::uint64_t i = 0; i < RuntimeConfig().max_retryable_errors; ++i) {
    raylet.RejectLeaseRequest(error);
    RunUntilIdle();
    ASSERT_EQ(a.Read(result), "pending");
    ASSERT_TRUE(i < 5 || raylet.pending_request_count() == 0) << "no backoff after error " << i;
    network.RunFor(seconds(3));
    ASSERT_EQ(raylet.pending_request_count(), 1);
  }
  raylet.RejectLeaseRequest(error);
  RunUntilIdle();
  EXPECT_EQ(a.Read(result), "ERROR_WORKER_CRASHED");
}

TEST_F(SchedulingClasses, AreDeletedOnceUnused) {
  raylet.AddIdleWorkers({&b});
  for (int amount = 1; amount <= 200; ++amount) {
    TaskOptions options;
    wire::Resource& resource = *options.lease_request.add_resources();
    resource.set_name("memory");
    resource.set_amount(amount);
    a.Cancel(a.Submit(options), false);
  }
  const auto result = a.Submit();
  a.Submit({.dependencies = {result}});
  EXPECT_EQ(a.GetSchedulingClassCount(), 201);
  RunUntilIdle();
  network.RunFor(seconds(3));
  EXPECT_EQ(a.GetSchedulingClassCount(), 1);
  b.Return(MakeSmall("done"));
  RunUntilIdle();
  EXPECT_EQ(a.Read(result), "done");
}

}  // namespace
}  // namespace tenure::protocol_test
