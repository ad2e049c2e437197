// Programs and shared libraries that were rebuilt while a cluster or a job was running.

#include <filesystem>
#include <fstream>
#include <string>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

using ::testing::Not;
using ::testing::StartsWith;

std::string GetTestProgramPath(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

class RebuiltProgram : public Cluster {
 protected:
  void SetUp() override {
    Cluster::SetUp();
    SetEnvironmentVariable("TENURE_ADDRESS", "auto");
    GetCommandOutput({GetTestProgramPath("versioned_program_v1"), "create"});
  }

  void TearDown() override {
    GetCommandOutput({GetTestProgramPath("versioned_program_v1"), "remove"});
    Cluster::TearDown();
  }
};

TEST_F(RebuiltProgram, SameBuildReadsEveryValueAndCallsEveryMethod) {
  const CommandResult result = RunCommand({GetTestProgramPath("versioned_program_v1"), "use"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.out, AllOf(HasSubstr("unchanged_method: ok"), Not(HasSubstr("Error"))));
}

TEST_F(RebuiltProgram, EachChangedLayoutOrSignatureIsATypeMismatch) {
  const CommandResult result = RunCommand({GetTestProgramPath("versioned_program_v2"), "use"});
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.out,
            "swapped: TypeMismatchError\n"
            "nested: TypeMismatchError\n"
            "behind_ref: TypeMismatchError\n"
            "array: TypeMismatchError\n"
            "enum: TypeMismatchError\n"
            "hook: TypeMismatchError\n"
            "unchanged: ok\n"
            "parameter_layout: TypeMismatchError\n"
            "parameter_type: TypeMismatchError\n"
            "result_type: TypeMismatchError\n"
            "nested_handle: TypeMismatchError\n"
            "unregistered: UsageError\n"
            "unchanged_method: ok\n");
  EXPECT_THAT(result.err, HasSubstr("published as: versioned::Size, with struct versioned::Size "
                                    "{int width; int height}\n"
                                    "  requested as: versioned::Size, with struct versioned::Size "
                                    "{int height; int width}\n"
                                    "  first difference: `int width` versus `int height`\n"));
  EXPECT_THAT(result.err,
              HasSubstr("in the caller: int (versioned::Server::*)(int) const\n"
                        "  in the actor's program: int (versioned::Server::*)(float) const\n"));
  EXPECT_THAT(result.err, HasSubstr("never registered the method versioned::Server::GetVersion"));
  EXPECT_THAT(result.err, Not(HasSubstr("worker_command")));
}

// The parameter is the linker's --build-id style.
class RebuiltLibrary : public Cluster, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    Cluster::SetUp();
    if (RunCommand({"sh", "-c", "command -v cc"}).status != 0) GTEST_SKIP() << "there is no cc";
  }

  // Returns the path of a new libmodel.so, whose variable `version` has the value `version`.
  static std::string LinkLibrary(const std::string& directory_name, int version) {
    const std::filesystem::path directory = GetScratchDirectory() / directory_name;
    std::filesystem::create_directory(directory);
    std::ofstream(directory / "model.c") << "int version = " << version << ";\n";
    GetCommandOutput({"cc", "-shared", "-fPIC", "-Wl,--build-id=" + GetParam(),
                      directory / "model.c", "-o", directory / "libmodel.so"});
    return directory / "libmodel.so";
  }

  static std::string RunOnNode(const std::string& node, const std::string& library) {
    return GetCommandOutput({"env", "TENURE_ADDRESS=auto", "MODEL_LIBRARY=" + library,
                             GetTestProgramPath("library_program"), "node", node});
  }
};

TEST_P(RebuiltLibrary, LaterWorkersFailWithItsNameInsteadOfRunningIt) {
  const std::string library = LinkLibrary("current", 1);
  const std::string output =
      GetCommandOutput({"env", "MODEL_LIBRARY=" + library, GetTestProgramPath("library_program"),
                        "replace", LinkLibrary("next", 2)});
  EXPECT_THAT(output, AllOf(StartsWith("1\n"), HasSubstr(library), Not(HasSubstr("\n2\n"))));
}

TEST_P(RebuiltLibrary, AnotherNodeMustHaveTheDriversBuild) {
  const std::string library = LinkLibrary("driver", 1);
  const std::string copy = GetScratchDirectory() / "libmodel.so";
  std::filesystem::copy_file(library, copy);
  const std::string other_build = LinkLibrary("other", 2);
  AddNodeWithSpec({.name = "same", .wrapper = {"env", "MODEL_LIBRARY=" + copy}});
  AddNodeWithSpec({.name = "other", .wrapper = {"env", "MODEL_LIBRARY=" + other_build}});
  EXPECT_EQ(RunOnNode("same", library), "1\n");
  EXPECT_THAT(RunOnNode("other", library), AllOf(HasSubstr(library), HasSubstr(other_build)));
}

INSTANTIATE_TEST_SUITE_P(, RebuiltLibrary, ::testing::Values("sha1", "none"));

}  // namespace
}  // namespace tenure::scenarios
