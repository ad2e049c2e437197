// A flag or a variable is read as the user meant it, or rejected by name.

#include "tests/scenarios/gcs/command_fixture.h"

namespace tenure::scenarios {
namespace {

using FlagValues = TenureCommand;

TEST_F(FlagValues, ATildeInAnyPathIsTheHomeDirectory) {
  const std::filesystem::path home = GetScratchDirectory() / "home";
  std::filesystem::create_directory(home);
  SetEnvironmentVariable("HOME", home);
  SetEnvironmentVariable("TENURE_TMPDIR", "~/run");
  RunExpectingSuccess(ConcatCommands(
      head, {"--object-spilling-directory=~/spill", "--credentials=~/key", "--database=~/db"}));
  for (const char* name : {"run/logs", "spill", "key", "db"}) {
    EXPECT_TRUE(std::filesystem::exists(home / name)) << name;
  }
}

TEST_F(FlagValues, APathThatLooksLikeAMistakeIsRejected) {
  const std::string scratch = GetScratchDirectory();
  for (const std::string& path : Command{"$SCRATCH/spill", scratch + "/$USER", scratch + "/spill\r",
                                         "\"/spill\"", "s3://bucket", "~no-such-user", "--block"}) {
    EXPECT_THAT(RunExpectingError(ConcatCommands(head, {"--object-spilling-directory", path})),
                HasSubstr("--object-spilling-directory: "))
        << path;
  }
  EXPECT_THAT(
      RunCommand({"env", "TENURE_TMPDIR=$HOME/run", GetProgramPath("tenure"), "status"}).err,
      HasSubstr("TENURE_TMPDIR: "));
}

TEST_F(FlagValues, AnAbbreviatedOrOctalAddressIsRejected) {
  for (const char* host : {"127.1", "0177.0.0.1", "2130706433"}) {
    EXPECT_THAT(RunExpectingError(ConcatCommands(head, {"--node-ip-address", host})),
                AllOf(HasSubstr("--node-ip-address"), HasSubstr("is not an IPv4 address")));
  }
  EXPECT_THAT(RunExpectingError({"start", "--address", "127.0.0.1:0"}), HasSubstr("--address"));
  EXPECT_THAT(RunCommand({GetProgramPath("tenure-gcs"), "--port", "0x50"}).err,
              HasSubstr("--port: \"0x50\" is not a port"));
}

}  // namespace
}  // namespace tenure::scenarios
