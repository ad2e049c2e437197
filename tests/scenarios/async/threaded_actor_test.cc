// The idle threads of a threaded actor, most of which wait outside the event loop.

#include <barrier>
#include <utility>
#include <vector>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

constexpr int kThreadCount = 32;

class Rendezvous {
 public:
  explicit Rendezvous(FileBarrier events) : events_(std::move(events)) {}
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;
  ~Rendezvous() { events_.Record(1); }

  void WaitForAllThreads() { barrier_.arrive_and_wait(); }

 private:
  FileBarrier events_;
  std::barrier<> barrier_{kThreadCount};
};

using ThreadedActor = OneNode;

TEST_F(ThreadedActor, WakesEveryIdleThreadThatIsNeededAndJoinsThemAtItsEnd) {
  const auto events = FileBarrier::Create();
  auto actor = Actor<Rendezvous>().MaxConcurrency(kThreadCount).Remote(events);
  for (int round = 0; round < 5; ++round) {
    std::vector<ObjectRef<void>> calls;
    for (int i = 0; i < kThreadCount; ++i) {
      calls.push_back(actor.Task<&Rendezvous::WaitForAllThreads>().Remote());
    }
    Await(calls);
  }
  actor.Reset();
  EXPECT_EQ(events.AwaitRecord(), 1);
}

}  // namespace
}  // namespace tenure::scenarios
