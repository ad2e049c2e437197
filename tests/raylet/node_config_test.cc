// A node's configuration (sizes, system limits and flags), its directories and its log.

#include "raylet/node_config.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cstdlib>
#include <deque>
#include <fstream>
#include <random>
#include <thread>

#include "common/discovery/run_directory.h"
#include "common/logging/logging.h"
#include "common/os/files.h"
#include "common/os/memory_sampler.h"
#include "common/os/system_info.h"
#include "common/text/durations.h"
#include "common/text/sizes.h"
#include "common/types/process_id_set.h"
#include "common/util/logging.h"
#include "raylet/jobs/executable.h"

namespace tenure {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

constexpr std::uint64_t kGiB = std::uint64_t{1} << 30;

TEST(Sizes, CommonFormatsAreParsed) {
  for (const char* text : {"2G", "2g", "2Gi", "2GiB", " 2 gib ", "2048M", "2147483648"}) {
    EXPECT_EQ(ParseSize(text).value_or(0), 2 * kGiB) << text;
  }
  for (const char* text : {"1.5gb", "1500 MB", "1.5e9"}) {
    EXPECT_EQ(ParseSize(text).value_or(0), 1'500'000'000) << text;
  }
}

TEST(Sizes, InvalidTextIsRejectedAndQuoted) {
  for (const char* text : {"", "GiB", "-1G", "2 GiBs", "1.5", "nan", "inf", "1e30", "2,5G"}) {
    EXPECT_THAT(std::string(ParseSize(text).status().message()),
                HasSubstr("'" + std::string(text) + "'"));
  }
}

TEST(Sizes, ErrorNamesACommaAndAddsNoBackslashes) {
  EXPECT_THAT(std::string(ParseSize("1,5G").status().message()), HasSubstr("has a comma"));
  EXPECT_THAT(std::string(ParseSize("\"1G\"").status().message()), HasSubstr("'\"1G\"'"));
}

TEST(Durations, CommonFormatsAreParsedWithinTheRange) {
  const auto parse = [](const char* text) {
    return ParseDuration(text, {}, std::chrono::hours(1));
  };
  for (const char* text : {"90", "9e1", "90s", "90 sec", "1.5m", "1.5 MIN", "1m30s"}) {
    EXPECT_EQ(parse(text), std::chrono::seconds(90)) << text;
  }
  for (const char* text : {"", "soon", "-1", "2h", "nan", "inf", "1e300"}) {
    EXPECT_FALSE(parse(text)) << text;
  }
}

TEST(Sizes, FormatUsesTheLargestUnit) {
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(1536), "1.5 KiB");
  EXPECT_EQ(FormatSize(kGiB - 1), "1 GiB");
  EXPECT_EQ(FormatSize(~std::uint64_t{0}), "16 EiB");
}

class TempDirectoryTest : public testing::Test {
 protected:
  void SetUp() override {
    unsetenv("CUDA_VISIBLE_DEVICES");
    WriteFile("proc/meminfo", "MemTotal:  8388608 kB\nMemFree: 1 kB\n");
  }

  void WriteFile(const fs::path& file, const std::string& content) {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << content;
  }

