#include "common/util/logging.h"

#include <gtest/gtest.h>

#include <cerrno>
#include <cstdlib>
#include <vector>

#include "common/types/ids.h"

namespace tenure {
namespace {

// The logging state is process-wide, so each test changes it only in a child process.

TEST(LoggingDeathTest, DisabledStatementDoesNotEvaluateItsArguments) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto log_at_two_levels = [] {
    SetLogSink(nullptr);
    EnableLogging(LogSeverity::kInfo);
    int evaluation_count = 0;
    LOG(DEBUG) << ++evaluation_count;
    LOG_IF(INFO, false) << ++evaluation_count;
    errno = ENOENT;
    PLOG(WARNING) << "evaluation " << ++evaluation_count;
    std::_Exit(errno);
  };
  EXPECT_EXIT(log_at_two_levels(), testing::ExitedWithCode(ENOENT),
              "^.tenure W .* logging_test.cc:[0-9]+. evaluation 1: No such file or directory\n$");
}

TEST(LoggingDeathTest, FailedCheckPrintsTheExpressionAndOperands) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const std::vector<int> values{1, 2};
  CHECK_GT(values.size(), -1);
  EXPECT_DEATH(CHECK(values.empty()) << "detail", "Check failed: values.empty.. detail");
  EXPECT_DEATH(CHECK_EQ(values.size(), 3), "values.size.. == 3 .2 vs. 3.");
  EXPECT_DEATH(CHECK_LT(JobId{5}, JobId{4}), "5 vs. 4");
}

TEST(LoggingDeathTest, DchecksCanBeEnabledAtRunTime) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto fail_dcheck = [] {
    EnableDchecks();
    DCHECK_NE(1, 1) << "detail";
  };
  EXPECT_DEATH(fail_dcheck(), "1 != 1 .1 vs. 1. detail");
}

}  // namespace
}  // namespace tenure
