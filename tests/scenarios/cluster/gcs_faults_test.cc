// The GCS is killed and restarted on its database while a job runs.

#include <future>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

using GcsOutage = Cluster;

// A counter that records its process each time that it is constructed.
class PidRecordingCounter : public Counter {
 public:
  explicit PidRecordingCounter(const FileBarrier& constructions) { constructions.Record(getpid()); }
};

TEST_F(GcsOutage, WorkContinuesAndEachActorExistsOnceAfterwards) {
  AddNode("b");
  const auto constructions = FileBarrier::Create();
  const auto create = [&](int i) {
    const std::string name = "actor " + std::to_string(i);
    while (true) {
      try {
        return ActorOnNode<PidRecordingCounter>(i % 2 == 0 ? "b" : "head")
            .Name(name)
            .Remote(constructions);
      } catch (const ConnectionError&) {
        // The GCS is still down.
      }
    }
  };
  const auto first = create(0);
  EXPECT_EQ(CallMethod<&Counter::Next>(first), 1);
  auto creating = std::async(std::launch::async, [&] {
    std::vector<ActorHandle<PidRecordingCounter>> actors;
    for (int i : MakeSequence(19, 1)) {
      actors.push_back(create(i));
      EXPECT_EQ(CallMethod<&Counter::Next>(actors.back()), 1);
    }
    return actors;
  });
  constructions.AwaitRecord(3);
  KillGcs();

  auto lookup = std::async(std::launch::async, [] {
    try {
      EXPECT_TRUE(IsNamed<PidRecordingCounter>("actor 0"));
    } catch (const ConnectionError&) {
      // Failing and waiting are both allowed.
    }
  });
  EXPECT_EQ(CallMethod<&Counter::Next>(first), 2);
  EXPECT_EQ(Await(TaskOnNode<GetSeed>("b").Remote(PutData(3, kLarge))), 3);
  EXPECT_EQ(ReadSeed(MakeDataOnNode("b", 4, kLarge)), 4);

  RestartGcs();
  lookup.get();
  const auto actors = creating.get();
  for (int i : MakeSequence(20)) {
    EXPECT_EQ(
        CallMethod<&Counter::Next>(GetActor<PidRecordingCounter>("actor " + std::to_string(i))),
        i == 0 ? 3 : 2);
  }
  EXPECT_THAT(constructions.ReadRecords(), SizeIs(20));
}

TEST_F(GcsOutage, DeathsAreAppliedAfterTheRestartAndNoHealthyNodeIsRemoved) {
  const Node failed_node = AddNode("b");
  const Node healthy = AddNode("c");
  const auto constructions = FileBarrier::Create();
  const auto detached =
      ActorOnNode<PidRecordingCounter>("c").Name("phoenix").Detached().MaxRestarts(1).Remote(
          constructions);
  auto named = ActorOnNode<Counter>("c").Name("brief").Remote();
  const auto on_failed_node = ActorOnNode<Counter>("b").Name("far").Remote();
  EXPECT_EQ(CallMethod<&Counter::Next>(detached), 1);
  EXPECT_EQ(CallMethod<&Counter::Next>(named), 1);
  EXPECT_EQ(CallMethod<&Counter::Next>(on_failed_node), 1);

  KillGcs();
  KillProcess(failed_node.raylet);
  KillProcess(constructions.AwaitRecord());
  named = {};
  std::this_thread::sleep_for(6s);  // longer than the death timeout
  RestartGcs();

  WaitForNodeDeath(failed_node);
  EXPECT_THROW(CallMethod<&Counter::Next>(on_failed_node), ActorDiedError);
  constructions.AwaitRecord(1);
  EXPECT_EQ(CallMethod<&Counter::Next>(GetActor<PidRecordingCounter>("phoenix")), 1);
  EXPECT_THAT_WITHIN_TIMEOUT(IsNamed<Counter>("brief") || IsNamed<Counter>("far"), false);
  EXPECT_TRUE(IsAliveInStatus(head()));
  EXPECT_TRUE(IsAliveInStatus(healthy));
  EXPECT_EQ(Await(TaskOnNode<GetCurrentNodeHex>("c").Remote()), healthy.id);
  Kill(detached);
}

}  // namespace
}  // namespace tenure::scenarios
