// The lineage budget's accounting, and reconstruction of several results.

#include "tests/core_worker/protocol_fixture.h"

namespace tenure::protocol_test {
namespace {

constexpr std::uint64_t kLargeValueBytes = 1 << 20;

class Lineage : public ProtocolTest {
 protected:
  Lineage() { raylet.AddIdleWorkers({&remote}); }

  // Runs a task of `a` whose only input is a new object with `nested` in it, which `a` then drops.
  ObjectId RunTaskWithNestedRef(ObjectId nested) {
    const auto input = a.Put(MakeNested({nested, nested}));
    const auto result = a.Submit({.refs = {input}});
    a.Drop(input);
    RunUntilIdle();
    remote.DropAll();
    remote.Return(MakeLarge("result"));
    RunUntilIdle();
    return result;
  }

  std::uint64_t CountChargedLargeValues() { return a.GetLineageBytes() / kLargeValueBytes; }
};

TEST_F(Lineage, SharedObjectIsChargedOnceAndOnlyWithoutOtherReferences) {
  const auto dataset = a.Put(MakeLarge("dataset"));
  Ids results;
  for (int i = 0; i < 5; ++i) results.push_back(RunTaskWithNestedRef(dataset));
  const auto container = a.Put(MakeNested({dataset}));
  a.Send(b, dataset);
  EXPECT_EQ(CountChargedLargeValues(), 0);

  a.Drop(dataset);
  RunUntilIdle();
  EXPECT_EQ(CountChargedLargeValues(), 0) << "it has a borrower and a live container";
  b.DropAll();
  RunUntilIdle();
  EXPECT_EQ(CountChargedLargeValues(), 0) << "it has a live container";
  a.Drop(container);
  RunUntilIdle();
  EXPECT_EQ(CountChargedLargeValues(), 1);

  for (const ObjectId result : results) a.Drop(result);
  RunUntilIdle();
  EXPECT_EQ(a.GetLineageBytes(), 0);
  EXPECT_FALSE(a.HasEntry(dataset));
}

TEST_F(Lineage, DeeplyNestedObjectsAreCharged) {
  auto outer = a.Put(MakeLarge("innermost"));
  for (int i = 0; i < 3; ++i) a.Drop(std::exchange(outer, a.Put(MakeLarge("level", {outer}))));
  RunTaskWithNestedRef(outer);
  a.Drop(outer);
  RunUntilIdle();
  EXPECT_EQ(CountChargedLargeValues(), 4);
}

TEST_F(Lineage, OneAttemptReplacesEveryResultOnTheNodeThatLostOne) {
  const auto first = a.Submit({.retries = 1, .returns = 3});
  const ObjectId second{first.owner, first.sequence + 1};
  const ObjectId third_result{first.owner, first.sequence + 2};
  RunUntilIdle();
  remote.Return({MakeLarge("old"), MakeLarge("old"), MakeSmall("old")});
  RunUntilIdle();
  a.ReportLostCopy(first);
  RunUntilIdle();
  // The raylet's subscriptions for the new copies reach the owner before the reply does.
  BlockLink(remote, a);
  remote.Return({MakeLarge("new"), MakeLarge("new"), MakeSmall("new")});
  RunUntilIdle();
  UnblockLink(remote, a);
  RunUntilIdle();
  EXPECT_EQ(a.Read(second), "new");
  EXPECT_EQ(a.Read(third_result), "old");
  EXPECT_THAT(remote_raylet.GetPins(),
              testing::ElementsAre(testing::Pair(first, 1), testing::Pair(second, 1)));
}

TEST_F(Lineage, BorrowersRequestAlsoResubmitsTheProducersOfNestedArguments) {
  const auto inner = a.Submit();
  RunUntilIdle();
  remote.Return(MakeLarge("inner"));
  const auto outer = a.Submit({.refs = {inner}});
  a.Drop(inner);
  RunUntilIdle();
  remote.DropAll();
  remote.Return(MakeLarge("outer"));
  a.Send(b, outer);
  RunUntilIdle();

  a.ReportLostCopy(outer);
  RunUntilIdle();
  EXPECT_TRUE(remote.handles().empty()) << "the older task, which has no arguments, runs first";
  remote.Return(MakeLarge("inner"));
  RunUntilIdle();
  remote.Return(MakeLarge("outer again"));
  RunUntilIdle();
  EXPECT_EQ(a.Read(outer), "outer again");
}

}  // namespace
}  // namespace tenure::protocol_test
