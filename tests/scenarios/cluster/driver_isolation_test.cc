// Drivers and nodes whose user, PID namespace or memfd policy is not the usual one.

#include <unistd.h>

#include <filesystem>
#include <string>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

class IsolatedDriver : public UnstartedCluster {
 protected:
  void SetUp() override {
    if (RunCommand(InPidNamespace({"true"})).status != 0) {
      GTEST_SKIP() << "this user cannot create a PID namespace";
    }
  }

  // The namespace gets its own /proc.
  static Command InPidNamespace(const Command& command) {
    return ConcatCommands({"unshare", "--pid", "--kill-child", "--mount-proc"}, command);
  }

  static void ExpectActorRuns(const Command& command) {
    const CommandResult result = RunCommand(command);
    EXPECT_EQ(result.status, 0) << result.err;
    EXPECT_EQ(result.out, "0\n") << result.err;
  }

  const std::string program_ =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "library_program";
};

TEST_F(IsolatedDriver, JoinsANodeFromAnotherPidNamespace) {
  StartHead();
  ExpectActorRuns(InPidNamespace({"env", "TENURE_ADDRESS=auto", program_, "print"}));
}

TEST_F(IsolatedDriver, StartsAPrivateClusterWhereProcBelongsToTheParentNamespace) {
  ExpectActorRuns(InPidNamespace({"unshare", "--pid", "--kill-child", program_, "print"}));
}

TEST_F(IsolatedDriver, StartsAPrivateClusterAfterSetuid) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer cannot inspect a process that has changed its user";
#endif
  constexpr uid_t kNobody = 65534;
  const Command is_executable_for_nobody{"setpriv",
                                         "--reuid=65534",
                                         "--regid=65534",
                                         "--clear-groups",
                                         "test",
                                         "-x",
                                         GetProgramPath("tenure-raylet")};
  if (RunCommand(is_executable_for_nobody).status != 0) {
    GTEST_SKIP() << "the user nobody cannot run this build";
  }
  const std::filesystem::path directory = GetScratchDirectory() / "nobody";
  std::filesystem::permissions(GetScratchDirectory(), std::filesystem::perms::others_exec,
                               std::filesystem::perm_options::add);
  std::filesystem::create_directory(directory);
  std::filesystem::permissions(directory, std::filesystem::perms::owner_all);
  ASSERT_EQ(chown(directory.c_str(), kNobody, kNobody), 0);
  ExpectActorRuns({"env", "TENURE_TMPDIR=" + directory.string(), program_, "setuid"});
}

// The sysctl applies to one PID namespace. The driver deletes its own file, so that the second node
// must download it.
TEST_F(IsolatedDriver, TransferredExecutableRunsUnderMemfdNoexec) {
  const std::string set_sysctl = "echo 1 >/proc/sys/vm/memfd_noexec";
  if (RunCommand(InPidNamespace({"sh", "-c", set_sysctl})).status != 0) {
    GTEST_SKIP() << "vm.memfd_noexec cannot be set";
  }
  const std::string copy = GetScratchDirectory() / "copy";
  std::filesystem::copy_file(program_, copy);
  const std::string script = set_sysctl + R"sh(
      set -e
      trap '"$0" stop >&2' EXIT
      "$0" start --head --port "$2" --object-store-memory 64MiB >&2
      "$0" start --address "127.0.0.1:$2" --object-store-memory 64MiB --resources '{"b": 1}' >&2
      LD_LIBRARY_PATH=$(dirname "$0")/../lib TENURE_ADDRESS=auto "$1" delete b)sh";
  ExpectActorRuns(InPidNamespace(
      {"sh", "-c", script, GetProgramPath("tenure"), copy, std::to_string(FindFreePort())}));
}

}  // namespace
}  // namespace tenure::scenarios
