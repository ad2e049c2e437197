// The executor's bookkeeping for its callers.

#include "tests/core_worker/protocol_fixture.h"

namespace tenure::protocol_test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

using DeadCaller = ProtocolTest;

TEST_F(DeadCaller, IsRemovedOnceTheBorrowsOfItsLastTaskAreRegistered) {
  const ObjectId object = a.Put();
  a.Send(b, object);
  RunUntilIdle();
  BlockLink(c, a);
  b.Send(c, object);
  RunUntilIdle();
  b.Kill();
  RunUntilIdle();
  EXPECT_THAT(c.core().task_receiver.GetCallers(), ElementsAre(b.id()));
  UnblockLink(c, a);
  RunUntilIdle();
  EXPECT_EQ(c.started_count(), 1);
  EXPECT_THAT(c.core().task_receiver.GetCallers(), IsEmpty());
}

TEST_F(DeadCaller, IsRemovedOnceItsDeferredTasksAreResumed) {
  const HandlerRegistration ignore_deferrals =
      network.GetHost(raylet.id()).endpoint().On<wire::ActorTasksDeferred>([](ProcessId, auto&) {});
  b.core().task_receiver.Pause([] {});
  a.Send(b, Ids{});
  RunUntilIdle();
  a.Kill();
  RunUntilIdle();
  b.core().task_receiver.Resume();
  RunUntilIdle();
  EXPECT_EQ(b.started_count(), 1);
  EXPECT_THAT(b.core().task_receiver.GetCallers(), IsEmpty());
}

}  // namespace
}  // namespace tenure::protocol_test
