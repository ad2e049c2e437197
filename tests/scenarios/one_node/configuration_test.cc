// Settings from the environment, and the library's logging, on real processes.

#include <dlfcn.h>

#include <string>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

using Configuration = Scenario;

TEST_F(Configuration, InitRejectsAMisspelledSetting) {
  SetEnvironmentVariable("TENURE_CONFIG_LINAGE_BUDGET", "1GiB");
  EXPECT_THAT(
      GetThrownMessage<UsageError>([&] { Start(); }),
      AllOf(HasSubstr("TENURE_CONFIG_LINAGE_BUDGET"), HasSubstr("TENURE_CONFIG_LINEAGE_BUDGET")));
}

TEST_F(Configuration, InitRejectsAnInvalidValue) {
  SetEnvironmentVariable("TENURE_CONFIG_LINEAGE_BUDGET", "lots");
  EXPECT_THAT(GetThrownMessage<UsageError>([&] { Start(); }),
              AllOf(HasSubstr("TENURE_CONFIG_LINEAGE_BUDGET"), HasSubstr("'lots'")));
}

// A second copy of gflags in the host program makes that program exit before main.
TEST_F(Configuration, LibraryLoadsNeitherGlogNorGflags) {
  Dl_info library{};
  ASSERT_NE(dladdr(reinterpret_cast<void*>(&IsWorker), &library), 0);
  const std::string dependencies = GetCommandOutput({"ldd", library.dli_fname});
  EXPECT_THAT(dependencies, HasSubstr("libstdc++"));
  EXPECT_THAT(dependencies, ::testing::Not(AnyOf(HasSubstr("libglog"), HasSubstr("libgflags"))));
}

}  // namespace
}  // namespace tenure::scenarios
