// Tests of the production arena, arena view and spill files.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <condition_variable>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "object_store/client/arena_view.h"
#include "object_store/client/parallel_copy.h"
#include "object_store/memory/shared_arena.h"
#include "object_store/spill/file_spill_backend.h"
#include "tests/object_store/pattern.h"

namespace tenure {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr ProcessId kClient = MakeProcessId({1}, 1);
constexpr BlobId kBlob = MakeBlobId(0, 1);

class ArenaTest : public testing::Test {
 protected:
  ArenaTest() {
    std::vector<Fd> files;
    const std::vector<int> given = arena->AddClient(kClient, getpid()).value();
    files.reserve(given.size());
    for (const int file : given) files.emplace_back(dup(file));
    view = ArenaView::Map(std::move(files)).value();
    std::memcpy(arena->segments().GetAddress(0), GetPattern(1), GetPageSize());
    arena->PublishBlob(kBlob, {0, GetPageSize()}, /*watched=*/false);
  }

  std::unique_ptr<SharedArena> arena = SharedArena::Create(kMiB).value();
  std::shared_ptr<ArenaView> view;
};

TEST_F(ArenaTest, RejectsStaleOrInvalidBlobIds) {
  EXPECT_TRUE(view->Read(kBlob, GetPageSize()));
  EXPECT_FALSE(view->Read(kBlob, GetPageSize() + 1));
  EXPECT_FALSE(view->Read(MakeBlobId(0, 2), 1));
  EXPECT_FALSE(view->Read(MakeBlobId(kMaxSlots, 1), 1));
  EXPECT_THAT(arena->GetReaderInfo(0).readers, IsEmpty());
}

TEST_F(ArenaTest, NotifiesOnTheLastReleaseOfAWatchedBlob) {
  int notification_count = 0;
  view->OnReleased([&] { ++notification_count; });
  auto first = view->Read(kBlob, 1);
  auto second = view->Read(kBlob, 1);
  arena->BlockNewReads(kBlob);
  first.reset();
  EXPECT_EQ(notification_count, 0);
  second.reset();
  EXPECT_EQ(notification_count, 1);
  EXPECT_THAT(view->TakeReleased().watched, ElementsAre(kBlob));
}

TEST_F(ArenaTest, AClientStaysAttachedUntilItsLastRelease) {
  auto bytes = view->Read(kBlob, GetPageSize());
  view.reset();
  EXPECT_TRUE(arena->CheckAttached(kClient));
  bytes.reset();
  EXPECT_FALSE(arena->CheckAttached(kClient));
}

TEST_F(ArenaTest, BytesOutliveTheStore) {
  const auto bytes = view->Read(kBlob, GetPageSize());
  view.reset();
  arena.reset();
  EXPECT_TRUE(HasPattern(*bytes, 1));
}

TEST_F(ArenaTest, AForkedChildDoesNotChangeItsParentsReadCounts) {
  auto bytes = view->Read(kBlob, GetPageSize());
  view.reset();
  const pid_t child = fork();
  if (child == 0) {
    bytes.reset();
    _exit(0);
  }
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  EXPECT_THAT(arena->GetReaderInfo(0).readers, ElementsAre(kClient));
  EXPECT_TRUE(arena->CheckAttached(kClient));
}

TEST_F(ArenaTest, AChildKeepsWhatItInheritedAfterItsParentDetaches) {
  auto bytes = view->Read(kBlob, GetPageSize());
  const pid_t child = fork();
  if (child == 0) {
    pause();
    _exit(0);
  }
  bytes.reset();
  view.reset();
  EXPECT_TRUE(arena->CheckAttached(kClient));
  EXPECT_TRUE(arena->GetReaderInfo(0).is_inherited);
  kill(child, SIGKILL);
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  EXPECT_THAT(arena->GetReaderInfo(0).readers, IsEmpty());
  EXPECT_FALSE(arena->CheckAttached(kClient));
}

TEST_F(ArenaTest, AClientMapsNewSlotsAndSegmentsOnDemand) {
  const auto earlier = view->Read(kBlob, GetPageSize());
  constexpr Slot kHighSlot = 100'000;
  ASSERT_EQ(arena->ReserveSlots(kHighSlot + 1), absl::OkStatus());
  ASSERT_EQ(arena->AddSegment()->offset, 0);
  const Extent segment = arena->AddSegment().value();
  std::memcpy(arena->segments().GetAddress(segment.offset), GetPattern(2), segment.size);
  arena->PublishBlob(MakeBlobId(kHighSlot, 1), segment, /*watched=*/false);

  const auto bytes = view->Read(MakeBlobId(kHighSlot, 1), segment.size);
  EXPECT_TRUE(HasPattern(bytes.value(), 2));
  EXPECT_TRUE(view->Contains(*bytes) && view->Contains(*earlier));
  EXPECT_THAT(arena->GetReaderInfo(kHighSlot).readers, ElementsAre(kClient));
  EXPECT_THAT(arena->GetReaderInfo(0).readers, ElementsAre(kClient));
}

TEST_F(ArenaTest, BytesAreNeverTakenFromAReader) {
  std::atomic<int> wrong = 0;
  std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const auto bytes = view->Read(kBlob, 256);
      if (bytes && !HasPattern(*bytes, 1)) ++wrong;
    }
  });
  for (int i = 0; i < 300'000; ++i) {
    arena->BlockNewReads(kBlob);
    if (arena->GetReaderInfo(0).readers.empty()) {
      std::memset(arena->segments().GetAddress(0), 0, 256);
      std::memcpy(arena->segments().GetAddress(0), GetPattern(1), 256);
    }
    arena->PublishBlob(kBlob, {0, GetPageSize()}, /*watched=*/false);
  }
  EXPECT_EQ(wrong, 0);
}

