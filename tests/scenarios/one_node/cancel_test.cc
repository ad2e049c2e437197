// Cancel, plain and forced.

#include <random>
#include <set>
#include <thread>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

using Cancellation = OneNode;

int RecordRun(const FileBarrier& runs, int id, int /*after*/) {
  runs.Record(id);
  return id;
}

// Returns the value, or std::nullopt if the task was cancelled.
std::optional<int> GetUnlessCancelled(const ObjectRef<int>& ref) {
  try {
    return Await(ref);
  } catch (const TaskCancelledError&) {
    return std::nullopt;
  }
}

void ExpectBothCpusFree() { EXPECT_EQ(Await(Task<Echo>().Cpus(2).Remote(1)), 1); }

TEST_F(Cancellation, TheMiddleOfAChainFailsItAndAllDownstreamAtOnce) {
  constexpr auto kUse = [](const FileBarrier& runs, int after, const Data& /*data*/) {
    return RecordRun(runs, 1, after);
  };
  const auto runs = FileBarrier::Create();
  BlockedCall blocked_call;
  DataRef argument = PutData(1, kLarge);
  const FreeCounter freed(argument);
  const auto head = Task<RecordRun>().Remote(runs, 0, blocked_call.ref());
  const auto middle = Task<kUse>().Remote(runs, head, argument);
  const auto tail = Task<RecordRun>().Remote(runs, 3, Task<RecordRun>().Remote(runs, 2, middle));
  const auto sibling = Task<RecordRun>().Remote(runs, 4, head);
  argument.Reset();

  Cancel(middle);
  EXPECT_THROW(Await(middle), TaskCancelledError);
  EXPECT_THROW(Await(tail), TaskCancelledError);
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
  blocked_call.Unblock();
  EXPECT_THAT(Await(std::vector{head, sibling}), ElementsAre(0, 4));
  EXPECT_THAT(runs.ReadRecords(), ElementsAre(0, 4));
}

TEST_F(Cancellation, ThousandsRacingTheirDependencyEachGetOneFinalResult) {
  constexpr int kTasks = 3000;
  const auto runs = FileBarrier::Create();
  BlockedCall blocked_call;
  std::vector<ObjectRef<int>> refs;
  for (int id : MakeSequence(kTasks))
    refs.push_back(Task<RecordRun>().Remote(runs, id, blocked_call.ref()));
  std::mt19937 random(1);
  std::set<int> cancel_requested;
  for (int i = 0; i < kTasks / 2; ++i) {
    if (i == 100) blocked_call.Unblock();
    if (i == 200) runs.AwaitRecord();
    const int id = static_cast<int>(random() % kTasks);
    cancel_requested.insert(id);
    Cancel(refs[id]);
  }

  std::vector<int> finished;
  for (int id : MakeSequence(kTasks)) {
    const std::optional<int> result = GetUnlessCancelled(refs[id]);
    EXPECT_TRUE(result ? result == id : cancel_requested.contains(id)) << id;
    if (result) finished.push_back(id);
    Cancel(refs[id]);
    EXPECT_EQ(GetUnlessCancelled(refs[id]), result) << id;
  }
  ExpectBothCpusFree();
  std::vector<int> ran = runs.ReadRecords();
  std::ranges::sort(ran);
  EXPECT_EQ(ran, finished);
  EXPECT_LT(finished.size(), kTasks - 50);
}

class Canceller {
 public:
  void CancelRef(const ObjectRef<int>& ref) { Cancel(ref); }
  std::optional<int> ReadRef(const ObjectRef<int>& ref) { return GetUnlessCancelled(ref); }
};

TEST_F(Cancellation, ABorrowersCancelIsSeenByEveryone) {
  BlockedCall blocked_call;
  const auto queued = Task<Echo>().Remote(blocked_call.ref());
  const auto canceller = Actor<Canceller>().Remote();
  const auto seen = Actor<Canceller>().Remote().Task<&Canceller::ReadRef>().Remote(queued);
  CallMethod<&Canceller::CancelRef>(canceller, queued);
  EXPECT_EQ(GetUnlessCancelled(queued), std::nullopt);
  EXPECT_EQ(Await(seen), std::nullopt);
  blocked_call.Unblock();
  EXPECT_EQ(CallMethod<&Canceller::ReadRef>(canceller, queued), std::nullopt);
}

