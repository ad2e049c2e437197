#include "common/config/runtime_config.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

namespace tenure {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// Applies the environment with `name` set to `value`, and returns the error message, if any.
std::string ApplyVariable(RuntimeConfig& config, const char* name, const char* value) {
  setenv(name, value, 1);
  const absl::Status status = config.ApplyEnvironment();
  unsetenv(name);
  return std::string(status.message());
}

TEST(RuntimeConfig, ParsesValuesWithUnits) {
  RuntimeConfig config;
  EXPECT_EQ(ApplyVariable(config, "TENURE_CONFIG_LINEAGE_BUDGET", "2 GiB"), "");
  EXPECT_EQ(ApplyVariable(config, "TENURE_CONFIG_WORKER_EXIT_TIMEOUT", " 1.5s"), "");
  EXPECT_EQ(ApplyVariable(config, "TENURE_CONFIG_MEMORY_MONITOR_THRESHOLD", "50%"), "");
  EXPECT_EQ(ApplyVariable(config, "TENURE_CONFIG_LOG_LEVEL", "Debug"), "");
  EXPECT_EQ(ApplyVariable(config, "TENURE_CONFIG_DCHECKS", "on"), "");
  EXPECT_EQ(ApplyVariable(config, "TENURE_WORKER_START_SECONDS", "7"), "");
  EXPECT_EQ(config.lineage_budget, std::uint64_t{2} << 30);
  EXPECT_EQ(config.worker_exit_timeout, std::chrono::milliseconds(1500));
  EXPECT_EQ(config.memory_monitor_threshold, 0.5);
  EXPECT_EQ(config.log_level, LogSeverity::kDebug);
  EXPECT_TRUE(config.dchecks);
  EXPECT_EQ(config.worker_start_timeout, std::chrono::seconds(7));
}

TEST(RuntimeConfig, RejectsInvalidValuesByName) {
  for (const auto& [name, value] : {std::pair{"TENURE_CONFIG_LINEAGE_BUDGET", "-1"},
                                    {"TENURE_CONFIG_LINEAGE_BUDGET", "2 seconds"},
                                    {"TENURE_CONFIG_WORKER_EXIT_TIMEOUT", "0"},
                                    {"TENURE_CONFIG_WORKER_EXIT_TIMEOUT", "nan"},
                                    {"TENURE_CONFIG_MEMORY_MONITOR_THRESHOLD", "95"},
                                    {"TENURE_CONFIG_MEMORY_MONITOR_THRESHOLD", "nan"},
                                    {"TENURE_CONFIG_LOG_LEVEL", "loud"},
                                    {"TENURE_CONFIG_DCHECKS", "2"}}) {
    RuntimeConfig config;
    EXPECT_THAT(ApplyVariable(config, name, value),
                AllOf(HasSubstr(name), HasSubstr(value), HasSubstr("expected")));
    EXPECT_THAT(config.overrides(), testing::Not(testing::Contains(HasSubstr(name))));
  }
}

TEST(RuntimeConfig, RejectsMisspelledNamesAndSuggestsTheClosest) {
  for (const char* name :
       {"TENURE_CONFIG_INLNE_BUDGET", "TENURE_CONFIG_inline_budget", "TENURE_INLINE_BUDGET"}) {
    RuntimeConfig config;
    EXPECT_THAT(ApplyVariable(config, name, "1MiB"),
                AllOf(HasSubstr(name), HasSubstr("TENURE_CONFIG_INLINE_BUDGET")));
  }
}

TEST(RuntimeConfig, SuggestsNoDistantName) {
  RuntimeConfig config;
  EXPECT_THAT(ApplyVariable(config, "TENURE_CONFIG_NUM_CPUS", "2"),
              AllOf(HasSubstr("is not a setting"), testing::Not(HasSubstr("closest"))));
}

TEST(RuntimeConfig, RejectsAMinimumBackoffAboveItsMaximum) {
  RuntimeConfig retry_config;
  EXPECT_THAT(ApplyVariable(retry_config, "TENURE_CONFIG_MIN_RETRY_BACKOFF", "3s"),
              HasSubstr("(3 s) must not exceed TENURE_CONFIG_MAX_RETRY_BACKOFF (2 s)"));
  RuntimeConfig restart_config;
  EXPECT_THAT(ApplyVariable(restart_config, "TENURE_CONFIG_MAX_RESTART_BACKOFF", "1ms"),
              HasSubstr("TENURE_CONFIG_MIN_RESTART_BACKOFF (0.1 s)"));
}

TEST(RuntimeConfig, AcceptsWarnAsALogLevel) {
  RuntimeConfig config;
  EXPECT_EQ(ApplyVariable(config, "TENURE_CONFIG_LOG_LEVEL", "WARN"), "");
  EXPECT_EQ(config.log_level, LogSeverity::kWarning);
}

TEST(RuntimeConfig, IgnoresEmptyAndUnrelatedVariables) {
  RuntimeConfig config;
  EXPECT_EQ(ApplyVariable(config, "TENURE_CONFIG_INLINE_BUDGET", ""), "");
  EXPECT_EQ(ApplyVariable(config, "TENURE_HEAD_SERVICE_PORT", "6379"), "");
  EXPECT_EQ(config.inline_budget, RuntimeConfig().inline_budget);
}

}  // namespace
}  // namespace tenure
