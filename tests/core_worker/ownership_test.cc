// Reference counting, borrower registration, and the three pubsub channels.

#include "tests/core_worker/protocol_fixture.h"

namespace tenure::protocol_test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Loss = sim::FakeNetwork::Loss;
using Ownership = ProtocolTest;

TEST_F(Ownership, IntermediateBorrowerDiesAfterForwardingARef) {
  const auto x = a.Put();
  a.Send(b, x);
  RunUntilIdle();
  b.Send(c, x);
  RunUntilIdle();
  b.Kill();
  a.Drop(x);
  RunUntilIdle();
  EXPECT_THAT(a.GetBorrowers(x), ElementsAre(c.id()));
  c.Resolve(x);
  RunUntilIdle();
  EXPECT_EQ(c.Read(x), "text");
  c.Drop(x);
  RunUntilIdle();
  EXPECT_FALSE(a.HasEntry(x));
}

TEST_F(Ownership, UserCodeSeesARefOnlyAfterItsRegistration) {
  const auto x = a.Put();
  a.Send(b, x);
  RunUntilIdle();
  BlockLink(a, c);
  b.Send(c, x);
  b.Send(c, Ids{});
  RunUntilIdle();
  EXPECT_EQ(c.started_count(), 0) << "the second task must not overtake the first";
  UnblockLink(a, c);
  RunUntilIdle();
  EXPECT_EQ(c.started_count(), 2);
}

TEST_F(Ownership, SenderRetainsARefUntilTheReply) {
  const auto x = a.Put();
  a.Send(b, x);
  a.Drop(x);
  RunUntilIdle();
  BlockLink(c, a);
  b.Send(c, x);
  b.Drop(x);
  RunUntilIdle();
  EXPECT_THAT(a.GetBorrowers(x), ElementsAre(b.id()));
  UnblockLink(c, a);
  RunUntilIdle();
  EXPECT_THAT(a.GetBorrowers(x), ElementsAre(c.id()));
}

TEST_F(Ownership, SenderRetainsTheNestedRefsOfALostDependency) {
  const auto x = a.Put();
  a.Send(b, x);
  a.Drop(x);
  RunUntilIdle();
  const auto outer = b.Put(MakeNested({x}));
  b.Send(c, outer);
  RunUntilIdle();
  raylet.AddIdleWorkers({&d});
  BlockLink(c, d);
  c.Submit({.dependencies = {outer}});
  RunUntilIdle();
  b.Kill();
  RunUntilIdle();
  UnblockLink(c, d);
  RunUntilIdle();
  EXPECT_EQ(d.started_count(), 1);
}

TEST_F(Ownership, NoRequestIsSentIfTheOwnerSendsOrTheReceiverIsRegistered) {
  const auto x = a.Put();
  BlockLink(b, a);
  a.Send(b, x);
  a.Send(c, x);
  RunUntilIdle();
  c.Send(b, x);
  RunUntilIdle();
  EXPECT_EQ(b.handles().count(x), 2);
  UnblockLink(b, a);
}

TEST_F(Ownership, RemovalThatCrossesARegistrationDoesNotCancelIt) {
  const auto x = a.Put();
  a.Send(b, x);
  RunUntilIdle();
  BlockLink(b, a);
  b.Drop(x);
  RunUntilIdle();
  a.Send(b, x);
  a.Drop(x);
  RunUntilIdle();
  UnblockLink(b, a);
  RunUntilIdle();
  EXPECT_THAT(a.GetBorrowers(x), ElementsAre(b.id()));
  b.Drop(x);
  RunUntilIdle();
  EXPECT_FALSE(a.HasEntry(x));
}

TEST_F(Ownership, RemovalsInOneBatchAllCount) {
  const auto x = a.Put();
  BlockLink(b, a);
  for (int i = 0; i < 3; ++i) {
    a.Send(b, x);
    RunUntilIdle();
    b.Drop(x);
    RunUntilIdle();
  }
  UnblockLink(b, a);
  RunUntilIdle();
  EXPECT_THAT(a.GetBorrowers(x), IsEmpty());
}

