// `tenure start --block`.

#include <csignal>

#include "tests/scenarios/gcs/command_fixture.h"

namespace tenure::scenarios {
namespace {

class BlockingStart : public TenureCommand {
 protected:
  static Command MakeBlocking(const Command& arguments) {
    return ConcatCommands(ConcatCommands({GetProgramPath("tenure")}, arguments), {"--block"});
  }
  // Returns the node's ID.
  static std::string WaitForNode(const ChildProcess& supervisor) {
    EXPECT_THAT_WITHIN_TIMEOUT(supervisor.ReadStdout(), HasSubstr("Started node"));
    return ParseNodeId(supervisor.ReadStdout());
  }
};

TEST_F(BlockingStart, RestartsACrashedGcsAndKeepsTheNodeAndItsNames) {
  const ChildProcess supervisor(MakeBlocking(head));
  const std::string node = WaitForNode(supervisor);
  Start({.address = "auto"});
  Publish("value", Put(7));
  for (int crash = 0; crash < 2; ++crash) {
    KillProcess(ListDescendantsNamed("tenure-gcs").at(0));
    EXPECT_EQ(Await(Lookup<int>("value")), 7);
  }
  Unpublish("value");
  EXPECT_THAT(GetStatusJson(), HasSubstr(MakeJsonRowPrefix(node, "true")));
  EXPECT_THAT(supervisor.ReadStderr(), HasSubstr("the GCS was killed by SIGKILL; restarting it"));

  ShutdownRuntime();
  EXPECT_THAT(RunExpectingSuccess({"stop"}), HasSubstr("Stopped 1 node and the GCS"));
  EXPECT_EQ(supervisor.Wait().status, 0);
}

TEST_F(BlockingStart, FailsIfTheRayletCrashes) {
  const ChildProcess supervisor(MakeBlocking(head));
  WaitForNode(supervisor);
  const std::string status = GetStatusJson();
  const std::string key = R"("raylet_pid":)";
  KillProcess(std::stoi(status.substr(status.find(key) + key.size())));
  const CommandResult result = supervisor.Wait();
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("the raylet was killed by SIGKILL"));
}

TEST_F(BlockingStart, SigtermKeepsTheDatabaseAndOnlyStopRemovesIt) {
  const std::filesystem::path state_directory = GetScratchDirectory() / "state";
  std::filesystem::create_directory(state_directory);
  const Command command =
      MakeBlocking(ConcatCommands(head, {"--database", state_directory / "gcs.db"}));
  const ChildProcess first(command);
  WaitForNode(first);
  const std::string member = AddNode();
  SignalProcess(first.pid(), SIGTERM);
  EXPECT_EQ(first.Wait().status, 0);

  const ChildProcess second(command);
  WaitForNode(second);
  EXPECT_THAT_WITHIN_TIMEOUT(RunCommand({GetProgramPath("tenure"), "status"}).err, IsEmpty());
  EXPECT_THAT(GetStatusJson(), HasSubstr(MakeJsonRowPrefix(member, "true")));
  SignalProcess(second.pid(), SIGTERM);
  EXPECT_EQ(second.Wait().status, 0);
  EXPECT_THAT(ListFilesRecursively(state_directory), ElementsAre(state_directory / "gcs.db"));
  RunExpectingSuccess({"stop"});
  EXPECT_THAT(ListFilesRecursively(state_directory), IsEmpty());
}

TEST_F(BlockingStart, ANodeWaitsForTheHeadButNotWithAnInvalidFlag) {
  const ChildProcess node(MakeBlocking(join));
  const ChildProcess interrupted(MakeBlocking(join));
  for (const ChildProcess* child : {&node, &interrupted}) {
    EXPECT_THAT_WITHIN_TIMEOUT(child->ReadStderr(), HasSubstr("waiting for the head"));
  }
  SignalProcess(interrupted.pid(), SIGTERM);
  EXPECT_EQ(interrupted.Wait().status, 0);
  EXPECT_THAT(RunExpectingError(ConcatCommands(join, {"--block", "--num-cpus", "many"})),
              HasSubstr("--num-cpus"));

  StartHead();
  const std::string id = WaitForNode(node);
  EXPECT_THAT_WITHIN_TIMEOUT(GetStatusJson(), HasSubstr(MakeJsonRowPrefix(id, "true")));
  SignalProcess(node.pid(), SIGTERM);
  EXPECT_EQ(node.Wait().status, 0);
}

}  // namespace
}  // namespace tenure::scenarios
