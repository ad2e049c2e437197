// tenure start, stop, status and drain, on real processes.

#include <csignal>
#include <fstream>

#include "tests/scenarios/gcs/command_fixture.h"

namespace tenure::scenarios {
namespace {

using ::testing::Not;

TEST_F(TenureCommand, StartsListsDrainsAndStopsNodes) {
  const std::string first = StartHead();
  const std::string second = ParseNodeId(
      RunExpectingSuccess(ConcatCommands(join, {"--num-cpus", "3", "--resources", R"({"far": 0.5})",
                                                "--object-store-memory", "1 GiB"})));
  EXPECT_THAT(GetStatusJson(),
              AllOf(HasSubstr(MakeJsonRowPrefix(first, "true")),
                    HasSubstr(MakeJsonRowPrefix(second, "true")), HasSubstr(R"("far":0.5)")));
  EXPECT_THAT(RunExpectingSuccess({"status"}),
              AllOf(HasSubstr("0/3 CPU"), HasSubstr("0 B of 1 GiB")));

  EXPECT_THAT(RunExpectingError({"drain", first}), HasSubstr("it is the head"));
  EXPECT_THAT(RunExpectingError({"drain", "127.0.0.1"}),
              AllOf(HasSubstr("could be any of"), HasSubstr("give a prefix")));
  EXPECT_THAT(RunExpectingError({"drain", "nosuch"}), HasSubstr("there is no node"));
  EXPECT_THAT(RunExpectingSuccess({"drain", second}), HasSubstr("Drained"));
  EXPECT_THAT(GetStatusJson(),
              AllOf(HasSubstr(MakeJsonRowPrefix(second, "false")), HasSubstr("was drained")));
  EXPECT_THAT(RunExpectingSuccess({"stop"}), HasSubstr("Stopped 1 node and the GCS"));

  const std::string next = StartHead();
  EXPECT_THAT(GetStatusJson(), AllOf(HasSubstr(next), Not(HasSubstr(first))));
}

TEST_F(TenureCommand, ReportsThroughAnotherNodeWhileTheFirstIsPaused) {
  const std::string first =
      ParseNodeId(RunExpectingSuccess(ConcatCommands(head, {"--death-timeout", "60"})));
  const std::string row = GetStatusJson();
  const std::string key = R"("raylet_pid":)";
  const pid_t raylet = std::stoi(row.substr(row.find(key) + key.size()));
  const std::string second = AddNode();
  PauseProcess(raylet);
  const CommandResult status = RunCommand({GetProgramPath("tenure"), "status", "--format", "json"});
  ResumeProcess(raylet);
  EXPECT_THAT(status.out, HasSubstr(MakeJsonRowPrefix(second, "true")));
  EXPECT_THAT(status.err, AllOf(HasSubstr(first), HasSubstr("did not answer")));
}

TEST_F(TenureCommand, RejectsCredentialsThatAnotherUserLeftInASharedDirectory) {
  const std::filesystem::path shared = GetScratchDirectory() / "shared";
  const std::filesystem::path file = shared / "credentials.pem";
  std::filesystem::create_directory(shared);
  std::filesystem::permissions(shared, std::filesystem::perms::all);
  std::ofstream(file) << "planted";
  std::filesystem::permissions(file, std::filesystem::perms::owner_read);
  if (chown(file.c_str(), geteuid() + 1, getegid()) != 0) GTEST_SKIP() << "only root can chown";
  EXPECT_THAT(RunExpectingError(ConcatCommands(head, {"--credentials", file})),
              HasSubstr("another user"));
}

TEST_F(TenureCommand, RejectsWhatAnotherUserMadeFirstInASharedRunDirectory) {
  namespace fs = std::filesystem;
  const std::string database = "gcs-" + port + ".db";
  for (const std::string& name : Command{"started", "logs", database, database + "-wal"}) {
    fs::remove_all(GetRunDirectory());
    fs::create_directories(GetRunDirectory());
    fs::permissions(GetRunDirectory(), fs::perms::all | fs::perms::sticky_bit);
    const fs::path foreign_file = GetRunDirectory() / name;
    if (name.starts_with("gcs")) {
      std::ofstream(foreign_file).flush();
    } else {
      fs::create_directory(foreign_file);
    }
    if (chown(foreign_file.c_str(), geteuid() + 1, getegid()) != 0)
      GTEST_SKIP() << "only root can chown";
    EXPECT_THAT(RunExpectingError(head), HasSubstr(name + " belongs to another user"));
    if (name == "started") {
      EXPECT_THAT(RunExpectingError({"stop"}), HasSubstr("another user"));
    }
    EXPECT_TRUE(fs::exists(foreign_file)) << name;
  }
}

TEST_F(TenureCommand, StopIgnoresAnotherMachinesRecordsInASharedRunDirectory) {
  StartHead();
  const std::vector<std::filesystem::path> remote_record{
      GetRunDirectory() / "started/1@elsewhere.process",
      GetRunDirectory() / "started/gcs-1@elsewhere.db", GetRunDirectory() / "gcs-1.db"};
  for (const auto& file : remote_record) std::ofstream(file) << "0 1 another-boot/1\n";
  EXPECT_THAT(RunExpectingSuccess({"stop"}), HasSubstr("Stopped 1 node and the GCS"));
  for (const auto& file : remote_record) EXPECT_TRUE(std::filesystem::remove(file)) << file;
  EXPECT_THAT(ListFilesRecursively(GetRunDirectory() / "started"), IsEmpty());
}

TEST_F(TenureCommand, AnotherMachinesDatabaseIsNeitherResumedNorRemoved) {
  const auto database = GetRunDirectory() / ("gcs-" + port + ".db");
  const auto remote_record = GetRunDirectory() / "started" / ("gcs-" + port + "@elsewhere.db");
  StartHead();
  std::ofstream(remote_record) << "another-boot/\n";
  RunExpectingSuccess({"stop"});
  EXPECT_THAT(RunExpectingError(head), HasSubstr("another machine's cluster"));
  EXPECT_THAT(ListFilesRecursively(GetRunDirectory() / "started"), SizeIs(1));
  RunExpectingSuccess({"stop"});
  EXPECT_TRUE(std::filesystem::exists(remote_record));
  EXPECT_TRUE(std::filesystem::remove(database));
}

TEST_F(TenureCommand, AFailedStartDoesNotClaimADatabaseThatWasThere) {
  const auto database = GetRunDirectory() / ("gcs-" + port + ".db");
  std::filesystem::create_directories(GetRunDirectory());
  std::ofstream(database) << "not a database";
  RunExpectingError(head);
  RunExpectingSuccess({"stop"});
  EXPECT_TRUE(std::filesystem::remove(database));
}

TEST_F(TenureCommand, StopRemovesWhatWasStartedUnderAnotherHostName) {
  namespace fs = std::filesystem;
  StartHead();
  const fs::path started = GetRunDirectory() / "started";
  for (const fs::path& record : std::vector<fs::path>(fs::directory_iterator(started), {})) {
    const std::string name = record.filename();
    fs::rename(record, started / (name.substr(0, name.find('@')) + "@before" +
                                  record.extension().string()));
  }
  EXPECT_THAT(RunExpectingSuccess({"stop"}), HasSubstr("Stopped 1 node and the GCS"));
  EXPECT_THAT(ListFilesRecursively(started), IsEmpty());
  EXPECT_FALSE(fs::exists(GetRunDirectory() / ("gcs-" + port + ".db")));
}

TEST_F(TenureCommand, RejectsAnEmptyValue) {
  for (const std::string flag : {"--num-cpus", "--object-store-memory", "--credentials"}) {
    EXPECT_THAT(RunExpectingError(ConcatCommands(head, {flag, ""})),
                HasSubstr(flag + ": the value is empty"));
  }
  EXPECT_THAT(RunCommand({GetProgramPath("tenure-raylet"), "--num-gpus", ""}).err,
              HasSubstr("is empty"));
  EXPECT_THAT(RunCommand({GetProgramPath("tenure-gcs"), "--database", ""}).err,
              HasSubstr("is empty"));
}

TEST_F(TenureCommand, RejectsBadFlagsInOneLineAndLeavesNothingRunning) {
  EXPECT_THAT(RunExpectingError({"start"}), HasSubstr("--head"));
  EXPECT_THAT(RunExpectingError({"start", "--haed"}), HasSubstr("--haed"));
  EXPECT_THAT(RunExpectingError({"start", "--head", "--port", "70000"}),
              HasSubstr("is not a port"));
  EXPECT_THAT(RunExpectingError({"start", "--address", "head\nnode"}), HasSubstr("HOST:PORT"));
  EXPECT_THAT(RunExpectingError(ConcatCommands(head, {"--object-store-memory", "2 gigs"})),
              HasSubstr("2 gigs"));
  EXPECT_THAT(RunExpectingError(ConcatCommands(head, {"--death-timeout", "soon"})),
              HasSubstr("--death-timeout"));
  EXPECT_THAT(RunExpectingError({"status"}), HasSubstr("no cluster is running"));
  EXPECT_THAT(RunExpectingError(join), HasSubstr("nothing is listening"));
  EXPECT_THAT_WITHIN_TIMEOUT(ListDescendants(), IsEmpty());

  const std::string running = StartHead();
  EXPECT_THAT(RunExpectingError(head), HasSubstr("the port is in use"));
  EXPECT_THAT(
      RunExpectingError(ConcatCommands(join, {"--credentials", GetScratchDirectory() / "missing"})),
      HasSubstr("there is no credentials file"));
  EXPECT_THAT(GetStatusJson(),
              AllOf(HasSubstr(MakeJsonRowPrefix(running, "true")), Not(HasSubstr("false"))));
}

TEST_F(TenureCommand, ANodeListensOnThePortThatItIsGiven) {
  const std::string node_port = std::to_string(FindFreePort());
  RunExpectingSuccess(ConcatCommands(head, {"--node-port", node_port}));
  EXPECT_THAT(GetStatusJson(), HasSubstr(R"("address":"127.0.0.1:)" + node_port + '"'));
  EXPECT_THAT(RunExpectingError(ConcatCommands(join, {"--node-port", node_port})),
              AllOf(HasSubstr("--node-port"), HasSubstr("the port is in use")));
  EXPECT_THAT(RunExpectingError(ConcatCommands(join, {"--node-port", "70000"})),
              HasSubstr("is not a port"));
}

TEST_F(TenureCommand, StatusFindsAPrivateClusterAndStopIgnoresItAndReusedPids) {
  Start();
  ChildProcess unrelated_process({"sleep", "100"});
  std::filesystem::create_directories(GetRunDirectory() / "started");
  const auto record = GetRunDirectory() / "started/1@before.process";
  std::ofstream(record) << "0 " << unrelated_process.pid() << " long-ago\n";
  EXPECT_THAT(RunExpectingSuccess({"stop"}), HasSubstr("Nothing"));
  EXPECT_TRUE(IsAlive(unrelated_process.pid()));
  EXPECT_THAT(GetStatusJson(), HasSubstr(MakeJsonRowPrefix(CurrentNode().Hex(), "true")));
  KillProcess(unrelated_process.pid());
}

TEST_F(TenureCommand, StartingTheHeadAgainRestartsOnlyItsGcs) {
  const std::string first = StartHead();
  const std::string second = AddNode();
  KillProcess(ListDescendantsNamed("tenure-gcs").at(0));
  const auto warning = [] { return RunCommand({GetProgramPath("tenure"), "status"}).err; };
  EXPECT_THAT(warning(), HasSubstr("The GCS does not answer"));
  EXPECT_THAT(RunExpectingSuccess(head), HasSubstr("Restarted the GCS"));
  EXPECT_THAT_WITHIN_TIMEOUT(warning(), IsEmpty());
  EXPECT_THAT(GetStatusJson(), AllOf(HasSubstr(MakeJsonRowPrefix(first, "true")),
                                     HasSubstr(MakeJsonRowPrefix(second, "true"))));
  EXPECT_THAT(RunExpectingSuccess({"stop"}), HasSubstr("Stopped 2 nodes and the GCS"));
}

TEST_F(TenureCommand, StartingTheHeadAgainRestartsOnlyItsRaylet) {
  StartHead();
  KillProcess(ListDescendantsNamed("tenure-raylet").at(0));
  EXPECT_THAT(RunExpectingSuccess(head), HasSubstr("the head"));
  EXPECT_THAT(ListDescendantsNamed("tenure-gcs"), SizeIs(1));
  EXPECT_THAT_WITHIN_TIMEOUT(GetStatusJson(), HasSubstr("true"));
}

}  // namespace
}  // namespace tenure::scenarios
