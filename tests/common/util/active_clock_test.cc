#include "common/util/active_clock.h"

#include <gtest/gtest.h>

namespace tenure {
namespace {

using std::chrono::hours;
using std::chrono::seconds;

constexpr Time kBootTime{hours(1)};

TEST(ActiveClock, FollowsTheSteadyClockWhileWakeupsAreOnTime) {
  ActiveClock clock;
  const Time deadline = clock.Update(kBootTime) + seconds(30);
  Time now = kBootTime;
  while (now < deadline) now = clock.Update(clock.PlanWakeup(deadline));
  EXPECT_EQ(now, kBootTime + seconds(30));

  EXPECT_EQ(clock.PlanWakeup(kNever), kNever);
  EXPECT_EQ(clock.Update(now + hours(1)), now + hours(1));
}

TEST(ActiveClock, ExcludesASuspensionThatEndsBeforeOrAfterTheDeadline) {
  for (const seconds suspension : {seconds(29), seconds(3600)}) {
    ActiveClock clock;
    const Time deadline = clock.Update(kBootTime) + seconds(30);
    clock.PlanWakeup(deadline);
    const Time resumed = clock.Update(kBootTime + suspension);
    EXPECT_LT(resumed, kBootTime + 2 * kMaxActiveSleep);
    EXPECT_EQ(clock.PlanWakeup(resumed + seconds(1)), kBootTime + suspension + seconds(1));
  }
}

}  // namespace
}  // namespace tenure