TEST_F(Ownership, OwnerThatGetsItsRefBackIsNotItsOwnBorrower) {
  const auto x = a.Put();
  a.Send(b, x);
  a.Drop(x);
  RunUntilIdle();
  b.Send(a, x);
  b.Drop(x);
  RunUntilIdle();
  EXPECT_THAT(a.GetBorrowers(x), IsEmpty());
  EXPECT_EQ(a.Read(x), "text");
}

TEST_F(Ownership, FreedRefFailsTheTaskAndReleasesItsOtherRefs) {
  const auto x = a.Put();
  const auto y = d.Put();
  a.Send(b, x);
  d.Send(b, y);
  a.Drop(x);
  RunUntilIdle();
  network.Pause(c.id());
  b.Send(c, {x, y});
  b.Kill();
  RunUntilIdle();
  EXPECT_FALSE(a.HasEntry(x));
  network.Resume(c.id());
  RunUntilIdle();
  EXPECT_EQ(c.started_count(), 0);
  EXPECT_EQ(c.rejected_count(), 1);
  EXPECT_THAT(d.GetBorrowers(y), IsEmpty());
}

TEST_F(Ownership, OwnerCannotRegisterForItsOwnFreedObject) {
  const auto x = a.Put();
  a.Drop(x);
  RunUntilIdle();
  const ScopedRefs stale(RefKind::kTransit,
                         a.core().borrower_protocol.GetOrCreateEntry(x, RefOrigin::kName, {}));
  std::optional<bool> registered;
  a.core().borrower_protocol.RegisterBorrowsAsync(stale.refs(),
                                                  [&](bool reply) { registered = reply; });
  EXPECT_EQ(registered, false);
}

TEST_F(Ownership, ResultWithAFreedRefFailsAnActorTask) {
  const auto x = a.Put();
  const auto result = c.Call(b);
  a.Send(b, x);
  a.Drop(x);
  RunUntilIdle();
  BlockLink(b, c);
  b.Return(MakeNested({x}));
  b.Kill();
  RunUntilIdle();
  EXPECT_FALSE(a.HasEntry(x));
  UnblockLink(b, c);
  RunUntilIdle();
  EXPECT_EQ(c.Read(result), "ERROR_ACTOR_DIED");
}

TEST_F(Ownership, PausedBorrowerIsNeverRemoved) {
  const auto x = a.Put();
  a.Send(b, x);
  a.Drop(x);
  RunUntilIdle();
  network.Pause(b.id());
  network.RunFor(std::chrono::hours(1));
  EXPECT_THAT(a.GetBorrowers(x), ElementsAre(b.id()));
  network.Resume(b.id());
}

TEST_F(Ownership, RefOfADeadOwnerIsDeliveredAndFailsWhenRead) {
  const auto x = a.Put();
  a.Send(b, x);
  RunUntilIdle();
  a.Kill();
  b.Send(c, x);
  RunUntilIdle();
  c.Resolve(x);
  RunUntilIdle();
  EXPECT_EQ(c.Read(x), "ERROR_OWNER_DIED");
}

TEST_F(Ownership, WorkerDeathReleasesTheInputsOfUndeliveredTasks) {
  const auto x = a.Put(MakeLarge("x"));
  BlockLink(a, b);
  a.Send(b, x);
  a.Send(b, x);
  a.Drop(x);
  RunUntilIdle();
  b.Kill();
  RunUntilIdle();
  EXPECT_FALSE(a.HasEntry(x));
  EXPECT_THAT(raylet.GetPins(), IsEmpty());
}

