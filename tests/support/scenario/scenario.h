#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <tenure/tenure.h>

#include <filesystem>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "tests/support/faulty_disk/disk_controls.h"
#include "tests/support/scenario/processes.h"
#include "tests/support/scenario/wait_utils.h"
#include "tests/support/tasks/data.h"
#include "tests/support/tasks/file_barrier.h"
#include "tests/support/tasks/test_tasks.h"

// Like EXPECT_THAT, but reevaluates `expression` until it matches or kTestTimeout expires.
#define EXPECT_THAT_WITHIN_TIMEOUT(expression, matcher) \
  EXPECT_THAT(::tenure::scenarios::PollUntilMatch([&] { return expression; }, matcher), matcher)

namespace tenure::scenarios {

using ::testing::AllOf;
using ::testing::AnyOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Ge;
using ::testing::Gt;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Le;
using ::testing::SizeIs;

template <class Expression, class Matcher>
auto PollUntilMatch(const Expression& expression, const Matcher& matcher) {
  decltype(expression()) value{};
  WaitUntil([&] { return ::testing::Value(value = expression(), matcher); });
  return value;
}

// Returns the message of the `Expected` that `action` throws. Any other outcome fails the test.
template <class Expected, class Action>
std::string GetThrownMessage(const Action& action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

template <class Expected, class T>
std::string GetErrorMessage(const ObjectRef<T>& ref) {
  return GetThrownMessage<Expected>([&] { Await(ref); });
}

// Returns every non-directory below `directory`, which may be modified concurrently.
std::vector<std::filesystem::path> ListFilesRecursively(const std::filesystem::path& directory);
// Returns the bytes of disk allocated to the files below `directory`.
std::uint64_t GetDiskUsage(const std::filesystem::path& directory);
// Returns the concatenated log files below `directory`.
std::string ReadLogs(const std::filesystem::path& directory);

// Gives a test its own run directory. After the test has dropped its refs, the cluster must have no
// objects; and after the cluster has stopped, no process, socket or spill file may remain.
class Scenario : public ::testing::Test {
 public:
  static void SetArguments(int argc, char** argv);

 protected:
  Scenario();
  ~Scenario() override;
  void TearDown() override;

  // Calls Init. A private cluster gets two CPUs and kStoreBytes unless the options say otherwise.
  void Start(Options options = {});
  void ShutdownRuntime() { runtime_.reset(); }
  // Stops the services that the test started in addition to the runtime.
  virtual void StopServices() {}

  // Sets the variable until the end of the test.
  void SetEnvironmentVariable(const std::string& name, const std::string& value);

  // Injects disk faults into raylets that are started afterwards with GetSpillDirectory().
  DiskControls& InterceptDisk();

  static std::filesystem::path GetRunDirectory() { return GetScratchDirectory() / "run"; }
  static std::filesystem::path GetSpillDirectory() { return GetScratchDirectory() / "spill"; }
  static void ExpectEmptyCluster();
  static void ExpectNoLeakedResources();

 private:
  std::optional<Runtime> runtime_;
  DiskControls* disk_ = nullptr;
  std::vector<std::pair<std::string, std::optional<std::string>>> saved_variables_;
};

// A private cluster with the usual options.
class OneNode : public Scenario {
 protected:
  void SetUp() override { Start(); }
};

// Whether a scenario's objects are inline or in the store, and come from Put or from a task.
struct ObjectKind {
  std::size_t size;
  bool from_task;
};

void PrintTo(const ObjectKind& kind, std::ostream* out);

class WithEachKind : public ::testing::WithParamInterface<ObjectKind> {
 protected:
  // These return a ready object that this process owns.
  static DataRef MakeObject(int seed);
  static ObjectRef<RefContainer> WrapInObject(RefContainer container);

  static std::size_t GetObjectSize() { return GetParam().size; }
};

#define FOR_EACH_KIND(suite)                                                                       \
  INSTANTIATE_TEST_SUITE_P(, suite,                                                                \
                           ::testing::Values(ObjectKind{kSmall, false}, ObjectKind{kLarge, false}, \
                                             ObjectKind{kSmall, true}, ObjectKind{kLarge, true}))

}  // namespace tenure::scenarios
