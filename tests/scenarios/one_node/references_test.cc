// Reference counting on one node: an object lives exactly as long as it has a reference.

#include <stdexcept>
#include <thread>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

class References : public OneNode, public WithEachKind {};
FOR_EACH_KIND(References);

int ReadTwice(int /*gate*/, const DataRef& first, const DataRef& second, bool then_throw) {
  const int sum = ReadSeed(first) + ReadSeed(second);
  if (then_throw) throw std::runtime_error("read " + std::to_string(sum));
  return sum;
}

TEST_P(References, CountsFollowHandlesAndTasks) {
  DataRef x = MakeObject(7);
  const FreeCounter freed(x);
  EXPECT_EQ(Counts(x).pinned, GetObjectSize() == kLarge ? 1 : 0);
  BlockedCall gate;
  const auto returns = Task<ReadTwice>().Remote(gate.ref(), x, x, false);
  EXPECT_EQ(Counts(x).submitted, 1);
  const auto throws = Task<ReadTwice>().Remote(gate.ref(), x, x, true);
  EXPECT_EQ(Counts(x).submitted, 2);
  EXPECT_EQ(Counts(x).local, 1);

  DataRef copy = x;
  EXPECT_EQ(Counts(x).local, 2);
  DataRef moved = std::move(copy);
  EXPECT_EQ(Counts(x).local, 2);
  moved.Reset();
  EXPECT_EQ(Counts(x).local, 1);

  gate.Unblock();
  EXPECT_EQ(Await(returns), 14);
  EXPECT_THAT(GetErrorMessage<TaskError>(throws), HasSubstr("read 14"));
  EXPECT_THAT_WITHIN_TIMEOUT(Counts(x).submitted, 0);
  EXPECT_EQ(freed.count(), 0);
  x.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
  ShutdownRuntime();
  EXPECT_EQ(freed.count(), 1);
}

std::vector<int> IdentifyBoth(int /*gate*/, const Data& dependency, const std::string& by_value) {
  return {GetSeed(dependency), GetTextSeed(by_value)};
}

TEST_P(References, AQueuedTaskHoldsItsDependenciesAndArguments) {
  DataRef x = MakeObject(1);
  const FreeCounter freed(x);
  BlockedCall gate;
  const auto result = Task<IdentifyBoth>().Remote(gate.ref(), x, MakeText(2, kLarge));
  x.Reset();
  OverwriteFreedMemory();
  EXPECT_EQ(freed.count(), 0);

  gate.Unblock();
  EXPECT_THAT(Await(result), ElementsAre(1, 2));
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, 0);
}

TEST_P(References, ADroppedDependencyThatIsNotReadyStillArrives) {
  const auto running = FileBarrier::Create();
  const auto result = Task<IdentifyBoth>().Remote(
      0, Task<MakeDataAfter>().Remote(running, 1, GetObjectSize()), MakeText(2, kLarge));
  OverwriteFreedMemory();
  running.Open();
  EXPECT_THAT(Await(result), ElementsAre(1, 2));
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, 1);
}

RefContainer MakeContainerAfter(const FileBarrier& checkpoint, const DataRef& ref) {
  checkpoint.ArriveAndWait();
  return {.refs = {ref, PutData(9, kLarge)}, .padding = MakeText(0, kLarge)};
}

TEST_P(References, LateReplyForADroppedResultLeaksNothing) {
  DataRef x = MakeObject(3);
  const auto running = FileBarrier::Create();
  auto result = Task<MakeContainerAfter>().Remote(running, x);
  const FreeCounter freed(result);
  running.AwaitRecord();
  result.Reset();

  running.Open();
  EXPECT_THAT_WITHIN_TIMEOUT(Counts(x).submitted + Counts(x).borrowers + Counts(x).contained, 0);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, 1);
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
  EXPECT_EQ(ReadSeed(x), 3);
}

