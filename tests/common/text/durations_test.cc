#include "common/text/durations.h"

#include <gtest/gtest.h>

namespace tenure {
namespace {

using std::chrono::milliseconds;
using std::chrono::minutes;

std::optional<Duration> ParseUpToAWeek(const std::string& text) {
  return ParseDuration(text, {}, std::chrono::days(7));
}

TEST(ParseDuration, ReadsUnitsAsPeopleWriteThem) {
  for (const char* text : {"300", "5m", "5 mins", " 5 Minutes\r", "4m 60s", "3e5ms", "300 secs"}) {
    EXPECT_EQ(ParseUpToAWeek(text), minutes(5)) << text;
  }
  EXPECT_EQ(ParseUpToAWeek("0.5s"), milliseconds(500));
  EXPECT_EQ(ParseUpToAWeek("1h30m"), minutes(90));
}

TEST(ParseDuration, RejectsAmbiguousAndOutOfRangeText) {
  for (const char* text :
       {"", "1 5", "1,5", "1:30", "1h30", "0x10", "5 months", "-1", "1m-5s", "nan", "inf", "8d"}) {
    EXPECT_EQ(ParseUpToAWeek(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace tenure
