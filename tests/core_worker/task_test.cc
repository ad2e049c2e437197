// Task replies, ownership transfer, cancellation and reconstruction.

#include "tests/core_worker/protocol_fixture.h"

namespace tenure::protocol_test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;
using Loss = sim::FakeNetwork::Loss;

ObjectId GetNextId(ObjectId object) { return {object.owner, object.sequence + 1}; }

using LateReply = ProtocolTest;

TEST_F(LateReply, ForADroppedResultLeaksNothing) {
  const auto foreign = c.Put();
  c.Send(b, foreign);
  a.Drop(a.Call(b));
  RunUntilIdle();
  const auto own = b.Put();
  b.Send(d, own);
  RunUntilIdle();
  b.Return(MakeLarge("late", {own, foreign}));
  RunUntilIdle();
  EXPECT_THAT(raylet.GetPins(), IsEmpty());
  EXPECT_THAT(b.GetBorrowers(own), ElementsAre(d.id()));
  EXPECT_THAT(c.GetBorrowers(foreign), IsEmpty());
  EXPECT_EQ(a.CountLeaks(), 0);
}

TEST_F(LateReply, ToADeadCallerRetainsNothing) {
  const auto x = c.Put();
  c.Send(b, x);
  a.Call(b);
  RunUntilIdle();
  a.Kill();
  RunUntilIdle();
  b.Return(MakeLarge("late", {x}));
  RunUntilIdle();
  EXPECT_THAT(c.GetBorrowers(x), IsEmpty());
  EXPECT_THAT(raylet.GetPins(), IsEmpty());
}

TEST_F(LateReply, ExecutorRetainsABorrowedResultUntilTheAck) {
  const auto x = c.Put();
  c.Send(b, x);
  c.Drop(x);
  const auto result = a.Call(b);
  RunUntilIdle();
  BlockLink(a, c);
  b.Return(MakeNested({x}));
  RunUntilIdle();
  EXPECT_THAT(c.GetBorrowers(x), ElementsAre(b.id()));
  EXPECT_EQ(a.Read(result), "pending");
  UnblockLink(a, c);
  RunUntilIdle();
  EXPECT_THAT(c.GetBorrowers(x), ElementsAre(a.id()));
}

// A worker may be leased to itself, and an actor may call itself.
using CallToSelf = ProtocolTest;

TEST_F(CallToSelf, RetainsTheRefsInItsResult) {
  const auto result = a.Call(a);
  const auto x = a.Put();
  a.Send(b, x);
  RunUntilIdle();
  BlockLink(a, a);
  a.Return(MakeNested({x}));
  b.Drop(x);
  RunUntilIdle();
  UnblockLink(a, a);
  RunUntilIdle();
  ASSERT_EQ(a.Read(result), "text");
  EXPECT_EQ(a.Read(x), "text");
}

TEST_F(CallToSelf, EvictsADroppedResult) {
  a.Drop(a.Call(a));
  RunUntilIdle();
  a.Return(MakeLarge("late"));
  RunUntilIdle();
  EXPECT_THAT(raylet.GetPins(), IsEmpty());
}

// `a` has submitted a task, and `b` is about to return a large value that it Put.
class OwnershipTransfer : public ProtocolTest {
 protected:
  OwnershipTransfer() {
    raylet.AddIdleWorkers({&b, &c});
    result = a.Submit();
    RunUntilIdle();
    created = b.Put(MakeLarge("made"));
  }

  void ExpectRetried() {
    RunUntilIdle();
    EXPECT_THAT(raylet.GetPins(), IsEmpty());
    ASSERT_EQ(c.running_count(), 1);
    c.Return(MakeNested({c.Put(MakeLarge("made"))}));
    ExpectTransferred();
  }

  void ExpectTransferred() {
    RunUntilIdle();
    ASSERT_EQ(a.Read(result), "text");
    const ObjectId inner = a.GetNestedRefs(result).at(0);
    EXPECT_EQ(GetOwnerId(inner), a.id());
    EXPECT_EQ(a.Read(inner), "made");
    EXPECT_THAT(raylet.GetPinnedObjects(), ElementsAre(inner));
    EXPECT_EQ(c.running_count(), 0);
  }

  ObjectId result;
  ObjectId created;
};

TEST_F(OwnershipTransfer, LeavesNoEntryInTheExecutor) {
  b.Return(MakeNested({created}));
  ExpectTransferred();
  EXPECT_EQ(b.CountLeaks(), 0);
}

