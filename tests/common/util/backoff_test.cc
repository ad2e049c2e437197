#include "common/util/backoff.h"

#include <gtest/gtest.h>

namespace tenure {
namespace {

TEST(Backoff, DoublesUpToTheMaximumAndRestartsAfterReset) {
  Backoff backoff(Duration(3), Duration(20));
  for (const int expected : {3, 6, 12, 20, 20}) EXPECT_EQ(backoff.NextDelay().count(), expected);
  EXPECT_EQ(backoff.failure_count(), 5);
  backoff.Reset();
  EXPECT_EQ(backoff.NextDelay().count(), 3);
}

TEST(Backoff, NeverExceedsTheMaximum) {
  EXPECT_EQ(Backoff(Duration(9), Duration(4)).NextDelay().count(), 4);
  Backoff unbounded(Duration(1), Duration::max());
  for (int i = 0; i < 100; ++i) unbounded.NextDelay();
  EXPECT_EQ(unbounded.NextDelay(), Duration::max());
}

}  // namespace
}  // namespace tenure
