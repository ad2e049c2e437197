// The memory monitor under a real cgroup limit, and the return of freed heap to the system.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <sstream>
#include <thread>

#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

constexpr std::size_t kCgroupLimitMib = 512;

// Returns the number after `key` in a file of "KEY NUMBER" lines, or -1.
long ReadCounter(const std::filesystem::path& path, const std::string& key) {
  std::istringstream text(ReadFile(path));
  long value = -1;
  for (std::string token; text >> token;) {
    if (token != key) continue;
    text >> value;
    break;
  }
  return value;
}

long ReadStatusCounter(pid_t pid, const std::string& key) {
  return ReadCounter("/proc/" + std::to_string(pid) + "/status", key + ":");
}

// Touches `mib` MiB, slowly enough that the raylet can react on an overloaded machine. It bypasses
// malloc, so that sanitizers do not add to the usage.
std::shared_ptr<void> TouchMemory(std::size_t mib) {
  void* data = mmap(nullptr, mib << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (std::size_t index = 0; index < mib; ++index) {
    for (std::size_t offset = 0; offset < (1 << 20); offset += 4096) {
      static_cast<char*>(data)[(index << 20) + offset] = 1;
    }
    std::this_thread::sleep_for(2ms);
  }
  return {data, [mib](void* address) { munmap(address, mib << 20); }};
}

int UseMemory(std::size_t mib, const FileBarrier& attempts) {
  attempts.Record(getpid());
  TouchMemory(mib);
  return getpid();
}

class MemoryHolder {
 public:
  int Allocate(std::size_t mib) {
    memory_ = TouchMemory(mib);
    return getpid();
  }

  int AllocateInBackground(std::size_t mib) {
    thread_ = std::jthread([mib] {
      std::this_thread::sleep_for(2s);  // longer than worker_idle_delay
      TouchMemory(mib);
    });
    return getpid();
  }

 private:
  std::shared_ptr<void> memory_;
  std::jthread thread_;
};

// Runs the raylet in a new child of this process's memory cgroup.
class CgroupLimitTest : public Scenario {
 protected:
  void SetUp() override {
    if (!CreateCgroup()) GTEST_SKIP() << "cannot create a memory cgroup";
    if (ReadCounter("/proc/meminfo", "SwapTotal:") != 0) {
      std::ofstream(cgroup_ / "memory.swap.max") << 0;
      std::ofstream(cgroup_ / "memory.memsw.limit_in_bytes") << (kCgroupLimitMib << 20);
    }
    const std::filesystem::path wrapper = GetScratchDirectory() / "raylet_in_cgroup";
    std::ofstream(wrapper) << "#!/bin/sh\necho $$ >" << cgroup_ / "cgroup.procs" << " && exec '"
                           << GetProgramPath("tenure-raylet") << "' \"$@\"\n";
    std::filesystem::permissions(wrapper, std::filesystem::perms::owner_all);
    // More margin than the default, because the raylet competes with other tests for the CPUs.
    SetEnvironmentVariable("TENURE_CONFIG_MEMORY_MONITOR_THRESHOLD", "0.8");
    Start({.raylet_path = wrapper});
  }

  void StopServices() override {
    if (cgroup_.empty()) return;
    EXPECT_THAT(std::max(ReadCounter(cgroup_ / "memory.oom_control", "oom_kill"),
                         ReadCounter(cgroup_ / "memory.events", "oom_kill")),
                0)
        << "the kernel's OOM killer ran";
    EXPECT_TRUE(WaitUntil([&] { return rmdir(cgroup_.c_str()) == 0; }));
  }

 private:
  bool CreateCgroup() {
    std::istringstream lines(ReadFile("/proc/self/cgroup"));
    for (std::string line; std::getline(lines, line);) {
      const bool is_v1 = line.find(":memory:") != std::string::npos;
      if (!is_v1 && !line.starts_with("0::")) continue;
      const std::filesystem::path directory = (is_v1 ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup") +
                                              line.substr(line.find('/')) + "/tenure-test-" +
                                              std::to_string(getpid());
      std::error_code error;
      if (!std::filesystem::exists(directory.parent_path() / "cgroup.procs", error) ||
          !std::filesystem::create_directory(directory, error)) {
        continue;
      }
      if (std::ofstream(directory / (is_v1 ? "memory.limit_in_bytes" : "memory.max"))
          << (kCgroupLimitMib << 20) << std::flush) {
        cgroup_ = directory;
        return true;
      }
      rmdir(directory.c_str());
    }
    return false;
  }

  std::filesystem::path cgroup_;
};

TEST_F(CgroupLimitTest, TaskThatExceedsTheLimitUsesItsRetriesAndGivesOutOfMemoryError) {
  const auto attempts = FileBarrier::Create();
  EXPECT_THAT(GetErrorMessage<OutOfMemoryError>(
                  Task<UseMemory>().MaxRetries(1).Remote(2 * kCgroupLimitMib, attempts)),
              HasSubstr("of 512 MiB were in use"));
  EXPECT_THAT(attempts.ReadRecords(), SizeIs(2));
  EXPECT_EQ(RunTask<Echo>(1), 1);
}

class MemoryWarningTest : public CgroupLimitTest {
 protected:
  StderrCapture capture_;
};

TEST_F(MemoryWarningTest, NamesTheTaskItsPidAndWhetherItIsRetried) {
  const auto attempts = FileBarrier::Create();
  GetErrorMessage<OutOfMemoryError>(
      Task<UseMemory>().MaxRetries(1).Remote(2 * kCgroupLimitMib, attempts));
  ShutdownRuntime();
  EXPECT_THAT(
      capture_.ReadText(),
      AllOf(HasSubstr("worker_memory_test.cc:"), HasSubstr("UseMemory"),
            HasSubstr("(pid " + std::to_string(attempts.AwaitRecord()) + "). The task is retried."),
            HasSubstr("The task has no retries left."), ::testing::Not(HasSubstr("more CPUs"))));
}

TEST_F(MemoryWarningTest, NamesTheActorAndAdvisesMoreCpusBesideALargeWorker) {
  const auto first = Actor<MemoryHolder>().Remote();
  CallMethod<&MemoryHolder::Allocate>(first, std::size_t{120});
  GetErrorMessage<ActorDiedError>(
      Actor<MemoryHolder>().Remote().Task<&MemoryHolder::Allocate>().Remote(kCgroupLimitMib));
  ShutdownRuntime();
  EXPECT_THAT(capture_.ReadText(), AllOf(HasSubstr("MemoryHolder) was killed"),
                                         HasSubstr("no restarts left"), HasSubstr("more CPUs")));
}

TEST_F(CgroupLimitTest, TasksThatFitOnlyOneAtATimeAllFinish) {
  const auto attempts = FileBarrier::Create();
  const auto submit = [&] { return Task<UseMemory>().MaxRetries(1).Remote(330, attempts); };
  EXPECT_THAT(Await(std::vector{submit(), submit()}), Each(Gt(0)));
  EXPECT_THAT(attempts.ReadRecords(), SizeIs(Le(3)));
}

TEST_F(CgroupLimitTest, RetryableTaskIsKilledBeforeALargerActor) {
  const auto actor = Actor<MemoryHolder>().Remote();
  const pid_t actor_pid = CallMethod<&MemoryHolder::Allocate>(actor, std::size_t{250});
  constexpr auto kExceedOnce = [](const FileBarrier& attempts) {
    return UseMemory(attempts.ReadRecords().empty() ? kCgroupLimitMib : 1, attempts);
  };
  const auto attempts = FileBarrier::Create();
  RunTask<kExceedOnce>(attempts);
  EXPECT_THAT(attempts.ReadRecords(), SizeIs(2));
  EXPECT_TRUE(IsAlive(actor_pid));
}

TEST_F(CgroupLimitTest, ActorThatExceedsTheLimitDiesWithTheCause) {
  const auto actor = Actor<MemoryHolder>().Remote();
  EXPECT_THAT(GetErrorMessage<ActorDiedError>(
                  actor.Task<&MemoryHolder::Allocate>().Remote(2 * kCgroupLimitMib)),
              HasSubstr("ran out of memory"));
}

TEST_F(CgroupLimitTest, IdleActorWhoseThreadExceedsTheLimitIsKilledBeforeTheKernelKillsIt) {
  const auto actor = Actor<MemoryHolder>().Remote();
  const pid_t pid = CallMethod<&MemoryHolder::AllocateInBackground>(actor, 2 * kCgroupLimitMib);
  EXPECT_TRUE(WaitUntil([&] { return !IsAlive(pid); }));
  EXPECT_THAT(
      GetErrorMessage<ActorDiedError>(actor.Task<&MemoryHolder::Allocate>().Remote(std::size_t{1})),
      HasSubstr("of 512 MiB were in use"));
}

TEST_F(CgroupLimitTest, MemoryOfAChildProcessCountsForItsWorker) {
  constexpr auto kUseMemoryInChild = [] {
    if (fork() == 0) {
      TouchMemory(2 * kCgroupLimitMib);
      _exit(0);
    }
    std::this_thread::sleep_for(kTestTimeout);
  };
  EXPECT_THROW(Await(Task<kUseMemoryInChild>().MaxRetries(0).Remote()), OutOfMemoryError);
}

// Reading the holes of a sparse file fills the page cache without writing to the disk.
bool FillPageCacheAndUseMemory(const std::string& path) {
  const std::shared_ptr<void> memory = TouchMemory(100);
  std::ofstream(path).close();
  std::filesystem::resize_file(path, kCgroupLimitMib << 20);
  std::ifstream file(path);
  std::vector<char> buffer(1 << 20);
  while (file.read(buffer.data(), std::ssize(buffer))) continue;
  std::this_thread::sleep_for(3 * kNegativeCheckDuration);
  return file.eof();
}

TEST_F(CgroupLimitTest, PageCacheDoesNotCountAsUsed) {
  const std::string path = GetScratchDirectory() / "sparse_file";
  EXPECT_TRUE(Await(Task<FillPageCacheAndUseMemory>().MaxRetries(0).Remote(path)));
}

TEST_F(OneNode, RayletDoesNotPollMemoryWhileItsActorIsIdle) {
  const auto actor = Actor<Counter>().Remote();
  const auto raylet =
      static_cast<pid_t>(ReadStatusCounter(CallMethod<&Counter::GetPid>(actor), "PPid"));
  EXPECT_TRUE(WaitUntil([&] {
    const long switch_count = ReadStatusCounter(raylet, "voluntary_ctxt_switches");
    std::this_thread::sleep_for(500ms);
    return ReadStatusCounter(raylet, "voluntary_ctxt_switches") == switch_count;
  }));
}

// Frees 200 MiB of small blocks, below one that stays allocated and so pins the top of the heap.
int FragmentHeap() {
  static std::vector<std::unique_ptr<std::string>> retained(1);
  std::vector<std::unique_ptr<std::string>> blocks;
  blocks.reserve(50'000);
  while (blocks.size() < 50'000) blocks.push_back(std::make_unique<std::string>(4096, 'x'));
  retained[0] = std::move(blocks.back());
  return getpid();
}

class HeapTrimTest : public Scenario {
 protected:
  void SetUp() override {
    if (ReadFile("/proc/self/maps").find("san.so") != std::string::npos) {
      GTEST_SKIP() << "a sanitizer replaces glibc's allocator";
    }
    Start({.num_cpus = 1});
  }

  static constexpr long kMaxResidentKib = 50 << 10;
};

TEST_F(HeapTrimTest, IdleWorkerReturnsFreedHeap) {
  const pid_t pid = RunTask<FragmentHeap>();
  EXPECT_THAT_WITHIN_TIMEOUT(ReadStatusCounter(pid, "RssAnon"), AllOf(Gt(0), Le(kMaxResidentKib)));
}

TEST_F(HeapTrimTest, BusyWorkerReturnsFreedHeap) {
  const pid_t pid = RunTask<FragmentHeap>();
  EXPECT_THAT_WITHIN_TIMEOUT(ReadStatusCounter(RunTask<GetPid>(), "RssAnon"), Le(kMaxResidentKib));
  EXPECT_EQ(RunTask<GetPid>(), pid);
}

}  // namespace
}  // namespace tenure::scenarios
