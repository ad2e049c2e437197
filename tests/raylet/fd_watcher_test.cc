#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <array>
#include <memory>

#include "raylet/event_loop/event_loop.h"

namespace tenure {
namespace {

// Two descriptors are ready in one epoll batch. The first callback replaces the other watcher, and
// Asio gives the replacement the state that still has the stale event.
TEST(FdWatcherTest, EventOfAClosedDescriptorDoesNotReachANewWatcher) {
  EventLoop loop;
  std::array<std::unique_ptr<FdWatcher>, 2> watchers;
  int spurious_count = 0;
  for (std::size_t index = 0; index < watchers.size(); ++index) {
    watchers[index] = std::make_unique<FdWatcher>(loop, Fd(eventfd(1, EFD_CLOEXEC)), [&, index] {
      watchers[index]->Pause();
      std::unique_ptr<FdWatcher>& other = watchers[1 - index];
      other.reset();
      other =
          std::make_unique<FdWatcher>(loop, Fd(eventfd(0, EFD_CLOEXEC)), [&] { ++spurious_count; });
      loop.Post([&] { loop.Stop(); });
    });
  }
  loop.Run();
  EXPECT_EQ(spurious_count, 0);
}

}  // namespace
}  // namespace tenure
