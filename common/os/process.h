#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/os/fd.h"
#include "common/util/status_macros.h"

namespace tenure {

// Stands for /dev/null in Command::descriptors.
inline constexpr int kNullDevice = -1;

// The variables that limit the threads of OpenMP and BLAS libraries.
inline constexpr std::array kThreadCountVariables = {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS",
                                                     "MKL_NUM_THREADS"};

struct Command {
  enum class DetachMode : std::uint8_t { kNone, kProcessGroup, kSession };

  std::filesystem::path executable;
  std::vector<std::string> arguments;       // argv, including argv[0]
  std::vector<std::string> environment;     // NAME=value overrides; a bare NAME unsets the variable
  std::filesystem::path working_directory;  // ignored if it does not exist
  // The child's descriptor N is the parent's descriptors[N]. All others are closed.
  std::vector<int> descriptors{kNullDevice, STDOUT_FILENO, STDERR_FILENO};
  DetachMode detach = DetachMode::kNone;
  bool kill_on_parent_thread_exit = false;  // SIGKILL when the spawning thread exits
  std::map<int, rlim_t> soft_limits{};      // by RLIMIT_*; each is capped at the hard limit
};

// Starts a child with default signal handling. Thread-safe.
absl::StatusOr<pid_t> SpawnProcess(const Command& command);

// Returns FailedPrecondition, naming Linux 5.4, if the kernel lacks the pidfd system calls.
absl::Status CheckKernelSupport();

// Finds a program as a shell would, from `directory` and along `search_path` (a value of PATH).
absl::StatusOr<std::filesystem::path> FindExecutable(const std::string& name,
                                                     const std::filesystem::path& directory,
                                                     const std::string& search_path);

// Returns this process's PATH, or a default if it is unset.
std::string GetSearchPath();

// A connected SOCK_SEQPACKET pair, for a parent and its child.
struct SocketPair {
  Fd parent_end;
  Fd child_end;
};
absl::StatusOr<SocketPair> MakeSocketPair();

// Returns the directory that contains this process's executable.
std::filesystem::path GetExecutableDirectory();

// Raises the soft RLIMIT_NOFILE, which is usually 1,024, to the hard limit.
void RaiseDescriptorLimit();
// Returns the soft RLIMIT_NOFILE.
std::uint64_t GetDescriptorLimit();

// Returns the PIDs in /proc.
std::vector<pid_t> ListProcessIds();

// Fields of /proc/PID/stat, numbered as in proc(5).
enum class ProcStatField : std::uint8_t { kParentPid = 4, kFlags = 9, kStartTime = 22 };
// Returns nullopt if there is no such process.
std::optional<std::uint64_t> ReadProcStatField(pid_t pid, ProcStatField field);

// Formats the result of waitid: "exited with status 3", "was killed by SIGSEGV".
std::string DescribeExit(const siginfo_t& exit);

// A pidfd of a process, which need not be a child. Unlike a PID, it is never reused.
class Process {
 public:
  // Returns NotFound if the process does not exist.
  static absl::StatusOr<Process> Open(pid_t pid);

  [[nodiscard]] pid_t pid() const { return pid_; }
  // Readable once the process has ended.
  [[nodiscard]] const Fd& pidfd() const { return pidfd_; }
  Fd TakePidfd() && { return std::move(pidfd_); }

  void SendSignal(int signal) const;
  // Returns whether the process exited within `timeout`.
  [[nodiscard]] bool WaitForExit(std::chrono::milliseconds timeout) const;
  // Waits for a child to exit. Returns nullopt if it is already reaped, as when SIGCHLD is ignored.
  std::optional<siginfo_t> Reap() const;

 private:
  Process(pid_t pid, Fd pidfd) : pid_(pid), pidfd_(std::move(pidfd)) {}

  pid_t pid_;
  Fd pidfd_;
};

// Spawns one of Tenure's services with "--ready-fd N" added, and waits for its ReportServiceStart.
// The error is the service's own, or says how it died. Nothing is left running after an error.
absl::StatusOr<Process> StartService(Command command, std::chrono::milliseconds timeout);

// Called by a service: sends its start-up status to StartService.
void ReportServiceStart(Fd ready, const absl::Status& status);
// Returns a service's exit status. Reports an error on `ready` if it is open, else on stderr.
int ReportServiceExit(const char* service, Fd ready, const absl::Status& status);

}  // namespace tenure
