#include "tests/support/scenario/scenario.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <ranges>
#include <system_error>

namespace tenure::scenarios {
namespace {

namespace fs = std::filesystem;

int saved_argc = 0;
char** saved_argv = nullptr;

RefContainer AddPadding(RefContainer container, std::size_t size) {
  container.padding = MakeText(0, size);
  return container;
}

std::vector<Command> ListLiveCommands() {
  std::vector<Command> commands;
  for (pid_t pid : ListDescendants()) commands.push_back(GetCommandLine(pid));
  return commands;
}

// Returns the sockets and spill files in the scratch directory.
std::vector<fs::path> ListLeakedFiles() {
  std::vector<fs::path> files = ListFilesRecursively(GetScratchDirectory());
  std::erase_if(files, [](const fs::path& file) {
    std::error_code ignored_error;
    const std::string relative_path = file.lexically_relative(GetScratchDirectory());
    return !fs::is_socket(file, ignored_error) && relative_path.find("spill") == std::string::npos;
  });
  return files;
}

}  // namespace

std::vector<fs::path> ListFilesRecursively(const fs::path& directory) {
  std::vector<fs::path> files;
  std::error_code ignored_error;
  for (const auto& entry : fs::directory_iterator(directory, ignored_error)) {
    if (entry.symlink_status(ignored_error).type() == fs::file_type::directory) {
      std::ranges::copy(ListFilesRecursively(entry), std::back_inserter(files));
    } else {
      files.push_back(entry);
    }
  }
  return files;
}

std::uint64_t GetDiskUsage(const fs::path& directory) {
  std::uint64_t bytes = 0;
  for (const fs::path& file : ListFilesRecursively(directory)) {
    struct stat status{};
    if (stat(file.c_str(), &status) == 0) bytes += status.st_blocks * S_BLKSIZE;
  }
  return bytes;
}

std::string ReadLogs(const fs::path& directory) {
  std::string text;
  for (const fs::path& file : ListFilesRecursively(directory)) {
    if (file.filename().string().find(".log") != std::string::npos) text += ReadFile(file);
  }
  return text;
}

void Scenario::SetArguments(int argc, char** argv) {
  saved_argc = argc;
  saved_argv = argv;
}

Scenario::Scenario() {
  BecomeSubreaper();
  std::string directory = fs::temp_directory_path() / "tenure-test-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) throw std::system_error(errno, std::generic_category());
  SetEnvironmentVariable(kScratchVariable, fs::canonical(directory));
  SetEnvironmentVariable("TENURE_TMPDIR", GetRunDirectory());
  SetEnvironmentVariable("TENURE_CONFIG_DCHECKS", "1");
  unsetenv("TENURE_ADDRESS");
  fs::create_directory(GetSpillDirectory());
}

Scenario::~Scenario() {
  KillDescendants();
  if (disk_ != nullptr) munmap(disk_, sizeof *disk_);
  if (HasFailure()) std::cerr << "The cluster's logs:\n" << ReadLogs(GetScratchDirectory());
  std::error_code ignored;
  fs::remove_all(GetScratchDirectory(), ignored);
  for (const auto& [name, value] : std::views::reverse(saved_variables_)) {
    if (value) {
      setenv(name.c_str(), value->c_str(), 1);
    } else {
      unsetenv(name.c_str());
    }
  }
}

void Scenario::TearDown() {
  if (HasFailure()) {
    // Processes may be paused or blocked, and more waits would add nothing to the report.
    for (pid_t pid : ListDescendants()) kill(pid, SIGKILL);
    ShutdownRuntime();
    return;
  }
  if (runtime_) ExpectEmptyCluster();
  ShutdownRuntime();
  StopServices();
  ExpectNoLeakedResources();
}

void Scenario::Start(Options options) {
  if (options.address.empty()) {
    if (options.num_cpus == 0) options.num_cpus = 2;
    if (options.object_store_bytes == 0) options.object_store_bytes = kStoreBytes;
  }
  runtime_.emplace(Init(saved_argc, saved_argv, options));
}

void Scenario::SetEnvironmentVariable(const std::string& name, const std::string& value) {
  const char* before = std::getenv(name.c_str());
  saved_variables_.emplace_back(name, std::nullopt);
  if (before != nullptr) saved_variables_.back().second = before;
  setenv(name.c_str(), value.c_str(), 1);
}

DiskControls& Scenario::InterceptDisk() {
  const fs::path path = GetScratchDirectory() / "disk-controls";
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  fs::resize_file(path, sizeof(DiskControls));
  void* shared = mmap(nullptr, sizeof(DiskControls), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (shared == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  close(file);
  SetEnvironmentVariable(kDiskControlsVariable, path);
  // LD_PRELOAD splits at spaces, and the build's path may have some.
  fs::create_symlink(TENURE_FAULTY_DISK, GetScratchDirectory() / "disk.so");
  SetEnvironmentVariable("LD_PRELOAD", GetScratchDirectory() / "disk.so");
  SetEnvironmentVariable("ASAN_OPTIONS", "verify_asan_link_order=0");
  disk_ = new (shared) DiskControls{};
  return *disk_;
}

void Scenario::ExpectEmptyCluster() {
  const auto objects_store_and_disk = [] {
    const MemoryStats memory = ClusterMemory();
    return std::vector{memory.objects, memory.store_bytes, memory.spilled_bytes};
  };
  EXPECT_THAT_WITHIN_TIMEOUT(objects_store_and_disk(), Each(0));
}

void Scenario::ExpectNoLeakedResources() {
  EXPECT_THAT_WITHIN_TIMEOUT(ListLiveCommands(), IsEmpty());
  EXPECT_THAT(ListLeakedFiles(), IsEmpty());
}

void PrintTo(const ObjectKind& kind, std::ostream* out) {
  *out << (kind.size == kSmall ? "Small" : "Large") << (kind.from_task ? "Result" : "Put");
}

DataRef WithEachKind::MakeObject(int seed) {
  return GetParam().from_task ? WaitForReady(Task<MakeData>().Remote(seed, GetObjectSize()))
                              : PutData(seed, GetObjectSize());
}

ObjectRef<RefContainer> WithEachKind::WrapInObject(RefContainer container) {
  return GetParam().from_task ? WaitForReady(Task<AddPadding>().Remote(container, GetObjectSize()))
                              : Put(AddPadding(std::move(container), GetObjectSize()));
}

}  // namespace tenure::scenarios
