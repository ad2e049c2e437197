// The store under resource limits, and on small or memory-backed file systems.

#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <string>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

// Sanitizers reserve terabytes of address space, and intercept mlockall.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kHasSanitizerRuntime = true;
#else
constexpr bool kHasSanitizerRuntime = false;
#endif

constexpr std::size_t kGibibyte = 1024 * kMiB;

// Lowers a soft limit of this process, and of those that it starts.
class ScopedResourceLimit {
 public:
  ScopedResourceLimit(decltype(RLIMIT_AS) resource, rlim_t value) : resource_(resource) {
    getrlimit(resource, &saved_);
    const rlimit lowered{value, saved_.rlim_max};
    EXPECT_EQ(setrlimit(resource, &lowered), 0);
  }
  ScopedResourceLimit(const ScopedResourceLimit&) = delete;
  ScopedResourceLimit& operator=(const ScopedResourceLimit&) = delete;
  ~ScopedResourceLimit() { setrlimit(resource_, &saved_); }

 private:
  decltype(RLIMIT_AS) resource_;
  rlimit saved_{};
};

// Returns a size from /proc/self/status.
std::size_t ReadProcessStatusBytes(const std::string& field) {
  const std::string status = ReadFile("/proc/self/status");
  return std::stoull(status.substr(status.find(field + ":") + field.size() + 1)) * kKiB;
}

class StoreLimits : public Scenario {
 protected:
  void SetUp() override {
    if (kHasSanitizerRuntime) GTEST_SKIP() << "the sanitizer does not run under these limits";
  }
};

TEST_F(StoreLimits, ManyActorsFitTheAddressSpaceLimit) {
  const ScopedResourceLimit limit(RLIMIT_AS, 3 * kGibibyte);

  Start({.object_store_bytes = 512 * kMiB});
  const DataRef ref = PutData(1, kLarge);
  std::vector<ActorHandle<RefHolder>> actors(10);
  for (auto& actor : actors) {
    actor = Actor<RefHolder>().Remote();
    EXPECT_EQ(CallMethod<&RefHolder::ReadOnce>(actor, ref), 1);
  }
}

TEST_F(StoreLimits, AStoreLargerThanALimitIsRejectedWithTheLimitAndTheSize) {
  const auto start = [this] { Start({.object_store_bytes = kGibibyte}); };
  {
    const ScopedResourceLimit limit(RLIMIT_AS, 2 * kGibibyte);
    EXPECT_THAT(GetThrownMessage<UsageError>(start),
                AllOf(HasSubstr("ulimit -v"), HasSubstr("1 GiB"), HasSubstr("2 GiB")));
  }
  const ScopedResourceLimit limit(RLIMIT_FSIZE, 64 * kMiB);
  EXPECT_THAT(GetThrownMessage<UsageError>(start),
              AllOf(HasSubstr("ulimit -f"), HasSubstr("1 GiB"), HasSubstr("64 MiB")));
}

TEST_F(StoreLimits, TheDefaultStoreSizeFitsTheLimits) {
  const ScopedResourceLimit address_space(RLIMIT_AS, 2 * kGibibyte);
  const ScopedResourceLimit file_size(RLIMIT_FSIZE, 64 * kMiB);
  std::string name = "test";
  std::array<char*, 2> arguments{name.data(), nullptr};
  const Runtime runtime = Init(1, arguments.data(), {.num_cpus = 1});
  EXPECT_EQ(GetSeed(RunTask<MakeData>(1, 16 * kMiB)), 1);
}

TEST_F(StoreLimits, AProcessThatCannotMapTheStoreGetsAnErrorAndRecovers) {
  Start({.object_store_bytes = 512 * kMiB});
  const DataRef ref = WaitForReady(Task<MakeData>().Remote(1, kLarge));
  {
    const ScopedResourceLimit limit(RLIMIT_AS, ReadProcessStatusBytes("VmSize") + (256 * kMiB));
    const auto names_limit = AllOf(HasSubstr("ulimit -v"), HasSubstr("512 MiB"));
    EXPECT_THAT(GetErrorMessage<ObjectStoreFullError>(ref), names_limit);
    EXPECT_THAT(GetThrownMessage<ObjectStoreFullError>([] { PutData(2, kLarge); }), names_limit);
  }
  EXPECT_EQ(ReadSeed(ref), 1);
}

