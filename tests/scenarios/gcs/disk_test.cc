// The GCS's disk fills up, and a cleaner visits the run directory.

#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <future>

#include "tests/scenarios/gcs/command_fixture.h"

namespace tenure::scenarios {
namespace {

using FullGcsDisk = TenureCommand;
using RunDirectoryCleanup = TenureCommand;

TEST_F(FullGcsDisk, CommitsUseTheReservedSpace) {
  const std::filesystem::path disk = GetScratchDirectory() / "disk";
  std::filesystem::create_directory(disk);
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("tmpfs", disk.c_str(), "tmpfs", 0, "size=4m,mode=700") != 0) {
    GTEST_SKIP() << "this user cannot mount a file system";
  }
  RunExpectingSuccess(ConcatCommands(head, {"--database", disk / "gcs.db"}));
  EXPECT_FALSE(std::ofstream(disk / "filler") << std::string(4 * kMiB, 'x') << std::flush);

  Start({.address = "auto"});
  // Enough commits to wrap the write-ahead log several times.
  for (int index = 0; index < 200; ++index) Publish(std::to_string(index), Put(index));
  for (int index = 0; index < 200; ++index) Unpublish(std::to_string(index));
  const std::string node = AddNode();
  EXPECT_THAT_WITHIN_TIMEOUT(GetStatusJson(), HasSubstr(MakeJsonRowPrefix(node, "true")));
  EXPECT_EQ(umount2(disk.c_str(), MNT_DETACH), 0);
}

TEST_F(FullGcsDisk, RequestsWaitUntilWritesSucceedAndNodesStayAlive) {
  const std::string node = ParseNodeId(RunExpectingSuccess(head));
  const pid_t gcs = ListDescendantsNamed("tenure-gcs").at(0);
  Start({.address = "auto"});
  Publish("value", Put(1));

  rlimit original{};
  ASSERT_EQ(prlimit(gcs, RLIMIT_FSIZE, nullptr, &original), 0);
  const rlimit no_writes{0, original.rlim_max};
  ASSERT_EQ(prlimit(gcs, RLIMIT_FSIZE, &no_writes, nullptr), 0);
  auto publishing = std::async(std::launch::async, [] { Publish("value", Put(2)); });
  EXPECT_EQ(publishing.wait_for(1s), std::future_status::timeout);
  EXPECT_EQ(RunTask<Echo>(3), 3);
  EXPECT_THAT_WITHIN_TIMEOUT(RunCommand({GetProgramPath("tenure"), "status"}).err, IsEmpty());
  EXPECT_THAT(RunExpectingError(join), HasSubstr("cannot write the database"));

  ASSERT_EQ(prlimit(gcs, RLIMIT_FSIZE, &original, nullptr), 0);
  publishing.get();
  KillProcess(gcs);
  RunExpectingSuccess(head);
  EXPECT_EQ(Await(Lookup<int>("value")), 2);
  Unpublish("value");
  EXPECT_THAT(GetStatusJson(), HasSubstr(MakeJsonRowPrefix(node, "true")));
}

TEST_F(FullGcsDisk, TheGcsStopsCleanlyWithUncommittedChanges) {
  const ChildProcess gcs({GetProgramPath("tenure-gcs"), "--port", port});
  EXPECT_THAT_WITHIN_TIMEOUT(gcs.ReadStdout(), HasSubstr("The GCS is at"));
  RunExpectingSuccess(join);
  const rlimit no_writes{0, 0};
  ASSERT_EQ(prlimit(gcs.pid(), RLIMIT_FSIZE, &no_writes, nullptr), 0);
  RunExpectingSuccess({"stop"});  // the node's death cannot be committed
  SignalProcess(gcs.pid(), SIGTERM);
  EXPECT_EQ(gcs.Wait().status, 0);
  std::filesystem::remove_all(GetRunDirectory());
}

TEST_F(RunDirectoryCleanup, SystemdTmpfilesSkipsALiveClustersFiles) {
  const std::filesystem::path cleaner = "/usr/bin/systemd-tmpfiles";
  if (!std::filesystem::exists(cleaner)) GTEST_SKIP() << cleaner << " is not installed";
  RunExpectingSuccess(ConcatCommands(
      head, {"--object-store-memory", "8MiB", "--object-spilling-directory", GetSpillDirectory()}));
  Start({.address = "auto"});
  std::vector<DataRef> refs;
  for (int seed = 0; seed < 16; ++seed) refs.push_back(PutData(seed, kMiB));
  const auto files = ListFilesRecursively(GetRunDirectory());
  const std::filesystem::path unprotected = GetSpillDirectory() / "unprotected";
  std::ofstream(unprotected).flush();

  // An age of 0 removes everything that is not protected.
  const std::filesystem::path rules = GetScratchDirectory() / "cleanup.conf";
  std::ofstream(rules) << "e " << GetRunDirectory() << " - - - 0\ne " << GetSpillDirectory()
                       << " - - - 0\n";
  GetCommandOutput({cleaner, "--clean", rules});
  EXPECT_FALSE(std::filesystem::exists(unprotected));
  for (const auto& file : files) EXPECT_TRUE(std::filesystem::exists(file)) << file;
  for (int seed = 0; seed < 16; ++seed) EXPECT_EQ(ReadSeed(refs[seed]), seed);
}

}  // namespace
}  // namespace tenure::scenarios
