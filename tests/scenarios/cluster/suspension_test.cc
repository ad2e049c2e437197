// Every process of the cluster except this driver is stopped, and later continued.

#include <csignal>
#include <thread>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

using Suspension = UnstartedCluster;

TEST_F(Suspension, LongerThanEveryTimeoutRemovesNoNodeAndFailsNoTask) {
  SetEnvironmentVariable("TENURE_CONFIG_PEER_UNREACHABLE_TIMEOUT", "3s");
  SetEnvironmentVariable("TENURE_CONFIG_UNSCHEDULABLE_TIMEOUT", "4s");
  StartHead();
  const Node node = AddNode("b");
  const auto counter = ActorOnNode<Counter>("b").Remote();
  EXPECT_EQ(CallMethod<&Counter::Next>(counter), 1);

  // Stopping the receiver first leaves the head with unacknowledged bytes.
  PauseProcess(node.raylet);
  const auto call = counter.Task<&Counter::Next>().Remote();
  const auto waiting = TaskOnNode<Echo>("late").Remote(3);
  std::this_thread::sleep_for(kNegativeCheckDuration);
  const std::vector<pid_t> processes = ListDescendants();
  for (const pid_t pid : processes) SignalProcess(pid, SIGSTOP);
  std::this_thread::sleep_for(5s);
  for (const pid_t pid : processes) {
    if (pid != node.raylet) SignalProcess(pid, SIGCONT);
  }
  std::this_thread::sleep_for(kNegativeCheckDuration);
  ResumeProcess(node.raylet);

  AddNode("late");
  EXPECT_EQ(Await(waiting), 3);
  EXPECT_EQ(Await(call), 2);
  EXPECT_THAT(ReadLogs(GetRunDirectory()), ::testing::Not(HasSubstr("is unreachable")));
  EXPECT_TRUE(IsAliveInStatus(node));
}

}  // namespace
}  // namespace tenure::scenarios