TEST_F(OwnershipTransfer, ExecutorDiesBeforeItsReplyIsSent) {
  b.Return(MakeNested({created}));
  b.Kill(Loss::kAllUndelivered);
  ExpectRetried();
}

TEST_F(OwnershipTransfer, ExecutorDiesBeforeTheCallersPin) {
  BlockLink(a, raylet);
  b.Return(MakeNested({created}));
  RunUntilIdle();
  b.Kill();
  RunUntilIdle();
  UnblockLink(a, raylet);
  ExpectRetried();
}

TEST_F(OwnershipTransfer, ExecutorDiesBetweenThePinAndItsReply) {
  BlockLink(raylet, a);
  b.Return(MakeNested({created}));
  RunUntilIdle();
  b.Kill();
  RunUntilIdle();
  UnblockLink(raylet, a);
  ExpectTransferred();
}

TEST_F(OwnershipTransfer, ExecutorDiesBeforeTheAck) {
  BlockLink(a, b);
  b.Return(MakeNested({created}));
  RunUntilIdle();
  EXPECT_EQ(raylet.GetPins().size(), 2);
  b.Kill();
  ExpectTransferred();
}

TEST_F(OwnershipTransfer, CallerDiesBeforeTheAck) {
  BlockLink(raylet, a);
  b.Return(MakeNested({created}));
  RunUntilIdle();
  a.Kill();
  RunUntilIdle();
  EXPECT_THAT(raylet.GetPins(), IsEmpty());
  EXPECT_EQ(b.CountLeaks(), 0);
}

TEST_F(OwnershipTransfer, SucceedsDuringADrain) {
  BlockLink(b, a);
  b.Return(MakeNested({created}));
  raylet.RequestMigration(created, remote_raylet);
  RunUntilIdle();
  UnblockLink(b, a);
  ExpectTransferred();
}

TEST_F(OwnershipTransfer, IncludesNestedObjects) {
  const auto outer = b.Put(MakeNested({created}));
  b.Drop(created);
  b.Return(MakeNested({outer}));
  RunUntilIdle();
  b.Kill();
  RunUntilIdle();
  a.Read(result);
  const ObjectId transferred = a.GetNestedRefs(result).at(0);
  a.Read(transferred);
  EXPECT_EQ(a.Read(a.GetNestedRefs(transferred).at(0)), "made");
}

TEST_F(OwnershipTransfer, ExcludesAnObjectThatHasABorrower) {
  b.Send(d, created);
  RunUntilIdle();
  b.Return(MakeNested({created}));
  RunUntilIdle();
  EXPECT_THAT(a.GetNestedRefs(result), ElementsAre(created));
  EXPECT_THAT(b.GetBorrowers(created), ElementsAre(a.id(), d.id()));
}

using ForcedCancel = ProtocolTest;

TEST_F(ForcedCancel, EndsTheWorkerAndIsNotRetried) {
  raylet.AddIdleWorkers({&b, &c});
  const auto result = a.Submit();
  RunUntilIdle();
  a.Cancel(result, true);
  RunUntilIdle();
  EXPECT_FALSE(b.alive());
  EXPECT_EQ(a.Read(result), "ERROR_CANCELLED");
  EXPECT_EQ(c.started_count(), 0);
}

TEST_F(ForcedCancel, ThatCrossesTheReplyDoesNotAffectTheNextTask) {
  raylet.AddIdleWorkers({&b});
  const auto first = a.Submit();
  const auto second = a.Submit();
  RunUntilIdle();
  BlockLink(b, a);
  b.Return(MakeLarge("first"));
  BlockLink(a, b);
  a.Cancel(first, true);
  UnblockLink(b, a);
  RunUntilIdle();
  UnblockLink(a, b);
  RunUntilIdle();
  ASSERT_TRUE(b.alive());
  b.Return(MakeSmall("second"));
  RunUntilIdle();
  EXPECT_EQ(a.Read(first), "ERROR_CANCELLED");
  EXPECT_EQ(a.Read(second), "second");
  EXPECT_THAT(raylet.GetPins(), IsEmpty());
}

TEST_F(ForcedCancel, ThatCrossesTheWorkersDeathStopsTheRetry) {
  raylet.AddIdleWorkers({&b, &c});
  const auto result = a.Submit();
  RunUntilIdle();
  b.Kill();
  a.Cancel(result, true);
  RunUntilIdle();
  EXPECT_EQ(a.Read(result), "ERROR_CANCELLED");
  EXPECT_EQ(c.started_count(), 0);
}

