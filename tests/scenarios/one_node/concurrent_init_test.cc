// Calls that other threads make while Init or the Runtime's destructor is running.

#include <atomic>
#include <thread>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

int ReturnArgument(int value) { return value; }

class ConcurrentInit : public UnstartedCluster {
 protected:
  // Starts and destroys Runtimes while another thread submits tasks. Any exception other than
  // UsageError in that thread terminates the test.
  void RestartWhileSubmitting(const Options& options) {
    std::atomic<int> accepted_count = 0;
    const std::jthread submitter([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        try {
          Task<ReturnArgument>().Remote(0);
          ++accepted_count;
        } catch (const UsageError&) {  // NOLINT(bugprone-empty-catch): there is no Runtime now
        }
        std::this_thread::sleep_for(20us);
      }
    });
    for (int round = 0; round < 5; ++round) {
      const int count_before = accepted_count;
      Start(options);
      EXPECT_EQ(Await(Task<ReturnArgument>().Remote(round)), round);
      EXPECT_THAT_WITHIN_TIMEOUT(accepted_count.load(), Gt(count_before));
      ShutdownRuntime();
    }
  }
};

TEST_F(ConcurrentInit, PrivateClusterAcceptsOrRejectsEachSubmission) { RestartWhileSubmitting({}); }

TEST_F(ConcurrentInit, StartedClusterAcceptsOrRejectsEachSubmission) {
  StartHead();
  ShutdownRuntime();
  ::testing::internal::CaptureStderr();
  RestartWhileSubmitting({.address = "auto"});
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

}  // namespace
}  // namespace tenure::scenarios