TEST_F(Cancellation, WithoutForceARunningTaskAndTheCallItAwaitsFinish) {
  constexpr auto kAwaitCall = [](const ActorHandle<Counter>& actor, const FileBarrier& running) {
    return CallMethod<&Counter::WaitAtBarrier>(actor, running) + 5;
  };
  const auto running = FileBarrier::Create();
  const auto task = Task<kAwaitCall>().Remote(Actor<Counter>().Remote(), running);
  running.AwaitRecord();
  const auto canceller = Actor<Canceller>().Remote();
  CallMethod<&Canceller::CancelRef>(canceller, task);
  Cancel(task);
  std::this_thread::sleep_for(kNegativeCheckDuration);
  running.Open();
  EXPECT_EQ(GetUnlessCancelled(task), 5);
  EXPECT_EQ(CallMethod<&Canceller::ReadRef>(canceller, task), 5);
}

// Blocks the worker that decodes it.
class BlockingDecoder {
 public:
  BlockingDecoder() = default;
  explicit BlockingDecoder(FileBarrier barrier) : barrier_(std::move(barrier)) {}

  friend void TenureFields(auto& fields, BlockingDecoder& self) {
    fields(self.barrier_);
    if (IsWorker()) self.barrier_.ArriveAndWait();
  }

 private:
  FileBarrier barrier_;
};

int DecodeArgument(const BlockingDecoder& /*sticky*/) { return 1; }

int Spin(const FileBarrier& started) {
  started.Record(getpid());
  const auto end = std::chrono::steady_clock::now() + 2 * kTestTimeout;
  while (std::chrono::steady_clock::now() < end) std::this_thread::yield();
  return 1;
}

int AwaitChildren(const FileBarrier& started) {
  const auto first = Task<EchoAfter>().Remote(started, 1);
  const auto second = Task<EchoAfter>().Remote(started, 2);
  return Get(first) + Get(second);
}

void ExpectForceToStop(const ObjectRef<int>& task, const FileBarrier& started,
                       std::size_t processes) {
  std::vector<ObjectRef<int>> queued_tasks;
  started.AwaitRecord(processes - 1);
  for (int i : MakeSequence(100)) queued_tasks.push_back(Task<Echo>().MaxRetries(0).Remote(i));
  Cancel(task, Force{});
  EXPECT_THROW(Await(task), TaskCancelledError);
  EXPECT_EQ(Await(queued_tasks), MakeSequence(100));
  for (pid_t pid : started.ReadRecords()) EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
  ExpectBothCpusFree();
  EXPECT_THAT(started.ReadRecords(), SizeIs(processes));
}

TEST_F(Cancellation, ForceStopsATaskThatIsStuckDecoding) {
  const auto started = FileBarrier::Create();
  ExpectForceToStop(Task<DecodeArgument>().Remote(BlockingDecoder(started)), started, 1);
}

TEST_F(Cancellation, ForceStopsATaskThatSpins) {
  const auto started = FileBarrier::Create();
  ExpectForceToStop(Task<Spin>().Remote(started), started, 1);
}

TEST_F(Cancellation, ForceStopsATaskAndTheChildrenThatItAwaits) {
  const auto started = FileBarrier::Create();
  ExpectForceToStop(Task<AwaitChildren>().Remote(started), started, 2);
}

// Its first attempt crashes if `crash` is true.
int RunBriefly(const FileBarrier& attempts, int micros, bool crash) {
  attempts.Record(getpid());
  std::this_thread::sleep_for(std::chrono::microseconds(micros));
  if (crash && attempts.ReadRecords().size() == 1) _exit(1);
  return 1;
}

TEST_F(Cancellation, ForceRacingACompletionOrARetryHarmsNoOtherTask) {
  std::mt19937 random(2);
  for (int round = 0; round < 60; ++round) {
    const auto attempts = FileBarrier::Create();
    RunTask<Echo>(0);  // a worker is ready, so that the race window is small
    const bool crash = round % 3 == 0;
    const auto raced = Task<RunBriefly>().Remote(attempts, static_cast<int>(random() % 300), crash);
    std::vector<ObjectRef<int>> next;
    for (int i : MakeSequence(crash ? 0 : 5)) next.push_back(Task<Echo>().MaxRetries(0).Remote(i));
    std::this_thread::sleep_for(std::chrono::microseconds(random() % (crash ? 5000 : 600)));
    Cancel(raced, Force{});
    next.push_back(Task<Echo>().MaxRetries(0).Remote(static_cast<int>(next.size())));

    const std::optional<int> result = GetUnlessCancelled(raced);
    ASSERT_EQ(Await(next), MakeSequence(static_cast<int>(next.size()))) << round;
    ExpectBothCpusFree();
    ASSERT_EQ(GetUnlessCancelled(raced), result) << round;
    ASSERT_THAT(attempts.ReadRecords(), SizeIs(Le(crash ? 2 : 1))) << round;
  }
}

}  // namespace
}  // namespace tenure::scenarios
