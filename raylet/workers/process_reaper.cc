#include "raylet/workers/process_reaper.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <random>
#include <set>
#include <string_view>

#include "common/os/files.h"
#include "common/os/process.h"
#include "common/rpc/timers.h"

namespace tenure {
namespace {

constexpr std::size_t kPidLimit = std::size_t{1} << 22;  // the kernel's PID_MAX_LIMIT
constexpr Duration kOrphanKillTimeout = std::chrono::seconds(2);

std::byte GetBitMask(std::size_t pid) { return std::byte{1} << (pid % 8); }

// Distinguishes the janitor from the raylet in ps, so that killing the raylet by name misses it.
void SetProcessName() {
  constexpr std::string_view kName = "tenure-janitor";
  prctl(PR_SET_NAME, std::string(kName).c_str());
  const std::size_t size = ReadFile("/proc/self/cmdline").value_or("").size();
  if (size <= kName.size()) return;
  std::memset(program_invocation_name, 0, size);  // argv's strings are contiguous
  kName.copy(program_invocation_name, kName.size());
}

// Reads the parent field of /proc/PID/stat, because not every kernel has
// /proc/PID/task/TID/children.
std::vector<pid_t> ListChildProcesses() {
  std::vector<pid_t> children;
  const auto self_pid = static_cast<std::uint64_t>(getpid());
  for (const pid_t pid : ListProcessIds()) {
    if (ReadProcStatField(pid, ProcStatField::kParentPid) == self_pid) children.push_back(pid);
  }
  return children;
}

// The children of a killed process are reparented to this one, so this repeats until none is left.
void KillAllChildren() {
  const Time deadline = Clock::now() + kOrphanKillTimeout;
  while (Clock::now() < deadline) {
    const pid_t reaped = waitpid(-1, nullptr, WNOHANG);
    if (reaped < 0) return;
    if (reaped > 0) continue;
    for (const pid_t child : ListChildProcesses()) kill(child, SIGKILL);
    usleep(1000);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<ProcessReaper>> ProcessReaper::Fork(
    const std::vector<int>& fds_to_close, const std::function<void()>& remove_files) {
  TENURE_ASSIGN_OR_RETURN(file, CreateSharedMemory("tenure-janitor", kPidLimit / 8));
  TENURE_ASSIGN_OR_RETURN(bitmap, Mapping::Create(file, Mapping::AccessMode::kReadWrite));
  TENURE_ASSIGN_OR_RETURN(liveness_socket, MakeSocketPair());
  auto reaper = std::make_unique<ProcessReaper>();
  reaper->process_group_bitmap_ = std::move(bitmap);
  // A tag must be below 2^63, and differ from RLIM_INFINITY and from any ordinary limit.
  reaper->node_nonce_ = (std::random_device()() >> 2) | 1U;

  const pid_t pid = fork();
  if (pid < 0) return SystemError("cannot fork tenure-janitor");
  if (pid == 0) {
    for (const int descriptor : fds_to_close) close(descriptor);
    liveness_socket.parent_end = Fd();
    reaper->RunReaperProcess(liveness_socket.child_end, remove_files);
  }
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  reaper->pid_ = pid;
  reaper->liveness_socket_ = std::move(liveness_socket.parent_end);
  return reaper;
}

void ProcessReaper::RunReaperProcess(const Fd& liveness_socket,
                                     const std::function<void()>& remove_files) const {
  setpgid(0, 0);
  SetProcessName();
  char unused_byte = 0;
  while (read(liveness_socket.get(), &unused_byte, 1) < 0 && errno == EINTR) {
  }
  for (std::size_t group = 2; group < kPidLimit; ++group) {
    if ((process_group_bitmap_.data()[group / 8] & GetBitMask(group)) != std::byte{}) {
      killpg(static_cast<pid_t>(group), SIGKILL);
    }
  }
  // A process may fork between a scan and its kill, so scan until no new one appears.
  std::set<pid_t> killed_pids;
  const Time deadline = Clock::now() + kOrphanKillTimeout;
  std::size_t previous_count = 0;
  do {
    previous_count = killed_pids.size();
    for (const TaggedProcess& process : ListTaggedProcesses()) {
      if (killed_pids.insert(process.pid).second) kill(process.pid, SIGKILL);
    }
  } while (killed_pids.size() != previous_count && Clock::now() < deadline);
  remove_files();
  _exit(0);
}

ProcessReaper::~ProcessReaper() {
  if (pid_ != 0) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  KillAllChildren();
}

std::vector<ProcessReaper::TaggedProcess> ProcessReaper::ListTaggedProcesses() const {
  std::vector<TaggedProcess> processes;
  for (const pid_t pid : ListProcessIds()) {
    rlimit limit{};
    if (prlimit(pid, RLIMIT_LOCKS, nullptr, &limit) == 0 && limit.rlim_cur >> 32 == node_nonce_) {
      processes.push_back({pid, limit.rlim_cur});
    }
  }
  return processes;
}

void ProcessReaper::SetProcessGroupLive(pid_t group, bool live) {
  const auto index = static_cast<std::size_t>(group);
  std::byte& bits = process_group_bitmap_.data()[index / 8];
  bits = live ? bits | GetBitMask(index) : bits & ~GetBitMask(index);
}

}  // namespace tenure