TEST(ParallelCopyTest, CopiesEveryByteAndNoMore) {
  for (const std::size_t size : {std::size_t{1}, 8 * kMiB - 1, 8 * kMiB, 19 * kMiB + 7}) {
    std::vector<std::byte> to(size + 1, std::byte{7});
    ParallelCopy(to.data(), GetPattern(3), size);
    EXPECT_EQ(std::memcmp(to.data(), GetPattern(3), size), 0);
    EXPECT_EQ(to.back(), std::byte{7});
  }
}

class FileSpillBackendTest : public testing::Test {
 protected:
  FileSpillBackendTest() {
    std::filesystem::create_directories(directory);
    std::memcpy(memory, GetPattern(1), kRestoreOffset);
  }
  ~FileSpillBackendTest() override { std::filesystem::remove_all(directory); }

  // Runs the callbacks that the backend posts until `done` returns true, for at most 30 s.
  bool RunUntil(const std::function<bool()>& done) {
    const Time limit = Clock::now() + 30s;
    while (!done() && Clock::now() < limit) {
      std::unique_lock lock(mutex);
      changed.wait_for(lock, 5ms, [&] { return !posted.empty(); });
      const auto due = std::exchange(posted, {});
      lock.unlock();
      for (const auto& work : due) work();
    }
    return done();
  }

  SpillBackend::WriteResult Write(const std::vector<Extent>& extents) {
    std::optional<SpillBackend::WriteResult> result;
    disk.Write(extents, [&](SpillBackend::WriteResult written) { result = std::move(written); });
    RunUntil([&] { return result.has_value(); });
    return result.value();
  }

  absl::Status ReadBack(DiskLocation location, Extent extent) {
    std::optional<absl::Status> result;
    disk.Read(location, {kRestoreOffset, extent.size},
              [&](absl::Status status) { result = std::move(status); });
    RunUntil([&] { return result.has_value(); });
    EXPECT_TRUE(!result.value().ok() ||
                std::memcmp(memory + kRestoreOffset, memory + extent.offset, extent.size) == 0);
    return result.value();
  }

  [[nodiscard]] std::uint64_t GetBytesOnDisk() const {
    struct stat status{};
    return stat(file.c_str(), &status) == 0 ? status.st_blocks * 512 : 0;
  }

  static constexpr std::uint64_t kRestoreOffset = 20 * kMiB;  // the destination of reads

  std::filesystem::path directory = testing::TempDir() + "spill files " + std::to_string(getpid());
  std::filesystem::path file = directory / "spill-1";
  std::unique_ptr<SharedArena> arena = SharedArena::Create(2 * kRestoreOffset).value();
  std::byte* memory = arena->segments().GetAddress(0);
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::function<void()>> posted;
  FileSpillBackend disk{directory, /*max_reserve_bytes=*/0, arena->segments(),
                        [this](std::function<void()> work) {
                          const std::lock_guard lock(mutex);
                          posted.push_back(std::move(work));
                          changed.notify_one();
                        }};
};

