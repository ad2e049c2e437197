// What the driver prints when a node is drained or stopped under its tasks and actors.

#include <thread>

#include "tests/support/scenario/cluster.h"
#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

class NodeStop : public Cluster {
 protected:
  // Returns an idle actor with no restarts whose node has been drained.
  ActorHandle<Counter> CreateDrainedActor() {
    const Node node = AddNode("b");
    auto counter = ActorOnNode<Counter>("b").Remote();
    CallMethod<&Counter::Next>(counter);
    RunTenure({"drain", node.id});
    WaitForNodeDeath(node);
    return counter;
  }

  StderrCapture capture_;
};

TEST_F(NodeStop, IdleActorIsNotAnUnreadError) {
  const auto counter = CreateDrainedActor();
  std::this_thread::sleep_for(kNegativeCheckDuration);
  ShutdownRuntime();
  EXPECT_EQ(capture_.ReadText(), "");
}

TEST_F(NodeStop, LaterCallToTheActorIsAnUnreadError) {
  WaitForReady(CreateDrainedActor().Task<&Counter::Next>().Remote());
  ShutdownRuntime();
  EXPECT_THAT(capture_.ReadText(), AllOf(HasSubstr("Unread error"), HasSubstr("drained")));
}

TEST_F(NodeStop, InterruptedCallIsAnUnreadError) {
  const Node node = AddNode("b");
  const auto barrier = FileBarrier::Create();
  const auto counter = ActorOnNode<Counter>("b").Remote();
  static_cast<void>(counter.Task<&Counter::WaitAtBarrier>().Remote(barrier));
  barrier.AwaitRecord();
  StopNode(node);
  EXPECT_THAT_WITHIN_TIMEOUT(capture_.ReadText(),
                             AllOf(HasSubstr("Unread error"), HasSubstr("was stopped")));
}

}  // namespace
}  // namespace tenure::scenarios