TEST_F(Ownership, BorrowerThatDiesWithItsRemovalUnsentIsRemoved) {
  const auto x = a.Put();
  a.Send(b, x);
  a.Drop(x);
  RunUntilIdle();
  BlockLink(b, a);
  b.Drop(x);
  RunUntilIdle();
  b.Kill(Loss::kAllUndelivered);
  UnblockLink(b, a);
  RunUntilIdle();
  EXPECT_FALSE(a.HasEntry(x));
}

TEST_F(Ownership, ReaderRetainsTheOuterValueUntilRegisteredForTheInner) {
  const auto inner = a.Put();
  a.Send(b, inner);
  a.Drop(inner);
  RunUntilIdle();
  const auto outer = b.Put(MakeNested({inner}));
  b.Send(c, outer);
  b.DropAll();
  RunUntilIdle();
  BlockLink(c, a);
  c.Resolve(outer);
  RunUntilIdle();
  EXPECT_EQ(c.Read(outer), "pending");
  UnblockLink(c, a);
  RunUntilIdle();
  c.Read(outer);
  c.Drop(outer);
  RunUntilIdle();
  EXPECT_FALSE(b.HasEntry(outer));
  EXPECT_THAT(a.GetBorrowers(inner), ElementsAre(c.id()));
}

TEST_F(Ownership, EarlyAndLateSubscribersBothReceiveTheValue) {
  const auto result = a.Call(d);
  a.Send(b, result);
  a.Send(c, result);
  RunUntilIdle();
  b.Resolve(result);
  RunUntilIdle();
  EXPECT_EQ(b.Read(result), "pending");
  d.Return(MakeLarge("done"));
  RunUntilIdle();
  c.Resolve(result);
  RunUntilIdle();
  EXPECT_EQ(b.Read(result), "done");
  EXPECT_EQ(c.Read(result), "done");
}

TEST_F(Ownership, OwnerDeathFailsAPendingSubscription) {
  const auto result = a.Call(d);
  a.Send(b, result);
  RunUntilIdle();
  b.Resolve(result);
  RunUntilIdle();
  a.Kill();
  RunUntilIdle();
  EXPECT_EQ(b.Read(result), "ERROR_OWNER_DIED");
}

TEST_F(Ownership, EvictionDoesNotWaitForTheRayletsSubscription) {
  const auto result = a.Call(b);
  RunUntilIdle();
  BlockLink(raylet, a);
  b.Return(MakeLarge("done"));
  RunUntilIdle();
  a.Drop(result);
  RunUntilIdle();
  EXPECT_THAT(raylet.GetPins(), IsEmpty()) << "the owner subscribes the raylet named in a reply";
  UnblockLink(raylet, a);
}

TEST_F(Ownership, ValueThatArrivesAfterItsRefWasDroppedLeaksNothing) {
  const auto own = a.Put();
  const auto foreign = d.Put();
  d.Send(a, foreign);
  RunUntilIdle();
  const auto outer = a.Put(MakeNested({own, foreign}));
  a.Send(b, outer);
  RunUntilIdle();
  BlockLink(a, b);
  b.Resolve(outer);
  RunUntilIdle();
  b.Drop(outer);
  RunUntilIdle();
  EXPECT_THAT(a.GetBorrowers(own), ElementsAre(b.id()));
  UnblockLink(a, b);
  RunUntilIdle();
  EXPECT_THAT(a.GetBorrowers(own), IsEmpty());
  EXPECT_THAT(d.GetBorrowers(foreign), ElementsAre(a.id()));
  EXPECT_EQ(b.CountLeaks(), 0);
}

TEST_F(Ownership, DeepChainOfValuesIsFreedWithoutRecursion) {
  auto outer = a.Put();
  for (int i = 0; i < 100'000; ++i) a.Drop(std::exchange(outer, a.Put(MakeNested({outer}))));
  a.Drop(outer);
  RunUntilIdle();
  EXPECT_EQ(a.CountLeaks(), 0);
}

}  // namespace
}  // namespace tenure::protocol_test