TEST_F(FileSpillBackendTest, RestoresBlobsOfAnySize) {
  const std::vector<Extent> large{
      {4096, 4097}, {kMiB, 4 * kMiB}, {5 * kMiB, 13 * kMiB + 5}, {19 * kMiB, 3000}};
  const std::vector<Extent> mixed{{0, 0}, {64, 1}, {128, 2000}, {4096, 4097}, {kMiB, 5 * kMiB}};
  for (const std::vector<Extent>& extents : {large, mixed}) {
    const SpillBackend::WriteResult written = Write(extents);
    ASSERT_EQ(written.locations.size(), extents.size());
    for (std::size_t i = 0; i < extents.size(); ++i) {
      EXPECT_EQ(ReadBack(written.locations[i], extents[i]), absl::OkStatus());
    }
  }
}

TEST_F(FileSpillBackendTest, DeallocatesTheBlocksOfEachReleasedBlob) {
  std::vector<Extent> extents;
  extents.reserve(2000);
  for (std::uint64_t i = 0; i < 2000; ++i) extents.push_back({i * 8192, i < 1000 ? 700U : 5000U});
  const SpillBackend::WriteResult written = Write(extents);
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (i != 505) disk.Release(written.locations.at(i), extents[i].size);
  }
  EXPECT_TRUE(RunUntil([&] { return GetBytesOnDisk() < kMiB / 8; }));
  EXPECT_EQ(ReadBack(written.locations[505], extents[505]), absl::OkStatus());
  disk.Release(written.locations[505], extents[505].size);
  EXPECT_TRUE(RunUntil([&] { return std::filesystem::is_empty(directory); }));
}

TEST_F(FileSpillBackendTest, CorruptionIsAnError) {
  const Extent extent{0, 9 * kMiB};
  const DiskLocation location = Write({extent}).locations.at(0);
  std::fstream(file).seekp(7 * kMiB).put(static_cast<char>(~memory[7 * kMiB]));
  EXPECT_THAT(ReadBack(location, extent).ToString(), HasSubstr("is damaged"));
  std::filesystem::resize_file(file, kMiB);
  EXPECT_THAT(ReadBack(location, extent).ToString(), HasSubstr("is truncated"));
  std::filesystem::remove(file);
  EXPECT_THAT(ReadBack(location, extent).ToString(), HasSubstr("No such file"));
}

TEST_F(FileSpillBackendTest, CorruptionDoesNotFailOtherBlobsOfACoalescedRead) {
  const std::vector<Extent> extents{{0, 5000}, {8192, 5000}, {16384, 5000}, {24576, 5000}};
  const SpillBackend::WriteResult written = Write(extents);
  std::fstream(file).seekp(9000).put(static_cast<char>(~memory[9000]));
  std::filesystem::resize_file(file, 24576 + 4096);
  std::vector<std::string> results;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    disk.Read(written.locations.at(i), {kRestoreOffset + extents[i].offset, extents[i].size},
              [&](const absl::Status& status) { results.push_back(status.ToString()); });
  }
  RunUntil([&] { return results.size() == extents.size(); });
  EXPECT_THAT(results,
              testing::ElementsAre("OK", HasSubstr("is damaged"), "OK", HasSubstr("is truncated")));
  EXPECT_EQ(std::memcmp(memory + kRestoreOffset + 16384, memory + 16384, 5000), 0);
}

TEST_F(FileSpillBackendTest, AFailedWriteReportsItsCauseAndTheNextOneSucceeds) {
  std::filesystem::remove(directory);
  const SpillBackend::WriteResult failed = Write({{0, kMiB}});
  EXPECT_THAT(failed.locations, IsEmpty());
  EXPECT_THAT(failed.status.ToString(), HasSubstr(file.string()));
  std::filesystem::create_directory(directory);
  EXPECT_EQ(ReadBack(Write({{0, kMiB}}).locations.at(0), {0, kMiB}), absl::OkStatus());
}

}  // namespace
}  // namespace tenure
