// A full store or disk: requests that can succeed do, and the others fail with a clear error.

#include <sched.h>
#include <sys/mount.h>

#include <fstream>
#include <thread>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

using FullStore = OneNode;
using Admission = Scenario;

constexpr std::size_t GetStorePercent(std::size_t percent) { return kStoreBytes * percent / 100; }

TEST_F(FullStore, TheErrorNamesTheLargestReadersAndClearsAfterARelease) {
  const DataRef spilled = PutData(1, GetStorePercent(30));
  const std::string bytes = MakeText(2, GetStorePercent(60));
  const auto [largest, line] = std::pair(Put(std::span(bytes)), __LINE__);
  Data retained = Await(largest);
  const Data also_retained = Await(PutData(3, GetStorePercent(25)));

  const auto names_call_site = HasSubstr("full_store_test.cc:" + std::to_string(line));
  EXPECT_THAT(GetThrownMessage<ObjectStoreFullError>([] { PutData(4, GetStorePercent(30)); }),
              names_call_site);
  EXPECT_THAT(GetErrorMessage<ObjectStoreFullError>(spilled), names_call_site);
  retained = {};
  EXPECT_EQ(ReadSeed(PutData(4, GetStorePercent(30))), 4);
  EXPECT_EQ(ReadSeed(spilled), 1);
  EXPECT_EQ(ReadSeed(largest), 2);
}

Data MakeSuccessor(const Data& input) {
  std::this_thread::sleep_for(
      kNegativeCheckDuration);  // so that all that were admitted run at once
  return MakeData(GetSeed(input) + 10, input.size());
}

TEST_F(Admission, TasksThatFillTheStoreGetSpaceForTheirResults) {
  Start({.num_cpus = 3});
  BlockedCall blocked_call;
  constexpr auto kBlockedSuccessor = [](int /*gate*/, const Data& input) {
    return MakeSuccessor(input);
  };
  std::vector<DataRef> results;
  for (const DataRef& input : PutMany(3, GetStorePercent(30))) {
    results.push_back(Task<kBlockedSuccessor>().Remote(blocked_call.ref(), input));
  }
  blocked_call.Unblock();
  EXPECT_THAT(ReadSeeds(results), ElementsAre(10, 11, 12));
}

TEST_F(Admission, TasksThatOnlyFitOneAtATimeAllFinish) {
  Start({.num_cpus = 3});
  std::vector<DataRef> results;
  for (const DataRef& input : PutMany(4, GetStorePercent(45))) {
    results.push_back(Task<MakeSuccessor>().Remote(input));
  }
  EXPECT_EQ(ReadSeeds(results), MakeSequence(4, 10));
}

TEST_F(Admission, ALoneTaskMayTakeMostOfTheStore) {
  Start();
  const std::vector<DataRef> refs = PutMany(2, GetStorePercent(80));
  EXPECT_EQ(RunTask<GetSeed>(refs[0]), 0);
  EXPECT_EQ(RunTask<GetSeed>(refs[1]), 1);
}

std::vector<int> SubmitThenGet(const std::vector<DataRef>& for_child,
                               const std::vector<DataRef>& for_itself) {
  const auto child = Task<GetSeeds>().Remote(for_child);
  std::vector<int> seeds = GetSeeds(Await(for_itself));
  std::ranges::copy(Await(child), std::back_inserter(seeds));
  return seeds;
}

TEST_F(Admission, AGetIsNotStarvedByAQueuedChildsArguments) {
  for (int cpus : {1, 2}) {
    Start({.num_cpus = cpus});
    EXPECT_EQ(RunTask<SubmitThenGet>(PutMany(10, GetStorePercent(7), 10),
                                     PutMany(10, GetStorePercent(7))),
              MakeSequence(20));
    ExpectEmptyCluster();
    ShutdownRuntime();
  }
}

int SumWithChild(const Data& own, const std::vector<DataRef>& for_child) {
  return GetSeed(own) + Await(Task<GetSeed>().Remote(for_child.at(0)));
}

TEST_F(Admission, ABlockedParentWithNoCpuDoesNotDelayItsChild) {
  Start();
  const std::vector<DataRef> for_child{PutData(2, GetStorePercent(30))};
  EXPECT_EQ(Await(Task<SumWithChild>().Cpus(0).Remote(PutData(1, GetStorePercent(30)), for_child)),
            3);
}

TEST_F(FullStore, MoreThanTheCapacityIsRejectedAndRetainsNothing) {
  const std::vector<DataRef> refs = PutMany(6, GetStorePercent(20));
  const auto expect_usable = [] { EXPECT_EQ(ReadSeed(PutData(9, GetStorePercent(95))), 9); };

  EXPECT_THROW(static_cast<void>(Put(MakeText(0, GetStorePercent(101)))), ObjectStoreFullError);
  expect_usable();
  EXPECT_THROW(RunTask<GetSeeds>(refs), ObjectStoreFullError);
  expect_usable();
  EXPECT_THROW(Await(refs), ObjectStoreFullError);
  expect_usable();
  EXPECT_THROW(RunTask<MakeText>(0, GetStorePercent(101)), ObjectStoreFullError);
  expect_usable();
  EXPECT_EQ(ReadSeeds(refs), MakeSequence(6));
}

