// A drain waits for the node's drivers, and for the objects that its workers own.

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

using DrainOwnership = Cluster;

// A worker that retains the ref stays the owner; otherwise ownership moves to the caller.
DataRef PutFromTask(int seed) {
  static const DataRef retained = PutData(seed, kSmall);
  return retained;
}

TEST_F(DrainOwnership, WaitsUntilABorrowedObjectIsReleased) {
  const Node node = AddNode("b");
  DataRef borrowed = Await(TaskOnNode<PutFromTask>("b").Remote(5));
  const auto counter = ActorOnNode<Counter>("b").Remote();
  EXPECT_EQ(CallMethod<&Counter::Next>(counter), 1);
  const ChildProcess drain({GetProgramPath("tenure"), "drain", node.id});
  EXPECT_THAT_WITHIN_TIMEOUT(drain.ReadStderr(),
                             AllOf(HasSubstr(borrowed.Id().Hex()), HasSubstr("--force")));
  EXPECT_EQ(ReadSeed(borrowed), 5);
  EXPECT_EQ(CallMethod<&Counter::Next>(counter), 2);
  borrowed.Reset();
  EXPECT_EQ(drain.Wait().status, 0);
}

struct Lender {
  DataRef PutAfter(const FileBarrier& barrier) {
    barrier.ArriveAndWait();
    retained = PutData(6, kLarge);
    return retained;
  }
  int GetPid() { return getpid(); }

  DataRef retained;
};

TEST_F(DrainOwnership, WaitsForAnObjectThatAnActorsLastCallLendsUnlessForced) {
  const Node node = AddNode("b");
  const auto barrier = FileBarrier::Create();
  const auto lender = ActorOnNode<Lender>("b").Remote();
  const auto result = lender.Task<&Lender::PutAfter>().Remote(barrier);
  const pid_t lender_pid = barrier.AwaitRecord();
  const ChildProcess drain({GetProgramPath("tenure"), "drain", node.id});
  EXPECT_THAT_WITHIN_TIMEOUT(drain.ReadStderr(), HasSubstr("Waiting for the calls of 1 actor"));
  barrier.Open();
  const DataRef borrowed = Await(result);
  EXPECT_THAT_WITHIN_TIMEOUT(drain.ReadStderr(), HasSubstr(borrowed.Id().Hex()));
  EXPECT_EQ(CallMethod<&Lender::GetPid>(lender), lender_pid);

  RunTenure({"drain", node.id, "--force"});
  EXPECT_EQ(drain.Wait().status, 0);
  WaitForNodeDeath(node);
  EXPECT_THROW(RunTask<GetSeed>(borrowed), OwnerDiedError);
}

TEST_F(DrainOwnership, WaitsForADriverOnTheNode) {
  AddNode("b");
  // A driver joins the oldest node of its run directory.
  const Command in_own_directory{"env", "TENURE_ADDRESS=auto",
                                 "TENURE_TMPDIR=" + (GetScratchDirectory() / "other").string()};
  const Node node =
      AddNodeWithSpec({.name = "c",
                       .wrapper = in_own_directory,
                       .flags = {"--credentials", GetRunDirectory() / "credentials.pem"}});
  const ChildProcess driver(ConcatCommands(in_own_directory, MakeDriverCommand("hold far")));
  const auto barrier = FileBarrier::CreateNamed("holding");
  barrier.AwaitRecord();
  const ChildProcess drain({GetProgramPath("tenure"), "drain", node.id});
  EXPECT_THAT_WITHIN_TIMEOUT(
      drain.ReadStderr(),
      AllOf(HasSubstr("1 job with a driver on this node"), HasSubstr("scenario_driver")));
  barrier.Open();
  EXPECT_EQ(driver.Wait().status, 0);
  EXPECT_EQ(drain.Wait().status, 0);
}

}  // namespace
}  // namespace tenure::scenarios