TEST_F(ForcedCancel, OfARetryThatWaitsForAWorkerStopsIt) {
  raylet.AddIdleWorkers({&b});
  const auto result = a.Submit();
  RunUntilIdle();
  b.Kill();
  RunUntilIdle();
  a.Cancel(result, true);
  raylet.AddIdleWorkers({&c});
  RunUntilIdle();
  EXPECT_EQ(a.Read(result), "ERROR_CANCELLED");
  EXPECT_EQ(c.started_count(), 0);
}

TEST_F(ForcedCancel, ByABorrowerGivesAllReadersTheSameError) {
  raylet.AddIdleWorkers({&b});
  const auto result = a.Submit();
  a.Send(c, result);
  RunUntilIdle();
  c.Cancel(result, true);
  c.Resolve(result);
  RunUntilIdle();
  EXPECT_EQ(a.Read(result), "ERROR_CANCELLED");
  EXPECT_EQ(c.Read(result), "ERROR_CANCELLED");
}

using NodeDeath = ProtocolTest;

TEST_F(NodeDeath, SpendsOneRetryRegardlessOfTheLeaseCount) {
  raylet.AddIdleWorkers({&remote, &remote2});
  const auto result = a.Submit({.retries = 1});
  a.Submit();
  RunUntilIdle();
  remote2.Return();
  RunUntilIdle();
  raylet.AddIdleWorkers({&b});
  KillNode(remote_raylet);
  RunUntilIdle();
  ASSERT_EQ(b.running_count(), 1);
  b.Return(MakeSmall("again"));
  RunUntilIdle();
  EXPECT_EQ(a.Read(result), "again");
}

using Reconstruction = ProtocolTest;

TEST_F(Reconstruction, IsNotStoppedByACancelOfTheFinishedTask) {
  raylet.AddIdleWorkers({&remote, &b});
  const auto result = a.Submit();
  RunUntilIdle();
  remote.Return(MakeLarge("first"));
  RunUntilIdle();
  KillNode(remote_raylet);
  RunUntilIdle();
  a.Cancel(result, true);
  RunUntilIdle();
  b.Return(MakeLarge("second"));
  RunUntilIdle();
  EXPECT_EQ(a.Read(result), "second");
}

TEST_F(Reconstruction, LeavesTheResultThatSurvivedUnchanged) {
  raylet.AddIdleWorkers({&remote, &third});
  const auto lost = a.Submit({.returns = 2});
  const auto surviving = GetNextId(lost);
  RunUntilIdle();
  remote.Return({MakeLarge("lost 0"), MakeSmall("kept 0")});
  RunUntilIdle();
  KillNode(remote_raylet);
  RunUntilIdle();
  EXPECT_EQ(a.Read(lost), "pending");
  third.Return({MakeSmall("lost 1"), MakeLarge("kept 1")});
  RunUntilIdle();
  EXPECT_EQ(a.Read(lost), "lost 1");
  EXPECT_EQ(a.Read(surviving), "kept 0");
  EXPECT_THAT(third_raylet.GetPins(), IsEmpty());
}

TEST_F(Reconstruction, LateEvictionDoesNotAffectTheNewAttempt) {
  raylet.AddIdleWorkers({&remote});
  const auto result = a.Submit();
  RunUntilIdle();
  remote.Return(MakeLarge("first"));
  RunUntilIdle();
  BlockLink(a, remote_raylet);
  a.ReportLostCopy(result);
  RunUntilIdle();
  remote.Return(MakeLarge("second"));
  RunUntilIdle();
  UnblockLink(a, remote_raylet);
  RunUntilIdle();
  EXPECT_EQ(a.Read(result), "second");
  EXPECT_THAT(remote_raylet.GetPins(), ElementsAre(Pair(result, 1)));
}

TEST_F(Reconstruction, StopsAtMaxRetries) {
  raylet.AddIdleWorkers({&remote, &third, &b});
  const auto result = a.Submit({.retries = 1});
  RunUntilIdle();
  remote.Return(MakeLarge("first"));
  RunUntilIdle();
  KillNode(remote_raylet);
  RunUntilIdle();
  third.Return(MakeLarge("second"));
  RunUntilIdle();
  KillNode(third_raylet);
  RunUntilIdle();
  EXPECT_EQ(a.Read(result), "ERROR_OBJECT_LOST");
  EXPECT_EQ(b.started_count(), 0);
}