TEST_F(FullStore, OneGetOfMoreCopiedValuesThanTheStoreHoldsWorks) {
  std::vector<ObjectRef<std::string>> refs;
  for (int seed : MakeSequence(6)) refs.push_back(Put(MakeText(seed, GetStorePercent(30))));
  const std::vector<std::string> texts = Await(refs);
  for (int seed : MakeSequence(6)) EXPECT_EQ(GetTextSeed(texts[seed]), seed);
}

TEST_F(FullStore, SmallValuesPastTheirOwnersBudgetGoToTheStore) {
  constexpr int kCount = 4000;
  const std::vector<DataRef> refs = PutMany(kCount, 90 * kKiB);
  EXPECT_GT(ClusterMemory().spilled_bytes, 0);
  EXPECT_EQ(ReadSeeds(refs), MakeSequence(kCount));
}

TEST_F(FullStore, SmallValuesThatTasksPutAndReturnKeepToTheCallersBudget) {
  constexpr int kPutsPerTask = 100;
  constexpr auto kPutSome = [](int first_seed) {
    return PutMany(kPutsPerTask, 90 * kKiB, first_seed);
  };
  std::vector<DataRef> refs;
  for (int task : MakeSequence(16)) {
    std::ranges::copy(Await(Task<kPutSome>().Remote(task * kPutsPerTask)),
                      std::back_inserter(refs));
  }
  EXPECT_GT(ClusterMemory().spilled_bytes, 0);
  EXPECT_EQ(ReadSeeds(refs), MakeSequence(16 * kPutsPerTask));
}

TEST_F(FullStore, EndlessFailuresAddOnlyAFewLinesToTheLog) {
  const Data retained = Await(PutData(1, GetStorePercent(90)));
  const auto lines = [] { return std::ranges::count(ReadLogs(GetRunDirectory()), '\n'); };
  const auto before = lines();
  EXPECT_GT(before, 0);
  const auto end = std::chrono::steady_clock::now() + 3s;
  std::vector<std::jthread> threads(8);
  for (std::size_t size = GetStorePercent(20); auto& thread : threads) {
    thread = std::jthread([&, size]() mutable {
      // Sizes differ, so that no two failures have the same text.
      for (int failures = 0; failures < 3 || std::chrono::steady_clock::now() < end; ++failures) {
        ASSERT_THROW(PutData(2, size + failures % 1000 * kKiB), ObjectStoreFullError);
      }
    });
    size += kKiB;
  }
  threads.clear();
  EXPECT_THAT(lines() - before, AllOf(Gt(0), Le(10)));
}

class FullDisk : public Scenario {
 protected:
  static constexpr std::size_t kDiskBytes = 16 * kMiB;

  static void ExpectPutsToFailAndRecover() {
    std::vector<DataRef> refs;
    const std::string message = GetThrownMessage<OutOfDiskError>([&] {
      for (int seed : MakeSequence(100)) refs.push_back(PutData(seed, kMiB));
    });
    EXPECT_THAT(message, HasSubstr("spill"));
    EXPECT_THAT(refs, SizeIs(AllOf(Ge(40), Le(48))));
    EXPECT_LE(GetDiskUsage(GetSpillDirectory()), kDiskBytes + 64 * kKiB);
    EXPECT_EQ(ReadSeeds(refs), MakeSequence(static_cast<int>(refs.size())));
    refs.erase(refs.begin(), refs.begin() + 24);
    EXPECT_EQ(ReadSeeds(PutMany(16, kMiB)), MakeSequence(16));
    EXPECT_EQ(ReadSeeds(refs), MakeSequence(static_cast<int>(refs.size()), 24));
  }
};

TEST_F(FullDisk, TheSpillLimitStopsPutsAndLosesNothing) {
  Start({.spill_dir = GetSpillDirectory(), .max_spill_bytes = kDiskBytes});
  ExpectPutsToFailAndRecover();
}

TEST_F(FullDisk, AFullFileSystemStopsPutsAndLosesNothing) {
  // The mount is in a namespace of this test's own.
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
    GTEST_SKIP() << "this user cannot make a mount namespace for a small tmpfs";
  }
  const std::string size = "size=" + std::to_string(kDiskBytes);
  ASSERT_EQ(mount("tmpfs", GetSpillDirectory().c_str(), "tmpfs", 0, size.c_str()), 0);
  Start({.spill_dir = GetSpillDirectory()});
  ExpectPutsToFailAndRecover();
  ExpectEmptyCluster();
  ShutdownRuntime();
  ExpectNoLeakedResources();
  EXPECT_EQ(umount2(GetSpillDirectory().c_str(), MNT_DETACH), 0);
}

TEST_F(FullDisk, AnUnusableSpillDirectoryIsRejectedByInit) {
  const std::filesystem::path file = GetScratchDirectory() / "a file";
  std::ofstream(file) << "in the way";
  for (const std::string& directory : {file.string(), (file / "below").string()}) {
    EXPECT_THAT(GetThrownMessage<UsageError>([&] { Start({.spill_dir = directory}); }),
                HasSubstr(directory));
    EXPECT_THAT(ListDescendants(), IsEmpty());
  }
}

}  // namespace
}  // namespace tenure::scenarios