TEST_P(References, DroppingTheOutermostRefFreesOnlyTheOuterLevels) {
  std::vector<FreeCounter> freed;  // from the inside out
  const auto times = [&] {
    std::vector<int> counts(freed.size());
    std::ranges::transform(freed, counts.begin(), &FreeCounter::count);
    return counts;
  };
  DataRef x = MakeObject(4);
  freed.emplace_back(x);
  ObjectRef<RefContainer> outer = WrapInObject({.refs = {x, x}});
  freed.emplace_back(outer);
  EXPECT_EQ(Counts(x).contained, 1);
  x.Reset();
  for (int level = 2; level <= 5; ++level) {
    outer = WrapInObject({.containers = {outer}});
    freed.emplace_back(outer);
  }
  OverwriteFreedMemory();
  EXPECT_THAT(times(), Each(0));

  const ObjectRef<RefContainer> middle = Await(Await(outer).containers[0]).containers[0];
  EXPECT_EQ(Counts(middle).contained, 1);
  outer.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(times(), ElementsAre(0, 0, 0, 0, 1, 1));
  EXPECT_EQ(Counts(middle).contained, 0);
  EXPECT_THAT(ReadSeeds(Await(Await(Await(middle).containers[0]).containers[0]).refs),
              ElementsAre(4, 4));
}

TEST_F(OneNode, DroppingADeepChainOverflowsNoStack) {
  constexpr int kDepth = 100'000;
  ObjectRef<RefContainer> outer = Put(RefContainer{});
  const FreeCounter innermost(outer);
  for (int level = 1; level < kDepth; ++level) outer = Put(RefContainer{.containers = {outer}});
  EXPECT_EQ(ClusterMemory().objects, kDepth);
  outer.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(innermost.count(), 1);
}

// Each nested task waits at its own barrier. The innermost records the seed that it read.
void PassToChild(const DataRef& ref, std::vector<FileBarrier> generations,
                 const FileBarrier& seen) {
  generations.front().ArriveAndWait();
  generations.erase(generations.begin());
  if (generations.empty()) return seen.Record(ReadSeed(ref));
  static_cast<void>(Task<PassToChild>().Remote(ref, generations, seen));
}

TEST_P(References, RefPassedThroughFiveNestedTasksOutlivesThem) {
  DataRef x = MakeObject(5);
  const FreeCounter freed(x);
  std::vector<FileBarrier> generations(6);
  std::ranges::generate(generations, FileBarrier::Create);
  const auto seen = FileBarrier::Create();
  const auto first = Task<PassToChild>().Remote(x, generations, seen);
  x.Reset();

  for (const FileBarrier& generation : generations) {
    generation.AwaitRecord();
    if (&generation == &generations.back()) OverwriteFreedMemory();
    EXPECT_EQ(freed.count(), 0);
    generation.Open();
  }
  EXPECT_EQ(seen.AwaitRecord(), 5);
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
}

TEST_P(References, AnActorIsOneBorrowerHoweverOftenItGotTheRef) {
  DataRef x = MakeObject(6);
  const FreeCounter freed(x);
  const auto holder = Actor<RefHolder>().Remote(x);
  CallMethod<&RefHolder::RetainRef>(holder, x);
  CallMethod<&RefHolder::RetainRef>(holder, x);
  EXPECT_THAT_WITHIN_TIMEOUT(Counts(x).borrowers, 1);
  x.Reset();

  CallMethod<&RefHolder::DropOne>(holder);
  CallMethod<&RefHolder::DropOne>(holder);
  OverwriteFreedMemory();
  EXPECT_THAT(CallMethod<&RefHolder::ReadRefs>(holder), ElementsAre(6));
  EXPECT_EQ(freed.count(), 0);
  CallMethod<&RefHolder::DropOne>(holder);
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
}

TEST_P(References, ConcurrentRemovalNeverCancelsANewerRegistration) {
  const auto holder = Actor<RefHolder>().Remote();
  for (int round = 0; round < 100; ++round) {
    DataRef x = MakeObject(round);
    const FreeCounter freed(x);
    for (int i = 0; i < round; ++i) {
      static_cast<void>(holder.Task<&RefHolder::RetainRef>().Remote(x));
      const auto dropped = holder.Task<&RefHolder::DropAll>().Remote();
      if (i % 7 == round % 7) Await(dropped);
    }
    CallMethod<&RefHolder::RetainRef>(holder, x);
    x.Reset();
    ASSERT_THAT(CallMethod<&RefHolder::ReadRefs>(holder), ElementsAre(round));
    ASSERT_EQ(freed.count(), 0);
    CallMethod<&RefHolder::DropAll>(holder);
    ASSERT_TRUE(WaitUntil([&] { return freed.count() == 1; }));
  }
}