using FullReply = ProtocolTest;

TEST_F(FullReply, TransfersOnlyTheObjectsThatFit) {
  const auto result = a.Call(b);
  RunUntilIdle();
  const std::string text(kReplyBudgetBytes * 2 / 5, 'x');
  b.Return(MakeNested({b.Put(MakeSmall(text)), b.Put(MakeSmall(text)), b.Put(MakeSmall(text))}));
  RunUntilIdle();
  a.Read(result);
  const Ids refs = a.GetNestedRefs(result);
  EXPECT_THAT((std::vector{GetOwnerId(refs.at(0)), GetOwnerId(refs.at(1)), GetOwnerId(refs.at(2))}),
              ElementsAre(a.id(), a.id(), b.id()));
  a.Resolve(refs[2]);
  RunUntilIdle();
  for (const ObjectId ref : refs) EXPECT_EQ(a.Read(ref), text);
}

TEST_F(FullReply, OfResultsAloneFailsTheCallAndFreesThem) {
  raylet.AddIdleWorkers({&b});
  const auto first = a.Submit({.returns = 2});
  RunUntilIdle();
  b.Return({MakeLarge("stored"), MakeSmall(std::string(kReplyBudgetBytes, 'x'))});
  RunUntilIdle();
  EXPECT_EQ(a.Read(first), "ERROR_USAGE");
  EXPECT_THAT(raylet.GetPins(), IsEmpty());
}

class PausedActor : public ProtocolTest {
 protected:
  PausedActor() {
    Endpoint& endpoint = network.GetHost(raylet.id()).endpoint();
    handlers_.push_back(
        endpoint.On<wire::ActorPaused>([this](ProcessId, auto&) { ++reply_count; }));
    handlers_.push_back(endpoint.On<wire::ActorTasksDeferred>([](ProcessId, auto&) {}));
  }

  void SetPaused(bool paused) {
    wire::PauseActor request;
    request.set_command(paused ? wire::PauseActor::PAUSE : wire::PauseActor::RESUME);
    network.GetHost(raylet.id()).endpoint().Send(b.id(), request);
    RunUntilIdle();
  }

  int reply_count = 0;
  std::vector<HandlerRegistration> handlers_;
};

TEST_F(PausedActor, RepliesAfterItsResultsArriveAndDefersLaterTasks) {
  const auto early = remote.Call(b);
  RunUntilIdle();
  SetPaused(true);
  a.Call(b);
  RunUntilIdle();
  BlockLink(b, remote);
  b.Return();
  RunUntilIdle();
  EXPECT_EQ(reply_count, 0);
  UnblockLink(b, remote);
  RunUntilIdle();
  EXPECT_EQ(remote.Read(early), "text");
  EXPECT_EQ(reply_count, 1);
  EXPECT_EQ(b.started_count(), 1);
  SetPaused(false);
  EXPECT_EQ(b.started_count(), 2);
}

TEST_F(PausedActor, RunsAnEarlierTaskThatAwaitsRegistrationButNotALaterOne) {
  const auto x = c.Put();
  c.Send(remote, x);
  RunUntilIdle();
  BlockLink(b, c);
  BlockLink(remote, c);
  const auto early = remote.Call(b, {x});
  RunUntilIdle();
  SetPaused(true);
  a.Send(b, Ids{});
  RunUntilIdle();
  EXPECT_EQ(b.started_count(), 0);
  EXPECT_EQ(reply_count, 0);
  UnblockLink(b, c);
  UnblockLink(remote, c);
  RunUntilIdle();
  b.Return();
  RunUntilIdle();
  EXPECT_EQ(remote.Read(early), "text");
  EXPECT_EQ(reply_count, 1);
  EXPECT_EQ(b.started_count(), 1);
  SetPaused(false);
}

TEST_F(PausedActor, DoesNotWaitForADeadCaller) {
  remote.Send(b, Ids{});
  RunUntilIdle();
  BlockLink(b, remote);
  SetPaused(true);
  EXPECT_EQ(reply_count, 0);
  remote.Kill();
  RunUntilIdle();
  EXPECT_EQ(reply_count, 1);
}

}  // namespace
}  // namespace tenure::protocol_test
