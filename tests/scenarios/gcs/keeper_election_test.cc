// The cluster has one keeper, whichever node is the head.

#include <csignal>

#include "tests/scenarios/gcs/command_fixture.h"

namespace tenure::scenarios {
namespace {

using KeeperElection = TenureCommand;

TEST_F(KeeperElection, AKeeperStartedWithoutAHeadKeepsItsNamesWhenTheHeadReturns) {
  const std::string old_head = StartHead();
  const std::string status = GetStatusJson();
  const std::string key = R"("raylet_pid":)";
  // It has its own run directory, so that this driver joins the third node.
  const std::string interim_head = ParseNodeId(
      GetCommandOutput({"env", "TENURE_TMPDIR=" + (GetScratchDirectory() / "other").string(),
                        GetProgramPath("tenure"), "start", "--address", address, "--credentials",
                        GetRunDirectory() / "credentials.pem"}));
  RunExpectingSuccess(join);
  const pid_t raylet = std::stoi(status.substr(status.find(key) + key.size()));
  SignalProcess(raylet, SIGTERM);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(raylet), false);
  EXPECT_THAT_WITHIN_TIMEOUT(GetStatusJson(), HasSubstr(MakeJsonRowPrefix(old_head, "false")));
  Start({.address = "auto"});
  Publish("removed", PutData(1, kLarge));
  Publish("replaced", PutData(2, kLarge));

  const std::string new_head = StartHead();
  EXPECT_THAT_WITHIN_TIMEOUT(GetStatusJson(), HasSubstr(MakeJsonRowPrefix(new_head, "true")));
  Unpublish("removed");
  Publish("replaced", PutData(3, kLarge));
  EXPECT_EQ(ReadSeed(Lookup<Data>("replaced")), 3);
  EXPECT_THAT(ListDescendantsNamed("tenure-keeper"), SizeIs(1));

  const ChildProcess drain({GetProgramPath("tenure"), "drain", interim_head});
  EXPECT_THAT_WITHIN_TIMEOUT(drain.ReadStderr(), HasSubstr("the keeper, which runs on this node"));
  Unpublish("replaced");

  EXPECT_EQ(drain.Wait().status, 0);

  // The next keeper replaces the one that ended with its node.
  Publish("next", Put(4));
  Unpublish("next");
}

}  // namespace
}  // namespace tenure::scenarios