TEST_F(StoreLimits, SpillsMoreThanTheFileSizeLimit) {
  const ScopedResourceLimit limit(RLIMIT_FSIZE, 16 * kMiB);
  Start({.object_store_bytes = 16 * kMiB, .spill_dir = GetSpillDirectory()});
  EXPECT_EQ(ReadSeeds(PutMany(100, kLarge)), MakeSequence(100));
}

TEST_F(StoreLimits, MlockallDoesNotPopulateTheStore) {
  Start({.object_store_bytes = 512 * kMiB});
  if (mlockall(MCL_FUTURE) != 0) GTEST_SKIP() << "this user cannot lock memory";
  const int seed = ReadSeed(PutData(1, kLarge));
  const std::size_t resident_bytes = ReadProcessStatusBytes("RssShmem");
  munlockall();
  EXPECT_EQ(seed, 1);
  EXPECT_LT(resident_bytes, 32 * kMiB);
}

// Mounts a tmpfs that only this process and its descendants see.
class SmallFileSystem : public Scenario {
 protected:
  static constexpr std::size_t kFileSystemBytes = 20 * kMiB;

  void SetUp() override {
    if (unshare(CLONE_NEWNS) != 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
      GTEST_SKIP() << "this user cannot create a mount namespace";
    }
  }
  ~SmallFileSystem() override {
    for (const auto& path : mount_points_) umount2(path.c_str(), MNT_DETACH);
  }

  void MountTmpfs(const std::filesystem::path& path) {
    std::filesystem::create_directories(path);
    const std::string options = "mode=700,size=" + std::to_string(kFileSystemBytes);
    ASSERT_EQ(mount("tmpfs", path.c_str(), "tmpfs", 0, options.c_str()), 0);
    mount_points_.push_back(path);
  }
  void BindMount(const std::filesystem::path& source, const std::filesystem::path& path) {
    std::filesystem::create_directories(source);
    ASSERT_EQ(mount(source.c_str(), path.c_str(), nullptr, MS_BIND, nullptr), 0);
    mount_points_.push_back(path);
  }

 private:
  std::vector<std::filesystem::path> mount_points_;
};

TEST_F(SmallFileSystem, SpillingLeavesAReserve) {
  MountTmpfs(GetSpillDirectory());
  Start({.spill_dir = GetSpillDirectory()});
  std::vector<DataRef> refs;
  const auto fill_disk = [&] {
    for (const int seed : MakeSequence(500)) refs.push_back(PutData(seed, 200 * kKiB));
  };
  EXPECT_THAT(GetThrownMessage<OutOfDiskError>(fill_disk), HasSubstr("leaves free"));
  EXPECT_THAT(std::filesystem::space(GetSpillDirectory()).available,
              AllOf(Ge(4 * kMiB), Le(5 * kMiB)));
  EXPECT_EQ(ReadSeeds(refs), MakeSequence(static_cast<int>(refs.size())));
}

TEST_F(SmallFileSystem, DefaultSpillingAvoidsATmpfsAndLeavesNothingBehind) {
  const std::filesystem::path disk =
      std::filesystem::current_path() / ("spill-test-" + std::to_string(getpid()));
  BindMount(disk, "/var/tmp");
  MountTmpfs(GetRunDirectory());
  Start();
  {
    const std::vector<DataRef> refs = PutMany(80, kLarge);
    EXPECT_GT(GetDiskUsage(disk), kFileSystemBytes);
    EXPECT_EQ(ReadSeeds(refs), MakeSequence(80));
  }
  KillProcess(ListDescendantsNamed("tenure-raylet").front());
  ShutdownRuntime();
  EXPECT_THAT_WITHIN_TIMEOUT(std::filesystem::is_empty(disk), true);
  std::filesystem::remove(disk);
}

}  // namespace
}  // namespace tenure::scenarios