  ScopedTempDirectory temp_directory =
      ScopedTempDirectory::Create(testing::TempDir(), "test").value();
  const fs::path root = temp_directory.path();
  const SystemInfo system_info{root};
};

using SystemInfoTest = TempDirectoryTest;

TEST_F(SystemInfoTest, UsesTheLowestLimitOfAVersion2CgroupAndItsAncestors) {
  EXPECT_EQ(system_info.GetMemoryLimitBytes(), 8 * kGiB);
  WriteFile("proc/self/cgroup", "0::/pod/box\n");
  WriteFile("proc/self/mountinfo",
            "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  WriteFile("sys/fs/cgroup/pod/box/memory.max", "max\n");
  WriteFile("sys/fs/cgroup/pod/box/memory.events", "oom 5\noom_kill 3\n");
  WriteFile("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
  WriteFile("sys/fs/cgroup/pod/memory.max", "1073741824\n");
  WriteFile("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  EXPECT_EQ(system_info.GetMemoryLimitBytes(), kGiB);
  EXPECT_EQ(system_info.GetCpuCount(), 1);
  EXPECT_EQ(system_info.GetOomKillCount(), 3);
}

TEST_F(SystemInfoTest, FindsLimitsInAContainerThatMountsOnlyItsOwnVersion1Cgroup) {
  WriteFile("proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n");
  WriteFile("proc/self/mountinfo",
            "31 30 0:27 /docker/abc /cg/memory ro - cgroup cgroup rw,memory\n"
            "32 30 0:28 /docker/abc /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n");
  WriteFile("cg/memory/memory.limit_in_bytes", "2147483648\n");
  WriteFile("cg/cpu/cpu.cfs_quota_us", "100000\n");
  WriteFile("cg/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(system_info.GetMemoryLimitBytes(), 2 * kGiB);
  EXPECT_EQ(system_info.GetCpuCount(), 1);
}

TEST_F(SystemInfoTest, VisibleGpusFollowCudasRules) {
  for (const char* device : {"nvidia2", "nvidia5", "nvidia6", "nvidiactl", "nvidia-uvm"}) {
    WriteFile(fs::path("dev") / device, "");
  }
  EXPECT_THAT(system_info.GetVisibleGpus(), ElementsAre("0", "1", "2"));
  const auto get_gpus = [&](const char* value) {
    setenv("CUDA_VISIBLE_DEVICES", value, 1);
    return system_info.GetVisibleGpus();
  };
  for (const char* value : {"2,0", " 2, 00", "2,0,-1,1", "2,0,,1", "2,0,3,1", "2x,0,GPU-a"}) {
    EXPECT_THAT(get_gpus(value), ElementsAre("2", "0")) << value;
    EXPECT_FALSE(ParseNodeConfig({.num_gpus = "3"}, system_info).ok());
  }
  EXPECT_THAT(get_gpus("GPU-a,GPU-b,0"), ElementsAre("GPU-a", "GPU-b"));
  for (const char* value : {"", "-1", "NoDevFiles", "0,0", "GPU-a,GPU-a"}) {
    EXPECT_THAT(get_gpus(value), IsEmpty()) << value;
    EXPECT_FALSE(ParseNodeConfig({.num_gpus = "2"}, system_info).ok());
    EXPECT_TRUE(ParseNodeConfig({}, system_info).value().hide_gpus);
  }
  unsetenv("CUDA_VISIBLE_DEVICES");
}

TEST_F(SystemInfoTest, MemoryUsageIsOfTheTightestLimitAndExcludesReclaimableMemory) {
  const auto read_usage = [&] {
    MemorySampler sampler(system_info);
    sampler.RefreshLimits();
    const MemoryUsage usage = sampler.ReadUsage().value();
    return std::pair(usage.used_bytes, usage.limit_bytes);
  };
  const std::string meminfo = "MemTotal: 8388608 kB\nMemAvailable: 2097152 kB\n";
  WriteFile("proc/meminfo", meminfo);
  EXPECT_THAT(read_usage(), Pair(6 * kGiB, 8 * kGiB));

  WriteFile("proc/self/cgroup", "0::/pod/container\n");
  WriteFile("proc/self/mountinfo", "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n");
  WriteFile("cg/pod/container/memory.max", "max\n");
  WriteFile("cg/pod/memory.max", "1000\n");
  WriteFile("cg/pod/memory.current", "990\n");
  WriteFile("cg/pod/memory.stat",
            "file 700\nshmem 400\ninactive_file 200\nactive_file 100\nslab_reclaimable 40\n");
  EXPECT_THAT(read_usage(), Pair(650, 1000));

  WriteFile("proc/meminfo", meminfo + "SwapFree: 1024 kB\n");
  WriteFile("cg/pod/memory.swap.max", "80\n");
  WriteFile("cg/pod/memory.swap.current", "30\n");
  EXPECT_THAT(read_usage(), Pair(600, 1000));
}

using NodeConfigTest = TempDirectoryTest;

TEST_F(NodeConfigTest, AcceptsResourcesAsJsonOrAsAList) {
  for (const char* text :
       {R"({"disk": 1, "a b": 0.25})", "disk=1, a b=0.25", "disk = 1,a b =0.25"}) {
    EXPECT_THAT(
        ParseNodeConfig({.num_cpus = "0", .resources = text}, system_info).value().resources,
        ElementsAre(Pair("CPU", 0), Pair("a b", 2500), Pair("disk", 10000),
                    Pair("memory", testing::Gt(0))));
  }
}

TEST_F(NodeConfigTest, ParsesLabelsAndMemory) {
  const NodeConfig config =
      ParseNodeConfig({.labels = R"({"zone": "a,b=c"})", .memory = "64TiB"}, system_info).value();
  EXPECT_THAT(config.labels, ElementsAre(Pair("zone", "a,b=c")));
  EXPECT_EQ(config.resources.at(kMemory), (std::int64_t{64} << 40) * kResourceScale);
  const auto get_error = [&](const NodeFlags& flags) {
    return std::string(ParseNodeConfig(flags, system_info).status().message());
  };
  for (const char* text : {"a=b", "[]", R"({"a": 1})", R"({"": "b"})", R"({"a": "", "a": ""})"}) {
    EXPECT_THAT(get_error({.labels = text}), HasSubstr("--labels")) << text;
  }
  EXPECT_THAT(get_error({.memory = "1000TiB"}), HasSubstr("--memory"));
  EXPECT_THAT(get_error({.resources = "memory=1", .memory = "1"}), HasSubstr("--memory"));
}

TEST_F(NodeConfigTest, ErrorsNameTheFlagOrOption) {
  const auto error = [&](const NodeFlags& flags) {
    return std::string(ParseNodeConfig(flags, system_info).status().message());
  };
  EXPECT_THAT(error({.num_cpus = "nan"}), HasSubstr("--num-cpus"));
  EXPECT_THAT(error({.from_options = true, .num_cpus = "-1"}), HasSubstr("num_cpus"));
  EXPECT_THAT(error({.max_spill_bytes = "0"}), HasSubstr("--max-spill-bytes"));
  EXPECT_THAT(error({.resources = "{'ssd': 1}"}), HasSubstr("{'ssd': 1}"));
  EXPECT_THAT(error({.num_gpus = "0.5"}), HasSubstr("--num-gpus"));
  EXPECT_THAT(error({.object_store_memory = "9G"}), HasSubstr("more than the 8 GiB"));
  for (const char* text : {"disk", "{disk: 1}", "[1]", R"({"disk": "x"})", "disk=1e-9", "CPU=2",
                           "a=1 b=2", "a=1;b=2", "a=1,a=2", R"({"a": 1, "a": 2})"}) {
    EXPECT_THAT(error({.resources = text}), HasSubstr("--resources")) << text;
  }
}

using RunDirectoryTest = TempDirectoryTest;

TEST_F(RunDirectoryTest, OnlyDeadProcessDirectoriesAndTheirLinkTargetsAreRemoved) {
  const ScopedTempDirectory live = ScopedTempDirectory::Create(root / "run", "node").value();
  const pid_t child = fork();
  if (child == 0) {
    const ScopedTempDirectory node = ScopedTempDirectory::Create(root / "run", "node").value();
    const ScopedTempDirectory spill = ScopedTempDirectory::Create(root / "disk", "spill").value();
    WriteFile(spill.path() / "objects", "bytes");
    _exit(node.LinkDirectory(spill).ok() ? 0 : 1);
  }
  waitpid(child, nullptr, 0);
  ASSERT_FALSE(fs::is_empty(root / "disk"));
  ASSERT_TRUE(ScopedTempDirectory::Create(root / "run", "node").ok());
  EXPECT_TRUE(fs::is_empty(root / "disk"));
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(root / "run"), {}),
              ElementsAre(live.path()));
}

TEST_F(RunDirectoryTest, ANodeIsFoundAndReachedThroughALongPathWithSpaces) {
  const fs::path run = root / (std::string(150, 'x') + " y");
  const ScopedTempDirectory node_directory =
      ScopedTempDirectory::Create(run, kNodeDirectoryKind).value();
  const Fd listener =
      AnnounceNode({.directory = node_directory.path(), .id = {0xab}, .raylet_pid = 7}).value();
  const LocalNode found = FindNodes(run).at(0);
  EXPECT_EQ(found.id, NodeId{0xab});
  EXPECT_TRUE(ConnectToNode(found).ok());
}

TEST_F(RunDirectoryTest, IsCreatedPrivateAndRejectedIfOthersCanWriteToIt) {
  setenv("TENURE_TMPDIR", (root / "a/b/").c_str(), 1);
  EXPECT_EQ(fs::status(GetRunDirectory().value()).permissions(), fs::perms::owner_all);
  fs::permissions(root / "a/b", fs::perms::all);
  EXPECT_THAT(std::string(GetRunDirectory().status().message()), HasSubstr("TENURE_TMPDIR"));
  unsetenv("TENURE_TMPDIR");
}

TEST_F(RunDirectoryTest, AnotherMachinesNodeIsNotFound) {
  const ScopedTempDirectory node_directory =
      ScopedTempDirectory::Create(root, kNodeDirectoryKind).value();
  const Fd listener =
      AnnounceNode({.directory = node_directory.path(), .id = {0xab}, .raylet_pid = 7}).value();
  std::string record = ReadFile(node_directory.path() / "record").value();
  record.at(record.find(GetBootId())) = '-';
  WriteFile(node_directory.path() / "record", record);
  EXPECT_THAT(FindNodes(root), IsEmpty());
}

using ExecutableTest = TempDirectoryTest;

TEST_F(ExecutableTest, OverwrittenFileIsRejectedUntilItsContentIsRestored) {
  const fs::path path = root / "program";
  WriteFile(path, "first");
  fs::permissions(path, fs::perms::owner_all);
  const std::shared_ptr<Executable> executable = Executable::Open(path).value();
  const auto compute_hash = [&] {
    absl::StatusOr<std::string> result;
    std::deque<std::function<void()>> posted;
    executable->ComputeHash([&](auto work) { posted.push_back(std::move(work)); },
                            [&](const auto& hashed) { result = hashed; });
    for (; !posted.empty(); posted.pop_front()) posted.front()();
    return result;
  };
  // File timestamps have a coarse resolution.
  const auto overwrite = [&](const char* content) {
    const auto before = fs::last_write_time(path);
    do {
      usleep(1000);
      WriteFile(path, content);
    } while (fs::last_write_time(path) == before);
  };
  const std::string first = compute_hash().value();
  // The content differs but the modification time does not, so a chmod must cause no read.
  const auto modified = fs::last_write_time(path);
  overwrite("fresh");
  fs::last_write_time(path, modified);
  fs::permissions(path, fs::perms::group_read, fs::perm_options::add);
  EXPECT_TRUE(executable->CheckUnchanged().ok());
  for (const char* content : {"other", "first, and more", ""}) {
    overwrite(content);
    EXPECT_THAT(std::string(executable->CheckUnchanged().message()), HasSubstr("written over"));
    EXPECT_FALSE(compute_hash().ok());
  }
  overwrite("first");
  EXPECT_EQ(compute_hash().value_or(""), first);
}

TEST(ProcessSets, MatchAPlainSetAndMergeAdjacentRanges) {
  std::vector<ProcessId> ids;
  for (std::uint32_t i = 0; i < 200; ++i) ids.push_back(MakeProcessId({1 + (i % 2)}, i / 2));
  std::ranges::shuffle(ids, std::mt19937(1));  // NOLINT(*-msc51-cpp): the same in every run
  ProcessIdSet set;
  for (std::size_t added = 0; added < ids.size(); ++added) {
    ASSERT_TRUE(set.Insert(ids[added]));
    ASSERT_FALSE(set.Insert(ids[added]));
    for (std::size_t i = 0; i < ids.size(); ++i) ASSERT_EQ(set.Contains(ids[i]), i <= added);
  }
  EXPECT_EQ(set.run_count(), 2);
}

using LogFileTest = TempDirectoryTest;

TEST_F(LogFileTest, OnlyTheNewestLogsOfExitedServicesAreRetained) {
  const auto path = [&](std::size_t age) {
    return root / "logs" / ("raylet-" + std::to_string(age) + ".log");
  };
  constexpr std::size_t kOldest = LogFile::kMaxInactiveLogs + 2;
  for (std::size_t age = 0; age <= kOldest; ++age) {
    WriteFile(path(age), "line");
    fs::last_write_time(path(age), fs::file_time_type::clock::now() - std::chrono::hours(age));
  }
  WriteFile(path(kOldest - 1).string() + ".1", "line");
  const Fd live_service_log(open(path(kOldest).c_str(), O_WRONLY | O_CLOEXEC));
  ASSERT_EQ(flock(live_service_log.get(), LOCK_EX), 0);

  const auto log = LogFile::OpenInRunDirectory(root, "gcs-1").value();
  for (std::size_t age = 0; age <= kOldest; ++age) {
    EXPECT_EQ(fs::exists(path(age)), age < LogFile::kMaxInactiveLogs || age == kOldest) << age;
  }
  EXPECT_FALSE(fs::exists(path(kOldest - 1).string() + ".1"));
  const Fd own_log(open((root / ("logs/gcs-1@" + GetHostNameForFiles() + ".log")).c_str(),
                        O_WRONLY | O_CLOEXEC));
  ASSERT_TRUE(own_log);
  EXPECT_NE(flock(own_log.get(), LOCK_EX | LOCK_NB), 0);
}

TEST_F(LogFileTest, FileRemovedDuringOpenIsCreatedAgain) {
  const fs::path path = root / "log";
  WriteFile(path, "old");
  Fd remover(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  ASSERT_EQ(flock(remover.get(), LOCK_EX), 0);
  std::unique_ptr<LogFile> log;
  std::thread service([&] { log = LogFile::Open(path).value(); });
  usleep(50'000);  // most likely it has opened the file by then; either order must work
  fs::remove(path);
  remover = Fd();
  service.join();
  LOG(WARNING) << "new";
  EXPECT_THAT(ReadFile(path).value_or(""), HasSubstr("new"));
}

TEST_F(LogFileTest, RepeatedMessagesAreCounted) {
  auto log = LogFile::Open(root / "log").value();
  for (int i = 0; i < 1000; ++i) LOG(WARNING) << "the store is full";
  log.reset();
  const std::string text = ReadFile(root / "log").value();
  EXPECT_EQ(std::ranges::count(text, '\n'), 2);
  EXPECT_THAT(text, HasSubstr("the store is full [999 more like this]"));
}

TEST_F(LogFileTest, FileIsRotatedAtItsSizeLimit) {
  const auto log = LogFile::Open(root / "log", 1000).value();
  for (int i = 0; i < 90; ++i) LOG(INFO) << "line " << i;
  EXPECT_LE(fs::file_size(root / "log"), 1000);
  EXPECT_LE(fs::file_size(root / "log.1"), 1000);
  EXPECT_THAT(ReadFile(root / "log").value(), HasSubstr("line 89"));
}

}  // namespace
}  // namespace tenure
