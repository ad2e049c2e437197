// Name and After, and the validation of call options.

#include <malloc.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

using CallOption = OneNode;
using CallOptionInCluster = Cluster;

void RecordValue(const FileBarrier& log, int value) { log.Record(value); }
void ThrowLogicError() { throw std::logic_error("first step failed"); }

TEST_F(CallOption, InvalidValuesAreUsageErrors) {
  const auto get_message = [](const auto& builder) {
    return GetThrownMessage<UsageError>([&] { builder.Remote(1); });
  };
  EXPECT_THAT(get_message(Task<Echo>().Timeout(-2s)), HasSubstr("Timeout(-2s)"));
  EXPECT_THAT(get_message(Task<Echo>().Timeout(0ms)), HasSubstr("more than 0s"));
  EXPECT_THAT(get_message(Task<Echo>().Name(std::string(5000, 'x'))), HasSubstr("5000"));
  EXPECT_THAT(get_message(Task<Echo>().After(ObjectRef<void>())), HasSubstr("null"));
  EXPECT_EQ(Await(Task<Echo>().Timeout(std::chrono::hours::max()).Remote(1)), 1);
}

TEST_F(CallOption, NameAppearsInErrors) {
  EXPECT_THAT(GetErrorMessage<TaskError>(Task<ThrowLogicError>().Name("step {1}").Remote()),
              HasSubstr("named \"step {1}\" threw"));
  const auto crashed = Task<[] { _exit(3); }>().Name("crasher").MaxRetries(0).Remote();
  EXPECT_THAT(GetErrorMessage<WorkerCrashedError>(crashed), HasSubstr("\"crasher\""));
  const auto barrier = FileBarrier::Create();
  const auto pending = Task<EchoAfter>().Name("pending").Remote(barrier, 0);
  EXPECT_THAT(GetThrownMessage<GetTimeoutError>([&] { Get(pending, 0ms); }),
              HasSubstr("\"pending\""));
  barrier.Open();
}

std::size_t GetHeapBytes() { return mallinfo2().uordblks; }

struct HeapReporter {
  std::size_t GetBytes() { return GetHeapBytes(); }
};

TEST_F(CallOption, DistinctNamesAreNotRetained) {
  constexpr std::size_t kNameBytes = 4000;
  constexpr int kCallCount = 2000;
  const auto actor = Actor<HeapReporter>().Remote();
  const std::size_t actor_bytes = CallMethod<&HeapReporter::GetBytes>(actor);
  const std::size_t driver_bytes = GetHeapBytes();
  for (const int index : MakeSequence(kCallCount)) {
    const std::string name = std::string(kNameBytes, 'x') + std::to_string(index);
    Await(actor.Task<&HeapReporter::GetBytes>().Name(name).Remote());
  }
  constexpr std::size_t kMaxGrowthBytes = kNameBytes * kCallCount / 4;
  EXPECT_THAT(CallMethod<&HeapReporter::GetBytes>(actor), Le(actor_bytes + kMaxGrowthBytes));
  EXPECT_THAT(GetHeapBytes(), Le(driver_bytes + kMaxGrowthBytes));
}

TEST_F(CallOption, AfterOrdersTasksAndMethods) {
  const auto log = FileBarrier::Create();
  BlockedCall blocked_call;
  const auto first = Task<RecordValue>().After(blocked_call.ref()).Remote(log, 0);
  const std::vector middle(3, Task<RecordValue>().After({first, first}).Remote(log, 1));
  const auto last = Task<RecordValue>().After(Put(1), middle).Remote(log, 2);
  const auto counter = Actor<Counter>().Remote();
  const auto held = counter.Task<&Counter::Next>().After(last).Remote();
  const auto behind = counter.Task<&Counter::Next>().Remote();
  EXPECT_THROW(Get(behind, kNegativeCheckDuration), GetTimeoutError);
  EXPECT_THAT(log.ReadRecords(), IsEmpty());
  blocked_call.Unblock();
  EXPECT_THAT(Await(std::vector{held, behind}), ElementsAre(1, 2));
  EXPECT_THAT(log.ReadRecords(), ElementsAre(0, 1, 2));
}

TEST_F(CallOption, FailedAfterRefFailsTheCall) {
  const auto log = FileBarrier::Create();
  const auto call = Task<RecordValue>().After(Task<ThrowLogicError>().Remote()).Remote(log, 0);
  EXPECT_THAT(GetErrorMessage<TaskError>(call), HasSubstr("first step failed"));
  EXPECT_THAT(log.ReadRecords(), IsEmpty());
}

TEST_F(CallOption, AfterNeitherLoadsNorRetainsItsObjects) {
  std::vector<DataRef> refs = PutMany(3, kStoreBytes / 2);  // they do not fit in the store together
  const FreeCounter freed(refs[0]);
  const auto barrier = FileBarrier::Create();
  const auto task = Task<EchoAfter>().After(refs).Remote(barrier, 1);
  refs.clear();
  barrier.AwaitRecord();
  EXPECT_THAT_WITHIN_TIMEOUT(freed.count(), 1);
  barrier.Open();
  EXPECT_EQ(Await(task), 1);
}

TEST_F(CallOptionInCluster, StatusShowsTheNamesOfRunningAndWaitingCalls) {
  const auto barrier = FileBarrier::Create();
  const auto running = Task<EchoAfter>().Name("load").Remote(barrier, 1);
  const auto waiting = Task<Echo>().Name("report").After(running).Remote(2);
  barrier.AwaitRecord();
  EXPECT_THAT(RunTenure({"status"}), AllOf(HasSubstr("\"load\""), HasSubstr("\"report\"")));
  barrier.Open();
  EXPECT_EQ(Await(waiting), 2);
}

}  // namespace
}  // namespace tenure::scenarios