TEST_P(References, AnOwnerIsNeverItsOwnBorrower) {
  DataRef x = MakeObject(8);
  const auto borrower = Actor<RefHolder>().Remote();
  auto wrapper = CallMethod<&RefHolder::PutAndRetainContainer>(
      borrower, RefContainer{.refs = {x}, .padding = MakeText(0, GetObjectSize())});
  const DataRef again = Await(wrapper).refs[0];
  EXPECT_EQ(again, x);
  EXPECT_EQ(Counts(x).local, 2);
  EXPECT_THAT_WITHIN_TIMEOUT(Counts(x).borrowers, 1);

  x.Reset();
  wrapper.Reset();
  CallMethod<&RefHolder::DropAll>(borrower);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, 2);  // the actor and the inner object
  EXPECT_THAT_WITHIN_TIMEOUT(Counts(again).borrowers, 0);
  EXPECT_EQ(Counts(again).local, 1);
  EXPECT_EQ(ReadSeed(again), 8);
}

void ForwardToActor(const ObjectRef<RefContainer>& outer, const ActorHandle<RefHolder>& to) {
  CallMethod<&RefHolder::RetainInnermost>(to, outer);
}

TEST_P(References, TheInnermostOfThreeOwnersObjectsSurvivesTheOthers) {
  const auto first = Actor<RefHolder>().Remote();
  const auto second = Actor<RefHolder>().Remote();
  const auto reader = Actor<RefHolder>().Remote();
  {
    const DataRef inner = CallMethod<&RefHolder::PutAndRetain>(first, 9, GetObjectSize());
    const auto middle =
        CallMethod<&RefHolder::PutAndRetainContainer>(second, RefContainer{.refs = {inner}});
    RunTask<ForwardToActor>(WrapInObject({.containers = {middle}}), reader);
  }
  CallMethod<&RefHolder::DropAll>(first);
  CallMethod<&RefHolder::DropAll>(second);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().objects, 4);  // three actors and the inner object
  OverwriteFreedMemory();
  EXPECT_THAT(CallMethod<&RefHolder::ReadRefs>(reader), ElementsAre(9));
}

DataRef ReturnThroughCallers(const DataRef& ref, int callers) {
  return callers == 0 ? ref : RunTask<ReturnThroughCallers>(ref, callers - 1);
}

TEST_P(References, ABorrowedRefComesBackThroughFiveCallers) {
  std::vector<ObjectRef<DataRef>> results;
  for (int seed : MakeSequence(10))
    results.push_back(Task<ReturnThroughCallers>().Remote(MakeObject(seed), 5));
  const std::vector<DataRef> refs = Await(results);
  results.clear();
  OverwriteFreedMemory();
  EXPECT_EQ(ReadSeeds(refs), MakeSequence(10));
}

TEST_P(References, DroppingAnUnreadResultFreesItsNestedRef) {
  DataRef x = MakeObject(10);
  const FreeCounter freed(x);
  auto result = WaitForReady(Task<ReturnThroughCallers>().Remote(x, 5));
  EXPECT_THAT_WITHIN_TIMEOUT(Counts(x).borrowers + Counts(x).submitted, 0);
  EXPECT_EQ(Counts(x).contained, 1);
  x.Reset();
  EXPECT_EQ(freed.count(), 0);
  result.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
}

class TimeoutReader {
 public:
  bool TimesOut(const ObjectRef<RefContainer>& box) {
    try {
      static_cast<void>(Get(box, 20ms));
      return false;
    } catch (const GetTimeoutError&) {
      return true;
    }
  }
  void DoNothing() {}
};

TEST_P(References, ValueThatArrivesAfterATimeoutLeavesNoBorrower) {
  const DataRef x = MakeObject(11);
  const auto running = FileBarrier::Create();
  const auto box = Task<MakeContainerAfter>().Remote(running, x);
  const auto borrower = Actor<TimeoutReader>().Remote();
  EXPECT_TRUE(CallMethod<&TimeoutReader::TimesOut>(borrower, box));

  running.Open();
  WaitForReady(box);
  CallMethod<&TimeoutReader::DoNothing>(borrower);
  EXPECT_THAT_WITHIN_TIMEOUT(Counts(x).borrowers, 0);
  EXPECT_THAT_WITHIN_TIMEOUT(Counts(box).borrowers, 0);
}

TEST_P(References, AnArrayOutlivesItsRefsAndTheRuntime) {
  DataRef x = MakeObject(12);
  const FreeCounter freed(x);
  const Data retained = Await(x);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(retained.data()) % 64, 0);
  x.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
  OverwriteFreedMemory();
  EXPECT_EQ(GetSeed(retained), 12);
  ShutdownRuntime();
  ExpectNoLeakedResources();
  EXPECT_EQ(GetSeed(retained), 12);
}

TEST_P(References, AnActorKeepsAnArrayArgumentAfterItsCall) {
  DataRef x = MakeObject(12);
  const FreeCounter freed(x);
  const auto holder = Actor<RefHolder>().Remote();
  CallMethod<&RefHolder::RetainArray>(holder, x);
  CallMethod<&RefHolder::RetainArray>(holder, MakeData(13, GetObjectSize()));
  x.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
  OverwriteFreedMemory();
  EXPECT_THAT(CallMethod<&RefHolder::ReadArrays>(holder), ElementsAre(12, 13));
}

Data ReturnUnchanged(const Data& data) { return data; }

TEST_P(References, OneValuePutAndDroppedByEightThreadsIsAlwaysReadable) {
  const Data value = MakeData(15, GetObjectSize());
  std::vector<std::jthread> threads(8);
  for (auto& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 100; ++i) {
        ASSERT_EQ(
            ReadSeed(GetParam().from_task ? Task<ReturnUnchanged>().Remote(value) : Put(value)),
            15);
      }
    });
  }
}

TEST_F(OneNode, AnArrayPutTwiceIsStoredOnce) {
  const Data value = MakeData(1, 4 * kMiB);
  const DataRef first = Put(value);
  const DataRef second = Put(value);
  EXPECT_LT(ClusterMemory().store_bytes, 8 * kMiB);
  EXPECT_EQ(Await(first).data(), value.data());
  EXPECT_EQ(Await(second).data(), value.data());
}

TEST_P(References, DestroyedActorsProcessStaysWhileItsObjectIsBorrowed) {
  auto owner = Actor<RefHolder>().Cpus(2).Remote();
  const pid_t pid = CallMethod<&RefHolder::GetPid>(owner);
  DataRef x = CallMethod<&RefHolder::PutAndRetain>(owner, 16, GetObjectSize());
  owner = {};
  EXPECT_EQ(Await(Task<Echo>().Cpus(2).Remote(1)), 1);  // it gave up its CPUs
  OverwriteFreedMemory();
  EXPECT_EQ(ReadSeed(x), 16);
  EXPECT_TRUE(IsAlive(pid));
  x.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
}

DataRef ReturnChildResult(const FileBarrier& checkpoint, std::size_t size) {
  return Task<MakeDataAfter>().Remote(checkpoint, 17, size);
}

TEST_P(References, AWorkerServesAResultThatIsStillPendingWhenItsTaskEnds) {
  const auto running = FileBarrier::Create();
  const DataRef x = RunTask<ReturnChildResult>(running, GetObjectSize());
  EXPECT_FALSE(IsReady(x));
  running.Open();
  EXPECT_EQ(RunTask<GetSeed>(x), 17);
  EXPECT_EQ(ReadSeed(x), 17);
}

TEST_F(OneNode, AnOnFreedCallbackMayCallTheLibrary) {
  const auto seen = FileBarrier::Create();
  OnFreed(PutData(1, kLarge), [seen] { seen.Record(ReadSeed(PutData(2, kLarge))); });
  EXPECT_EQ(seen.AwaitRecord(), 2);
}

}  // namespace
}  // namespace tenure::scenarios
